"""The arguments and options that commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from adaptation.errors import InputError

SweepFile = Annotated[
    Path,
    Argument(
        metavar="DATA_OR_SWEEP", help="A sweep file, or just your images: a folder or a table."
    ),
]
OutArgument = Annotated[str, Argument(metavar="OUT", help="A sweep's output folder or URI.")]
Out = Annotated[str | None, Option(help="Output folder or URI. Default: runs/NAME.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of the sweep file.")
]
Protocol = Annotated[
    str | None, Argument(metavar="PROTOCOL", help="Such as 'LP+FT'. Default: the recommendation.")
]
Backbone = Annotated[
    str | None, Option(metavar="LABEL", help="The backbone, if the sweep has several.")
]
Seed = Annotated[int | None, Option(help="Default: the lowest complete seed.")]
ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="A folder that `export` wrote.")]
Device = Annotated[
    str | None, Option(help="A torch device, such as cpu or cuda:1. Default: a GPU, if any.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Objectives = Annotated[
    str | None,
    Option(metavar="A,B", help="Metrics to optimise. Default: the sweep's."),
]
Require = Annotated[
    list[str] | None,
    Option(metavar="RULE", help="A constraint such as 'mca>=0.8', or '' for none."),
]
Margins = Annotated[
    list[str] | None,
    Option(
        "--margin",
        metavar="METRIC=GAP",
        help="The smallest gap that matters. Default: 0.01 for an accuracy, 0.25 for a cost.",
    ),
]


def preference_options(
    objectives: Objectives, require: Require, margins: Margins
) -> dict[str, Any]:
    """Return these three options as the keyword arguments of `Preferences.overridden`."""
    gaps = {}
    for margin in margins or ():
        name, equals, gap = map(str.strip, margin.partition("="))
        if not equals or name in gaps:
            raise InputError(f"--margin {margin}: give each metric once, as in --margin mca=0.02.")
        gaps[name] = gap
    return {
        "objectives": None if objectives is None else [n.strip() for n in objectives.split(",")],
        "require": list(filter(None, require)) if require else None,
        "margins": gaps,
    }
