"""Each run's prediction for each uncorrupted image: from the store, and as predictions.parquet."""

import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.planning.run import Run
from orchestrator.planning.schedule import Schedule
from orchestrator.planning.steps import Suite
from orchestrator.results.reader import Output, unreadable
from orchestrator.results.schemas import schemas, to_arrow
from orchestrator.results.stored_plan import Plan
from orchestrator.store.own_files import OwnFiles


class CleanSet(NamedTuple):
    """A set of uncorrupted images, at `position` among an evaluation's sets."""

    position: int
    suite: Suite
    name: str
    images: int

    @property
    def title(self) -> str:
        """Its name in tables. An OOD set that is named like a split becomes, say, "ood/test"."""
        clashes = self.suite == "ood" and self.name in ("train", "test")
        return f"ood/{self.name}" if clashes else self.name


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

    def images(self, run: Run, of: CleanSet, splits: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of splits.parquet for the images of a set that a run predicts.

        Synthetic anomalies have none, and get only a `path` like blobs/0.
        """
        split = of.name if of.suite == "id" else of.suite
        rows = splits[(splits.split == split) & (splits.dataset == of.name)]
        if of.suite == "anomaly" and rows.empty:
            return pd.DataFrame({"path": [f"{of.name}/{row}" for row in range(of.images)]})
        if len(rows) != of.images:
            raise unreadable(self._output.location, "splits.parquet")
        one_fold = of.suite == "id" and run.fold is not None
        return (rows[rows.fold == run.fold] if one_fold else rows).reset_index(drop=True)

    def named(self, stored: pd.DataFrame) -> pd.DataFrame:
        """Return stored predictions with class names and temperature-scaled confidence."""
        from evaluation.metrics.scoring import with_class_names  # It is slow to import.

        return with_class_names(stored, self.classes)

    def tables(self, splits: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """Yield the rows of predictions.parquet, one run and one set at a time."""
        for run in filter(self._schedule.has_metrics, self._schedule.graph.runs):
            own = {"backbone": run.backbone, "protocol": str(run.protocol), "seed": run.seed}
            for each in self.sets("id", "test", "ood"):
                table = self.named(self.stored(run, each))
                yield table.assign(
                    **own, dataset=each.title, path=self.images(run, each, splits).path
                )

    def write(self, splits: pd.DataFrame, files: OwnFiles) -> None:
        """Write predictions.parquet through a local file, as it may not fit in memory."""
        schema = pa.schema(schemas()["predictions"])
        with tempfile.TemporaryFile() as draft:
            with pq.ParquetWriter(draft, schema, compression="zstd") as writer:
                for table in self.tables(splits):
                    writer.write_table(to_arrow("predictions", table))
            files.replace({"predictions.parquet": draft})
