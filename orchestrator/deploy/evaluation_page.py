"""The page that `evaluate --report` writes: the findings, the confusion matrix and the errors."""

import base64
from dataclasses import replace

import numpy as np
import pandas as pd

from adaptation.inference.heat_maps import heat_maps
from adaptation.inference.predictor import Predictor
from evaluation.metrics.scoring import with_class_names
from evaluation.report import confusion, gallery
from evaluation.report.style import to_svg
from evaluation.report.templates import rendered
from orchestrator.deploy.findings import Evaluation


def evaluation_page(evaluation: Evaluation, predictor: Predictor) -> str:
    split, classes = evaluation.split, pd.Index(predictor.metadata.classes)
    table = with_class_names(evaluation.predictions, classes.to_numpy(object))
    table = table.assign(
        path=split.listing.table.image.to_numpy(), unit=evaluation.predictions.unit
    )

    def pixels(index: int) -> np.ndarray:
        return next(replace(split, listing=split.listing[index : index + 1]).pixels())[0]

    def maps(rows: pd.DataFrame) -> np.ndarray:
        images = np.stack(list(map(pixels, rows.index)))
        return heat_maps(predictor.model, images, classes.get_indexer(rows.prediction))

    confusions = confusion.count_confusions(table, seeds=1)
    plots = {"Confusion matrix": confusion.plot_confusions, "Recall": confusion.plot_recalls}
    figures = {heading: plot(confusions) for heading, plot in plots.items()}
    return rendered(
        "evaluation.html",
        name=evaluation.name,
        findings=evaluation.findings(),
        metrics=evaluation.metrics(),
        remarks=evaluation.remarks(),
        figures={k: base64.b64encode(to_svg(each)).decode() for k, each in figures.items() if each},
        errors=gallery.errors("", table, pixels, maps),
    )
