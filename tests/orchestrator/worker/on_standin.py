"""Every kind of step on the stand-in device. It prints the kinds that it did.

python -m tests.orchestrator.worker.on_standin DATA FOLDER
"""

import sys
from pathlib import Path

import pytest
import torch

from adaptation.augment.augmentations import Augmentations
from adaptation.models.network import Classifier, new_head
from orchestrator.worker.run_step import run_step
from orchestrator.worker.workspace import Workspace
from tests.adaptation.methods.test_training import assert_resumes_across
from tests.orchestrator.worker.test_anchoring import write_clip
from tests.standin import DEVICE, StandIn
from tests.support import FOLDS, load_encoder, planned, tiny_sweep, write_sites

data, folder = map(Path, sys.argv[1:])
BRIEF = {"lp": {"epochs": 2}, "ft": {"epochs": 1}, "adversarial": {"limit": 4, "steps": 1}}
SWEEPS = {
    "test_resnet": {
        "data": {
            "ood": ["shift"],
            "anomalies": [{"dataset": "blobs", "limit": 4}],
            "corruptions": {"limit": 1},
            "validation": None,
        },
        "grid": {
            "protocols": ["LP"],
            "augmentations": list(Augmentations.model_fields),
            "include": ["FT", "FT+randaug", "FT+cutmix", "(LP+vat)+FT", "WiSE(LP+FT)"],
        },
        "ft": {"epochs": 1, "batchnorm": ["train", "frozen"], "class_weights": "balanced"},
        "search": {"metric": "balanced_accuracy"},
    },
    "test_vit": {
        "data": {
            "test": write_sites(folder / "sites.csv", data / "test"),
            "corruptions": {"samples": 75},
        },
        "grid": {"include": ["LP+Last", "LP+LoRA", "LP+DFR", "FT+DFR"]},
        "last": {"epochs": 1, "lr": 1e-4, "layer_decay": 0.8},
        "lora": {"epochs": 1, "lr": 1e-3},
        "dfr": {"c": 1, "draws": 1},
        "anomaly": {"score": "knn"},
        "depth": {"limit": 8},
        "ft": {"epochs": 1, "optimizer": "adamw"},
        "require": ["latency_ms<100000"],
        "race": True,
    },
}

CONVEX = {
    "backbone": [
        f"local-dir:{write_clip(folder / 'clip')[1]}",
        {"name": "test_resnet", "weights": "test_resnet.safetensors"},
    ],
    "lp": {},
}

torch.set_num_threads(1)
with StandIn():
    with pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2, device=DEVICE) + torch.ones(2)
    sweeps = {name: tiny_sweep(data, name, **BRIEF | own) for name, own in SWEEPS.items()}
    sweeps["convex"] = tiny_sweep(data, data=FOLDS, grid={"protocols": ["LP"]}) | CONVEX
    for name, sweep in sweeps.items():
        # The stand-in has no autocast, which `auto` would use on a CPU with bfloat16.
        _, store, schedule = planned(sweep | {"precision": "fp32"}, folder / name)
        workspace = Workspace(store, folder / "scratch", DEVICE)
        while step := schedule.start():
            schedule.finish(record := run_step(step, workspace, "here", 0))
            assert record.status == "complete"
        print(*(key.partition("-")[0] for key in store.records()))

    encoder = load_encoder("test_resnet", data / "test_resnet.safetensors")
    model = Classifier(encoder, new_head(encoder.backbone.features, 3, seed=0))
    for optimizer in ("sgd", "adamw"):
        assert_resumes_across(model, optimizer, DEVICE)
