"""Exporting one run's model, and using an exported model on files."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from safetensors.torch import load
from torch import Tensor, nn

from adaptation.backbones import Backbone
from adaptation.data.files import TABLES, list_path
from adaptation.data.fingerprints import fingerprint_images, require_readable
from adaptation.errors import InputError, suggest
from adaptation.exported import FILES, Card, load_model, save_model
from adaptation.network import Classifier, Encoder
from adaptation.protocols import Protocol
from evaluation.metrics import METRICS
from evaluation.wording import to_csv
from orchestrator.output import Output
from orchestrator.records import Record
from orchestrator.store import Damaged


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


def predict_files(folder: Path, sources: Sequence[Path]) -> str:
    """CSV with a row for each image in these files, folders and tables."""
    model = load_model(folder)
    paths: list[str] = []
    for source in sources:
        single = source.is_file() and source.suffix.lower() not in TABLES
        paths += [str(source)] if single else list_path(source).table.image.tolist()
    require_readable([each.fault for each in fingerprint_images(paths)])
    predictions = model.predict(paths).round({"confidence": 6})
    return to_csv(pd.DataFrame({"path": paths}).join(predictions))
