"""`adaptsweep init`"""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator.cli.output import tell


def init(
    folder: Annotated[Path, Argument(metavar="DATA_FOLDER", help="Your images, or a table.")],
    to: Annotated[Path, Option(help="The sweep file to write.")] = Path("sweep.yaml"),
) -> None:
    """Look at a folder of images, and write a commented sweep for it."""
    from adaptation.progress import reporting_to
    from orchestrator.cli.progress import progress_display
    from orchestrator.init.first_sweep import write_first_sweep

    with reporting_to(progress_display().files_counted):
        written = write_first_sweep(folder, to)
    file = shlex.quote(str(to))
    commands = f"  adaptsweep check {file}", f"  adaptsweep run {file} --budget {written.budget}"
    tell("\n".join([*written.account, f"Wrote {to}. Next:", *commands]))
