import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptation import InputError
from evaluation import pareto_front, recommend
from evaluation.analysis.plain_tables import PAPER, read_results
from tests.evaluation.analysis.simulation import simulate

COLUMNS = ["id_accuracy", "mca", "rms_corrupted"]


def results(**rows):
    return pd.DataFrame(rows, COLUMNS).T.reset_index(names="protocol")


def test_the_papers_front():
    table = pareto_front(read_results(PAPER))
    assert list(table.protocol[table.pareto]) == [
        "FT+augmix",
        "FT+cutmix",
        "FT+randaug",
        "(LP+vat)+(FT+augmix)",
        "(LP+vat)+(FT+randaug)",
    ]


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=12))
def test_ranks_match_brute_force_with_ties_and_the_recommendation_is_on_the_front(rows):
    def beats(a, b):
        return a != b and a[0] >= b[0] and a[1] >= b[1] and a[2] <= b[2]

    def rank(row):
        return 1 + max((rank(other) for other in set(rows) if beats(other, row)), default=0)

    given_rows = results(**{f"p{index}": row for index, row in enumerate(rows)})
    table = pareto_front(given_rows).set_index("protocol")
    assert list(table["rank"]) == [rank(row) for row in rows]
    assert list(table.pareto) == [not any(beats(other, row) for other in rows) for row in rows]
    assert table.pareto[recommend(given_rows).protocol]


def test_the_recommendation_has_the_smallest_worst_regret_and_names_what_it_gives_up():
    table = results(sharp=(0.9, 0.5, 0.1), even=(0.86, 0.66, 0.1), tough=(0.7, 0.7, 0.1))
    advice = recommend(table)
    assert advice.protocol == "even"
    assert "20%" in advice.text and "0.040 of ID accuracy to sharp" in advice.text
    assert recommend(table, require=["mca>=0.7"]).protocol == "tough"
    assert recommend(table, objectives=["id_accuracy"]).protocol == "sharp"
    assert recommend(table, require=["mca > 0.9"]).text == "No protocol meets mca > 0.9."


def test_a_diverged_seed_or_a_missing_metric_keeps_a_protocol_off_the_front():
    table = results(a=(0.9, 0.9, 0), b=(None,) * 3, c=(0.9, None, 0), d=(0.1, 0.1, 0.5))
    table = table.assign(protocol=list("aacd"), status=["complete", "diverged", *["complete"] * 2])
    front = pareto_front(table)
    assert list(front.note) == ["diverged", "lacks mca", ""]
    assert list(front.pareto) == [False, False, True]


def test_front_frequency_tells_a_sure_place_from_a_lucky_one():
    truths = {"LP": 0.5, "FT": 0.8}
    table, moves = simulate(np.random.default_rng(0), truths, seed_noise=0.05)
    twin = [each[each.protocol == "FT"].assign(protocol="LP+FT") for each in (table, moves)]
    both = pd.concat([table, twin[0]]), pd.concat([moves, twin[1]])
    assert list(pareto_front(*both).front_frequency) == pytest.approx([0, 0.5, 0.5], abs=0.06)
    assert recommend(*both).tied == ["LP+FT"]


def test_cross_fitting_removes_the_winners_luck():
    rng, flattered, fitted = np.random.default_rng(0), [], []
    for _ in range(12):
        table, moves = simulate(rng, {f"p{i}": 0.7 for i in range(20)}, 0, images=100, seeds=1)
        flattered.append(table.id_accuracy.max() - table.id_accuracy.mean())
        fitted.append(
            recommend(table, moves).cross_fitted["id_accuracy"] - table.id_accuracy.mean()
        )
    assert np.mean(flattered) > 0.03 and abs(np.mean(fitted)) < 0.01


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"objectives": ["id_acuracy"]}, 'Did you mean "id_accuracy"'),
        ({"objectives": ["ood_accuracy"]}, "no run has ood_accuracy"),
        ({"require": ["mca"]}, "not a constraint"),
    ],
)
def test_a_bad_objective_or_constraint_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        pareto_front(results(a=(1, 1, 1)), **options)


def test_a_cell_that_is_no_number_is_named(tmp_path):
    (tmp_path / "t.csv").write_text('protocol,mca\nLP,0.5\nFT,"0,6"\n')
    with pytest.raises(InputError, match='"0,6" on line 3'):
        read_results(tmp_path / "t.csv")


def test_columns_may_be_written_as_words_and_values_as_percentages(tmp_path):
    (tmp_path / "t.csv").write_text("Protocol,OOD accuracy,mca_mean\nLP,81.9,69.1\n")
    (row,) = read_results(tmp_path / "t.csv").to_dict("records")
    assert row == {"protocol": "LP", "ood_accuracy": 81.9, "mca": 69.1}


def test_a_row_of_totals_is_not_a_protocol(tmp_path):
    (tmp_path / "t.csv").write_text("protocol,mca\nLP,0.5\nFT,0.6\nTotal,1.1\n")
    with pytest.raises(InputError, match=r'at most 1.*"1\.1" on line 4'):
        read_results(tmp_path / "t.csv")
