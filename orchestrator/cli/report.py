"""`adaptsweep report`"""

from typing import Annotated

import typer
from typer import Option

from orchestrator.cli.options import OutArgument


def report(
    out: OutArgument,
    compare: Annotated[
        str | None,
        Option(metavar="TABLE", help='Figures to show beside these: a table, or "paper".'),
    ] = None,
) -> None:
    """Write OUT/report.html, with its tables and figures in OUT/report."""
    from orchestrator.results.reader import Output
    from orchestrator.results.report import write_report

    output = Output(out)
    write_report(output, compare)
    typer.echo(output.location.show("report.html"))
