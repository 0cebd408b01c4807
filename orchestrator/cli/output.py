"""Printing a command's results."""

import sys

from evaluation.formatting import visible


def show(text: str) -> None:
    """Print text for people to read. A control character in a name cannot act on the terminal."""
    write(f"{visible(text)}\n")


def write(text: str) -> None:
    """Write all of `text` to standard output as it is, or raise OSError.

    Unbuffered, Python's own text layer would ignore a write that stops short.
    """
    sys.stdout.flush()
    rest = memoryview(text.encode(sys.stdout.encoding, "backslashreplace"))
    while rest:
        rest = rest[sys.stdout.buffer.write(rest) :]
    sys.stdout.buffer.flush()


def tell(text: str) -> None:
    """Print text for people to read on standard error."""
    print(visible(text), file=sys.stderr)
