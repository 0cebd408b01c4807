"""`adaptsweep report`"""

from typing import Annotated

import typer
from typer import Option

from orchestrator.cli.options import Margins, Objectives, OutArgument, Require, aims_given


def report(
    out: OutArgument,
    compare: Annotated[
        str | None,
        Option(metavar="TABLE", help='Figures to show beside these: a table, or "paper".'),
    ] = None,
    objectives: Objectives = None,
    require: Require = None,
    margins: Margins = None,
) -> None:
    """Write OUT/report.html, and its tables and figures as files."""
    from orchestrator.results.judgement import judge_output
    from orchestrator.results.reader import Output
    from orchestrator.results.report import write_report

    output = Output(out)
    write_report(output, judge_output(output, **aims_given(objectives, require, margins)), compare)
    typer.echo(output.location.show("report.html"))
