"""The error for bad input, and helpers for writing its messages."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Raised for bad input. The message says where it is, what is wrong and how to fix it."""


@contextmanager
def prefix_errors(place: object) -> Iterator[None]:
    """Put `place`, unless it is None, in front of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        if place is None:
            raise
        raise InputError(f"{place}: {error}") from None


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest of the `known` words, or else lists them."""
    choices = list(known)
    near = get_close_matches(word, choices, n=1)
    return f'Did you mean "{near[0]}"?' if near else f"Choose from {first_few(choices, 20)}."


def first_few(items: Sequence[str], most: int = 5) -> str:
    """Return the first `most` items joined by commas, and a count of the rest."""
    rest = len(items) - most
    return ", ".join(items[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def plural(count: int, noun: str) -> str:
    """Return the count with its noun, as in "1 image" or "1,200 images"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def redact(text: str) -> str:
    """Return `text` with the credentials of any URL in it masked."""
    text = re.sub(r"(?<=://)[^\s/@:]+(:[^\s@]*)?@", "***@", text)
    secret = r"(?i)([?&][\w-]*(?:key|secret|token|password|sig|credential)[\w-]*=)[^\s&\"']+"
    return re.sub(secret, r"\1***", text)


def missing_extra(feature: str) -> str:
    """Return the message for a feature, such as "ONNX", whose extra is not installed."""
    extra = feature.lower()
    return f'{feature} needs the extra "{extra}". Run: pip install "adaptsweep[{extra}]"'
