from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptation import InputError
from adaptation.sources.files import list_path
from adaptation.sources.options import ReadOptions
from adaptation.sources.path_pattern import PathPattern

NAMES = st.from_regex(r"[a-cé][a-cé .(]{0,4}[a-c1]", fullmatch=True)


@given(NAMES, NAMES, NAMES, NAMES)
def test_a_pattern_finds_the_fields_that_a_path_was_made_of(label, group, subgroup, split):
    path = f"above/{split}/{label}/{subgroup}-{group}_frame12.JPG"
    found = PathPattern("{split}/{label}/{subgroup}-{group}_frame*.jpg").match(path)
    assert found == {"label": label, "group": group, "subgroup": subgroup, "split": split}


@given(
    st.lists(st.sampled_from(["a", ".", "?", "*a", "[ab]", "[!a]"]), max_size=4),
    st.text("ab.", max_size=5),
)
def test_the_wildcards_of_a_name_are_those_of_fnmatch(parts, name):
    found = PathPattern("{label}/" + "".join(parts)).match(f"x/{name}")
    assert bool(found) == fnmatchcase(name, "".join(parts))


@pytest.mark.parametrize(
    ("pattern", "path", "label"),
    [
        ("{label}_*.jpg", "images/red_oak_10.jpg", "red_oak"),
        ("{label}[0-9]*.*", "cloudy12.jp2", "cloudy"),
        ("{label}/*", "a/b/1.jpg", "b"),
        ("{label}/**", "a/b/1.jpg", "a"),
        ("{label}/{label}/*", "a/b/1.jpg", "a/b"),
        ("é/{label}.jpg", "e\u0301/oak.jpg", "oak"),
        ("/{label}/*", "a/b/1.jpg", None),
    ],
)
def test_a_field_takes_the_part_that_the_pattern_marks(pattern, path, label):
    assert PathPattern(pattern).match(path) == (label and {"label": label})


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("{lable}_*", 'Did you mean "label"'),
        ("*.jpg", "has no field"),
        ("{label_*", "has no partner"),
        ("{label}{group}", "two fields touch"),
        ("*_" * 12 + "{label}", "limit of 12"),
    ],
)
def test_a_faulty_pattern_is_refused_with_its_cause(pattern, cause):
    with pytest.raises(ValueError, match=cause):
        ReadOptions(pattern=pattern)


@pytest.fixture
def listed(tmp_path):
    for name in ("oak/p1_train.png", "oak/p2_test.png", "pine/p1_train.png", "pine/x.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "t.csv").write_text("path,label\noak/p1_train.png,a\noak/p2_test.png,b\n")
    return lambda name="", **keys: list_path(tmp_path / name, ReadOptions(**keys))


def test_a_pattern_without_a_label_keeps_the_class_folders(listed):
    table = listed(pattern="{group}_{split}.png").table
    rows = [["oak", "p1", "train"], ["oak", "p2", "test"], ["pine", "p1", "train"]]
    assert table[["label", "group", "split"]].values.tolist() == rows


def test_a_pattern_adds_to_a_tables_columns(listed):
    table = listed("t.csv", pattern="{subgroup}_*").table
    assert table[["label", "subgroup"]].values.tolist() == [["a", "p1"], ["b", "p2"]]


@pytest.mark.parametrize("name", ["", "t.csv"])
def test_split_chooses_among_a_patterns_splits(listed, name):
    assert list(listed(name, pattern="{group}_{split}.png", split="Test").table.group) == ["p2"]


def test_images_that_do_not_match_are_left_out_with_a_warning(listed):
    (warning,) = listed(pattern="{label}_*").warnings
    assert warning == "left out 1 image that the pattern does not match: pine/x.png."


@pytest.mark.parametrize(
    ("pattern", "cause"), [("{label}.jpg", "matches no image"), ("{split}_*", "splits are p1, p2")]
)
def test_a_pattern_that_does_not_fit_the_images_is_refused(pattern, cause, listed):
    with pytest.raises(InputError, match=cause):
        listed(pattern=pattern)
