"""The arguments and options that commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

SweepFile = Annotated[Path, Argument(metavar="SWEEP", help="The sweep file.")]
OutArgument = Annotated[str, Argument(metavar="OUT", help="A sweep's output folder or URI.")]
Out = Annotated[str | None, Option(help="Output folder or URI. Default: runs/NAME.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of the sweep file.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
