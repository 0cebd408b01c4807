"""The training loop that probing and fine-tuning share."""

import io
import json
import math
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from adaptation.devices import to_device
from adaptation.images.sharded import ShardedImages
from adaptation.seeding import generator
from adaptation.settings import ClassWeights, Training
from adaptation.training.backpropagation import Loss, backpropagation
from adaptation.training.optimizers import LrScales, new_optimizer, restore

# Returns the tensors of one batch, from the epoch, the batch's rows and the epoch's generator.
BatchSource = Callable[[int, np.ndarray, np.random.Generator], tuple[Tensor, ...]]
History = list[dict[str, float]]
# Returns the validation metrics of the model in training, or none if nobody has asked for them.
Validator = Callable[[], dict[str, float]]


class Diverged(ArithmeticError):
    """Raised when the loss or the logits are not finite.

    It is recorded as a result, not an error.
    """

    def __init__(self, history: History | None = None) -> None:
        self.history = history or []


class Checkpoint(typing.Protocol):
    """Where a stage keeps its state between batches, and reports its history after each epoch."""

    def load(self) -> bytes | None: ...
    def report(self, history: History, epochs: int) -> None: ...
    def due(self) -> bool: ...
    def save(self, state: bytes) -> None: ...


@dataclass(frozen=True)
class Examples:
    """Images or features, with their labels out of `classes`."""

    inputs: Tensor | ShardedImages
    labels: Tensor
    classes: int

    def __len__(self) -> int:
        return len(self.labels)

    def resident(self, device: torch.device) -> "Examples":
        """Return the examples on `device`, unless they take over 1 GiB and so stay on the host."""
        if device.type == "cpu" or self.inputs.nbytes > 2**30:
            return self
        return Examples(self.inputs[:].to(device), self.labels.to(device), self.classes)

    def batch(self, rows: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return the inputs and one-hot targets at `rows`."""
        index = to_device(rows, self.labels.device)
        if isinstance(self.inputs, ShardedImages):
            inputs = to_device(self.inputs.select(rows), device)
        else:  # Images are stored with channels last. Seen that way, each is copied as one block.
            chosen = self.inputs.movedim(1, -1).index_select(0, index)
            inputs = to_device(chosen, device).movedim(-1, 1)
        targets = functional.one_hot(to_device(self.labels[index], device), self.classes)
        return inputs, targets.float()


def class_weights(examples: Examples, kind: ClassWeights, device: torch.device) -> Tensor | None:
    """Return cross-entropy's class weights, or None. Balanced ones average 1 over the examples."""
    if kind == "none":
        return None
    counts = examples.labels.bincount(minlength=examples.classes)
    return (len(examples) / (counts.count_nonzero() * counts.clamp(min=1))).to(device)


def batches(count: int, size: int) -> list[slice]:
    """Return the slices of the batches.

    A single last example joins the batch before it, as BatchNorm and mixing need two.
    """
    return [slice(*ends) for ends in pairwise([*range(0, max(count - 1, 1), size), count])]


@dataclass
class _Epoch:
    """An epoch in progress: its generator, its order of the examples, and each batch's loss."""

    rng: np.random.Generator
    order: np.ndarray
    losses: list[Tensor] = field(default_factory=list)

    @classmethod
    def begin(cls, rng: np.random.Generator, count: int) -> "_Epoch":
        order = rng.permutation(count)
        _seed_torch(int(rng.integers(2**63)))
        return cls(rng, order)

    def state(self) -> dict[str, Any]:
        device = self.losses[0].device
        return {
            "losses": torch.stack(self.losses),
            "numpy": json.dumps(self.rng.bit_generator.state),
            "cpu": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
        }

    def resume(self, state: dict[str, Any], device: torch.device) -> None:
        self.losses = list(state["losses"].to(device))
        self.rng.bit_generator.state = json.loads(state["numpy"])
        torch.set_rng_state(state["cpu"])
        if device.type == "cuda" and state["cuda"] is not None:
            torch.cuda.set_rng_state(state["cuda"], device)


def train(
    model: nn.Module,
    batch: BatchSource,
    loss: Loss,
    count: int,
    settings: Training,
    *,
    seed: int,
    stage: str,
    checkpoint: Checkpoint | None = None,
    validate: Validator = dict,
    lr_scales: LrScales | None = None,
    stop_after: int | None = None,
) -> History:
    """Train `model` in place on `count` examples, and return a row for each epoch.

    A row has the epoch's loss, its first rate and what `validate` returns. With `stop_after`,
    training ends after that many epochs of the schedule.
    """
    optimizer = new_optimizer(model, settings, lr_scales)
    history: History = []
    interrupted = None
    if checkpoint and (saved := checkpoint.load()):
        state = torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)
        model.load_state_dict(state["model"])
        restore(optimizer, model, state["optimizer"], lr_scales)
        history, interrupted = state["history"], state.get("epoch")

    def save_if_due(unfinished: _Epoch | None) -> None:
        if checkpoint and checkpoint.due():
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            progress = {"history": history, "epoch": unfinished and unfinished.state()}
            torch.save(state | progress, buffer := io.BytesIO())
            checkpoint.save(buffer.getvalue())

    parts, epochs = batches(count, settings.batch_size), stop_after or settings.epochs
    backpropagate = backpropagation(model, loss, steps=epochs * len(parts))
    for number in range(len(history), epochs):
        epoch = _Epoch.begin(generator(seed, stage, number), count)
        if interrupted:
            epoch.resume(interrupted, next(model.parameters()).device)
            interrupted = None
        for index, part in list(enumerate(parts))[len(epoch.losses) :]:
            rate = _rate(settings, number, index, len(parts))
            for group in optimizer.param_groups:
                group["lr"] = group["lr_scale"] * rate
            optimizer.zero_grad()
            value = backpropagate(*batch(number, epoch.order[part], epoch.rng))
            optimizer.step()
            epoch.losses.append(value * (part.stop - part.start))
            if index + 1 < len(parts):
                save_if_due(epoch)
        mean_loss = torch.stack(epoch.losses).sum().item() / count
        if not math.isfinite(mean_loss):
            raise Diverged(history)
        first_rate = _rate(settings, number, 0, len(parts))
        history.append({"epoch": number, "loss": mean_loss, "lr": first_rate, **validate()})
        if checkpoint and number + 1 < epochs:
            checkpoint.report(history, epochs)
            save_if_due(None)
    optimizer.zero_grad()
    return history


def _seed_torch(seed: int) -> None:
    # torch.manual_seed formats a traceback for each unused kind of device, which takes as long as a
    # probe's epoch.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


def _rate(settings: Training, epoch: int, batch: int, batches: int) -> float:
    done, warming = epoch + batch / batches, settings.warmup * settings.epochs
    if done < warming:
        return settings.lr * min((done + 1 / batches) / warming, 1)
    if settings.schedule == "constant":
        return settings.lr
    angle = math.pi * (done - warming) / (settings.epochs - warming)
    return settings.lr * (1 + math.cos(angle)) / 2
