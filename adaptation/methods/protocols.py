"""Adaptation protocols, and the notation of Trivedi et al. (2022) for them."""

import re
from dataclasses import dataclass, replace

from adaptation.augment.augmentations import Augmentations
from adaptation.errors import InputError, suggest

VAT = "vat"
_GRAMMAR = re.compile(
    r"lp(?:\+(?!ft$)(?P<lp>\w+))?"
    r"|ft(?:\+(?P<ft>\w+))?"
    r"|(?:lp|\(lp\+(?P<first>\w+)\))\+(?:ft|\(ft\+(?P<second>\w+)\))"
)


@dataclass(frozen=True)
class Protocol:
    """A probe, fine-tuning, or both, each stage with its own augmentation."""

    probes: bool
    fine_tunes: bool
    lp_augmentation: str | None = None
    ft_augmentation: str | None = None
    interpolates: bool = False

    @classmethod
    def parse(cls, text: str) -> "Protocol":
        """Read a name such as "(LP+vat)+(FT+randaug)", ignoring case and spaces."""
        name = "".join(text.lower().split())
        wise = re.fullmatch(r"wise\((.*)\)", name)
        name = wise[1] if wise else name
        match = _GRAMMAR.fullmatch(name)
        if not match:
            raise InputError(
                f'"{text}" is not a protocol. Write one like LP, FT, LP+FT, FT+mixup, '
                "(LP+mixup)+FT, (LP+vat)+(FT+randaug) or WiSE(LP+FT)."
            )
        protocol = cls(
            probes=not name.startswith("ft"),
            fine_tunes=bool(re.search(r"\bft\b", name)),
            lp_augmentation=match["lp"] or match["first"],
            ft_augmentation=match["ft"] or match["second"],
            interpolates=bool(wise),
        )
        if protocol.ft_augmentation == VAT:
            raise InputError(f'"{text}": VAT acts in the probe only. Write (LP+vat)+FT.')
        if wise and protocol.base != "LP+FT":
            raise InputError(f'"{text}": WiSE needs both stages, as in WiSE(LP+FT).')
        for augmentation in filter(None, (protocol.lp_augmentation, protocol.ft_augmentation)):
            augmentation_name(augmentation)
        return protocol

    def __str__(self) -> str:
        stages = [("LP", self.lp_augmentation)] * self.probes
        stages += [("FT", self.ft_augmentation)] * self.fine_tunes
        form = "({}+{})" if len(stages) == 2 else "{}+{}"
        name = "+".join(form.format(stage, added) if added else stage for stage, added in stages)
        return f"WiSE({name})" if self.interpolates else name

    @property
    def base(self) -> str:
        """The plain protocol: LP, FT or LP+FT."""
        return str(Protocol(self.probes, self.fine_tunes))

    @property
    def insertion(self) -> str:
        """Where it augments: none, lp, ft or both."""
        if self.lp_augmentation:
            return "both" if self.ft_augmentation else "lp"
        return "ft" if self.ft_augmentation else "none"

    def augmented(self, name: str, insertion: str) -> "Protocol | None":
        """This protocol with an augmentation inserted, or None if it has no such point."""
        in_probe, in_tuning = insertion != "ft", insertion != "lp"
        if (in_probe and not self.probes) or (in_tuning and (name == VAT or not self.fine_tunes)):
            return None
        return replace(
            self,
            lp_augmentation=name if in_probe else self.lp_augmentation,
            ft_augmentation=name if in_tuning else self.ft_augmentation,
        )


def augmentation_name(text: str) -> str:
    """The name of an augmentation, or of VAT, as protocols print it."""
    name, known = text.strip().lower(), [*Augmentations.model_fields, VAT]
    if name not in known:
        raise InputError(f'"{text}" is not an augmentation. {suggest(name, known)}')
    return name
