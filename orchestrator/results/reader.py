"""A sweep's output, as the commands that come after `run` read it."""

import io
import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from adaptation.errors import InputError
from orchestrator.results.schemas import schemas
from orchestrator.store.location import Location
from orchestrator.store.store import Store


class Output:
    def __init__(self, address: str) -> None:
        self.location = Location(address)
        self.store = Store.open(self.location)

    @cached_property
    def setup(self) -> dict[str, Any]:
        try:
            return json.loads(self.location.read("sweep.json"))
        except (FileNotFoundError, ValueError):
            raise unreadable(self.location, "sweep.json") from None

    def table(self, name: str, categories: Sequence[str] = ()) -> pd.DataFrame:
        """Columns that are read as `categories` take far less memory."""
        file = f"{name}.parquet"
        if name in ("contributions", "reliability") and not self.location.exists(file):
            return pd.DataFrame(columns=list(schemas()[name]))  # These come when the sweep ends.
        try:
            content = io.BytesIO(self.location.read(file))
            return pd.read_parquet(content, read_dictionary=list(categories))
        except (FileNotFoundError, ValueError):
            raise unreadable(self.location, file) from None


def unreadable(location: Location, file: str) -> InputError:
    return InputError(
        f"{location.show(file)} is missing or damaged. Run the sweep again to write it."
    )
