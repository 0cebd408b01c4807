"""`adaptsweep pareto`"""

from typing import Annotated

import typer
from typer import Argument

from orchestrator.cli.options import AsJson, Margins, Objectives, Require, aims_given


def pareto(
    source: Annotated[
        str, Argument(metavar="OUT_OR_TABLE", help="A sweep's output, or a CSV or Parquet table.")
    ],
    objectives: Objectives = None,
    require: Require = None,
    margins: Margins = None,
    as_json: AsJson = False,
) -> None:
    """Find the Pareto front, and recommend a backbone and a protocol."""
    from orchestrator.results.summary import describe_front

    typer.echo(describe_front(source, as_json, **aims_given(objectives, require, margins)))
