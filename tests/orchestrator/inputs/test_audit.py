import re

import numpy as np
import pytest
from PIL import Image

from adaptation.progress import reporting_to
from orchestrator.inputs.audit import audit
from orchestrator.inputs.splits import read_splits
from orchestrator.spec.data import Data
from tests.support import cli, cli_json, picture, write_classes, write_sweep


def warnings(root, **keys):
    return audit(read_splits(Data(root=str(root), **{"train": "train"} | keys), 32))


def test_clean_data_draws_no_warning(data, tmp_path):
    said = cli("check", write_sweep(tmp_path / "s.yaml", data), "--out", tmp_path).stdout
    assert "Warning" not in said


def test_json_gives_each_set_even_where_names_collide(data, tmp_path):
    sets = {"ood": [{"path": "shift", "name": "test"}], "anomalies": ["odd"]}
    file = write_sweep(tmp_path / "s.yaml", data, data=sets)
    found = cli_json("check", file, "--out", tmp_path)
    assert found["sets"] == {"train": 51, "validation": 9, "test": 24, "ood/test": 12, "odd": 10}


def test_twin_folders_are_named_with_the_key_that_leaves_one_out(tmp_path):
    for seed, name in enumerate("ab"):
        write_classes(tmp_path / "train" / name, ["depth", "rgb"], 10, seed)
    (warning,) = warnings(tmp_path)
    assert "subfolders depth and rgb, with the same file names" in warning
    assert not warnings(tmp_path, train={"path": "train", "exclude": "rgb"})


def test_a_set_that_repeats_the_test_images_is_named(data):
    assert "24 of the images of test repeat" in warnings(data, test="test", anomalies=["test"])[0]


@pytest.mark.parametrize(
    ("classes", "words"),
    [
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


def test_listing_checking_and_comparing_are_counted_for_whoever_watches(data, empty_cache):
    ends = []
    with reporting_to(lambda count: count.finished and ends.append((count.activity, count.done))):
        warnings(data)
    assert ends == [("Listing", 60), ("Checking", 60), ("Comparing", 60)]
