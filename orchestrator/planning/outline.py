"""What a sweep would do, read from its file alone: no Ray, no downloads and no images."""

from typing import Any

from adaptation.data.catalogue import CATALOGUE, CIFAR10C
from adaptation.data.downloads import Download
from adaptation.errors import redact
from adaptation.methods.protocols import searched_bases
from evaluation.wording import counted
from orchestrator.spec.sweep import Sweep


def describe(sweep: Sweep) -> dict[str, Any]:
    protocols = sweep.grid.expand()
    search = {
        "+".join(base): sweep.method(base[-1]).search_space(None)
        for base in searched_bases(protocols)
    }
    return {
        "name": sweep.name,
        "backbone": sweep.backbone.name,
        "protocols": [str(protocol) for protocol in protocols],
        "seeds": sweep.grid.seeds,
        "runs": len(protocols) * len(sweep.grid.seeds),
        "search": {base: space for base, space in search.items() if space},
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
    if len(seeds := sweep.search.all_seeds) > 1:
        notes.append(f"Each setting is tried with the seeds {', '.join(map(str, seeds))}.")
    if sweep.search.widen:
        notes.append(f"Each search may add {counted(sweep.search.widen, 'rate')} past its edge.")
    if not (sweep.backbone.download or sweep.backbone.weights):
        notes.append(f"timm fetches {sweep.backbone.name} from the Hugging Face hub, once.")
    for place, source in sweep.data.sources.items():
        if source.dataset in CATALOGUE and (by_hand := CATALOGUE[source.dataset].by_hand):
            notes.append(f"{place}: {by_hand()}")
        if source.path and not (path := sweep.data.locate(source.path)).exists():
            notes.append(f"{place}: {path} does not exist.")
    return notes
