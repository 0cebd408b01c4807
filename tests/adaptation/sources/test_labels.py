import pandas as pd
import pytest

from adaptation import InputError
from adaptation.sources.listing import Listing
from adaptation.sources.placeholders import without_placeholders
from adaptation.tables.labels import single_labels


def kept(labels, from_table=True):
    table = Listing.of(labels, labels).table
    return list(without_placeholders(Listing(table, from_table=from_table), ()).table.label)


@pytest.mark.parametrize(
    "label", ["Skip", "not_labelled", "UNLABELED", "", "N/A", "#N/A", "nan", "?", "Unknown", "-1"]
)
def test_a_placeholder_in_a_table_is_left_out(label):
    assert kept(["0", "1", "2", label]) == ["0", "1", "2"]


@pytest.mark.parametrize(
    "labels",
    [
        ["-1", "1"],
        ["-1", "0", "1"],
        ["None", "mild", "severe"],
        ["NA", "EU", "SA"],
        ["-", "+", "1"],
        ["known", "unknown"],
    ],
)
def test_a_class_that_sounds_like_a_placeholder_is_kept(labels):
    assert kept(labels) == labels


def test_a_folder_is_left_out_only_if_it_says_that_it_is_not_labelled():
    assert kept(["oak", "unknown", "-", "unlabelled"], from_table=False) == ["oak", "unknown", "-"]


def single(cells, column="label"):
    return list(single_labels(pd.Series(cells), column, "row", ()))


@pytest.mark.parametrize(
    "cell",
    [
        *("oak+pine", "oak & pine", "oak and pine", "oak/pine", "oak\npine", "[1, 2]", "[1 2]"),
        *("('oak', 'elm')", "[oak, elm]", '{"choices": ["oak", "elm"]}', "1 7"),
    ],
)
def test_a_cell_of_several_labels_is_refused_in_any_spelling(cell):
    with pytest.raises(InputError, match=r"row 2.*Multi-label"):
        single(["oak", "pine", cell])


@pytest.mark.parametrize("mark", [" ", ",", "|", "; "])
def test_tags_are_refused_even_if_none_occurs_alone(mark):
    tags = ["clear forest", "clear forest river", "clear field", "hazy forest", "cloudy"]
    with pytest.raises(InputError, match="Multi-label"):
        single([each.replace(" ", mark) for each in tags])


def test_a_column_of_tags_is_refused_as_soon_as_two_cells_share_a_word():
    with pytest.raises(InputError, match="Multi-label"):
        single(["clear forest", "hazy forest"], "tags")


@pytest.mark.parametrize(
    "labels",
    [
        ["red oak", "white oak", "red maple", "northern red oak"],
        ["mild demented", "very mild demented", "non demented"],
        ["iPhone 12", "iPhone 12 Pro", "iPhone 13", "iPhone 13 Pro"],
        ["plantae;fagaceae;quercus", "plantae;fagaceae;fagus", "plantae;pinaceae;pinus"],
        ["black and white", "colour", "n/a"],
        ["1", "5", "1,5"],
        ["[0, 10)", "(other)"],
    ],
)
def test_classes_of_several_words_are_not_refused(labels):
    assert single(labels) == labels


def test_a_list_of_one_label_is_that_label():
    assert single(["['oak']", '["pine"]', "[3]", "[]"]) == ["oak", "pine", "3", ""]


def test_padding_and_colour_codes_are_no_part_of_a_label():
    assert single(["oak\0", "\x1b[32moak\x1b[0m"]) == ["oak", "oak"]
