"""`adaptsweep export`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from orchestrator.cli.options import OutArgument


def export(
    out: OutArgument,
    protocol: Annotated[str, Argument(metavar="PROTOCOL", help="Such as 'LP+(FT+randaug)'.")],
    to: Annotated[Path, Option(help="The folder to write.")],
    seed: Annotated[int | None, Option(help="Default: the lowest complete seed.")] = None,
) -> None:
    """Save one run's model, for `predict`, for Python and for timm."""
    from orchestrator.results.export import export_run
    from orchestrator.results.reader import Output

    run = export_run(Output(out).store, protocol, seed, to)
    typer.echo(f"Wrote {run.protocol}, seed {run.seed}, to {to}")
