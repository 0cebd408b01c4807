"""What a sweep would do, read from its file alone: no Ray, no downloads and no images."""

import json
from typing import Any

from adaptation.data.catalogue import CATALOGUE, CIFAR10C
from adaptation.data.downloads import Download
from adaptation.errors import redact
from evaluation.wording import counted, duration
from orchestrator.sweep import Sweep
from orchestrator.terminal import paragraph


def describe(sweep: Sweep) -> dict[str, Any]:
    protocols = sweep.grid.expand()
    bases = {protocol.base for protocol in protocols}
    tuning = {"lr": sweep.ft.lr, "batchnorm": sweep.ft.batchnorm}
    search: dict[str, Any] = {"LP": {"lr": sweep.lp.lr}} if bases - {"FT"} else {}
    search |= {base: tuning for base in ("FT", "LP+FT") if base in bases}
    return {
        "name": sweep.name,
        "backbone": sweep.backbone.name,
        "protocols": [str(protocol) for protocol in protocols],
        "seeds": sweep.grid.seeds,
        "runs": len(protocols) * len(sweep.grid.seeds),
        "search": search,
        "downloads": [
            {
                "url": redact(d.url),
                "path": str(d.path),
                "cached": d.path.exists() or d.folder.exists(),
            }
            for d in _downloads(sweep)
        ],
        "notes": _notes(sweep),
    }


def _downloads(sweep: Sweep) -> list[Download]:
    names = (source.dataset for source in sweep.data.sources.values())
    wanted = [sweep.backbone.download, *(CATALOGUE[n].download for n in names if n in CATALOGUE)]
    if sweep.data.corruptions and sweep.data.corruptions.dataset:
        wanted.append(CIFAR10C)
    return list(dict.fromkeys(filter(None, wanted)))


def _notes(sweep: Sweep) -> list[str]:
    notes = []
    if not (sweep.backbone.download or sweep.backbone.weights):
        notes.append(f"timm fetches {sweep.backbone.name} from the Hugging Face hub, once.")
    for place, source in sweep.data.sources.items():
        if source.dataset in CATALOGUE and (by_hand := CATALOGUE[source.dataset].by_hand):
            notes.append(f"{place}: {by_hand()}")
        if source.path and not (path := sweep.data.locate(source.path)).exists():
            notes.append(f"{place}: {path} does not exist.")
    return notes


def plan_text(plan: dict[str, Any], as_json: bool) -> str:
    if as_json:
        return json.dumps(plan, indent=2)
    grid_size = " x ".join(counted(len(plan[f"{noun}s"]), noun) for noun in ("protocol", "seed"))
    size = f"{grid_size} = {counted(plan['runs'], 'run')}"
    lines = [f"{plan['name']}: {plan['backbone']}, {size}", ""]
    lines += [paragraph("  ".join(plan["protocols"])), ""]
    for base, grid in plan["search"].items():
        choices = (f"{key} {', '.join(map(str, values))}" for key, values in grid.items())
        lines.append(f"Settings to try for {base}: {'; '.join(choices)}")
    for download in plan["downloads"]:
        lines.append(f"{'Cached' if download['cached'] else 'Download'}: {download['url']}")
    lines += [f"Note: {note}" for note in plan["notes"]]
    if estimate := plan.get("estimate"):
        lines.append(
            f"Estimate: {duration(3600 * estimate['hours'])} and {estimate['gigabytes']:.2g} GB, "
            f"with {estimate['slots']} trials at once on this machine's {estimate['device']}."
        )
    return "\n".join(lines)
