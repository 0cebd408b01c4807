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

    from adaptation.data.files import TABLES, list_path
    from adaptation.data.fingerprints import fingerprint_images, require_readable
    from adaptation.models.exported import load_model
    from evaluation.wording import to_csv

    adapted = load_model(model)
    paths: list[str] = []
    for source in images:
        single = source.is_file() and source.suffix.lower() not in TABLES
        paths += [str(source)] if single else list_path(source).table.image.tolist()
    require_readable([each.fault for each in fingerprint_images(paths)])
    predictions = adapted.predict(paths).round({"confidence": 6})
    typer.echo(to_csv(pd.DataFrame({"path": paths}).join(predictions)), nl=False)
