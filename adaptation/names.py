"""Comparing names, and recognising the usual names of splits, masks and labels."""

import re
import unicodedata

SPLITS = ("train", "validation", "test")
_SPLIT_WORDS = {
    "train": {"train", "training", "trainset", "trainval", "trn"},
    "validation": {"val", "valid", "validate", "validation", "valset", "dev", "eval"},
    "test": {"test", "testing", "testset", "holdout"},
}
_MASK_WORDS = {"mask", "masks", "seg", "segs", "segmentation", "segmentations", "gt", "groundtruth"}
_MASK_WORDS |= {"truth", "label", "labels", "annotation", "annotations", "trimap", "trimaps"}
_IMAGE_WORDS = {"image", "images", "img", "imgs", "rgb", "original", "originals", "photos"}


def name_key(name: str) -> str:
    """Return the form in which two names are compared. It ignores case, and takes 1.0 for 1."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", caseless(name))


def caseless(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()


def words(name: str) -> list[str]:
    """Return a name's words in lower case. "PatientID_2" gives patient and id."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def split_named(name: str) -> str | None:
    """Return the split that a name such as "Training_set" or "val2017" refers to, or None."""
    found = [split for split in SPLITS if _SPLIT_WORDS[split].intersection(words(name))]
    return found[0] if len(found) == 1 else None


def named_as_mask(name: str) -> bool:
    own = set(words(name))
    return not _MASK_WORDS.isdisjoint(own) and own.isdisjoint({"no", "non", "with", "without"})


def named_as_images_and_masks(names: list[str]) -> bool:
    """Return whether the names suggest images beside their masks. "mask" alone may be a class."""
    pictures = [name for name in names if _IMAGE_WORDS.intersection(words(name))]
    return any(map(named_as_mask, names)) and not all(map(named_as_mask, pictures))


def named_as_labels(name: str) -> bool:
    """Return whether a file's name, such as "imagelabels" or "GroundTruth", speaks of labels."""
    return bool(re.search(r"label|annotations|truth", name, re.I))


def named_as_held_out(name: str) -> bool:
    """Return whether a name refers to the validation or the test split."""
    return split_named(name) in ("validation", "test")
