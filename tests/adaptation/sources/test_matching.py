import unicodedata
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptation import InputError
from adaptation.sources.classes import class_names, match_classes
from adaptation.sources.files import list_path
from adaptation.sources.listing import Listing
from adaptation.sources.matching import ImageIndex
from adaptation.sources.options import ReadOptions

CHANGES = [
    str.upper,
    lambda path: unicodedata.normalize("NFD", path),
    lambda path: f"https://host/{quote(path)}?signature=1",
    lambda path: f"/data/local-files/?d={quote(path)}",
    lambda path: path.replace("a/", "/data/upload/3/0badc0de-").replace(" ", "_"),
    lambda path: path.removesuffix(".png"),
    lambda path: path.removeprefix("a/").lstrip("0"),
]


@pytest.fixture
def listed(tmp_path):
    def read(files, names, **keys):
        for name in files:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).touch()
        (tmp_path / "t.csv").write_text("\n".join(["path", *names]), "utf-8")
        found = list_path(tmp_path / "t.csv", ReadOptions(**keys), tmp_path)
        return [path.removeprefix(f"{tmp_path}/") for path in found.table.image], found.notes

    return read


@given(
    st.sets(st.from_regex(r"[xé][xé &]{0,3}x", fullmatch=True) | st.integers(1, 999), min_size=1),
    st.sampled_from(CHANGES),
)
def test_a_changed_name_matches_its_own_file_and_no_other(stems, change):
    files = [f"a/{stem:04}.png" if isinstance(stem, int) else f"a/{stem}.png" for stem in stems]
    index = ImageIndex(files)
    assert [index.match(change(file)).found for file in files] == [[file] for file in files]


@pytest.mark.parametrize(
    ("file", "name", "difference"),
    [
        ("cafe\u0301/e\u0301.png", "café/é.png", "case or Unicode form"),
        ("a b/c d.png", "a%20b/c%20d.png", "URL quoting"),
        ("a/leaf.png", "a/53c44b9a-leaf.png", "an upload prefix"),
        ("007/001.png", "7/1", "leading zeros"),
    ],
)
@pytest.mark.parametrize("keys", [{}, {"images": "."}])
def test_a_note_says_what_was_ignored(file, name, difference, keys, listed):
    found, (note,) = listed([file], [name], **keys)
    assert found == [file]
    assert note.startswith(f"matched 1 name by ignoring {difference}:")


def test_a_name_as_it_stands_is_preferred():
    index = ImageIndex(["1.png", "01.png", "a%20b.png", "a b.png"])
    assert [index.match(name).found for name in ("1", "a%20b")] == [["1.png"], ["a%20b.png"]]


def test_a_quoted_folder_is_not_dropped_for_a_file_elsewhere():
    assert ImageIndex(["red oak/2.png", "pine/1.png"]).match("red%20oak/1.png").found == []


@pytest.mark.parametrize("keys", [{}, {"images": "."}])
@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["01.png", "001.png"], ["1"]),
        (["01.png"], ["01.png", "1.png"]),
        (["leaf.png"], ["20210503-leaf.png", "20210504-leaf.png"]),
    ],
)
def test_a_match_that_is_not_unique_is_refused(files, names, keys, listed):
    with pytest.raises(InputError, match="ambiguous"):
        listed(files, names, **keys)


def test_a_label_that_fits_two_classes_is_refused():
    with pytest.raises(InputError, match='no training class matches "1"'):
        match_classes(Listing.of(["a.png"], ["1"]), ["01", "001"])


def test_the_commonest_spelling_names_a_class():
    assert class_names(["OAK", "oak", "oak", "Pine", "Pine", "pine"]) == ("oak", "Pine")
