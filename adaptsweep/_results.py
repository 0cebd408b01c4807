"""`adaptsweep.load` and `adaptsweep.Results`"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

import evaluation
from adaptation.errors import InputError
from evaluation.analysis.recommendation import Judgement, Recommendation
from orchestrator.results.judgement import judge_tables
from orchestrator.results.reader import Output
from orchestrator.results.schemas import schemas, to_arrow
from orchestrator.results.stored_sweep import StoredSweep
from orchestrator.results.summary import Summary, sweep_summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """A sweep's tables as they stood when it was loaded. Get one from `run` or `load`.

    `runs` is results.parquet, with a row for each entrant and seed. The others bear the names of
    their files. Printed, or last in a notebook's cell, it shows the standings and the advice.
    """

    runs: pd.DataFrame
    summary: pd.DataFrame
    details: pd.DataFrame
    search: pd.DataFrame
    history: pd.DataFrame
    steps: pd.DataFrame
    splits: pd.DataFrame
    contributions: pd.DataFrame
    reliability: pd.DataFrame
    _output: Output
    _setup: dict[str, Any]

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each run and test or OOD image. It is large, and so read at its first use."""
        if self._output.location.exists("predictions.parquet"):
            return self._output.table("predictions")
        sweep = StoredSweep(self._output)  # Release 0.1.0 wrote no such table.
        with sweep.reading():
            parts = [to_arrow("predictions", t) for t in sweep.predictions.tables(self.splits)]
        return pa.concat_tables([to_arrow("predictions", pd.DataFrame()), *parts]).to_pandas()

    def recommend(
        self,
        *,
        objectives: Sequence[str] | None = None,
        require: Sequence[str] | None = None,
        margins: Mapping[str, float] | None = None,
    ) -> Recommendation:
        """The `backbone` and `protocol` to use, the verdicts on rivals, and a `text` that says why.

        Each argument takes the place of the sweep's key of that name.

        Args:
            objectives: The metrics to weigh.
            require: Constraints, such as "mca>=0.8". An empty list lifts the sweep's.
            margins: By metric, the smallest gap that matters.
        """
        return self._judge(objectives=objectives, require=require, margins=margins).recommendation

    def pareto_front(self, **aims: Any) -> pd.DataFrame:
        """A row for each entrant, with its means, rank and verdict. `aims` are `recommend`'s."""
        return self._judge(**aims).verdicts.table()

    def plot_pareto(self, **aims: Any) -> Figure:
        """Draw `pareto_front`, which needs two objectives or more."""
        return evaluation.plot_pareto(self.pareto_front(**aims))

    def export(
        self,
        protocol: str | None = None,
        to: str | os.PathLike[str] = "model",
        *,
        seed: int | None = None,
        backbone: str | None = None,
        onnx: bool = False,
    ) -> Path:
        """Save a run's model for `load_model`, and return its folder.

        Args:
            protocol: Such as "LP+FT", from the sweep last run in this output. Default: the
                recommendation.
            to: The folder to write.
            seed: Default: the lowest complete one.
            backbone: Its label, if the protocol was run on several.
            onnx: Whether to write model.onnx too. It needs the extra "onnx".
        """
        from orchestrator.results.export import export_run

        name = None if protocol is None else str(protocol)
        export_run(self._output, name, backbone, seed, folder := Path(to).expanduser(), onnx)
        return folder

    def _judge(self, **aims: Any) -> Judgement:
        return judge_tables(self._setup, self.runs, self.contributions, self.details, **aims)

    @cached_property
    def _standings(self) -> Summary:
        return sweep_summary(self._judge(), self.steps, self._setup)

    def __repr__(self) -> str:
        return self._standings.text().strip()

    def _repr_html_(self) -> str:
        return self._standings.html()


def load(out: str | os.PathLike[str]) -> Results:
    """The results in a sweep's output folder or URI, finished or not.

    Raises:
        InputError: It holds no sweep, or one of its tables is missing.
    """
    output = Output(address_of(out))
    tables = {name: output.table(name) for name in schemas() if name != "predictions"}
    return Results(runs=tables.pop("results"), **tables, _output=output, _setup=output.setup)


def address_of(out: str | os.PathLike[str]) -> str:
    if not isinstance(out, str | os.PathLike):
        raise InputError(f"a {type(out).__name__} is no output. Give a folder's path, or a URI.")
    return os.fspath(out)
