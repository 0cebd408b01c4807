"""The command line. Each command imports what it needs, so that --help answers at once."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from adaptation.errors import InputError, redact
from orchestrator.cli import (
    check,
    clean,
    evaluate,
    export,
    init,
    mistakes,
    pareto,
    plan,
    predict,
    report,
    run,
    status,
)
from orchestrator.cli.output import tell

app = typer.Typer(
    help="Find out how to adapt a pretrained vision model to your data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 100},
)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Print an error without a traceback, and exit with 2 for bad input or 1 for a system error."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (InputError, OSError) as error:
        tell(redact(f"Error: {error}"))
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None


# In the order in which a user needs them, which --help keeps.
for command in (
    init.init,
    check.check,
    plan.plan,
    run.run,
    status.status,
    pareto.pareto,
    report.report,
    mistakes.mistakes,
    export.export,
    predict.predict,
    evaluate.evaluate,
    clean.clean,
):
    app.command()(_plain_errors()(command))
