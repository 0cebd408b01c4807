"""Exporting one run's model. A named run is found from the store alone, so at any moment."""

import tempfile
import warnings
from pathlib import Path

import pandas as pd
import torch

from adaptation.errors import InputError, suggest
from adaptation.methods.protocols import Protocol
from adaptation.models.exported import FILES, Card, save_model
from adaptation.settings import DISTANCES
from evaluation.analysis.entrants import entrant_name
from evaluation.analysis.false_alarms import ALL_SETS, alarm_warnings, flagged_shares
from evaluation.metrics import METRICS
from evaluation.wording import joined
from orchestrator.planning.runs import Run
from orchestrator.planning.schedule import Schedule
from orchestrator.results.judgement import judge_tables
from orchestrator.results.reader import Output
from orchestrator.results.stored_plan import Plan, read_plan
from orchestrator.store.store import Damaged, Warn
from orchestrator.worker.workspace import Workspace


def export_run(
    output: Output,
    protocol: str | None,
    backbone: str | None,
    seed: int | None,
    folder: Path,
    warn: Warn = warnings.warn,
) -> str:
    """Without a protocol it takes the recommended one. Returns the name of the run."""
    store, records = output.store, output.store.records()
    plan = read_plan(store, records)
    labels = [entry.title for entry in plan.sweep.backbones]
    if backbone is not None and backbone not in labels:
        raise InputError(f'this sweep has no backbone "{backbone}". {suggest(backbone, labels)}')
    if protocol is None:
        protocol, backbone = _recommended(output, backbone)
    run = _find_run(plan.schedule(records), Protocol.parse(protocol), backbone, seed)
    if folder.is_file() or any((folder / name).exists() for name in FILES):
        raise InputError(f"{folder} already holds a model or is a file. Choose another folder.")
    scored = records[run.measured(records)[0].key]
    try:
        with tempfile.TemporaryDirectory() as scratch:
            space = Workspace(store, Path(scratch), torch.device("cpu"))
            model, distances = run.model.whole(space), None
            if run.score.reference and run.score.anomaly.score in DISTANCES:
                distances = space.distances(run.score.reference)
        details = store.table(scored, "details")
    except Damaged as damaged:
        if damaged.key in records:
            store.void(damaged.key)
        raise InputError(f"{damaged.key} is damaged. Run the sweep again to remake it.") from None
    network, train = run.model.network, run.model.train
    calibration, metrics = scored.result, run.metrics(records)
    card = Card(
        protocol=str(run.protocol),
        seed=run.seed,
        classes=list(train.classes),
        stored_size=train.side,
        image_size=network.weights.backbone.image_size,
        precision=network.precision,
        temperature=calibration["temperature"],
        anomaly_threshold=calibration["anomaly_threshold"],
        metrics={name: metrics[name] for name in METRICS if name in metrics},
        backbone=network.weights.backbone,
        backbone_label=run.backbone,
        fit=plan.sweep.data.fit,
        anomaly_score=run.score.anomaly.score,
    )
    save_model(model, card, folder, distances)
    name = entrant_name(run.protocol, run.backbone, len(labels) > 1)
    for warning in alarm_warnings({name: _flagged(plan, details, card)}):
        warn(warning)
    return f"{name}, seed {run.seed}"


def _flagged(plan: Plan, details: pd.DataFrame, card: Card) -> dict[str, float]:
    """The share of each OOD set that a run flags, from the details in its score's record."""
    names = [name for _, name, _ in plan.inputs[0].sets]
    rows = flagged_shares(details, card.anomaly_score)
    by_set = {names[place]: share for place, share in zip(rows.dataset, rows.value, strict=True)}
    return by_set or {ALL_SETS: card.metrics.get("ood_false_alarms", 0)}


def _recommended(output: Output, backbone: str | None) -> tuple[str, str | None]:
    """The protocol and the backbone: of all entrants, or of those on one backbone."""
    results, contributions = output.table("results"), output.table("contributions")
    if backbone is not None:
        results = results[results.backbone == backbone]
        contributions = contributions[contributions.backbone == backbone]
    details = output.table("details")
    advice = judge_tables(output.setup, results, contributions, details).recommendation
    if advice.protocol is None:
        raise InputError(f"there is no recommendation to export. {advice.text}")
    return advice.protocol, advice.backbone


def _find_run(
    schedule: Schedule, protocol: Protocol, backbone: str | None, seed: int | None
) -> Run:
    """The lowest seed that is complete, or else that has been scored on the clean images."""
    everything = [run for run in schedule.graph.runs if backbone in (None, run.backbone)]
    runs = sorted((run for run in everything if run.protocol == protocol), key=lambda r: r.seed)
    if not runs:
        known = dict.fromkeys(str(run.protocol) for run in everything)
        raise InputError(f"this sweep has no {protocol}. {suggest(str(protocol), known)}")
    wanted = [run for run in runs if seed in (None, run.seed) and schedule.has_figures(run)]
    if len(owners := list(dict.fromkeys(run.backbone for run in wanted))) > 1:
        raise InputError(f"{protocol} was run on {joined(owners)}. Choose one with --backbone.")
    if wanted:
        return min(wanted, key=lambda run: schedule.run_status(run) != "complete")
    states = dict.fromkeys(f"seed {run.seed} is {schedule.run_status(run)}" for run in runs)
    which = "" if seed is None else f" with seed {seed}"
    raise InputError(f"{protocol} has no complete run{which}: {', '.join(states)}.")
