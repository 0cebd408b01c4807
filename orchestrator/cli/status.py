"""`adaptsweep status`"""

import typer

from orchestrator.cli.options import OutArgument


def status(out: OutArgument) -> None:
    """Show the done, running and failed steps of a sweep."""
    from orchestrator.results.reader import Output
    from orchestrator.results.status import describe_status

    typer.echo(describe_status(Output(out)))
