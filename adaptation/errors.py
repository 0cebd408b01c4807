"""The error for a user's mistake, and the wording that such errors share."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the place, the cause and the way out."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place`, unless it is None, in front of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        if place is None:
            raise
        raise InputError(f"{place}: {error}") from None


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence with the nearest of the `known` words, or with the choices if none is near."""
    choices = list(known)
    near = get_close_matches(word, choices, n=1)
    return f'Did you mean "{near[0]}"?' if near else f"Choose from {some(choices, 20)}."


def some(items: Sequence[str], most: int = 5) -> str:
    """The first few items, and a count of the rest."""
    rest = len(items) - most
    return ", ".join(items[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def redact(text: str) -> str:
    """`text` without the credentials of any address in it."""
    text = re.sub(r"(?<=://)[^\s/@:]+(:[^\s@]*)?@", "***@", text)
    secret = r"(?i)([?&][\w-]*(?:key|secret|token|password|sig|credential)[\w-]*=)[^\s&\"']+"
    return re.sub(secret, r"\1***", text)
