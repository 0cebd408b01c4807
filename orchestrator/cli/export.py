"""`adaptsweep export`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from orchestrator.cli.options import OutArgument


def export(
    out: OutArgument,
    to: Annotated[Path, Option(help="The folder to write.")],
    protocol: Annotated[
        str | None,
        Argument(metavar="[PROTOCOL]", help="Such as 'LP+FT'. Default: the recommendation."),
    ] = None,
    backbone: Annotated[
        str | None, Option(metavar="LABEL", help="The backbone, if the sweep has several.")
    ] = None,
    seed: Annotated[int | None, Option(help="Default: the lowest complete seed.")] = None,
) -> None:
    """Save one run's model, for `predict`, for Python and for timm."""
    from orchestrator.results.export import export_run
    from orchestrator.results.reader import Output

    def warn(text: str) -> None:
        typer.echo(f"Warning: {text}", err=True)

    name = export_run(Output(out), protocol, backbone, seed, to, warn)
    typer.echo(f"Wrote {name}, to {to}")
