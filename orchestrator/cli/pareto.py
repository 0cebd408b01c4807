"""`adaptsweep pareto`"""

from typing import Annotated

import typer
from typer import Argument, Option

from orchestrator.cli.options import AsJson


def pareto(
    source: Annotated[
        str, Argument(metavar="OUT_OR_TABLE", help="A sweep's output, or a CSV or Parquet table.")
    ],
    objectives: Annotated[
        str | None, Option(metavar="A,B", help="Metrics to weigh. Default: the paper's five.")
    ] = None,
    require: Annotated[
        list[str] | None, Option(metavar="RULE", help="A constraint, such as 'mca>=0.8'.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find the Pareto front, and recommend a protocol."""
    from orchestrator.results.summary import describe_front

    names = None if objectives is None else [name.strip() for name in objectives.split(",")]
    typer.echo(describe_front(source, names, require or [], as_json))
