from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from adaptation.sources.groups import grouped
from adaptation.sources.listing import Listing
from adaptation.sources.splits import Splitter

SIZES = st.lists(st.integers(6, 40), min_size=2, max_size=5)


def listing(sizes, group_size=1):
    labels = [str(label) for label, size in enumerate(sizes) for _ in range(size)]
    table = Listing.of([f"{row}.png" for row in range(len(labels))], labels).table
    return Listing(table.assign(unit=[str(row // group_size) for row in table.index]))


@given(SIZES, st.floats(0.1, 0.5), st.integers(0, 99))
def test_splits_are_stratified_exact_and_repeatable(sizes, fraction, seed):
    whole = listing(sizes)
    count = round(fraction * len(whole))
    kept, held = Splitter(seed).hold_out(whole, count, "test")
    assert sorted([*kept.table.index, *held.table.index]) == list(whole.table.index)
    assert held.table.equals(Splitter(seed).hold_out(whole, count, "test")[1].table)
    for drawn in (held, Splitter(seed).subset(whole, count)):
        assert len(drawn) == count
        for label, size in enumerate(sizes):
            assert abs((drawn.table.label == str(label)).sum() - size * count / len(whole)) < 1


@given(SIZES, st.integers(2, 3), st.integers(0, 99))
def test_groups_stay_whole_and_every_class_stays_in_training(sizes, group_size, seed):
    kept, held = Splitter(seed).hold_out(listing(sizes, group_size), sum(sizes) // 4, "test")
    assert len(held)
    assert not set(kept.table.unit) & set(held.table.unit)
    assert kept.table.label.nunique() == len(sizes)


@pytest.mark.parametrize(
    "draw",
    [
        lambda splitter, whole: splitter.subset(whole, 30),
        lambda splitter, whole: splitter.hold_out(whole, 30, "validation")[1],
    ],
)
def test_the_seed_says_which_of_many_even_classes_a_small_set_holds(draw):
    whole = listing([4] * 100)
    times = Counter(name for seed in range(40) for name in draw(Splitter(seed), whole).table.label)
    assert len(times) == 100
    assert max(times.values()) < 25


@given(st.lists(st.tuples(st.sampled_from("abcdefg"), st.sampled_from(["", *"PQRS"])), min_size=1))
def test_images_share_a_unit_if_copies_and_groups_link_them(rows):
    table = pd.DataFrame(rows, columns=["digest", "group"])
    table["unit"] = table.group.where(table.group != "", table.digest)
    linked = [[a == b or g == h != "" for b, h in rows] for a, g in rows]
    _, expected = connected_components(np.array(linked))
    table = table.assign(image=table.digest, label="x", format="PNG")
    units = grouped([Listing(table)], copies=False)[0].table.unit
    assert list(pd.factorize(units)[0]) == list(pd.factorize(expected)[0])
