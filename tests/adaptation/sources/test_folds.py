import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptation import InputError
from adaptation.sources.folds import assign_folds


def singles(sizes):
    labels = np.repeat(list("abcdefghij"[: len(sizes)]), sizes)
    return pd.DataFrame({"label": labels, "unit": [f"image {n}" for n in range(len(labels))]})


@given(st.lists(st.integers(5, 40), min_size=2, max_size=6), st.integers(2, 5), st.integers(0, 9))
def test_each_class_is_spread_evenly_over_the_folds(sizes, count, seed):
    table = singles(sizes)
    counts = pd.crosstab(table.label, assign_folds(table, count, seed))
    assert list(counts) == list(range(count))
    assert (counts.max(axis=1) - counts.min(axis=1)).max() <= 1


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("stuvwxyz")), max_size=40))
def test_no_group_is_divided_and_no_fold_is_empty(pairs):
    table = pd.DataFrame([("a", "s"), ("a", "t"), *pairs], columns=["label", "unit"])
    folds = pd.Series(assign_folds(table, 5, seed=0))
    assert folds.groupby(table.unit).nunique().max() == 1
    assert set(folds) == set(range(max(folds.max(), 1) + 1))


def test_a_rare_class_reaches_every_fold_though_its_groups_have_other_classes_too():
    table = pd.DataFrame({"label": "sound", "unit": np.repeat(range(60), 3).astype(str)})
    table.loc[[0, 3, 6, 9, 12], "label"] = "cracked"
    assert sorted(assign_folds(table, 5, seed=0)[table.label == "cracked"]) == [0, 1, 2, 3, 4]


def test_the_order_of_the_rows_changes_no_fold():
    table = singles([30, 12, 7])
    shuffled = table.sample(frac=1, random_state=0)
    assert list(assign_folds(shuffled, 5, 0)) == list(assign_folds(table, 5, 0)[shuffled.index])


def test_the_seed_changes_the_folds():
    table = singles([50, 50])
    assert np.mean(assign_folds(table, 5, 0) == assign_folds(table, 5, 1)) < 0.4


@pytest.mark.parametrize("sizes", [[103, 103], [60] * 7, [500, 90, 28]], ids=str)
def test_three_percent_more_images_move_few_of_the_others(sizes):
    table, moved = singles(sizes), []
    for seed in range(20):
        old = table.sample(frac=1 / 1.03, random_state=seed)
        moved.append(np.mean(assign_folds(old, 5, seed) != assign_folds(table, 5, seed)[old.index]))
    assert np.mean(moved) < 0.04


def test_one_group_of_each_class_is_refused():
    table = pd.DataFrame({"label": list("aabb"), "unit": list("xxyy")})
    with pytest.raises(InputError, match="4 images form 2 groups, and no class has two"):
        assign_folds(table, 5, seed=0)
