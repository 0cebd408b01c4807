"""Comparing an output's best model with the one before its images changed."""

import pandas as pd

from adaptation.errors import InputError, plural
from adaptation.names import SPLITS
from evaluation.analysis.statistics import RunStats
from evaluation.metrics.run_metrics import RunMetrics
from orchestrator.maintenance.earlier import earlier_outputs
from orchestrator.results.reader import Output
from orchestrator.results.stored_sweep import StoredSweep
from orchestrator.store.store import Damaged

_FEWEST_UNITS = 5


def before_and_after(output: Output, balanced: bool) -> str:
    """Return the change in accuracy since the latest earlier output, on the images of both.

    Returns "" if that output has the same images, or if either has no best model.
    """
    if not (earlier := earlier_outputs(output.location)):
        return ""
    try:
        old, new = (_own_images(each) for each in (earlier[-1], output))
        if old == new:
            return ""
        (old_name, before), (new_name, after) = map(_predictions, (earlier[-1], output))
    except (InputError, Damaged):
        return ""
    changes = f"Since {earlier[-1].location}, {_changes(len(new - old), len(old - new))}."
    both = after.join(before.prediction.rename("before"), how="inner")
    if both.unit.nunique() < _FEWEST_UNITS:
        return f"{changes} Too few were held out both times to compare the models."
    accuracy = _accuracies(both, balanced)["id_accuracy"]
    change, low, high = (float(each) for each in accuracy.differences(1, 0)[:3])
    verdict = "within noise" if low <= 0 <= high else "a gain" if low > 0 else "a loss"
    return (
        f"{changes} On the {plural(len(both), 'image')} held out both times, "
        f"{'balanced ' * balanced}accuracy was {accuracy.means[0]:.3f} with {old_name}, and is "
        f"{accuracy.means[1]:.3f} with {new_name}. That is {verdict}: {change:+.3f} ({low:+.3f} to "
        f"{high:+.3f})."
    )


def _own_images(output: Output) -> set[str]:
    splits = output.table("splits")
    return set(splits.digest[splits.split.isin(SPLITS)])


def _changes(added: int, removed: int) -> str:
    counts = {"been added": added, "gone": removed}
    return " and ".join(
        f"{plural(count, 'image')} {'has' if count == 1 else 'have'} {what}"
        for what, count in counts.items()
        if count
    )


def _predictions(output: Output) -> tuple[str, pd.DataFrame]:
    """Return the best candidate's name, and its held-out predictions by each image's digest."""
    sweep, splits = StoredSweep(output), output.table("splits")
    predictions, name = sweep.predictions, sweep.candidate(sweep.find_run())
    (scored,), tables = predictions.sets("id"), []
    for run in sweep.scored_runs(name):
        stored, images = predictions.stored(run, scored), predictions.images(run, scored, splits)
        tables.append(predictions.named(stored).assign(unit=stored.unit, digest=images.digest))
    return name, pd.concat(tables).drop_duplicates("digest").set_index("digest")


def _accuracies(both: pd.DataFrame, balanced: bool) -> RunStats:
    """Return the statistics of the predictions `before` and now, both judged by today's labels."""
    rows, contributions = [], []
    for column in ("before", "prediction"):
        totals = RunMetrics()
        for _, part in both.groupby("label") if balanced else [("", both)]:
            right = (part[column] == part.label).to_numpy(float)
            totals.add_set("id_accuracy", (part.unit.to_numpy(), right))
        rows.append({"protocol": column, **totals.metrics})
        contributions.append(totals.contributions.assign(protocol=column))
    return RunStats(pd.DataFrame(rows), pd.concat(contributions))
