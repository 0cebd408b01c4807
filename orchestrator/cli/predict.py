"""`adaptsweep predict`"""

import sys
from typing import Annotated

from typer import Argument, Option

from orchestrator.cli.options import ModelFolder
from orchestrator.cli.output import write


def predict(
    model: ModelFolder,
    images: Annotated[list[str], Argument(metavar="IMAGES", help="Files, folders or tables.")],
    top: Annotated[int, Option(metavar="K", min=1, help="Give the K likeliest classes.")] = 1,
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="Name each file that cannot be read, and go on.")
    ] = False,
) -> None:
    """Print CSV with each image's label, confidence and anomaly flag."""
    from adaptation.devices import best_device
    from adaptation.inference.exported import read_model
    from adaptation.progress import reporting_to
    from evaluation.formatting import to_csv, visible
    from orchestrator.cli.progress import progress_display
    from orchestrator.deploy.predict import image_paths, predict_paths
    from orchestrator.observer import Observer
    from orchestrator.spec.reader import read_source

    predictor, display = read_model(model, best_device()), progress_display()
    if top > (classes := len(predictor.metadata.classes)):
        display.note(f"the model has only {classes} classes, so --top gives them all.")
    # On a terminal the rows are the progress, and a counter would run into them.
    with reporting_to((Observer() if sys.stdout.isatty() else display).files_counted):
        paths = [path for each in images for path in image_paths(read_source(each), display.note)]
        tables = predict_paths(predictor, paths, top, skip_unreadable, display.warn)
        for index, table in enumerate(tables):
            text = to_csv(table, header=index == 0)
            write(visible(text) if sys.stdout.isatty() else text)
