"""`adaptsweep evaluate`"""

from typing import Annotated

import typer
from typer import Argument, Option

from orchestrator.cli.options import AsJson, Model

_DATA = "Class folders, a table, or a source as in a sweep: '{path: a.csv, split: test}'."


def evaluate(
    model: Model,
    data: Annotated[str, Argument(metavar="DATA", help=_DATA)],
    anomalies: Annotated[
        list[str] | None, Option(metavar="PATH", help="Images of no class, for the AUROC.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score an exported model on new labelled images."""
    from adaptation.devices import best_device
    from adaptation.models.exported import read_model
    from adaptation.progress import watched_by
    from orchestrator.cli.progress import progress_display
    from orchestrator.results.evaluate import evaluate_model
    from orchestrator.spec.reader import read_source

    labelled, *others = map(read_source, [data, *(anomalies or ())])
    with watched_by(progress_display().counted):
        evaluation = evaluate_model(read_model(model, best_device()), labelled, others)
    typer.echo(evaluation.json() if as_json else evaluation.text())
