"""Reading a sweep's output folder, for the commands that come after `run`."""

import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import pandas as pd

from adaptation.errors import InputError
from orchestrator.planning.steps import Evaluate
from orchestrator.results.stored_plan import PLAN_FILE, Plan, parse_plan
from orchestrator.store.location import Location
from orchestrator.store.store import Damaged, Store


class Output:
    """An output folder of the current format. `migrations.open_output` opens one of any format."""

    def __init__(self, address: str) -> None:
        self.location = Location(address)
        self.store = Store.open(self.location)

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """The content of sweep.json."""
        with self.parsing("sweep.json") as content:
            return json.loads(content)

    def plan(self) -> Plan:
        """Return the plan of the sweep that was last run here."""
        with self.parsing(PLAN_FILE) as content:
            return parse_plan(json.loads(content))

    def table(self, name: str, categories: Sequence[str] = ()) -> pd.DataFrame:
        """Return NAME.parquet. The columns in `categories` are read as such, to save memory."""
        with self.parsing(f"{name}.parquet") as content:
            return pd.read_parquet(io.BytesIO(content), read_dictionary=list(categories))

    def image_predictions(self, evaluation: Evaluate, position: int) -> pd.DataFrame:
        """Return the stored predictions, a row for each image, on `evaluation.sets[position]`."""
        key = evaluation.predictions[position - 1].key
        if not (record := self.store.record(key)):
            raise Damaged(key)
        return self.store.table(record, "predictions")

    @contextmanager
    def parsing(self, file: str) -> Iterator[bytes]:
        """Yield a file's content. If it is missing or cannot be parsed, raise InputError."""
        try:
            yield self.location.read(file)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise unreadable(self.location, file) from None


def unreadable(location: Location, file: str) -> InputError:
    return InputError(
        f"{location.show(file)} is missing or damaged. Run the sweep again to write it."
    )
