"""onnxruntime against the torch model, on images that export's own check has not seen."""

import json
import sys
from itertools import product

import numpy as np
import pytest
import torch

from adaptation import InputError, load_model
from adaptation.data.images import square
from adaptation.models.exported import read_model
from adaptation.models.onnx_file import write_onnx
from adaptation.settings import ANOMALY_SCORES
from tests.support import SWEEPS, cli, frame_of, run_here, write_sweep

QUICK = [("test_resnet", "LP", "msp"), ("test_vit", "LoRA", "mahalanobis")]
CASES = product(["test_resnet", "test_vit"], ["LP", "FT", "LoRA"], ANOMALY_SCORES)


def exported(data, folder, backbone, protocol, score, stored_size):
    changes = {
        "precision": "fp32",
        "data": {"stored_size": stored_size},
        "grid": {"protocols": [protocol]},
        "lora": {"epochs": 2, "batch_size": 16, "lr": 0.003},
        "anomaly": {"score": score, "false_alarms": 0.4},
    }
    run_here(write_sweep(folder / "s.yaml", data, backbone, **changes), folder / "out")
    return cli("export", folder / "out", "--to", folder / "model", "--onnx")


@pytest.mark.parametrize(
    ("backbone", "protocol", "score"),
    [pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow) for case in CASES],
)
def test_onnxruntime_agrees_with_torch(data, tmp_path, backbone, protocol, score):
    import onnxruntime

    side = {"LP": 45, "FT": 32, "LoRA": 24}[protocol]  # The graph shrinks, keeps or enlarges.
    result = exported(data, tmp_path, backbone, protocol, score, side)
    assert result.exit_code == 0, result.stderr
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
    exported(data, tmp_path, "test_resnet", "LP", "msp", 32)
    predictor = read_model(tmp_path / "model", torch.device("cpu"))

    def unfaithful(module, inputs, logits):
        return logits.flip(1) if torch.compiler.is_exporting() else logits

    predictor.model.head.register_forward_hook(unfaithful)
    with pytest.raises(InputError, match="probabilities differ from torch's"):
        write_onnx(
            predictor, tmp_path / "other.onnx", square(data / "test/a/0.png", 32)[None].copy()
        )


def test_without_the_extra_it_says_so_and_writes_nothing(swept, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = cli("export", swept[1], "--to", tmp_path / "model", "--onnx")
    assert 'pip install "adaptsweep[onnx]"' in result.stderr and not (tmp_path / "model").exists()
