"""`adaptsweep plan`"""

import json
from typing import Annotated, Any

from typer import Option

from adaptation.errors import prefix_errors
from orchestrator.cli.options import AsJson, Overrides, SweepFile
from orchestrator.cli.output import show


def plan(
    file: SweepFile,
    as_json: AsJson = False,
    estimate: Annotated[
        bool, Option("--estimate", help="Time a few batches here; predict hours and disk.")
    ] = False,
    overrides: Overrides = None,
) -> None:
    """Show what a sweep would run and download, without doing either."""
    from orchestrator.cli.progress import progress_display
    from orchestrator.init.given import sweep_from
    from orchestrator.planning.outline import describe

    sweep = sweep_from(file, overrides or (), progress_display().note)
    description = describe(sweep)
    if estimate:
        from orchestrator.execution.estimate import predict_cost

        with prefix_errors(file):
            description["estimate"] = predict_cost(sweep)
    show(json.dumps(description, indent=2) if as_json else _text(description))


def _text(plan: dict[str, Any]) -> str:
    from adaptation.errors import plural
    from evaluation.analysis.candidates import candidate_name
    from evaluation.formatting import format_duration
    from orchestrator.results.text import paragraph

    labels = [backbone["label"] for backbone in plan["backbones"]]
    probed = sum(backbone["probe_only"] for backbone in plan["backbones"])
    protocols = plural(len(plan["protocols"]), "protocol")
    if len(labels) > 1:
        protocols = f"{plural(len(labels) - probed, 'backbone')} x {protocols}"
    if probed:
        protocols = f"({protocols} + {plural(probed, 'probe')})"
    size = f"{protocols} x {plural(len(plan['seeds']), 'seed')} = {plural(plan['runs'], 'run')}"
    lines = [f"{plan['name']}: {', '.join(labels)}, {size}", ""]
    lines += [paragraph("  ".join(plan["protocols"])), ""]
    for backbone in plan["backbones"]:
        for base, grid in backbone["search"].items():
            choices = (f"{key} {', '.join(map(str, values))}" for key, values in grid.items())
            name = candidate_name(base, backbone["label"], several=len(labels) > 1)
            lines.append(f"Settings to try for {name}: {'; '.join(choices)}")
    for download in plan["downloads"]:
        lines.append(f"{'Cached' if download['cached'] else 'Download'}: {download['url']}")
    lines += [f"Note: {note}" for note in plan["notes"]]
    if estimate := plan.get("estimate"):
        lines.append(
            f"Estimate: {format_duration(3600 * estimate['hours'])} and "
            f"{estimate['gigabytes']:.2g} GB, with {estimate['slots']} trials at once on this "
            f"machine's {estimate['device']}."
        )
    return "\n".join(lines)
