"""Each run's prediction for each uncorrupted image: from the store, and as predictions.parquet."""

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
from orchestrator.results.reader import Output, unreadable
from orchestrator.results.schemas import schemas, to_arrow
from orchestrator.results.stored_plan import Plan
from orchestrator.store.own_files import OwnFiles

_SPLITS = {"id": "test", "ood": "ood", "anomaly": "anomaly"}


class CleanSet(NamedTuple):
    """The test set, an OOD set or a set of anomalies, at `position` among an evaluation's sets."""

    position: int
    suite: Suite
    name: str
    images: int

    @property
    def title(self) -> str:
        """Its name in tables. An OOD set that is named "test" becomes "ood/test"."""
        return "ood/test" if (self.suite, self.name) == ("ood", "test") else self.name


class Predictions:
    """Reads the stored predictions of a sweep's runs, and joins them to class names and paths."""

    def __init__(self, output: Output, plan: Plan, schedule: Schedule) -> None:
        self._output, self._schedule, inputs = output, schedule, plan.inputs[0]
        self.classes = np.array(inputs.train.classes, object)
        self._sets = [
            CleanSet(index, suite, name, images.count)
            for index, (suite, name, images) in enumerate(inputs.sets)
        ]

    def sets(self, *suites: Suite) -> list[CleanSet]:
        return [each for each in self._sets if each.suite in suites]

    def stored(self, run: Run, of: CleanSet) -> pd.DataFrame:
        """Return a run's stored predictions, in the set's order and with classes as indices."""
        return self._output.image_predictions(run.evaluation, of.position)

    def paths(self, of: CleanSet, splits: pd.DataFrame) -> np.ndarray:
        """Return the set's image paths.

        Synthetic anomalies have none, and get names like blobs/0.
        """
        paths = splits.path[(splits.split == _SPLITS[of.suite]) & (splits.dataset == of.name)]
        if of.suite == "anomaly" and paths.empty:
            return np.array([f"{of.name}/{row}" for row in range(of.images)], object)
        if len(paths) != of.images:
            raise unreadable(self._output.location, "splits.parquet")
        return paths.to_numpy(object)

    def named(self, stored: pd.DataFrame) -> pd.DataFrame:
        """Return stored predictions with class names and temperature-scaled confidence."""
        from scipy.special import expit

        return pd.DataFrame(
            {
                "label": np.where(stored.label < 0, "", self.classes[stored.label]),
                "prediction": self.classes[stored.prediction],
                "confidence": expit(stored.scaled_log_odds.to_numpy(float)),
            }
        )

    def tables(self, splits: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """Yield the rows of predictions.parquet, one run and one set at a time."""
        paths = {each: self.paths(each, splits) for each in self.sets("id", "ood")}
        for run in filter(self._schedule.has_metrics, self._schedule.graph.runs):
            own = {"backbone": run.backbone, "protocol": str(run.protocol), "seed": run.seed}
            for each in paths:
                table = self.named(self.stored(run, each))
                yield table.assign(**own, dataset=each.title, path=paths[each])

    def write(self, splits: pd.DataFrame, files: OwnFiles) -> None:
        """Write predictions.parquet through a local file, so an error uploads nothing partial."""
        schema = pa.schema(schemas()["predictions"])
        with tempfile.TemporaryFile() as draft:
            with pq.ParquetWriter(draft, schema, compression="zstd") as writer:
                for table in self.tables(splits):
                    writer.write_table(to_arrow("predictions", table))
            files.replace({"predictions.parquet": draft})
