"""`adaptsweep export`"""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from orchestrator.cli.options import Backbone, OutArgument, Protocol, Seed
from orchestrator.cli.output import show


def export(
    out: OutArgument,
    to: Annotated[Path, Option(help="The folder to write.")],
    protocol: Protocol = None,
    backbone: Backbone = None,
    seed: Seed = None,
    max_error: Annotated[
        float | None,
        Option(metavar="RATE", help="Send doubtful images for review, so that the rest err less."),
    ] = None,
    normal: Annotated[
        str | None, Option(metavar="CLASS", help="The class that passes, such as good.")
    ] = None,
    max_missed: Annotated[
        float | None,
        Option(metavar="RATE", help="The most of the other classes that may pass as normal."),
    ] = None,
    onnx: Annotated[bool, Option("--onnx", help="Also write model.onnx, and check it.")] = False,
) -> None:
    """Save one run's model, for `predict`, Python, timm or ONNX."""
    from orchestrator.cli.progress import progress_display
    from orchestrator.deploy.export import export_run
    from orchestrator.maintenance.migrations import open_output
    from orchestrator.results.text import paragraph

    output, warn = open_output(out), progress_display().warn
    done = export_run(
        output,
        protocol,
        backbone,
        seed,
        to,
        onnx,
        warn,
        max_error=max_error,
        normal=normal,
        max_missed=max_missed,
    )
    show(f"Wrote {done.name}, to {to}: {', '.join(done.files)}")
    for text in filter(None, (done.cost, done.checked)):
        show(paragraph(text))
    show(f"Next: adaptsweep predict {shlex.quote(str(to))} IMAGES")
