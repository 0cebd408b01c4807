"""Finding a complete backbone among a checkpoint's tensors. A partial match is an error."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from torch import Tensor

from adaptation.errors import InputError, first_few, plural, suggest

State = Mapping[str, Tensor]
# Of the two encoders in a training checkpoint, these are the ones that the authors evaluate.
_PREFERRED = ("encoder_q", "base_encoder", "teacher")
_TORCHVISION = re.compile(
    r"(^|\.)(features\.\d+|encoder\.layers\.encoder_layer_\d+|trunk_output)\."
)


@dataclass(frozen=True)
class ModelCopy:
    """The tensors under one `prefix` of a checkpoint, renamed to the model's own keys.

    `alternatives` are the other prefixes that hold a complete copy of the model.
    """

    prefix: str
    tensors: State
    alternatives: tuple[str, ...] = ()


def find_copy(tensors: State, own: State, named: str | None) -> ModelCopy:
    """Return the copy of the model under the prefix `named`, or else the one that fits best.

    `own` is the model's own state dict.
    """
    copies = [*_by_name(tensors, own), *_by_number(tensors, own)]
    whole = [copy.prefix for copy in copies if not missing_keys(copy.tensors, own)]
    if named is not None:
        wanted = f".{named.strip('.')}."
        copies = [copy for copy in copies if wanted in f".{copy.prefix or '.'}"]
        if not copies:
            way_out = suggest(named, [each[:-1] for each in whole]) if whole else "Leave it out."
            raise InputError(
                f'the checkpoint has no backbone under the prefix "{named}". {way_out}'
            )

    def fit_rank(copy: ModelCopy) -> tuple[int, bool]:
        return -len(missing_keys(copy.tensors, own)), any(p in copy.prefix for p in _PREFERRED)

    best = max(copies, key=fit_rank)
    prefixes = dict.fromkeys(copy.prefix for copy in copies if copy.prefix in whole)
    return ModelCopy(best.prefix, best.tensors, tuple(p for p in prefixes if p != best.prefix))


def _needed(state: State) -> list[str]:
    return [key for key in state if not key.endswith("num_batches_tracked")]


def missing_keys(found: State, own: State) -> list[str]:
    return [key for key in _needed(own) if key not in found]


def _under(prefix: str, tensors: State) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}


def _by_name(tensors: State, own: State) -> Iterator[ModelCopy]:
    needed = set(_needed(own))
    prefixes: set[str] = set()
    for key in tensors:
        dots = (dot.end() for dot in re.finditer(r"\.", key))
        prefixes.update(key[:end] for end in dots if key[end:] in needed)
    return (ModelCopy(prefix, _under(prefix, tensors)) for prefix in ["", *sorted(prefixes)])


def _by_number(tensors: State, own: State) -> Iterator[ModelCopy]:
    """Yield complete copies whose blocks are numbered, as by `nn.Sequential(*model.children())`."""
    blocks = list(dict.fromkeys(key.partition(".")[0] for key in own))
    first = re.compile(rf"((?:.*\.)?)\d+\.{re.escape(next(iter(own)).partition('.')[2])}")
    for prefix in sorted({match[1] for key in tensors if (match := first.fullmatch(key))}):
        parts = [(*key.partition("."), tensor) for key, tensor in _under(prefix, tensors).items()]
        numbers = sorted({head for head, *_ in parts if head.isdecimal()}, key=int)
        names = dict(zip(numbers, blocks, strict=False))  # Any further blocks are a head.
        found = {names[head] + dot + rest: t for head, dot, rest, t in parts if head in names}
        if not missing_keys(found, own):
            yield ModelCopy(prefix, found)


def whole_state(copy: ModelCopy, tensors: State, own: State) -> tuple[dict[str, Tensor], list[str]]:
    """Return a state dict for the model, and notes on how it was made from the checkpoint.

    Raises InputError if the copy lacks tensors, or has more blocks than the model.
    """
    # A deeper network holds every key of a shallower one, so surplus blocks are a mismatch too.
    blocks = {key.split(".")[0] for key in own} - {"head"}
    surplus = [key for key in copy.tensors if key not in own and key.split(".")[0] in blocks]
    if (missing := missing_keys(copy.tensors, own)) or surplus:
        raise InputError(_mismatch(copy, tensors, own, missing, surplus))
    state, notes = {key: copy.tensors.get(key, tensor) for key, tensor in own.items()}, []
    if copy.alternatives:
        taken, *others = (f'"{each[:-1]}"' for each in (copy.prefix, *copy.alternatives))
        notes.append(
            f"the checkpoint holds {len(others) + 1} copies of the network, and {taken} was taken. "
            f"To take another, set prefix to {' or '.join(others)}."
        )
    stem = next((key for key, tensor in own.items() if tensor.ndim == 4), None)
    if stem and state[stem].shape[1:2] == (1,) and own[stem].shape[1] == 3:
        state[stem] = state[stem].float().repeat(1, 3, 1, 1) / 3
        notes.append(
            "the weights are for one channel, so the first layer now takes the mean of red, green "
            "and blue. Give the mean and std that they were trained with, each three times."
        )
    return state, notes


def other_shapes(state: State, own: State) -> list[str]:
    """Return a description of each tensor whose shape differs from the model's."""
    return [
        f"{key} is {list(state[key].shape)}, not {list(tensor.shape)}"
        for key, tensor in own.items()
        if state[key].shape != tensor.shape
    ]


def _mismatch(
    copy: ModelCopy, tensors: State, own: State, missing: list[str], surplus: list[str]
) -> str:
    """Return a message on how the checkpoint's keys differ from the model's, and likely why."""
    if not tensors:
        return "the checkpoint holds no tensors. Save the model's state dict."
    differences = {"lacks": missing, "has a surplus of": surplus}
    facts = [
        f"{difference} {plural(len(keys), 'tensor')} ({first_few(keys, 3)})"
        for difference, keys in differences.items()
        if keys
    ]
    lines = [f"the checkpoint {' and '.join(facts)}."]
    unused = {key: tensor for key, tensor in copy.tensors.items() if key not in own}
    unknown = [copy.prefix + key for key in _needed(unused) if key not in surplus]
    if missing and unknown:
        lines.append(f"Its other keys are {first_few(unknown, 4)}.")
    convert = "Rename its keys to those of timm's model, or use timm's own weights."
    if missing and sum(map(bool, map(_TORCHVISION.search, tensors))) > len(own) / 2:
        lines.append(f"That is torchvision's layout, not timm's. {convert}")
    elif missing and _shapes(own, missing) <= _shapes(unused, list(unused)):
        lines.append(f"Its shapes fit this architecture, but they are named differently. {convert}")
    elif 2 * len(missing) > len(own):
        lines.append(f"They are another library's names, or another architecture's. {convert}")
    else:
        lines.append("It is a part or a variant of this network: check the name and its arguments.")
    return " ".join(lines)


def _shapes(state: State, keys: list[str]) -> Counter[tuple[int, ...]]:
    return Counter(tuple(state[key].squeeze().shape) for key in keys)
