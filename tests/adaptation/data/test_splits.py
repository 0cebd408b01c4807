from hypothesis import given
from hypothesis import strategies as st

from adaptation.data.listing import Listing
from adaptation.data.splits import hold_out, subset

SIZES = st.lists(st.integers(6, 40), min_size=2, max_size=5)


def listing(sizes, group_size=1):
    labels = [str(label) for label, size in enumerate(sizes) for _ in range(size)]
    table = Listing.of([f"{row}.png" for row in range(len(labels))], labels).table
    return Listing(table.assign(unit=[str(row // group_size) for row in table.index]))


@given(SIZES, st.floats(0.1, 0.5), st.integers(0, 99))
def test_draws_are_stratified_exact_and_repeatable(sizes, share, seed):
    whole = listing(sizes)
    count = round(share * len(whole))
    kept, held = hold_out(whole, count, seed, "test")
    assert sorted([*kept.table.index, *held.table.index]) == list(whole.table.index)
    assert held.table.equals(hold_out(whole, count, seed, "test")[1].table)
    for drawn in (held, subset(whole, count, seed)):
        assert len(drawn) == count
        for label, size in enumerate(sizes):
            assert abs((drawn.table.label == str(label)).sum() - size * count / len(whole)) < 1


@given(SIZES, st.integers(2, 3), st.integers(0, 99))
def test_groups_stay_whole_and_every_class_stays_in_training(sizes, group_size, seed):
    kept, held = hold_out(listing(sizes, group_size), sum(sizes) // 4, seed, "test")
    assert len(held) and not set(kept.table.unit) & set(held.table.unit)
    assert kept.table.label.nunique() == len(sizes)
