"""`adaptsweep status`"""

from orchestrator.cli.options import OutArgument
from orchestrator.cli.output import show


def status(out: OutArgument) -> None:
    """Show the done, running and failed steps of a sweep."""
    from orchestrator.maintenance.migrations import open_output
    from orchestrator.results.status import describe_status

    show(describe_status(open_output(out)))
