import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaluation import pareto_front, recommend
from evaluation.analysis.pareto import dominated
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


@pytest.mark.parametrize("levels", [3, 1000])
def test_a_large_front_matches_brute_force(levels):
    gains = np.random.default_rng(0).integers(0, levels, (700, 4)) / levels
    others, own = gains[None], gains[:, None]
    beaten = ((others >= own).all(axis=2) & (others > own).any(axis=2)).any(axis=1)
    assert list(dominated(gains)) == list(beaten)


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
