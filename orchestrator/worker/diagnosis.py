"""Diagnosing a failed step from the text of its error, and advising the user."""

import re
from typing import Literal, NamedTuple

Kind = Literal["gpu memory", "gpu busy", "memory", "device", "lost", "error"]
NO_MEMORY = "Ray killed the worker, as its node ran low on memory."
LOST = "The worker or its node died."


class Diagnosis(NamedTuple):
    """A kind of failure, the pattern that identifies it in an error, and what to do about it."""

    kind: Kind
    pattern: str
    advice: str


_SMALLER = "lower the batch_size or image_size, or choose a smaller backbone"
_DIAGNOSES = [
    Diagnosis(
        "memory",
        f"{NO_MEMORY}|^MemoryError|ArrayMemoryError|(can't|Cannot) allocate memory",
        f"Free some memory, or use less: {_SMALLER}.",
    ),
    # NVIDIA's libraries allocate outside torch, and often blame themselves when that fails.
    Diagnosis(
        "gpu memory",
        r"OutOfMemoryError|CUDA.* out of memory|_ALLOC(ATION)?_FAILED|_STATUS_NOT_INITIALIZED"
        r"|CU[A-Z_]+_INTERNAL_ERROR|[Uu]nable to find (an engine|a valid cuDNN algorithm)",
        f"A whole GPU was not enough. Stop what else uses it, or use less: {_SMALLER}.",
    ),
    Diagnosis(
        "gpu busy",
        "busy or unavailable|cudaErrorDevicesUnavailable",
        "The GPU allows one process at a time, and another has it. nvidia-smi shows which.",
    ),
    Diagnosis(
        "device",
        r"AcceleratorError|(CUDA|cuDNN|cuFFT|cusolver) (driver )?error|CU[A-Z]+_STATUS_",
        "Check the GPU and its driver with nvidia-smi, or set resources.gpu: 0 to use CPUs.",
    ),
    Diagnosis("lost", LOST, "Look in the node's log for what killed it, such as a memory limit."),
    Diagnosis(
        "error",
        "No space left|quota exceeded|failing its checksum",
        "Free some space, both for the output and in TMPDIR.",
    ),
    Diagnosis(
        "error",
        r"Errno|OSError|record cannot be read|left no record",
        "Check that every node can read and write the output.",
    ),
    Diagnosis(
        "error", "ImportError|ModuleNotFoundError", "Install the same packages on every node."
    ),
    Diagnosis("error", "", "If no setting explains it, please report it with the whole error."),
]


def cause_of(error: str) -> str:
    """Return the line of a traceback that says what went wrong: the last exception's first line."""
    lines = error.strip().splitlines() or [""]
    frames = [row for row, line in enumerate(lines) if line.startswith('  File "')]
    return next((line for line in lines[max(frames, default=0) :] if line[:1].strip()), lines[0])


def diagnose(error: str) -> Diagnosis:
    cause = cause_of(error)
    return next(diagnosis for diagnosis in _DIAGNOSES if re.search(diagnosis.pattern, cause))
