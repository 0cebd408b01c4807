"""`adaptsweep clean`"""

from enum import StrEnum
from typing import Annotated

import typer
from typer import Option

from orchestrator.cli.options import OutArgument


class Keep(StrEnum):
    FRONT = "front"
    RECOMMENDED = "recommended"


def clean(
    out: OutArgument,
    keep: Annotated[
        Keep, Option(help="The Pareto front's models, or only the one that `export` takes.")
    ] = Keep.FRONT,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be freed.")] = False,
) -> None:
    """Free the disk of other models, and of earlier sweeps' steps. All results stay."""
    from orchestrator.results.clean import clean_output
    from orchestrator.results.reader import Output

    typer.echo(clean_output(Output(out), keep, dry_run))
