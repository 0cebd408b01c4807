"""Finding a backbone among a checkpoint's tensors: whole, or not at all."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from torch import Tensor

from adaptation.errors import InputError, counted, some, suggest

State = Mapping[str, Tensor]
# Of the two encoders in a training checkpoint, these are the ones that the authors evaluate.
_PREFERRED = ("encoder_q", "base_encoder", "teacher")
_TORCHVISION = re.compile(
    r"(^|\.)(features\.\d+|encoder\.layers\.encoder_layer_\d+|trunk_output)\."
)


@dataclass(frozen=True)
class Copy:
    """The tensors under a `prefix`, by the model's names, and the `rivals` that are whole too."""

    prefix: str
    tensors: State
    rivals: tuple[str, ...] = ()


def find_copy(tensors: State, own: State, named: str | None) -> Copy:
    """The copy of the model `own` under the prefix `named`, or else the one that fits best."""
    copies = [*_by_name(tensors, own), *_by_number(tensors, own)]
    whole = [copy.prefix for copy in copies if not lacking(copy.tensors, own)]
    if named is not None:
        wanted = f".{named.strip('.')}."
        copies = [copy for copy in copies if wanted in f".{copy.prefix or '.'}"]
        if not copies:
            way_out = suggest(named, [each[:-1] for each in whole]) if whole else "Leave it out."
            raise InputError(
                f'the checkpoint has no backbone under the prefix "{named}". {way_out}'
            )

    def merit(copy: Copy) -> tuple[int, bool]:
        return -len(lacking(copy.tensors, own)), any(each in copy.prefix for each in _PREFERRED)

    best = max(copies, key=merit)
    prefixes = dict.fromkeys(copy.prefix for copy in copies if copy.prefix in whole)
    return Copy(best.prefix, best.tensors, tuple(each for each in prefixes if each != best.prefix))


def _needed(state: State) -> list[str]:
    return [key for key in state if not key.endswith("num_batches_tracked")]


def lacking(found: State, own: State) -> list[str]:
    return [key for key in _needed(own) if key not in found]


def _under(prefix: str, tensors: State) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}


def _by_name(tensors: State, own: State) -> Iterator[Copy]:
    needed = set(_needed(own))
    prefixes: set[str] = set()
    for key in tensors:
        dots = (dot.end() for dot in re.finditer(r"\.", key))
        prefixes.update(key[:end] for end in dots if key[end:] in needed)
    return (Copy(prefix, _under(prefix, tensors)) for prefix in ["", *sorted(prefixes)])


def _by_number(tensors: State, own: State) -> Iterator[Copy]:
    """Whole copies whose blocks `nn.Sequential(*model.children())` has numbered."""
    blocks = list(dict.fromkeys(key.partition(".")[0] for key in own))
    first = re.compile(rf"((?:.*\.)?)\d+\.{re.escape(next(iter(own)).partition('.')[2])}")
    for prefix in sorted({match[1] for key in tensors if (match := first.fullmatch(key))}):
        parts = [(*key.partition("."), tensor) for key, tensor in _under(prefix, tensors).items()]
        numbers = sorted({head for head, *_ in parts if head.isdecimal()}, key=int)
        names = dict(zip(numbers, blocks, strict=False))  # Any further blocks are a head.
        found = {names[head] + dot + rest: t for head, dot, rest, t in parts if head in names}
        if not lacking(found, own):
            yield Copy(prefix, found)


def whole_state(copy: Copy, tensors: State, own: State) -> tuple[dict[str, Tensor], list[str]]:
    """The model's state without any heads, and what the user should know of how it was made."""
    # A deeper network holds every key of a shallower one, so surplus blocks are a mismatch too.
    blocks = {key.split(".")[0] for key in own} - {"head"}
    surplus = [key for key in copy.tensors if key not in own and key.split(".")[0] in blocks]
    if (missing := lacking(copy.tensors, own)) or surplus:
        raise InputError(_mismatch(copy, tensors, own, missing, surplus))
    state, notes = {key: copy.tensors.get(key, tensor) for key, tensor in own.items()}, []
    if copy.rivals:
        taken, *others = (f'"{each[:-1]}"' for each in (copy.prefix, *copy.rivals))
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
    return [
        f"{key} is {list(state[key].shape)}, not {list(tensor.shape)}"
        for key, tensor in own.items()
        if state[key].shape != tensor.shape
    ]


def _mismatch(
    copy: Copy, tensors: State, own: State, missing: list[str], surplus: list[str]
) -> str:
    """How the keys differ, and as much of the cause as they show."""
    if not tensors:
        return "the checkpoint holds no tensors. Save the model's state dict."
    faults = {"lacks": missing, "has a surplus of": surplus}
    facts = [
        f"{fault} {counted(len(keys), 'tensor')} ({some(keys, 3)})"
        for fault, keys in faults.items()
        if keys
    ]
    lines = [f"the checkpoint {' and '.join(facts)}."]
    unused = {key: tensor for key, tensor in copy.tensors.items() if key not in own}
    unknown = [copy.prefix + key for key in _needed(unused) if key not in surplus]
    if missing and unknown:
        lines.append(f"Its other keys are {some(unknown, 4)}.")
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
