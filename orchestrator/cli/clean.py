"""`adaptsweep clean`"""

from enum import StrEnum
from typing import Annotated

from typer import Option

from orchestrator.cli.options import OutArgument
from orchestrator.cli.output import show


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
    """Free disk space by deleting the models that are not needed. All results stay."""
    from orchestrator.maintenance.clean import clean_output
    from orchestrator.maintenance.migrations import open_output

    show(clean_output(open_output(out), keep, dry_run))
