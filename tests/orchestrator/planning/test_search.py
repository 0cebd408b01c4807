import math
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.orchestrator.planning.dry_run import drain, record

probing = partial(drain, "grid={protocols: [LP], seeds: [0]}", "precision=fp32")


def chosen(schedule):
    return schedule.graph.runs[0].stages[-1].params["lr"]


def by_candidate(scores):
    """Records from `scores(rate, seed)`, which gives the arguments of `record`."""

    def outcome(step):
        if step.kind not in ("probe", "finetune"):
            return record(step)
        return record(step, *scores(step.training.lr, step.seed))

    return outcome


def peak_at(best):
    return by_candidate(lambda lr, seed: (0.9 - abs(math.log10(lr / best)) / 10,))


def rates(done):
    return sorted(step.training.lr for step in done if step.kind == "probe")


@pytest.mark.parametrize(("metric", "winner"), [("accuracy_then_loss", 2), ("accuracy", 1)])
def test_loss_decides_within_one_standard_error_of_the_best_accuracy(metric, winner):
    scores = {1: (0.80, 2.0), 2: (0.77, 0.9), 3: (0.75, 0.1), 4: (0.99, 0.01, "diverged")}
    outcome = by_candidate(lambda lr, seed: scores[lr])
    schedule, _ = probing("lp.lr=[1, 2, 3, 4]", f"search.metric={metric}", outcome=outcome)
    assert chosen(schedule) == winner


def test_balanced_accuracy_judges_the_stored_candidates_and_trains_none_again():
    def outcome(step):
        return record(step, 0.9 if step.kind == "validate" and step.model.training.lr == 3 else 0.5)

    before, _ = probing()
    after, done = probing(
        "search.metric=balanced_accuracy", records=before.records, outcome=outcome
    )
    assert (chosen(before), chosen(after)) == (100, 3)
    assert [step.kind for step in done] == ["validate"] * 5 + ["preview", "evaluate"]


@pytest.mark.parametrize(("seeds", "winner"), [("1", 1), ("2", 2), ("[0, 1]", 2), ("[1, 2]", 3)])
def test_candidates_are_averaged_over_seeds_and_one_that_diverges_with_any_is_out(seeds, winner):
    scores = {
        1: [(0.9,), (0.5,), (0.5,)],
        2: [(0.8,), (0.8,), (0.6,)],
        3: [(0.9, 1, "diverged"), (0.99,), (0.99,)],
    }
    outcome = by_candidate(lambda lr, seed: scores[lr][seed])
    assert chosen(probing("lp.lr=[1, 2, 3]", f"search.seeds={seeds}", outcome=outcome)[0]) == winner


def test_each_seeds_fine_tuning_candidates_start_from_that_seeds_probe():
    _, done = drain("grid={protocols: [LP+FT], seeds: [0, 1]}", "search.seeds=2")
    tuned = [step for step in done if step.kind == "finetune"]
    assert len(tuned) == 2 * 6
    assert all(step.seed == step.probe.seed for step in tuned)


@pytest.mark.parametrize(
    ("best", "widen", "tried", "warned"),
    [
        (10, 0, [0.1, 1], True),
        (10, 1, [0.1, 1, 10], True),
        (10, 5, [0.1, 1, 10, 100], False),
        (0.001, 5, [0.0001, 0.001, 0.01, 0.1, 1], False),
    ],
)
def test_rates_are_added_until_the_winner_is_inside_or_none_is_left(best, widen, tried, warned):
    schedule, done = probing("lp.lr=[0.1, 1]", f"search.widen={widen}", outcome=peak_at(best))
    assert rates(done) == tried
    assert chosen(schedule) == min(best, max(tried))
    assert bool(schedule.warnings()) == warned


def test_a_grid_that_diverges_throughout_is_widened_downwards_and_a_fixed_rate_stays():
    outcome = by_candidate(lambda lr, seed: (0.8, None, "diverged" if lr > 1 else "complete"))
    assert chosen(probing("lp.lr=[30, 300]", "search.widen=4", outcome=outcome)[0]) == 0.3
    assert rates(probing("lp.lr=0.1", "search.widen=4")[1]) == [0.1]


@given(st.randoms(), st.integers(0, 60))
def test_a_search_that_is_stopped_anywhere_resumes_to_the_same_steps(random, stop):
    small = "grid={protocols: [LP, LP+FT], seeds: [0]}", "lp.lr=[0.1, 1]", "ft.lr=[1e-4, 1e-3]"
    sweep = partial(drain, *small, "search={widen: 3, seeds: 2}", outcome=peak_at(0.01))
    whole, done = sweep()
    kept = {step.key: whole.records[step.key] for step in done[:stop]}
    resumed, rest = sweep(records=kept, pick=lambda running: random.randrange(len(running)))
    assert sorted([*kept, *(step.key for step in rest)]) == sorted(whole.graph.steps)
    assert chosen(resumed) == chosen(whole) == 0.01


halving = partial(drain, "grid={protocols: [FT], seeds: [0]}", "search.halving=true", "ft.epochs=9")


def tuned(done):
    return sorted((step.epochs, step.training.lr) for step in done if step.kind == "finetune")


def test_halving_trains_only_the_best_third_of_the_rates_to_the_end():
    schedule, done = halving("ft.lr=[1, 2, 3, 4, 5, 6]", outcome=peak_at(3.2))
    assert tuned(done) == [*((3, lr) for lr in range(1, 7)), (9, 3), (9, 4)]
    assert chosen(schedule) == 3


def test_halving_adds_no_lower_rate_to_fine_tuning_from_a_probe():
    settings = "grid.protocols=[LP+FT]", "ft.lr=[1, 2, 3]", "search.widen=2"
    schedule, done = halving(*settings, outcome=peak_at(0.03))
    assert {lr for _, lr in tuned(done)} == {1, 2, 3}
    assert not any("ft.lr" in warning for warning in schedule.warnings())


def test_the_final_round_overrules_the_early_one():
    def outcome(step):
        return peak_at(4 if getattr(step, "stop_after", 1) is None else 3.2)(step)

    assert chosen(halving("ft.lr=[1, 2, 3, 4, 5, 6]", outcome=outcome)[0]) == 4


@given(st.randoms(), st.integers(0, 20))
def test_a_halving_search_that_is_stopped_anywhere_resumes_to_the_same_steps(random, stop):
    sweep = partial(halving, "ft.lr=[1, 2, 3, 4]", "search.widen=2", outcome=peak_at(8))
    whole, done = sweep()
    kept = {step.key: whole.records[step.key] for step in done[:stop]}
    _, rest = sweep(records=kept, pick=lambda running: random.randrange(len(running)))
    assert sorted([*kept, *(step.key for step in rest)]) == sorted(whole.graph.steps)
