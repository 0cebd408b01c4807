"""Reusing the predictions of release 0.1.0, which kept all of a run's in the record of its score.

Such a record stands for as long as the sets are the same. When they change, it is split into the
records of its parts, so that only new sets go through the models. It also gains, from those
predictions, the metrics that the release did not have.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from adaptation.errors import InputError
from orchestrator.planning.runs import Inputs
from orchestrator.planning.steps import Score
from orchestrator.results.stored_plan import read_plan
from orchestrator.store.attempt import Amendment, Attempt
from orchestrator.store.records import Record
from orchestrator.store.store import Damaged, Store

_PER_IMAGE = ["label", "prediction", "log_odds", "scaled_log_odds", "nll", "unit"]


def reuse_predictions(store: Store, records: dict[str, Record], inputs: Sequence[Inputs]) -> None:
    """Bring the store and `records` up to date for these inputs, before the plan is replaced."""
    for key in _whole(records):
        if "balanced_accuracy" not in records[key].result["metrics"]:
            with suppress(Damaged):  # It keeps the metrics that it has.
                records[key] = _rescored(store, records[key])
    for score in _outgoing_scores(store, records, inputs):
        with suppress(Damaged):  # Its sets are predicted again.
            records |= {part.key: part for part in _split(store, score, records[score.key])}
    # Only the mean CKA of the OOD sets was kept, so their records hold together or not at all.
    shifted = {key for each in inputs for suite, key in _sets(each) if suite == "ood"}
    for key, record in list(records.items()):
        if not shifted.issuperset(record.result.get("cka_mean_of", ())):
            store.void(records.pop(key).key)


def _whole(records: dict[str, Record]) -> set[str]:
    """The keys of scores that hold their own predictions."""
    return {
        key
        for key, record in records.items()
        if key.startswith(f"{Score.kind}-") and "predictions.parquet" in record.files
    }


def _rescored(store: Store, record: Record) -> Record:
    from evaluation.scoring import score

    scores = score(store.table(record, "predictions"))
    with Amendment(store, record) as amendment:
        amendment.write_table("contributions", scores.contributions)
        metrics = scores.metrics | record.result["metrics"]
        return amendment.commit(record.result | {"metrics": metrics})


def _outgoing_scores(
    store: Store, records: dict[str, Record], inputs: Sequence[Inputs]
) -> list[Score]:
    if not (whole := _whole(records)):
        return []
    try:
        plan = read_plan(store, records)
    except InputError:  # Nothing says which sets they hold.
        return []
    # A set that is listed twice has one part, which could not hold both of its figures.
    kept = {(each.weights.key, _sets(each)) for each in inputs}
    outgoing = {
        each.weights.key
        for each in plan.inputs
        if (each.weights.key, sets := _sets(each)) not in kept
        and len({key for _, key in sets}) == len(sets)
    }
    runs = plan.schedule(records).graph.runs if outgoing else []
    scores = (run.score for run in runs if run.model.network.weights.key in outgoing)
    return [score for score in scores if score.key in whole]


def _sets(inputs: Inputs) -> tuple[tuple[str, str], ...]:
    return tuple((suite, images.key) for suite, _, images in inputs.sets)


def _split(store: Store, score: Score, record: Record) -> Iterator[Record]:
    table, result = store.table(record, "predictions"), record.result
    with Attempt(store, score.calibration) as attempt:
        fitted = {name: result[name] for name in ("temperature", "anomaly_threshold")}
        yield attempt.commit(status="complete", result=fitted, node=record.node)

    shifted = [scored.images.key for scored in score.sets if scored.suite == "ood"]
    averaged = score.model.changes_backbone and len(shifted) > 1
    for index, prediction in enumerate(score.predictions, start=1):
        suite, found = score.sets[index].suite, {}
        if suite in ("id", "ood"):
            found["cka"] = result["metrics"][f"cka_{suite}"]
        if suite == "ood" and averaged:
            found["cka_mean_of"] = shifted
        with Attempt(store, prediction) as attempt:
            attempt.write_table("predictions", table.loc[table.dataset == index, _PER_IMAGE])
            yield attempt.commit(status="complete", result=found, node=record.node)
