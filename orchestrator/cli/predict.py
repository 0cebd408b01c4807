"""`adaptsweep predict`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument


def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A folder that `export` wrote.")],
    images: Annotated[list[Path], Argument(metavar="IMAGES", help="Files, folders or tables.")],
) -> None:
    """Print CSV with a label, a calibrated confidence and an anomaly flag for each image."""
    import pandas as pd

    from adaptation.data.files import list_path
    from adaptation.data.fingerprints import describe_doubts, fingerprint_images, require_readable
    from adaptation.data.formats import ARCHIVE_SUFFIXES, TABLE_SUFFIXES
    from adaptation.data.reading import Columns, Reading
    from adaptation.models.exported import load_model
    from evaluation.wording import to_csv
    from orchestrator.cli.progress import progress_display

    adapted, display = load_model(model), progress_display()
    paths_alone = Reading(columns=Columns(label=(), group=None, split=None))
    paths: list[str] = []
    for source in images:
        if source.is_file() and not source.name.lower().endswith(TABLE_SUFFIXES + ARCHIVE_SUFFIXES):
            paths.append(str(source))
        else:
            listing = list_path(source, paths_alone if source.is_file() else Reading())
            paths += listing.table.image.tolist()
            for note in listing.notes + listing.doubts:
                display.note(f"{source}: {note}")
    found = fingerprint_images(paths)
    require_readable(paths, [each.fault for each in found])
    for doubt in describe_doubts(paths, [each.doubt for each in found]):
        display.warn(doubt)
    predictions = adapted.predict(paths).round({"confidence": 6})
    typer.echo(to_csv(pd.DataFrame({"path": paths}).join(predictions)), nl=False)
