"""The command line. Each command imports what it needs, so that --help answers at once."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from adaptation.errors import InputError, located, redact

app = typer.Typer(
    help="Find out how to adapt a pretrained vision model to your data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

SweepFile = Annotated[Path, Argument(metavar="SWEEP", help="The sweep file.")]
OutArgument = Annotated[str, Argument(metavar="OUT", help="A sweep's output folder or URI.")]
Out = Annotated[str | None, Option(help="Output folder or URI. Default: runs/NAME.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of the sweep file.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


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


@app.command()
@_plain_errors()
def run(
    file: SweepFile,
    out: Out = None,
    address: Annotated[
        str | None, Option(help='A Ray cluster to join, or "auto". Default: start a private Ray.')
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Run a sweep, or what is left of it."""
    try:
        from orchestrator.driver import Driver, cluster_address
        from orchestrator.ingest import Ingest
        from orchestrator.placement import output_location
        from orchestrator.sweepfile import read_sweep

        sweep, address = read_sweep(file, overrides or ()), cluster_address(address)
        location = output_location(sweep, out, remote=address is not None)
        with located(file):
            ingest = Ingest.prepare(sweep)
        driver = Driver(sweep, ingest, location)
        typer.echo(driver.run(address))
    except KeyboardInterrupt:
        command = redact(shlex.join(["adaptsweep", *sys.argv[1:]]))
        typer.echo(f"\nStopped. Finished steps are kept. To resume, run: {command}", err=True)
        raise typer.Exit(130) from None
    typer.echo(f"Tables: {location.show('*.parquet')}\nReport: {location.show('report.html')}")
    raise typer.Exit(1 if driver.failed else 0)


@app.command()
@_plain_errors()
def plan(
    file: SweepFile,
    as_json: AsJson = False,
    estimate: Annotated[
        bool, Option("--estimate", help="Time a few batches here; predict hours and disk.")
    ] = False,
    overrides: Overrides = None,
) -> None:
    """Show what a sweep would run and download, without doing either."""
    from orchestrator.plan import describe, plan_text
    from orchestrator.sweepfile import read_sweep

    sweep = read_sweep(file, overrides or ())
    description = describe(sweep)
    if estimate:
        from orchestrator.estimate import predict_cost

        with located(file):
            description["estimate"] = predict_cost(sweep)
    typer.echo(plan_text(description, as_json))


@app.command()
@_plain_errors()
def init(
    folder: Annotated[Path, Argument(metavar="DATA_FOLDER", help="Your images.")],
    to: Annotated[Path, Option(help="The sweep file to write.")] = Path("sweep.yaml"),
) -> None:
    """Look at a folder of images, and write a commented sweep for it."""
    from orchestrator.starter import write_starter

    write_starter(folder, to)
    typer.echo(f"Wrote {to}. Next: adaptsweep run {shlex.quote(str(to))}", err=True)


@app.command()
@_plain_errors()
def check(file: SweepFile, out: Out = None, overrides: Overrides = None) -> None:
    """Audit a sweep's data, and draw what the model will see."""
    from orchestrator.check import check_data
    from orchestrator.placement import output_location
    from orchestrator.sweepfile import read_sweep

    sweep = read_sweep(file, overrides or ())
    location = output_location(sweep, out)
    with located(file):
        typer.echo(check_data(sweep, location))


@app.command()
@_plain_errors()
def status(out: OutArgument) -> None:
    """Show the done, running and failed steps of a sweep."""
    from orchestrator.output import Output
    from orchestrator.status import describe_status

    typer.echo(describe_status(Output(out)))


@app.command()
@_plain_errors()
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
    from orchestrator.outcome import describe_front

    names = None if objectives is None else [name.strip() for name in objectives.split(",")]
    typer.echo(describe_front(source, names, require or [], as_json))


@app.command()
@_plain_errors()
def report(
    out: OutArgument,
    compare: Annotated[
        str | None,
        Option(metavar="TABLE", help='Figures to show beside these: a table, or "paper".'),
    ] = None,
) -> None:
    """Write OUT/report.html, with its tables and figures in OUT/report."""
    from orchestrator.outcome import write_report
    from orchestrator.output import Output

    output = Output(out)
    write_report(output, compare)
    typer.echo(output.location.show("report.html"))


@app.command()
@_plain_errors()
def export(
    out: OutArgument,
    protocol: Annotated[str, Argument(metavar="PROTOCOL", help="Such as 'LP+(FT+randaug)'.")],
    to: Annotated[Path, Option(help="The folder to write.")],
    seed: Annotated[int | None, Option(help="Default: the lowest complete seed.")] = None,
) -> None:
    """Save one run's model, for `predict`, for Python and for timm."""
    from orchestrator.export import export_run
    from orchestrator.output import Output

    typer.echo(f"Wrote {export_run(Output(out), protocol, seed, to)} to {to}")


@app.command()
@_plain_errors()
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A folder that `export` wrote.")],
    images: Annotated[list[Path], Argument(metavar="IMAGES", help="Files, folders or tables.")],
) -> None:
    """Print CSV with a label, a calibrated confidence and an anomaly flag for each image."""
    from orchestrator.export import predict_files

    typer.echo(predict_files(model, images), nl=False)
