"""A sweep's output, as the commands that come after `run` read it."""

import io
import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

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
            return with_backbones(json.loads(self.location.read("sweep.json")))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise unreadable(self.location, "sweep.json") from None

    def table(self, name: str, categories: Sequence[str] = ()) -> pd.DataFrame:
        """Columns that are read as `categories` take far less memory."""
        file = f"{name}.parquet"
        if name in ("contributions", "reliability") and not self.location.exists(file):
            # Release 0.1.0 wrote these only when the sweep ended.
            return pd.DataFrame(columns=list(schemas()[name]))
        try:
            content = io.BytesIO(self.location.read(file))
            present = set(categories) & set(pq.read_schema(content).names)
            table = pd.read_parquet(content, read_dictionary=list(present))
        except (FileNotFoundError, ValueError):
            raise unreadable(self.location, file) from None
        if "backbone" in schemas()[name] and "backbone" not in table:  # As in release 0.1.0.
            table["backbone"] = self.setup["backbones"][0]["label"]
        return table


def with_backbones(setup: dict[str, Any]) -> dict[str, Any]:
    """A plan or a manifest with its list of `backbones`, which release 0.1.0 did not write."""
    if "backbones" in setup:
        return setup
    own = {key: setup.get(key) for key in ("backbone", "sets", "attacked")}
    return setup | {"backbones": [{"label": setup["sweep"]["backbone"]["name"], **own}]}


def unreadable(location: Location, file: str) -> InputError:
    return InputError(
        f"{location.show(file)} is missing or damaged. Run the sweep again to write it."
    )
