"""`adaptsweep mistakes`"""

from orchestrator.cli.options import Backbone, OutArgument, Protocol, Seed
from orchestrator.cli.output import show


def mistakes(
    out: OutArgument, protocol: Protocol = None, backbone: Backbone = None, seed: Seed = None
) -> None:
    """Show a model's worst errors and the suspect labels, in OUT/mistakes.html."""
    from adaptation.progress import reporting_to
    from orchestrator.cli.progress import progress_display
    from orchestrator.maintenance.migrations import open_output
    from orchestrator.results.mistakes import write_mistakes
    from orchestrator.results.stored_sweep import StoredSweep

    sweep = StoredSweep(output := open_output(out))
    run = sweep.find_run(protocol, backbone, seed)
    with reporting_to(progress_display().files_counted):
        page, suspects = write_mistakes(sweep, run)
    show(f"Mistakes of {sweep.name(run)}: {output.location.show(page)}")
    show(f"Suspect training labels: {output.location.show(suspects)}")
