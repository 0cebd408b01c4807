"""`adaptsweep mistakes`"""

import typer

from orchestrator.cli.options import Backbone, OutArgument, Protocol, Seed


def mistakes(
    out: OutArgument, protocol: Protocol = None, backbone: Backbone = None, seed: Seed = None
) -> None:
    """Show the worst errors and doubtful labels, in OUT/mistakes.html."""
    from adaptation.progress import watched_by
    from orchestrator.cli.progress import progress_display
    from orchestrator.results.mistakes import PAGE, SUSPECTS, write_mistakes
    from orchestrator.results.reader import Output
    from orchestrator.results.stored_sweep import StoredSweep

    sweep = StoredSweep(output := Output(out))
    run = sweep.find_run(protocol, backbone, seed)
    with watched_by(progress_display().counted):
        write_mistakes(sweep, run)
    typer.echo(f"Mistakes of {sweep.name(run)}: {output.location.show(PAGE)}")
    typer.echo(f"Training labels in doubt: {output.location.show(SUSPECTS)}")
