"""The training loop that probing and fine-tuning share."""

import io
import math
import typing
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from adaptation.devices import to_device
from adaptation.images.sharded import ShardedImages
from adaptation.seeding import generator
from adaptation.settings import ClassWeights, Training
from adaptation.training.optimizers import LrScales, new_optimizer, restore

# The loss of one batch, from the epoch, the batch's rows and the epoch's generator.
BatchLoss = Callable[[int, np.ndarray, np.random.Generator], Tensor]
History = list[dict[str, float]]


class Diverged(ArithmeticError):
    """Raised when the loss or the logits are not finite.

    It is recorded as a result, not an error.
    """

    def __init__(self, history: History | None = None) -> None:
        self.history = history or []


class Checkpoint(typing.Protocol):
    """Where a stage keeps its state between epochs."""

    def load(self) -> bytes | None: ...
    def report(self, epoch: int, epochs: int, loss: float) -> None: ...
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
            chosen = self.inputs[rows].movedim(1, -1)
        else:  # Images are stored with channels last. Seen that way, each is copied as one block.
            chosen = self.inputs.movedim(1, -1).index_select(0, index)
        targets = functional.one_hot(to_device(self.labels[index], device), self.classes)
        return to_device(chosen, device).movedim(-1, 1), targets.float()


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


def train(
    model: nn.Module,
    batch_loss: BatchLoss,
    count: int,
    settings: Training,
    *,
    seed: int,
    stage: str,
    checkpoint: Checkpoint | None = None,
    lr_scales: LrScales | None = None,
    stop_after: int | None = None,
) -> History:
    """Train `model` in place on `count` examples. Returns each epoch's loss and first rate.

    With `stop_after`, it ends after that many epochs of the schedule.
    """
    optimizer = new_optimizer(model, settings, lr_scales)
    history: History = []
    if checkpoint and (saved := checkpoint.load()):
        state = torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)
        model.load_state_dict(state["model"])
        restore(optimizer, model, state["optimizer"], lr_scales)
        history = state["history"]

    parts, epochs = batches(count, settings.batch_size), stop_after or settings.epochs
    for epoch in range(len(history), epochs):
        rng = generator(seed, stage, epoch)
        order = rng.permutation(count)
        _seed_torch(int(rng.integers(2**63)))
        losses = []
        for index, part in enumerate(parts):
            rate = _rate(settings, epoch, index, len(parts))
            for group in optimizer.param_groups:
                group["lr"] = group["lr_scale"] * rate
            loss = batch_loss(epoch, order[part], rng)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach() * (part.stop - part.start))
        mean_loss = torch.stack(losses).sum().item() / count  # The epoch's one wait for the device.
        if not math.isfinite(mean_loss):
            raise Diverged(history)
        history.append(
            {"epoch": epoch, "loss": mean_loss, "lr": _rate(settings, epoch, 0, len(parts))}
        )
        if checkpoint:
            checkpoint.report(epoch + 1, epochs, mean_loss)
        if checkpoint and epoch + 1 < epochs and checkpoint.due():
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save({**state, "history": history}, buffer := io.BytesIO())
            checkpoint.save(buffer.getvalue())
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
