"""Writing the page of one run's mistakes into the output. Its pictures come from the store."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import pandas as pd

from adaptation.devices import best_device
from adaptation.inference.heat_maps import heat_maps
from adaptation.methods.cross_validation import CrossValidated, heads_of
from adaptation.models.network import Classifier
from adaptation.progress import counting
from adaptation.steps import Features, ImageSet
from evaluation.formatting import to_csv
from evaluation.metrics.label_errors import out_of_fold_predictions
from evaluation.report import gallery
from evaluation.report.gallery import Gallery, HeatMaps, Pixels
from orchestrator.planning.run import Run
from orchestrator.planning.steps import Suite
from orchestrator.results.reader import unreadable
from orchestrator.results.stored_sweep import StoredSweep
from orchestrator.store.own_files import OwnFiles
from orchestrator.worker.forward import predicting_folds
from orchestrator.worker.workspace import Workspace

_COLUMNS = ["path", "label", "suggested", "label_probability", "probability"]


def write_mistakes(sweep: StoredSweep, run: Run) -> tuple[str, str]:
    """Write the page and the table of suspect labels, and return their files' names."""
    predictions = sweep.predictions
    detector = sweep.detector(run)
    splits = sweep.output.table("splits")

    def sets(*suites: Suite) -> Iterator[tuple[str, pd.DataFrame, ImageSet]]:
        for each in predictions.sets(*suites):
            stored = predictions.stored(run, each)
            table = predictions.named(stored).assign(
                path=predictions.images(run, each, splits).path,
                unit=stored.unit,
                score=detector.values(stored),
                flagged=detector.flags(stored),
            )
            yield each.title, table, run.evaluation.sets[each.position].images

    with sweep.workspace(best_device()) as workspace:
        pixels, labelled = partial(_pixels, workspace), list(sets("id", "test", "ood"))
        features = sweep.training_features(run)
        suspects, checked, unchecked = _suspects(sweep, features, workspace, splits)
        maps_of = _heat_maps(sweep, run, workspace)
        page = Gallery(
            sweep=sweep.plan.sweep.name,
            run=sweep.name(run),
            score=detector.score,
            threshold=detector.thresholds[detector.score],
            errors=[gallery.errors(n, rows, pixels(s), maps_of(s)) for n, rows, s in labelled],
            false_alarms=[gallery.false_alarms(n, rows, pixels(s)) for n, rows, s in labelled],
            missed=[gallery.missed(n, rows, pixels(s)) for n, rows, s in sets("anomaly")],
            suspects=gallery.suspects(suspects, checked, unchecked, pixels(features.images)),
        )
    files = OwnFiles(sweep.output.location, "mistakes", sweep.store.warn)
    table = files.add("suspects.csv", to_csv(suspects[_COLUMNS].round(6)).encode())
    return files.add("mistakes.html", page.html().encode()), table


def _pixels(workspace: Workspace, images: ImageSet) -> Pixels:
    stored = cache(lambda: workspace.images(images))
    return lambda index: stored().pixels(np.array([index]))[0]


def _heat_maps(
    sweep: StoredSweep, run: Run, workspace: Workspace
) -> Callable[[ImageSet], HeatMaps | None]:
    """Return a function that gives a set's heat maps, or None if `clean` removed the model."""
    step, classes = run.model, pd.Index(sweep.predictions.classes)
    if any(sweep.schedule.is_removed(each.key) for each in (step, *step.restored_from)):
        return lambda images: None
    trained = step.restore(workspace)
    encoder = (trained.encoder or workspace.encoder(step.network)).frozen()
    heads = heads_of(trained) if isinstance(step, CrossValidated) else [trained.head]

    def maps(images: ImageSet, rows: pd.DataFrame) -> np.ndarray:
        pixels, folds = workspace.images(images).pixels(rows.index.to_numpy()), np.zeros(len(rows))
        if isinstance(step, CrossValidated):
            folds = predicting_folds(step, images, workspace)[rows.index]
        found, predicted = (
            np.empty(pixels.shape[:3], np.float32),
            classes.get_indexer(rows.prediction),
        )
        for fold, head in enumerate(heads):
            if (own := folds == fold).any():
                found[own] = heat_maps(Classifier(encoder, head), pixels[own], predicted[own])
        return found

    return lambda images: partial(maps, images)


def _suspects(
    sweep: StoredSweep, features: Features, workspace: Workspace, splits: pd.DataFrame
) -> tuple[pd.DataFrame, int, list[str]]:
    """Return the suspect images, how many images were checked, and the unchecked classes."""
    train, classes = features.images, sweep.predictions.classes
    paths = splits.path[splits.split == "train"].to_numpy(object)
    if len(paths) != train.count:
        raise unreadable(sweep.output.location, "splits.parquet")
    labels, units = workspace.array(train, "labels"), workspace.array(train, "units")
    checked = out_of_fold_predictions(_features(sweep, features, workspace), labels, units)
    suspect = checked[checked.suspect]
    table = suspect.assign(
        path=paths[suspect.index],
        unit=units[suspect.index],
        label=classes[labels[suspect.index]],
        suggested=classes[suspect.suggested],
    )
    return table, len(checked), list(classes[np.setdiff1d(labels, labels[checked.index])])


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
