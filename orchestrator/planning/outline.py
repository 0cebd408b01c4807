"""What a sweep would do, read from its file alone: no Ray, no downloads and no images."""

from typing import Any

from adaptation.downloads import Download
from adaptation.errors import plural, redact
from adaptation.methods.protocols import PROBE, searched_bases
from adaptation.sources.catalogue import CATALOGUE, CIFAR10C
from adaptation.sources.files import files_at
from evaluation.formatting import joined
from orchestrator.spec.backbones import BackboneEntry
from orchestrator.spec.sweep import Sweep


def describe(sweep: Sweep) -> dict[str, Any]:
    """Return what `plan --json` prints: the sweep's runs, searches, downloads and notes."""
    protocols, first = sweep.grid.expand(), sweep.backbones[0]
    backbones = [
        {"label": each.title, "probe_only": each.probe_only, "search": _searches(sweep, each)}
        for each in sweep.used_backbones
    ]
    return {
        "name": sweep.name,
        "backbone": first.title,
        "backbones": backbones,
        "protocols": [str(protocol) for protocol in protocols],
        "seeds": sweep.grid.seeds,
        "runs": sweep.run_count,
        "search": _searches(sweep, first),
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


def _searches(sweep: Sweep, entry: BackboneEntry) -> dict[str, Any]:
    """Return the settings to try on a backbone, for each base protocol that has any."""
    protocols = sweep.protocols_of(entry)
    spaces = {
        "+".join(base): sweep.method(base[-1], entry).search_space(None)
        for base in searched_bases(protocols)
    }
    for name in {stage.method for each in protocols for stage in each.stages if stage.addition}:
        if (own := sweep.method(name, entry)).for_additions() is not own:
            spaces[name] |= own.for_additions().search_space(None)
    return {base: space for base, space in spaces.items() if space}


def _downloads(sweep: Sweep) -> list[Download]:
    names = (source.dataset for source in sweep.data.sources.values())
    wanted = [entry.download for entry in sweep.backbones]
    wanted += [CATALOGUE[name].download for name in names if name in CATALOGUE]
    if sweep.data.corruptions and sweep.data.corruptions.dataset:
        wanted.append(CIFAR10C)
    return list(dict.fromkeys(filter(None, wanted)))


def _notes(sweep: Sweep) -> list[str]:
    notes = []
    if len(seeds := sweep.search.all_seeds) > 1:
        notes.append(f"Each setting is tried with the seeds {', '.join(map(str, seeds))}.")
    if sweep.search.widen:
        notes.append(f"Each search may add {plural(sweep.search.widen, 'rate')} past its edge.")
    if rule := sweep.race_settings:
        many = sum(not entry.probe_only for entry in sweep.backbones) > rule.backbones
        shortlist = f"probes shortlist {plural(rule.backbones, 'backbone')}, and " if many else ""
        notes.append(f"It is a race: {shortlist}runs that can no longer win are skipped.")
    if sweep.ensembles and len(sweep.backbones) > 1 and PROBE in sweep.grid.expand():
        notes.append("Ensembles of two or three of the probes are further candidates.")
    tuning = (sweep.method("FT", entry).model_fields_set for entry in sweep.backbones)
    if any(not k & {"lr", "optimizer"} for k in tuning):
        notes.append("Without ft.lr, a backbone that lacks BatchNorm gets AdamW and its own rates.")
    if hubbed := [
        e.name for e in sweep.used_backbones if not (e.download or e.weights or e.folder)
    ]:
        notes.append(f"timm fetches {joined(hubbed)} from the Hugging Face hub, once.")
    for key_path, source in sweep.data.sources.items():
        if source.dataset in CATALOGUE and (by_hand := CATALOGUE[source.dataset].by_hand):
            notes.append(f"{key_path}: {by_hand()}")
        if source.path and not files_at(path := sweep.data.locate(source.path)):
            notes.append(f"{key_path}: {path} does not exist.")
    return notes
