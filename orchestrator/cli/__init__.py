"""The command line. Each command imports what it needs, so that --help answers at once."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from adaptation.errors import InputError, redact
from orchestrator.cli import check, export, init, pareto, plan, predict, report, run, status

app = typer.Typer(
    help="Find out how to adapt a pretrained vision model to your data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """One message and no traceback: status 2 for bad input, and 1 if the system failed."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (InputError, OSError) as error:
        typer.echo(redact(f"Error: {error}"), err=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None


for command in (
    run.run,
    plan.plan,
    init.init,
    check.check,
    status.status,
    pareto.pareto,
    report.report,
    export.export,
    predict.predict,
):
    app.command()(_plain_errors()(command))
