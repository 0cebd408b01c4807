"""Protocols as tuples of stages, and the notation of Trivedi et al. (2022) for them."""

import re
from dataclasses import dataclass, replace

from adaptation.augment.augmentations import Augmentations
from adaptation.errors import InputError, suggest
from adaptation.methods import METHODS

VAT = "vat"
MODIFIERS = (VAT,)  # They change a method's loss, where an augmentation changes its images.
_STAGE = r"\w+|\(\w+\+\w+\)"


@dataclass(frozen=True)
class Stage:
    """A method by name, with at most one addition: an augmentation or a modifier."""

    method: str
    addition: str | None = None

    @property
    def augmentation(self) -> str | None:
        return None if self.addition in MODIFIERS else self.addition

    @property
    def modifier(self) -> str | None:
        return self.addition if self.addition in MODIFIERS else None

    @property
    def insertion(self) -> str | None:
        return METHODS[self.method].insertion

    def takes(self, addition: str) -> bool:
        if addition in MODIFIERS:
            return addition in METHODS[self.method].modifiers
        return self.insertion is not None

    def __str__(self) -> str:
        return f"{self.method}+{self.addition}" if self.addition else self.method


@dataclass(frozen=True)
class Protocol:
    """A sequence of stages, each of which starts from the model of the one before.

    If it `interpolates`, its model is a blend of the last two stages' weights (WiSE-FT).
    """

    stages: tuple[Stage, ...]
    interpolates: bool = False

    @classmethod
    def parse(cls, text: str) -> "Protocol":
        """Read a name such as "(LP+vat)+(FT+randaug)", ignoring case and spaces."""
        name = "".join(text.lower().split())
        wise = re.fullmatch(r"wise\((.*)\)", name)
        stages = _stages(wise[1] if wise else name)
        if not stages:
            raise InputError(
                f'"{text}" is not a protocol. Write one like LP, FT, LP+FT, FT+mixup, '
                "(LP+mixup)+FT, (LP+vat)+(FT+randaug), LP+LoRA, LP+Last, FT+DFR or WiSE(LP+FT)."
            )
        for stage in stages:
            if not stage.addition or stage.takes(addition_name(stage.addition)):
                continue
            if stage.modifier:
                raise InputError(f'"{text}": VAT acts in the probe only. Write (LP+vat)+FT.')
            raise InputError(f'"{text}": {stage.method} takes no augmentation. Leave it out.')
        if wise and len(stages) < 2:
            raise InputError(f'"{text}": WiSE needs both stages, as in WiSE(LP+FT).')
        return cls(stages, interpolates=bool(wise))

    def __str__(self) -> str:
        several = len(self.stages) > 1
        name = "+".join(f"({s})" if several and s.addition else str(s) for s in self.stages)
        return f"WiSE({name})" if self.interpolates else name

    @property
    def methods(self) -> tuple[str, ...]:
        return tuple(stage.method for stage in self.stages)

    @property
    def base(self) -> str:
        """The name of the protocol without its additions, such as LP+FT."""
        return "+".join(self.methods)

    @property
    def fine_tunes(self) -> bool:
        return any(stage.insertion == "ft" for stage in self.stages)

    @property
    def additions(self) -> tuple[str, ...]:
        return tuple(stage.addition for stage in self.stages if stage.addition)

    @property
    def insertion(self) -> str:
        """The stages that have an augmentation or a modifier: none, lp, ft or both."""
        points = {stage.insertion for stage in self.stages if stage.addition}
        return "both" if len(points) > 1 else next(iter(points), None) or "none"

    def augmented(self, name: str, insertion: str) -> "Protocol | None":
        """Return this protocol with `name` added at `insertion`, or None if it cannot go there."""
        points = {"lp", "ft"} if insertion == "both" else {insertion}
        takers = [s for s in self.stages if s.insertion in points and s.takes(name)]
        if {stage.insertion for stage in takers} != points:
            return None
        stages = (replace(s, addition=name) if s in takers else s for s in self.stages)
        return replace(self, stages=tuple(stages))


def _stages(name: str) -> tuple[Stage, ...]:
    """Return the stages of a lower-case name, or none if it is no valid sequence of methods."""
    if not re.fullmatch(rf"({_STAGE})(\+({_STAGE}))*", name):
        return ()
    known = {method.lower(): method for method in METHODS}
    terms = re.findall(_STAGE, name)
    if len(terms) == 2 and "(" not in name and terms[1] not in known:
        terms = [name]  # A lone stage with its addition goes without brackets.
    stages: list[Stage] = []
    for term in terms:
        method, _, addition = term.strip("()").partition("+")
        before = stages[-1].method if stages else None
        if method not in known or before not in METHODS[known[method]].follows:
            return ()
        stages.append(Stage(known[method], addition or None))
    return tuple(stages)


PROBE = Protocol((Stage("LP"),))


def addition_name(text: str) -> str:
    """Return the standard spelling of an augmentation's or a modifier's name."""
    name, known = text.strip().lower(), [*Augmentations.model_fields, *MODIFIERS]
    if name not in known:
        raise InputError(f'"{text}" is not an augmentation. {suggest(name, known)}')
    return name


def searched_bases(protocols: list[Protocol]) -> list[tuple[str, ...]]:
    """Return every prefix of the protocols' methods, shortest first. Each has its own search."""
    bases = {p.methods[: count + 1] for p in protocols for count in range(len(p.stages))}
    return sorted(bases, key=base_order)


def base_order(methods: tuple[str, ...]) -> tuple[int, list[int]]:
    """Return a sort key that puts shorter protocols first, and then follows `METHODS`."""
    return len(methods), [list(METHODS).index(method) for method in methods]
