"""The record of a finished step: what it was, how it ended, and what it left."""

import socket
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field


class File(NamedTuple):
    size: int
    sha256: str


class Record(BaseModel):
    """The record of a finished step. `step` is the step's description, if that is known.

    If `clean` has `removed` its files, its result still counts, and `files` says what they were.
    """

    key: str
    step: dict[str, Any] | None = None
    status: Literal["complete", "diverged", "failed"]
    folder: str = ""
    files: dict[str, File] = {}
    removed: bool = False
    result: dict[str, Any] = {}
    error: str | None = None
    seconds: float | None = None
    node: str = Field(default_factory=socket.gethostname)
    finished_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
