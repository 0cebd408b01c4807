"""Exporting one run's model. It reads the store alone, so it works at any moment."""

from pathlib import Path

import torch

from adaptation.errors import InputError, suggest
from adaptation.methods.protocols import Protocol
from adaptation.models.exported import FILES, Card, save_model
from evaluation.metrics import METRICS
from orchestrator.planning.graph import Run
from orchestrator.planning.schedule import Schedule
from orchestrator.results.stored_plan import read_plan
from orchestrator.store.store import Damaged, Store
from orchestrator.worker.scratch import scratch_folder
from orchestrator.worker.workspace import Workspace


def export_run(store: Store, protocol: str, seed: int | None, folder: Path) -> Run:
    """Returns the run that it wrote."""
    records = store.records()
    run = _find_run(read_plan(store, records).schedule(records), protocol, seed)
    if folder.is_file() or any((folder / name).exists() for name in FILES):
        raise InputError(f"{folder} already holds a model or is a file. Choose another folder.")
    try:
        space = Workspace(store, scratch_folder(store.location), torch.device("cpu"))
        model = run.model.whole(space)
    except Damaged as damaged:
        if damaged.key in records:
            store.void(damaged.key)
        raise InputError(f"{damaged.key} is damaged. Run the sweep again to remake it.") from None
    network, train = run.model.network, run.model.train
    calibration, metrics = records[run.score.key].result, run.metrics(records)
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
    )
    save_model(model, card, folder)
    return run


def _find_run(schedule: Schedule, text: str, seed: int | None) -> Run:
    protocol, everything = Protocol.parse(text), schedule.graph.runs
    runs = sorted((run for run in everything if run.protocol == protocol), key=lambda r: r.seed)
    if not runs:
        known = dict.fromkeys(str(run.protocol) for run in everything)
        raise InputError(f"this sweep has no {protocol}. {suggest(str(protocol), known)}")
    for run in runs:
        if schedule.run_status(run) == "complete" and seed in (None, run.seed):
            return run
    states = ", ".join(f"seed {run.seed} is {schedule.run_status(run)}" for run in runs)
    which = "" if seed is None else f" with seed {seed}"
    raise InputError(f"{protocol} has no complete run{which}: {states}.")
