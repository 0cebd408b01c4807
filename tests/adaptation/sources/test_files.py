import os
from itertools import permutations
from pathlib import Path

import pytest
from PIL import Image

from adaptation import InputError
from adaptation.sources.classes import match_classes
from adaptation.sources.files import list_path
from adaptation.sources.listing import Listing
from adaptation.sources.options import ReadOptions
from tests.support import write_classes


def test_litter_is_ignored_and_every_image_is_found(tmp_path):
    images = ["cat/A.JPG", "cat/nested/deep/b.png", "chien été/a photo.jpeg"]
    litter = [".DS_Store", "cat/._a.jpg", "cat/Thumbs.db", "__MACOSX/cat/a.jpg"]
    for name in [*images, *litter, "cat/.ipynb_checkpoints/a-checkpoint.jpg", "README.md"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    found = list_path(tmp_path).table
    assert list(found.image) == [str(tmp_path / name) for name in images]
    assert list(found.label) == ["cat", "cat", "chien été"]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_sidecars_are_skipped_and_counted_and_an_image_needs_no_suffix(tmp_path):
    touch(tmp_path, "a/1.jpg", "a/1.jpg:Zone.Identifier", "a/1.jgw", "LICENSE", "a/raw.cr3")
    (tmp_path / "a/split.py").write_text("P1 = 3")
    Image.new("RGB", (8, 8)).save(tmp_path / "a/bare", "PNG")
    found = list_path(tmp_path)
    assert [Path(image).name for image in found.table.image] == ["1.jpg", "bare"]
    assert "skipped 5 other files" in found.notes[0]
    assert "raw.cr3" in found.warnings[0]


@pytest.mark.parametrize(
    "pattern", ["masks", "masks/", "*/masks/*", "**/masks/**", "/a/Masks", "*_m.png"]
)
def test_exclude_takes_a_pattern_as_people_write_it(pattern, tmp_path):
    touch(tmp_path, "a/1.png", "a/masks/1_m.png", "a/no-masks/1.png")
    found = list_path(tmp_path, ReadOptions(exclude=[pattern, "idle"]))
    assert list(found.table.image) == [str(tmp_path / n) for n in ("a/1.png", "a/no-masks/1.png")]
    assert found.notes == ("exclude leaves out 1 image.",)
    assert found.warnings == ('exclude has "idle", which matches no image.',)


@pytest.mark.parametrize("given", ["", "photos.zip"])
def test_an_archive_is_to_be_unpacked(given, tmp_path):
    touch(tmp_path, "photos.zip")
    with pytest.raises(InputError, match="Unpack it"):
        list_path(tmp_path / given)


def test_a_tables_keys_are_refused_for_a_folder(tmp_path):
    with pytest.raises(InputError, match="images is for tables"):
        list_path(tmp_path, ReadOptions(images="."))


def test_folders_that_link_to_each_other_are_each_read_once_under_their_own_name(tmp_path):
    names = list("abcdefghijk")
    touch(tmp_path, *(f"{name}/1.png" for name in names))
    for name, other in permutations(names, 2):
        (tmp_path / name / other).symlink_to(tmp_path / other)
    assert list(list_path(tmp_path).table.label) == names


def test_a_class_may_be_a_link_to_a_folder_elsewhere(tmp_path):
    touch(tmp_path, "data/b/1.png", "elsewhere/1.png")
    (tmp_path / "data/a").symlink_to(tmp_path / "elsewhere")
    assert list(list_path(tmp_path / "data").table.label) == ["a", "b"]


def test_folders_nested_past_the_limit_are_refused(tmp_path):
    touch(tmp_path, "a/" * 101 + "1.png")
    with pytest.raises(InputError, match="limit of 100 levels"):
        list_path(tmp_path)


def test_a_pipe_named_as_an_image_is_skipped_and_counted(tmp_path):
    touch(tmp_path, "a/1.png")
    os.mkfifo(tmp_path / "a/pipe.png")
    assert list_path(tmp_path).notes == ("skipped 1 other file: a/pipe.png.",)


@pytest.mark.parametrize("mask", ["a/1.png", "a/masks/1.png", "a/1_mask.png"])
def test_a_mask_is_left_out_unless_the_source_keeps_masks(mask, tmp_path):
    touch(tmp_path, "a/1.jpg", mask)
    Image.new("L", (8, 8)).save(tmp_path / mask)
    found = list_path(tmp_path)
    assert list(found.table.image) == [str(tmp_path / "a/1.jpg")]
    assert "left out 1 mask" in found.notes[0]
    assert len(list_path(tmp_path, ReadOptions(keep_masks=True))) == 2


def test_a_photograph_that_shares_anothers_name_is_no_mask(tmp_path):
    write_classes(tmp_path, ["a"], 1)
    touch(tmp_path, "a/0.jpg")
    assert len(list_path(tmp_path)) == 2


def test_refusing_a_thousand_classes_takes_a_short_message():
    names = [f"class {number}" for number in range(1000)]
    with pytest.raises(InputError) as raised:
        match_classes(Listing.of(names, names), [f"kind {number}" for number in range(1000)])
    assert len(str(raised.value)) < 1500
