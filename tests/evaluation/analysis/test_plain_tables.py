import pytest

from adaptation import InputError
from evaluation.analysis.plain_tables import read_results
from tests.support import cli_json, refusal

CLEAN = """\
protocol,id_accuracy,ood_accuracy,rms_corrupted
LP,0.90,0.80,0.17
FT,0.96,0.77,0.21
LP+FT,0.93,0.86,0.22
"""


@pytest.fixture
def pareto(tmp_path):
    def run(text, using=cli_json):
        (tmp_path / "t.csv").write_text(text)
        return using("pareto", tmp_path / "t.csv")

    return run


@pytest.mark.parametrize(
    "rows",
    [
        "LP;0,912;1410,5\nFT;0,95;1500",
        "LP;91,2 %;1410,5\nFT;95%;1500",
        "LP;91.2%;1410.5\nFT;9.5e-1;1500",
    ],
)
def test_decimal_commas_and_percent_signs_are_read(tmp_path, rows):
    (tmp_path / "t.csv").write_text(f"Results\n\nprotocol;mca;train_seconds\n{rows}", "utf-16")
    found = read_results(tmp_path / "t.csv")
    assert list(found.mca) == pytest.approx([0.912, 0.95], rel=1e-15)
    assert list(found.train_seconds) == [1410.5, 1500]


@pytest.mark.parametrize("row", ["LP;0,9;1.410", "LP;0.9;1,410", "LP;90;1,410"])
def test_a_number_with_a_thousands_mark_is_never_misread(tmp_path, row):
    (tmp_path / "t.csv").write_text(f"protocol;mca;train_seconds\n{row}\n")
    with pytest.warns(UserWarning, match='train_seconds .*"1.410" on line 2'):
        assert "train_seconds" not in read_results(tmp_path / "t.csv")


def test_columns_may_be_written_as_words_and_values_as_percentages(tmp_path):
    (tmp_path / "t.csv").write_text("Protocol,OOD accuracy,mca_mean\nLP,81.9,69.1\n")
    (row,) = read_results(tmp_path / "t.csv").to_dict("records")
    assert row == {"protocol": "LP", "ood_accuracy": 81.9, "mca": 69.1}


@pytest.mark.parametrize("name", ["Average", "MEAN (all)", "Grand Total:", "std. dev.", "avg of 3"])
def test_a_summary_row_is_refused(pareto, name):
    assert f'"{name}" on line 5' in pareto(f"{CLEAN}{name},2.79,,#DIV/0!\n", using=refusal)


def test_a_protocol_whose_name_begins_like_a_summary_is_kept(pareto):
    assert len(pareto(f"{CLEAN}Mean Teacher,0.5,0.5,0.5\n")["protocols"]) == 4


def test_each_numeric_column_that_is_not_used_is_named(pareto):
    text = "protocol,seed,mca,ood_acc,f1,cka_id,remark\nLP,0,0.5,0.6,70%,1,good\n"
    unknown, idle = pareto(text)["warnings"]
    assert unknown.endswith(': "ood_acc", "f1".')
    assert "cka_id" in idle


def test_an_error_under_one_percent_is_kept_among_percentages(pareto):
    assert pareto("protocol,mca,rms_corrupted\nLP,70,0.8\nFT,70,2.1\n")["front"] == ["LP"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("0.17", "17.1"), r'rms_corrupted should be a fraction.*"17\.1" on line 2'),
        ("protocol,mca\nLP,51\nFT,0.6\nLP+FT,62\n", r'a percentage.*"0\.6" on line 3'),
        (CLEAN.replace("0.17", "-1"), '"-1" on line 2'),
        (CLEAN.replace("0.77", "0.7.7"), r'"0\.7\.7" on line 3'),
        ("protocol,accuracy\nLP,0.5\n", "Its columns are protocol, accuracy"),
    ],
)
def test_an_odd_cell_is_named(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_results(tmp_path / "t.csv", print)
