"""`adaptsweep report`"""

from typing import Annotated

from typer import Option

from orchestrator.cli.options import Margins, Objectives, OutArgument, Require, preference_options
from orchestrator.cli.output import show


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
    from orchestrator.cli.progress import progress_display
    from orchestrator.maintenance.migrations import open_output
    from orchestrator.results.analysis import analyse_output
    from orchestrator.results.report import write_report

    output = open_output(out)
    analysis = analyse_output(output, **preference_options(objectives, require, margins))
    write_report(output, analysis, progress_display().warn, compare)
    show(output.location.show("report.html"))
