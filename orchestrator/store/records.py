"""The record of a finished step: how it ended, what it found, and which files it left."""

import socket
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field


class File(NamedTuple):
    size: int
    sha256: str


class Record(BaseModel):
    key: str
    status: Literal["complete", "diverged", "failed"]
    folder: str = ""
    files: dict[str, File] = {}
    result: dict[str, Any] = {}
    error: str | None = None
    seconds: float | None = None
    node: str = Field(default_factory=socket.gethostname)
    finished_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
