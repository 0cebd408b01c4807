"""`adaptsweep report`"""

from typing import Annotated

import typer
from typer import Option

from orchestrator.cli.options import Margins, Objectives, OutArgument, Require, preference_options


def report(
    out: OutArgument,
    compare: Annotated[
        str | None,
        Option(metavar="TABLE", help='Results to show beside these: a table, or "paper".'),
    ] = None,
    objectives: Objectives = None,
    require: Require = None,
    margins: Margins = None,
) -> None:
    """Write OUT/report.html, and its tables and figures as files."""
    from orchestrator.maintenance.migrations import open_output
    from orchestrator.results.analysis import analyse_output
    from orchestrator.results.report import write_report

    output = open_output(out)
    write_report(
        output, analyse_output(output, **preference_options(objectives, require, margins)), compare
    )
    typer.echo(output.location.show("report.html"))
