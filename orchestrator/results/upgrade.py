"""Reusing the predictions of release 0.1.0, which kept all of a run's in the record of its score.

Such a record stands for as long as the sets and the way of scoring are the same. When they change,
it is split into the records of its parts, so that only new sets go through the models. It also
gains, from those predictions, the metrics that the release did not have. It holds no anomaly score
but softmax, so for another the clean sets are predicted again.
"""

from collections.abc import Iterator
from contextlib import suppress

from adaptation.errors import InputError
from adaptation.settings import Anomaly
from orchestrator.planning.runs import Inputs
from orchestrator.planning.steps import Calibrate, Predict, Preview, Score
from orchestrator.results.stored_plan import Plan, read_plan
from orchestrator.store.attempt import Amendment, Attempt
from orchestrator.store.records import Record
from orchestrator.store.store import Damaged, Store

_PER_IMAGE = ["label", "prediction", "log_odds", "scaled_log_odds", "nll", "unit"]
_NEWEST_METRIC = "worst_group_accuracy"


def reuse_predictions(store: Store, records: dict[str, Record], plan: Plan) -> None:
    """Bring the store and `records` up to date for a plan, before it replaces the stored one."""
    inputs = plan.inputs
    for key in _whole(records):
        if _lacks_metrics(records[key]):
            with suppress(Damaged):  # It keeps the metrics that it has.
                records[key] = _rescored(store, records[key])
    for score in _outgoing_scores(store, records, plan):
        with suppress(Damaged):  # Its sets are predicted again.
            records |= {part.key: part for part in _split(store, score, records[score.key])}
    for key in _outdated(records, plan):
        store.void(records.pop(key).key)
    # Only the mean CKA of the OOD sets was kept, so their records hold together or not at all.
    shifted = {key for each in inputs for suite, key in _sets(each) if suite == "ood"}
    for key, record in list(records.items()):
        if not shifted.issuperset(record.result.get("cka_mean_of", ())):
            store.void(records.pop(key).key)


def _lacks_metrics(record: Record) -> bool:
    return _NEWEST_METRIC not in record.result["metrics"]


def _outdated(records: dict[str, Record], plan: Plan) -> list[str]:
    """Scores that their parts can bring up to date, and passes that lack a wanted anomaly score."""
    corrupted = {key for each in plan.inputs for suite, key in _sets(each) if suite == "corruption"}

    def outdated(record: Record) -> bool:
        if record.status != "complete" or not record.step:
            return False
        if record.step["kind"] in (Score.kind, Preview.kind):
            return _lacks_metrics(record)
        if record.step["kind"] not in (Calibrate.kind, Predict.kind) or "scores" in record.result:
            return False
        return plan.sweep.anomaly != Anomaly() and record.step["fields"]["images"] not in corrupted

    return [key for key, record in records.items() if outdated(record)]


def _whole(records: dict[str, Record]) -> set[str]:
    """The keys of scores that hold their own predictions."""
    return {
        key
        for key, record in records.items()
        if key.startswith(f"{Score.kind}-") and "predictions.parquet" in record.files
    }


def _rescored(store: Store, record: Record) -> Record:
    from evaluation.anomaly_scoring import Alarm
    from evaluation.scoring import score

    alarm = Alarm.of("msp", record.result["anomaly_threshold"])
    scores = score(store.table(record, "predictions"), alarm)
    with Amendment(store, record) as amendment:
        amendment.write_table("contributions", scores.contributions)
        metrics = scores.metrics | record.result["metrics"]
        return amendment.commit(record.result | {"metrics": metrics})


def _outgoing_scores(store: Store, records: dict[str, Record], incoming: Plan) -> list[Score]:
    if not (whole := _whole(records)):
        return []
    try:
        plan = read_plan(store, records)
    except InputError:  # Nothing says which sets they hold.
        return []
    # A set that is listed twice has one part, which could not hold both of its figures.
    kept = [_scoring(incoming, each) for each in incoming.inputs]
    outgoing = {
        each.weights.key
        for each in plan.inputs
        if _scoring(plan, each) not in kept
        and len({key for _, key in _sets(each)}) == len(each.sets)
    }
    runs = plan.schedule(records).graph.runs if outgoing else []
    scores = (run.score for run in runs if run.model.network.weights.key in outgoing)
    return [score for score in scores if score.key in whole]


def _scoring(plan: Plan, inputs: Inputs) -> tuple[object, ...]:
    """All that the key of a score has, but for its model."""
    subgroups = {place: step.key for place, step in inputs.subgroups.items()}
    return inputs.weights.key, _sets(inputs), subgroups, plan.sweep.anomaly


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
