import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageEnhance, ImageOps

from adaptation.progress import reporting_to
from orchestrator.inputs.audit import audit
from orchestrator.inputs.splits import read_splits
from orchestrator.spec.data import Data
from tests.support import cli, cli_json, frame_of, picture, write_classes, write_sweep


def warnings(root, **keys):
    return audit(read_splits(Data(root=str(root), **{"train": "train"} | keys), 32))


def test_clean_data_draws_no_warning_and_says_that_groups_were_not_compared(data, tmp_path):
    said = cli("check", write_sweep(tmp_path / "s.yaml", data), "--out", tmp_path).stdout
    assert "Warning" not in said
    assert "Groups were not compared" in said
    assert "test (all)" in said


def test_json_gives_each_set_even_where_names_collide(data, tmp_path):
    sets = {"ood": [{"path": "shift", "name": "test"}], "anomalies": ["odd"]}
    file = write_sweep(tmp_path / "s.yaml", data, data=sets)
    found = cli_json("check", file, "--out", tmp_path)
    assert found["sets"] == {"train": 51, "validation": 9, "test": 24, "ood/test": 12, "odd": 10}


ALTERATIONS = {
    "flipped": lambda image: ImageEnhance.Brightness(ImageOps.mirror(image)).enhance(0.7),
    "cropped": lambda image: image.crop((1, 4, 28, 31)).resize((48, 48)),
    "turned": lambda image: image.rotate(90),
    "tilted": lambda image: image.rotate(8, Image.Resampling.BICUBIC),
}


@pytest.mark.parametrize("name", ALTERATIONS)
def test_an_altered_copy_is_found_with_its_original(name, own_data):
    ALTERATIONS[name](Image.open(own_data / "train/a/3.png")).save(own_data / "test/a/new.jpg")
    (warning,) = warnings(own_data, test="test", validation="shift")[:1]
    assert "1 of the 25 images of test" in warning
    assert f"new.jpg and {own_data}/train/a/3.png" in warning


def test_exported_augmentations_are_known_by_their_names(own_data):
    for split, digit in (("train", "0"), ("test", "f")):
        (own_data / split / "a/0.png").rename(own_data / split / f"a/x_png.rf.{digit * 32}.png")
    assert "near copy of 1 of the 24" in warnings(own_data, test="test", validation="shift")[0]


@pytest.mark.parametrize("name", ["PatientID", "tree"])
def test_an_unused_id_that_repeats_is_named_until_it_is_the_group(name, data, tmp_path):
    frame = frame_of(data / "train").assign(**{name: np.arange(60) // 2}, site=["x", "y"] * 30)
    frame.assign(class_id=frame.label.map(ord), id=range(60)).to_csv(tmp_path / "t.csv")
    (warning,) = warnings(tmp_path, train="t.csv")
    assert f'columns: {{group: "{name}"}}' in warning
    assert not warnings(tmp_path, train={"path": "t.csv", "columns": {"group": name}})


def test_a_split_column_that_is_not_used_is_named(data, tmp_path):
    frame_of(data / "train").assign(split=["train", "test"] * 30).to_csv(tmp_path / "t.csv")
    assert "splits (test, train) are used together" in warnings(tmp_path, train="t.csv")[0]


def test_folders_of_masks_are_named_with_the_key_that_leaves_them_out(tmp_path):
    for seed, name in enumerate("ab"):
        write_classes(tmp_path / "train" / name, ["images", "masks"], 10, seed)
    (warning,) = warnings(tmp_path)
    assert "subfolders images and masks, with the same file names" in warning
    assert 'exclude: ["masks"]' in warning
    assert not warnings(tmp_path, train={"path": "train", "exclude": "masks"})


@pytest.mark.parametrize(
    ("classes", "words"),
    [
        (["test_set", "training_set"], "sound like splits"),
        (["images", "masks"], "sound like images and their masks"),
        (["Oak", "Oak."], '{"Oak.": "Oak"}'),
        (["A+", "A-", "1.5", "15", "train", "mask"], ""),
    ],
)
def test_classes_that_are_probably_none_are_named(classes, words, tmp_path):
    found = warnings(write_classes(tmp_path / "train", classes, 10).parent)
    assert words in "".join(found)
    assert len(found) == bool(words)


def test_a_blank_image_is_named(own_data):
    Image.new("RGB", (32, 32), (9, 80, 9)).save(own_data / "train/a/void.png")
    (warning,) = warnings(own_data)
    assert re.search(r"blank.*/train/a/void\.png", warning)


@pytest.mark.parametrize("trait", ["file format", "image size", None])
def test_a_class_that_its_files_give_away_is_named(trait, tmp_path):
    rng = np.random.default_rng(0)
    for name in "abc":
        (tmp_path / "train" / name).mkdir(parents=True)
        for number in range(20):
            large = (name, trait) == ("c", "image size")
            side = rng.integers(100, 128) if large else rng.integers(24, 64)
            suffix = rng.choice(["png", "bmp"]) if (name, trait) != ("c", "file format") else "jpg"
            Image.fromarray(picture(rng, side)).save(tmp_path / f"train/{name}/{number}.{suffix}")
    found = [warning.split(".")[0] for warning in warnings(tmp_path)]
    assert found == [f"The {trait} alone gives away which images are of the class c"] * bool(trait)


def test_a_crop_that_drops_much_is_named_until_another_fit_is_set(own_data):
    for path in own_data.glob("train/*/*"):
        Image.open(path).resize((96, 32)).save(path)
    (warning,) = warnings(own_data)
    assert "drops 67%" in warning
    assert not warnings(own_data, fit="pad")


def test_an_image_on_two_rows_with_two_labels_is_named(data, tmp_path):
    frame = frame_of(data / "train")
    pd.concat([frame, frame[:1].assign(label="b")]).to_csv(tmp_path / "t.csv")
    assert "Multi-label" in warnings(tmp_path, train="t.csv")[0]


def test_listing_checking_and_comparing_are_counted_for_whoever_watches(data, empty_cache):
    ends = []
    with reporting_to(lambda count: count.finished and ends.append((count.activity, count.done))):
        warnings(data)
    assert ends == [("Listing", 60), ("Checking", 60), ("Comparing", 9), ("Comparing", 12)]
