"""`adaptsweep evaluate`"""

from typing import Annotated

from typer import Argument, Option

from orchestrator.cli.options import AsJson, ModelFolder
from orchestrator.cli.output import show

_DATA = "Class folders, a table, or a source as in a sweep: '{path: a.csv, split: test}'."


def evaluate(
    model: ModelFolder,
    data: Annotated[str, Argument(metavar="DATA", help=_DATA)],
    anomalies: Annotated[
        list[str] | None, Option(metavar="PATH", help="Images of none of the classes, for AUROC.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Evaluate an exported model on new labelled images."""
    from adaptation.devices import best_device
    from adaptation.inference.exported import read_model
    from adaptation.progress import reporting_to
    from orchestrator.cli.progress import progress_display
    from orchestrator.deploy.evaluate import evaluate_model
    from orchestrator.spec.reader import read_source

    labelled, *others = map(read_source, [data, *(anomalies or ())])
    with reporting_to(progress_display().files_counted):
        evaluation = evaluate_model(read_model(model, best_device()), model, labelled, others)
    show(evaluation.json() if as_json else evaluation.text())
