"""Writing one run's mistakes into a sweep's output. Its pictures come from the store."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from adaptation.devices import best_device
from adaptation.progress import counting
from adaptation.steps import ImageSet
from evaluation.label_errors import second_opinions
from evaluation.report import gallery
from evaluation.report.gallery import Gallery, Pixels, Shelf
from evaluation.wording import to_csv
from orchestrator.planning.runs import Run
from orchestrator.planning.steps import Suite
from orchestrator.results.reader import unreadable
from orchestrator.results.stored_sweep import StoredSweep
from orchestrator.worker.workspace import Workspace

PAGE, SUSPECTS = "mistakes.html", "suspects.csv"


def write_mistakes(sweep: StoredSweep, run: Run) -> None:
    predictions, alarm, splits = sweep.predictions, sweep.alarm(run), sweep.output.table("splits")

    def shelves(shelf: Callable[[str, pd.DataFrame, Pixels], Shelf], *suites: Suite) -> list[Shelf]:
        found = []
        for each in predictions.sets(*suites):
            stored, paths = predictions.stored(run, each), predictions.paths(each, splits)
            table = predictions.named(stored).assign(
                path=paths, score=alarm.values(stored), flagged=alarm.flags(stored)
            )
            found.append(
                shelf(each.title, table, _pixels(space, run.score.sets[each.place].images))
            )
        return found

    with sweep.workspace(best_device()) as space:
        suspects, judged = _suspects(sweep, run, space, splits)
        train = run.model.train
        page = Gallery(
            sweep=sweep.plan.sweep.name,
            run=sweep.name(run),
            score=alarm.score,
            threshold=alarm.thresholds[alarm.score],
            errors=shelves(gallery.errors, "id", "ood"),
            false_alarms=shelves(gallery.false_alarms, "id", "ood"),
            missed=shelves(gallery.missed, "anomaly"),
            suspects=gallery.suspects(suspects, judged, train.count, _pixels(space, train)),
        )
    sweep.store.location.write(SUSPECTS, to_csv(suspects.round(6)).encode())
    sweep.store.location.write(PAGE, page.html().encode())


def _pixels(space: Workspace, images: ImageSet) -> Pixels:
    return lambda place: space.array(images, "images")[place]


def _suspects(
    sweep: StoredSweep, run: Run, space: Workspace, splits: pd.DataFrame
) -> tuple[pd.DataFrame, int]:
    """The training images whose label a probe doubts, and how many were judged."""
    train, classes = run.model.train, sweep.predictions.classes
    paths = splits.path[splits.split == "train"].to_numpy(object)
    if len(paths) != train.count:
        raise unreadable(sweep.store.location, "splits.parquet")
    labels = space.array(train, "labels")
    opinions = second_opinions(_features(sweep, run, space), labels, space.array(train, "units"))
    doubted = opinions[opinions.suggested != labels[opinions.index]]
    table = doubted.assign(
        path=paths[doubted.index],
        label=classes[labels[doubted.index]],
        suggested=classes[doubted.suggested],
    )
    return table[["path", "label", "suggested", "label_probability", "probability"]], len(opinions)


def _features(sweep: StoredSweep, run: Run, space: Workspace) -> np.ndarray:
    """The pretrained ones, since an adapted backbone has learnt the wrong labels too."""
    step = run.model.pretrained_features
    if step.key in sweep.records:
        return space.features(step).numpy()
    # A sweep without a plain probe stores none.
    sweep.require_kept(step.network.weights, "the pretrained weights")
    encoder, parts = space.encoder(step.network).frozen(), []
    with counting("Embedding", step.images.count) as add:
        for batch in space.images(step.images).split(encoder.batch_size):
            parts.append(encoder.extract(batch).cpu().numpy())
            add(len(batch))
    return np.concatenate(parts)
