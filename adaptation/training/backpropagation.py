"""Computing a batch's loss and gradients, which on a GPU is the replay of a CUDA graph."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

# Maps the tensors of a batch to its loss. It gets nothing else that differs between batches.
Loss = Callable[..., Tensor]

_FEWEST_STEPS = 20  # Capturing a graph takes as long as several steps.


def backpropagation(model: nn.Module, loss: Loss, steps: int) -> Loss:
    """Return a function that gives a batch's loss, and leaves its gradients in `model`.

    It will be called `steps` times, each time after the gradients have been set to None.
    """
    if next(model.parameters()).is_cuda and steps >= _FEWEST_STEPS:
        return _Graphed(model, loss)
    return partial(_eager, loss)


def _eager(loss: Loss, *batch: Tensor) -> Tensor:
    (value := loss(*batch)).backward()
    return value.detach()


class _Graphed:
    """Backpropagates by a graph for each batch size, as launching kernels is slower than the GPU.

    The first batch of a size runs without a graph. That sets up cuDNN, and shows whether the model
    ever waits for the GPU, which a graph cannot do.
    """

    def __init__(self, model: nn.Module, loss: Loss) -> None:
        self._parameters, self._loss = list(model.parameters()), loss
        self._capturable: dict[int, bool] = {}
        self._graphs: dict[int, _Graph] = {}
        self._last_step = torch.cuda.Event()

    def __call__(self, *batch: Tensor) -> Tensor:
        if (size := len(batch[0])) not in self._capturable:
            return self._first_of_its_size(batch)
        if not all(self._capturable.values()):
            return _eager(self._loss, *batch)
        if size not in self._graphs:
            other = next(iter(self._graphs.values()), None)
            self._graphs[size] = _Graph(self._parameters, self._loss, batch, other)
        value = self._graphs[size].replay(batch)
        self._last_step.synchronize()  # Else the host would fill pinned memory with later batches.
        self._last_step.record()
        return value

    def _first_of_its_size(self, batch: tuple[Tensor, ...]) -> Tensor:
        self._graphs.clear()  # They hold the memory that this step needs.
        torch.cuda.empty_cache()
        with _recording_waits() as warned:
            value = _eager(self._loss, *batch)
        self._capturable[len(batch[0])] = not any("called a sync" in str(w.message) for w in warned)
        return value


class _Graph:
    """The forward and backward pass on batches of one size, in the memory of the graph `other`."""

    def __init__(
        self,
        parameters: list[nn.Parameter],
        loss: Loss,
        batch: tuple[Tensor, ...],
        other: "_Graph | None",
    ) -> None:
        self._batch, self._graph = [tensor.clone() for tensor in batch], torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, pool=other._graph.pool() if other else None):
            self._value = _eager(loss, *self._batch)
        self._gradients = {parameter: parameter.grad for parameter in parameters}

    def replay(self, batch: tuple[Tensor, ...]) -> Tensor:
        for own, given in zip(self._batch, batch, strict=True):
            own.copy_(given)
        self._graph.replay()
        for parameter, gradient in self._gradients.items():
            parameter.grad = gradient
        return self._value.clone()


@contextmanager
def _recording_waits() -> Iterator[list[warnings.WarningMessage]]:
    """Yield a list that gains a warning each time that the host waits for the GPU."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as warned:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield warned
        finally:
            torch.cuda.set_sync_debug_mode(before)
