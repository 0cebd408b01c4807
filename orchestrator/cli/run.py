"""`adaptsweep run`"""

import shlex
import signal
import sys
import time
from typing import Annotated

import typer
from typer import Option

from adaptation.errors import redact
from orchestrator.cli.options import Out, Overrides, SweepFile
from orchestrator.cli.output import show, tell


def _interrupt_on_signals() -> None:
    """Stop as on Ctrl-C when a job scheduler or a lost terminal asks, unless nohup forbids that."""
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


def run(
    file: SweepFile,
    out: Out = None,
    address: Annotated[
        str | None, Option(help='A Ray cluster to join, or "auto". Default: start a private Ray.')
    ] = None,
    budget: Annotated[
        str | None,
        Option(
            metavar="TIME", help="End after about this long, such as 20m, with the best so far."
        ),
    ] = None,
    overrides: Overrides = None,
    retrain: Annotated[
        list[str] | None, Option(metavar="KEY", help="Retrain a model that `clean` removed.")
    ] = None,
    mlflow: Annotated[
        str | None, Option(metavar="URI", help="Log the results to this MLflow tracking server.")
    ] = None,
) -> None:
    """Run a sweep, or what is left of it. A folder or a table runs as `init` would write it."""
    began = time.monotonic()
    try:
        import pyarrow

        from adaptation.cache import cache_folder
        from adaptation.process import environment, signal_handlers_kept
        from orchestrator.cli.progress import progress_display
        from orchestrator.driver import Trackers, run_sweep
        from orchestrator.planning.budget import Budget
        from orchestrator.results.text import paragraph

        limit = Budget.parse(budget, began)
        # Arrow's own allocator holds on to what large tables free, where NumPy cannot reuse it.
        pyarrow.set_memory_pool(pyarrow.system_memory_pool())
        # Importing torch's compiler creates this folder, by default in TMPDIR, and leaves it.
        compiled = {"TORCHINDUCTOR_CACHE_DIR": str(cache_folder() / "torch")}
        with signal_handlers_kept(), environment(compiled):
            _interrupt_on_signals()
            finished = run_sweep(
                file,
                overrides or (),
                out,
                address,
                progress_display(),
                limit,
                retrain or (),
                Trackers(mlflow=mlflow),
            )
    except KeyboardInterrupt:
        command = redact(shlex.join(["adaptsweep", *sys.argv[1:]]))
        tell(f"\nStopped. Finished steps are kept. To resume, run: {command}")
        raise typer.Exit(130) from None
    place, (answer, details) = shlex.quote(str(finished.location)), finished.ending
    more = (
        f"Report: {finished.location.show('report.html')}\n"
        f"Every candidate, and why this one: adaptsweep pareto {place}\n"
        f"Its errors, as pictures: adaptsweep mistakes {place}"
    )
    lead = f"\n{answer}\nNext: adaptsweep export {place} --to model"
    show("\n\n".join(filter(None, [lead, details, paragraph(finished.untried), more])))
    raise typer.Exit(1 if finished.failed else 0)
