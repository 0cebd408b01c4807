"""`adaptsweep pareto`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from orchestrator.cli.options import AsJson, Margins, Objectives, Require, preference_options
from orchestrator.cli.output import show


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
    from orchestrator.maintenance.migrations import open_output
    from orchestrator.results.summary import describe_front

    preferences = preference_options(objectives, require, margins)
    is_table = Path(source).is_file() or source.lower().endswith((".csv", ".parquet"))
    runs = Path(source) if is_table else open_output(source)
    show(describe_front(runs, as_json, **preferences))
