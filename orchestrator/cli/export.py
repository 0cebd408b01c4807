"""`adaptsweep export`"""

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
    onnx: Annotated[bool, Option("--onnx", help="Also write model.onnx, and check it.")] = False,
) -> None:
    """Save one run's model, for `predict`, Python, timm or ONNX."""
    from orchestrator.cli.progress import progress_display
    from orchestrator.deploy.export import export_run
    from orchestrator.maintenance.migrations import open_output

    done = export_run(open_output(out), protocol, backbone, seed, to, onnx, progress_display().warn)
    show(f"Wrote {done.name}, to {to}: {', '.join(done.files)}")
    if done.checked:
        show(done.checked)
