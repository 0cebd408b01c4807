"""An exported model as one ONNX graph, from stored pixels to probabilities and an anomaly score."""

import json
import os
import warnings
from importlib.util import find_spec
from logging import getLogger
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from adaptation.errors import InputError, missing_extra
from adaptation.inference.confidence import log_odds
from adaptation.inference.predictor import Predictor
from adaptation.process import logger_silenced
from adaptation.settings import DISTANCES

TOLERANCE = 0.001
_INPUT, _OUTPUTS = "images", ["probabilities", "anomaly_score", "review"]


class _Pipeline(nn.Module):
    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.model, self.distances = predictor.model, predictor.distances
        self.temperature = predictor.metadata.temperature
        self.score, self.thresholds = predictor.metadata.anomaly_score, None
        if point := predictor.metadata.operating_point:
            self.thresholds = torch.tensor(point.thresholds(predictor.metadata.classes)).float()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        features = self.model.encoder(images.permute(0, 3, 1, 2))
        logits = self.model.head(features)
        scaled = logits / self.temperature
        outputs = scaled.softmax(dim=1), self._anomaly_score(features, logits)
        if self.thresholds is None:
            return outputs
        return *outputs, _log_odds(scaled) <= self.thresholds[scaled.argmax(dim=1)]

    def _anomaly_score(self, features: Tensor, logits: Tensor) -> Tensor:
        if self.distances:
            return self.distances(features)[:, DISTANCES.index(self.score)]
        if self.score == "energy":
            return -logits.logsumexp(dim=1)
        return -logits.amax(dim=1) if self.score == "max_logit" else -_log_odds(logits)


def _log_odds(logits: Tensor) -> Tensor:
    ranked = logits.sort(dim=1, descending=True).values
    return ranked[:, 0] - ranked[:, 1:].logsumexp(dim=1)


def require_onnx() -> None:
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError(missing_extra("ONNX"))


def write_onnx(predictor: Predictor, path: Path, pixels: np.ndarray) -> float:
    """Write the ONNX file, and return how far its probabilities are from torch's on `pixels`.

    `predictor` must run in float32. Raises InputError if the two disagree.
    """
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Else onnxruntime reports to its makers.
    _convert(predictor, path)
    return _check(predictor, path, pixels)


def _convert(predictor: Predictor, path: Path) -> None:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    metadata = predictor.metadata
    example = torch.zeros(2, metadata.stored_size, metadata.stored_size, 3, dtype=torch.uint8)
    try:
        with warnings.catch_warnings(action="ignore"), logger_silenced(getLogger("torch.onnx")):
            program = torch.onnx.export(
                _Pipeline(predictor).eval(),
                (example,),
                input_names=[_INPUT],
                output_names=_OUTPUTS[: 3 if metadata.operating_point else 2],
                dynamic_shapes=[{0: "N"}],
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = " ".join(str(error.__cause__ or error).split())[:300]
        raise _refusal(predictor, f"torch cannot convert it ({cause})") from None
    assert program
    ClearMetadataAndDocStringPass()(program.model)  # Its stack traces hold this machine's paths.
    program.model.metadata_props.update(
        classes=json.dumps(metadata.classes),
        fit=metadata.fit,
        flag_above=str(metadata.flag_above),
    )
    program.save(path)


def _check(predictor: Predictor, path: Path, pixels: np.ndarray) -> float:
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        # Two batch sizes show that the batch dimension is dynamic.
        parts = [session.run(None, {_INPUT: part}) for part in (pixels[:1], pixels)]
    except Exception as error:  # onnxruntime's errors have no common base class.
        raise _refusal(predictor, f"onnxruntime cannot run it ({str(error)[:300]})") from None
    probabilities, scores, *reviews = map(np.concatenate, zip(*parts, strict=True))
    logits, expected_scores = predictor.outputs(np.concatenate([pixels[:1], pixels]))
    expected = predictor.probabilities(logits)
    gap = float(np.abs(probabilities - expected).max())
    if not gap <= TOLERANCE:
        raise _refusal(predictor, f"its probabilities differ from torch's by {gap:.2g}")
    chosen = logits[np.arange(len(logits)), probabilities.argmax(axis=1)]
    if (logits.max(axis=1) - chosen > TOLERANCE).any():  # Rounding may break a tie either way.
        raise _refusal(predictor, "its labels differ from torch's")
    if not np.allclose(scores, expected_scores, rtol=TOLERANCE, atol=TOLERANCE):
        raise _refusal(predictor, "its anomaly scores differ from torch's")
    if point := predictor.metadata.operating_point:
        odds = log_odds(logits / predictor.metadata.temperature)
        margins = odds - point.thresholds(predictor.metadata.classes)[probabilities.argmax(axis=1)]
        if (reviews[0] != (margins <= 0))[np.abs(margins) > 10 * TOLERANCE].any():
            raise _refusal(predictor, "it sends other images for review than torch does")
    return gap


def _refusal(predictor: Predictor, cause: str) -> InputError:
    return InputError(
        f"there is no ONNX file for {predictor.metadata.backbone.architecture}: {cause}. Nothing "
        "was written. Export it without ONNX, or choose another backbone."
    )
