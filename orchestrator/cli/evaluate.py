"""`adaptsweep evaluate`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from adaptation.errors import InputError
from orchestrator.cli.options import AsJson, Device, ModelFolder
from orchestrator.cli.output import show

_DATA = "Class folders, a table, or a source as in a sweep: '{path: a.csv, split: test}'."


def evaluate(
    model: ModelFolder,
    data: Annotated[str, Argument(metavar="DATA", help=_DATA)],
    anomalies: Annotated[
        list[str] | None, Option(metavar="PATH", help="Images of none of the classes, for AUROC.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write a page with the errors.")
    ] = None,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Evaluate an exported model on new labelled images."""
    from adaptation.devices import chosen_device
    from adaptation.inference.exported import read_model
    from adaptation.progress import reporting_to
    from orchestrator.cli.progress import progress_display
    from orchestrator.deploy.evaluate import evaluate_model
    from orchestrator.spec.reader import read_source

    labelled, *others = map(read_source, [data, *(anomalies or ())])
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--report: {report} is no name for a page. End it with .html.")
    predictor = read_model(model, chosen_device(device))
    with reporting_to(progress_display().files_counted):
        evaluation = evaluate_model(predictor, model, labelled, others)
    show(evaluation.json() if as_json else evaluation.text())
    if report:
        from orchestrator.deploy.evaluation_page import evaluation_page

        report.parent.mkdir(parents=True, exist_ok=True)
        report.write_text(evaluation_page(evaluation, predictor), encoding="utf-8")
