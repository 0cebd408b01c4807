"""Two questions of method, put to a finished sweep.

python -m benchmarks.method_checks SWEEP OUT [KEY=VALUE]...

What does VAT's radius do on validation data? And what AUROC does a fine-tuned model get if the
"anomalies" are its own test images, given to the network at a seventh of the size?
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from torch.nn import functional

from adaptation.inference.confidence import log_odds
from adaptation.methods.lp import probe
from adaptation.models.network import new_head
from adaptation.settings import Vat
from evaluation.metrics.anomaly_detection import auroc
from orchestrator.inputs.ingest import Ingest
from orchestrator.planning.graph import planner
from orchestrator.results.reader import Output
from orchestrator.spec.reader import read_sweep
from orchestrator.worker.workspace import Workspace

torch.set_num_threads(1)
ingest, store = Ingest(read_sweep(Path(sys.argv[1]), sys.argv[3:])), Output(sys.argv[2]).store
sweep, (inputs,) = ingest.sweep, ingest.inputs
graph = planner(sweep, [inputs])(store.records(), None)
runs = {str(run.protocol): run for run in graph.runs if run.seed == 0}

with tempfile.TemporaryDirectory() as scratch:
    workspace, step = Workspace(store, Path(scratch), torch.device("cpu")), runs["LP"].model
    held = workspace.examples(step.validation)
    train = partial(probe, features=workspace.examples(step.features), settings=step.training)
    for radius in (0, 0.01, 0.03, 0.1, 0.3):
        head = new_head(held.inputs.shape[1], held.classes, 0)
        train(head, seed=0, vat=Vat(radius=radius))
        logits = head(held.inputs).detach()
        right = logits.argmax(1) == held.labels
        print(
            f"VAT radius {radius}: accuracy {right.float().mean():.3f}, "
            f"loss {functional.cross_entropy(logits, held.labels):.3f}, "
            f"confidence {logits.softmax(1).amax(1).mean():.3f}"
        )

    images, size = workspace.images(inputs.sets[1][2]), inputs.weights.backbone.image_size
    for name in ("FT", "LP+FT", "LP"):
        model, scores = runs[name].model.restore_classifier(workspace), []
        for side in (size, round(size / 7)):
            encoder = model.encoder.frozen()
            encoder.backbone = encoder.backbone.model_copy(update={"image_size": side})
            scores.append(-log_odds(model.head(encoder.extract(images)).detach().numpy()))
        print(f"{name}: AUROC {auroc(*scores):.3f} against its own test images at {side} px")
