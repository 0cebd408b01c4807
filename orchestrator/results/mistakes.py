"""Writing the page of one run's mistakes into the output. Its pictures come from the store."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd

from adaptation.devices import best_device
from adaptation.progress import counting
from adaptation.steps import Features, ImageSet
from evaluation.formatting import to_csv
from evaluation.metrics.label_errors import out_of_fold_predictions
from evaluation.report import gallery
from evaluation.report.gallery import Gallery, Pixels, SetSection
from orchestrator.planning.run import Run
from orchestrator.planning.steps import Suite
from orchestrator.results.reader import unreadable
from orchestrator.results.stored_sweep import StoredSweep
from orchestrator.store.own_files import OwnFiles
from orchestrator.worker.workspace import Workspace


def write_mistakes(sweep: StoredSweep, run: Run) -> tuple[str, str]:
    """Write the page and the table of suspect labels, and return their files' names."""
    predictions = sweep.predictions
    detector = sweep.detector(run)
    splits = sweep.output.table("splits")

    def sections(
        section: Callable[[str, pd.DataFrame, Pixels], SetSection], *suites: Suite
    ) -> list[SetSection]:
        found = []
        for each in predictions.sets(*suites):
            stored, paths = (
                predictions.stored(run, each),
                predictions.images(run, each, splits).path,
            )
            table = predictions.named(stored).assign(
                path=paths, score=detector.values(stored), flagged=detector.flags(stored)
            )
            images = run.evaluation.sets[each.position].images
            found.append(section(each.title, table, _pixels(workspace, images)))
        return found

    with sweep.workspace(best_device()) as workspace:
        features = sweep.training_features(run)
        suspects, checked = _suspects(sweep, features, workspace, splits)
        train = features.images
        page = Gallery(
            sweep=sweep.plan.sweep.name,
            run=sweep.name(run),
            score=detector.score,
            threshold=detector.thresholds[detector.score],
            errors=sections(gallery.errors, "id", "test", "ood"),
            false_alarms=sections(gallery.false_alarms, "id", "test", "ood"),
            missed=sections(gallery.missed, "anomaly"),
            suspects=gallery.suspects(suspects, checked, train.count, _pixels(workspace, train)),
        )
    files = OwnFiles(sweep.output.location, "mistakes", sweep.store.warn)
    table = files.add("suspects.csv", to_csv(suspects.round(6)).encode())
    return files.add("mistakes.html", page.html().encode()), table


def _pixels(workspace: Workspace, images: ImageSet) -> Pixels:
    stored = cache(lambda: workspace.images(images))
    return lambda index: stored().pixels(np.array([index]))[0]


def _suspects(
    sweep: StoredSweep, features: Features, workspace: Workspace, splits: pd.DataFrame
) -> tuple[pd.DataFrame, int]:
    """Return the training images whose label is suspect, and how many images were checked."""
    train, classes = features.images, sweep.predictions.classes
    paths = splits.path[splits.split == "train"].to_numpy(object)
    if len(paths) != train.count:
        raise unreadable(sweep.output.location, "splits.parquet")
    labels, units = workspace.array(train, "labels"), workspace.array(train, "units")
    checked = out_of_fold_predictions(_features(sweep, features, workspace), labels, units)
    suspect = checked[checked.suggested != labels[checked.index]]
    table = suspect.assign(
        path=paths[suspect.index],
        label=classes[labels[suspect.index]],
        suggested=classes[suspect.suggested],
    )
    return table[["path", "label", "suggested", "label_probability", "probability"]], len(checked)


def _features(sweep: StoredSweep, step: Features, workspace: Workspace) -> np.ndarray:
    """Return the pretrained features of the training images.

    An adapted backbone would not do, as it has learnt the wrong labels too.
    """
    if sweep.holds(step):
        return workspace.features(step).numpy()
    # A sweep without a plain probe stores none.
    sweep.require_kept(step.network.weights, "the pretrained weights")
    encoder, parts = workspace.encoder(step.network).frozen(), []
    with counting("Embedding", step.images.count) as add:
        for batch in workspace.images(step.images).split(encoder.batch_size):
            parts.append(encoder.extract(batch).cpu().numpy())
            add(len(batch))
    return np.concatenate(parts)
