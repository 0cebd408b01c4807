"""Running a network's frozen first blocks once for each image, and not once in every epoch."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from adaptation.devices import to_device
from adaptation.models.network import Encoder
from adaptation.training.loop import Examples, batches

_MOST_BYTES = 2**32


class CachedBlocks(NamedTuple):
    """The frozen blocks' `output` for some rows, and the encoder that can `resume` from there.

    `resume` takes a batch of images and that output, and returns their features.
    """

    output: Callable[[np.ndarray], Tensor]
    resume: Callable[[Tensor, Tensor], Tensor]


class _Reached(Exception):
    """Ends a forward pass at the last frozen module, and carries that module's output."""


def cache_frozen_blocks(encoder: Encoder, images: Examples, folder: Path) -> CachedBlocks | None:
    """Run the frozen blocks on all the images, and keep their output in `folder`.

    Returns None if that output is too large, or is not all that later blocks need.
    """
    sample, _ = images.batch(np.arange(2), encoder.device)
    outputs = _frozen_outputs(encoder, sample)

    def resumed(inputs: Tensor, output: Tensor) -> Tensor:
        stand_ins = {m: o.new_zeros(len(inputs), *o.shape[1:]) for m, o in outputs.items()}
        with _returning(stand_ins | {last: output}):
            return encoder(inputs)

    if not outputs or not all(isinstance(each, Tensor) for each in outputs.values()):
        return None
    last, example = list(outputs.items())[-1]
    with torch.no_grad(), _in_eval_mode(encoder):
        chained = torch.allclose(
            resumed(sample, example.clone()), encoder(sample), rtol=1e-2, atol=1e-2
        )
    if not chained or len(images) * example[0].nbytes > _MOST_BYTES:
        return None
    size, file = len(images) * example[0].numel(), str(folder / "frozen")
    cache = torch.from_file(file, shared=True, size=size, dtype=example.dtype)
    cache = cache.view(len(images), *example.shape[1:])
    for part in batches(len(images), encoder.batch_size):
        inputs, _ = images.batch(np.arange(part.start, part.stop), encoder.device)
        cache[part] = _output_of(last, encoder, inputs)
    layout = (
        torch.channels_last
        if example.dim() == 4 and not example.is_contiguous()
        else torch.preserve_format
    )
    return CachedBlocks(
        lambda rows: to_device(cache[rows], encoder.device).to(memory_format=layout), resumed
    )


def _frozen_modules(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the largest submodules that have parameters, none of which is trained."""
    for child in module.children():
        trained = [tensor.requires_grad for tensor in child.parameters()]
        if any(trained):
            yield from _frozen_modules(child)
        elif trained:
            yield child


@torch.no_grad()
def _frozen_outputs(encoder: Encoder, sample: Tensor) -> dict[nn.Module, Any]:
    """Return the output of each frozen module that runs before the first trained one, in order."""
    calls: list[tuple[nn.Module, Any]] = []
    frozen = set(_frozen_modules(encoder.body))
    trained = {m for m in encoder.modules() if any(p.requires_grad for p in m.parameters(False))}
    with ExitStack() as stack, _in_eval_mode(encoder):
        for module in frozen | trained:
            stack.enter_context(module.register_forward_hook(lambda m, _, o: calls.append((m, o))))
        encoder(sample)
    return dict(takewhile(lambda call: call[0] in frozen, calls))


@torch.no_grad()
def _output_of(module: nn.Module, encoder: Encoder, inputs: Tensor) -> Tensor:
    def stop(module: nn.Module, inputs: object, output: Tensor) -> None:
        raise _Reached(output)

    try:
        with module.register_forward_hook(stop), _in_eval_mode(encoder):
            encoder(inputs)
    except _Reached as reached:
        return reached.args[0]
    raise AssertionError("the module ran on the sample")


@contextmanager
def _returning(outputs: dict[nn.Module, Tensor]) -> Iterator[None]:
    """Have each module return the given tensor, and compute nothing."""
    for module, output in outputs.items():
        module.forward = lambda *_, output=output, **__: output
    try:
        yield
    finally:
        for module in outputs:
            del module.forward


@contextmanager
def _in_eval_mode(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training
