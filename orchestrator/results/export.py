"""Exporting one run's model."""

from pathlib import Path

import pandas as pd
from safetensors.torch import load
from torch import Tensor, nn

from adaptation.errors import InputError, suggest
from adaptation.methods.protocols import Protocol
from adaptation.models.backbones import Backbone
from adaptation.models.exported import FILES, Card, save_model
from adaptation.models.network import Classifier, Encoder
from evaluation.metrics import METRICS
from orchestrator.results.reader import Output
from orchestrator.store.records import Record
from orchestrator.store.store import Damaged


def export_run(output: Output, protocol: str, seed: int | None, folder: Path) -> str:
    """Returns the name of the run that it wrote."""
    run, setup = _find_run(output.table("results"), protocol, seed), output.setup
    if folder.is_file() or any((folder / name).exists() for name in FILES):
        raise InputError(f"{folder} already holds a model or is a file. Choose another --to.")

    def record(key: str) -> Record:
        if found := output.store.record(key):
            return found
        raise Damaged(key)

    def tensors(key: str, name: str) -> dict[str, Tensor]:
        return load(output.store.read(record(key), f"{name}.safetensors"))

    backbone = Backbone.model_validate(setup["backbone"])
    head = nn.Linear(backbone.features, len(setup["classes"]))
    model = Classifier(Encoder(backbone, setup["precision"]), head)
    try:
        if run.base == "LP":
            model.encoder.body.load_state_dict(tensors(setup["weights_key"], "backbone"))
            model.head.load_state_dict(tensors(run.model_key, "head"))
        else:
            model.load_state_dict(tensors(run.model_key, "model"))
        evaluation = record(run.evaluation_key).result
    except Damaged as damaged:
        output.store.void(damaged.key)
        raise InputError(f"{damaged.key} is damaged. Run the sweep again to remake it.") from None
    card = Card(
        protocol=run.protocol,
        seed=run.seed,
        classes=setup["classes"],
        stored_size=setup["stored_size"],
        image_size=backbone.image_size,
        precision=setup["precision"],
        temperature=evaluation["temperature"],
        anomaly_threshold=evaluation["anomaly_threshold"],
        metrics=run[list(METRICS)].dropna().to_dict(),
        backbone=backbone,
    )
    save_model(model, card, folder)
    return f"{run.protocol}, seed {run.seed},"


def _find_run(results: pd.DataFrame, protocol: str, seed: int | None) -> pd.Series:
    name = str(Protocol.parse(protocol))
    runs = results[results.protocol == name].sort_values("seed")
    if runs.empty:
        raise InputError(f"this sweep has no {name}. {suggest(name, results.protocol.unique())}")
    usable = runs[(runs.status == "complete") & ((runs.seed == seed) | (seed is None))]
    if usable.empty:
        states = ", ".join(f"seed {run.seed} is {run.status}" for run in runs.itertuples())
        which = "" if seed is None else f" with seed {seed}"
        raise InputError(f"{name} has no complete run{which}: {states}.")
    return usable.iloc[0]
