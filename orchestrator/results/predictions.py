"""What each run made of each clean image: from the store, and as predictions.parquet."""

import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.planning.runs import Run
from orchestrator.planning.schedule import Schedule
from orchestrator.planning.steps import Suite
from orchestrator.results.reader import unreadable
from orchestrator.results.schemas import schemas, to_arrow
from orchestrator.results.stored_plan import Plan
from orchestrator.store.store import Damaged, Store

_SPLITS = {"id": "test", "ood": "ood", "anomaly": "anomaly"}
_FILE = "predictions.parquet"  # In the output, and among a step's files.


class CleanSet(NamedTuple):
    """The test set, an OOD set or some anomalies. `place` is among all the sets of a score."""

    place: int
    suite: Suite
    name: str
    images: int

    @property
    def title(self) -> str:
        """Its name, unless an OOD set could be taken for the test set."""
        return "ood/test" if (self.suite, self.name) == ("ood", "test") else self.name


class Predictions:
    def __init__(self, store: Store, plan: Plan, schedule: Schedule) -> None:
        self._store, self._schedule, inputs = store, schedule, plan.inputs[0]
        self.classes = np.array(inputs.train.classes, object)
        self._sets = [
            CleanSet(place, suite, name, images.count)
            for place, (suite, name, images) in enumerate(inputs.sets)
        ]

    def sets(self, *suites: Suite) -> list[CleanSet]:
        return [each for each in self._sets if each.suite in suites]

    def stored(self, run: Run, of: CleanSet) -> pd.DataFrame:
        """A scored run's figures for each image, in the set's order. Classes are numbers."""
        score = self._schedule.records.get(run.score.key)
        if score and _FILE in score.files:  # Release 0.1.0 kept those of all sets there.
            table = self._store.table(score, "predictions")
            return table[table.dataset == of.place].reset_index(drop=True)
        key = run.score.predictions[of.place - 1].key
        if not (record := self._store.record(key)):
            raise Damaged(key)
        return self._store.table(record, "predictions")

    def paths(self, of: CleanSet, splits: pd.DataFrame) -> np.ndarray:
        """From splits.parquet. Synthetic anomalies are not there, and go by their numbers."""
        paths = splits.path[(splits.split == _SPLITS[of.suite]) & (splits.dataset == of.name)]
        if of.suite == "anomaly" and paths.empty:
            return np.array([f"{of.name}/{row}" for row in range(of.images)], object)
        if len(paths) != of.images:
            raise unreadable(self._store.location, "splits.parquet")
        return paths.to_numpy(object)

    def named(self, stored: pd.DataFrame) -> pd.DataFrame:
        """With the classes' names, and the confidence after temperature scaling."""
        from scipy.special import expit

        return pd.DataFrame(
            {
                "label": np.where(stored.label < 0, "", self.classes[stored.label]),
                "prediction": self.classes[stored.prediction],
                "confidence": expit(stored.scaled_log_odds.to_numpy(float)),
            }
        )

    def tables(self, splits: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """The rows of predictions.parquet, a run and a set at a time."""
        paths = {each: self.paths(each, splits) for each in self.sets("id", "ood")}
        for run in filter(self._schedule.has_figures, self._schedule.graph.runs):
            own = {"backbone": run.backbone, "protocol": str(run.protocol), "seed": run.seed}
            for each in paths:
                table = self.named(self.stored(run, each))
                yield table.assign(**own, dataset=each.title, path=paths[each])

    def write(self, splits: pd.DataFrame) -> None:
        """It is drafted here, so that an error leaves no shortened table in an object store."""
        schema = pa.schema(schemas()["predictions"])
        with tempfile.TemporaryFile() as draft:
            with pq.ParquetWriter(draft, schema, compression="zstd") as writer:
                for table in self.tables(splits):
                    writer.write_table(to_arrow("predictions", table))
            draft.seek(0)
            self._store.location.write(_FILE, iter(lambda: draft.read(2**22), b""))
