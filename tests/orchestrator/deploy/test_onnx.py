"""onnxruntime against the torch model, on images that export's own check has not seen."""

import json
import sys
from itertools import cycle, product

import numpy as np
import pytest
import torch

from adaptation import InputError, load_model
from adaptation.images.pixels import square
from adaptation.inference.exported import read_model
from adaptation.inference.onnx_file import write_onnx
from adaptation.settings import ANOMALY_SCORES
from tests.support import SWEEPS, cli, frame_of, refusal, run_here, write_sweep

# Each backbone meets each score, and each protocol.
PAIRS = product(["test_resnet", "test_vit"], ANOMALY_SCORES)
CASES = [(b, p, score) for (b, score), p in zip(PAIRS, cycle(["LP", "FT", "LoRA"]), strict=False)]
QUICK = CASES[0], CASES[-2]


def export(data, folder, backbone, protocol, score, stored_size):
    changes = {
        "precision": "fp32",
        "data": {"stored_size": stored_size},
        "grid": {"protocols": [protocol]},
        "lora": {"epochs": 2, "batch_size": 16, "lr": 0.003},
        "anomaly": {"score": score, "false_alarms": 0.4},
    }
    run_here(write_sweep(folder / "s.yaml", data, backbone, **changes), folder / "out")
    cli("export", folder / "out", "--to", folder / "model", "--onnx")


@pytest.mark.parametrize(
    ("backbone", "protocol", "score"),
    [pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow) for case in CASES],
)
def test_onnxruntime_agrees_with_torch(data, tmp_path, backbone, protocol, score):
    import onnxruntime

    side = {"LP": 45, "FT": 32, "LoRA": 24}[protocol]  # The graph shrinks, keeps or enlarges.
    export(data, tmp_path, backbone, protocol, score, side)
    paths = [*frame_of(data / "shift").path, *frame_of(data / "odd").path]
    pixels = np.stack([square(path, side) for path in paths])
    session = onnxruntime.InferenceSession(tmp_path / "model/model.onnx")
    chances, scores = session.run(None, {"images": pixels})
    facts = session.get_modelmeta().custom_metadata_map

    expected = load_model(tmp_path / "model").predict(paths)
    assert list(np.array(json.loads(facts["classes"]))[chances.argmax(1)]) == list(expected.label)
    assert list(scores > float(facts["flag_above"])) == list(expected.anomaly)
    predictor = read_model(tmp_path / "model", torch.device("cpu"))
    logits, expected_scores = predictor.outputs(pixels)
    assert np.abs(chances - predictor.probabilities(logits)).max() < 0.001
    assert scores == pytest.approx(expected_scores, rel=1e-3, abs=1e-3)
    assert str(SWEEPS.parent).encode() not in (tmp_path / "model/model.onnx").read_bytes()


@pytest.mark.slow
def test_a_graph_that_differs_from_torch_is_refused(data, tmp_path):
    export(data, tmp_path, "test_resnet", "LP", "msp", 32)
    predictor = read_model(tmp_path / "model", torch.device("cpu"))

    def unfaithful(module, inputs, logits):
        return logits.flip(1) if torch.compiler.is_exporting() else logits

    predictor.model.head.register_forward_hook(unfaithful)
    pixels = square(data / "test/a/0.png", 32)[None].copy()
    with pytest.raises(InputError, match="probabilities differ from torch's"):
        write_onnx(predictor, tmp_path / "other.onnx", pixels)


def test_without_the_extra_it_says_so_and_writes_nothing(swept, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "adaptsweep[onnx]" in refusal("export", swept.out, "--to", tmp_path / "model", "--onnx")
    assert not (tmp_path / "model").exists()
