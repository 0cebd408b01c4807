"""`adaptsweep status`"""

import typer

from orchestrator.cli.options import OutArgument


def status(out: OutArgument) -> None:
    """Show the done, running and failed steps of a sweep."""
    from orchestrator.maintenance.migrations import open_output
    from orchestrator.results.status import describe_status

    typer.echo(describe_status(open_output(out)))
