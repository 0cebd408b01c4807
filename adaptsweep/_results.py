"""`adaptsweep.load`, and the `Results` that it returns."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

import evaluation
from adaptation.errors import InputError
from evaluation.analysis.recommendation import Analysis, Recommendation
from orchestrator.maintenance.migrations import open_output
from orchestrator.results.analysis import analyse_tables
from orchestrator.results.reader import Output
from orchestrator.results.schemas import schemas
from orchestrator.results.summary import Summary, sweep_summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """A sweep's tables as they were when it was loaded. Get one from `run` or `load`.

    `runs` is results.parquet, with a row for each backbone, protocol and seed. The other tables are
    named like their files. Printed, or last in a notebook's cell, it shows the leaderboard and the
    recommendation.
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
    _manifest: dict[str, Any]

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each run and test or OOD image. It is large, and so read at its first use."""
        return self._output.table("predictions")

    def recommend(
        self,
        *,
        objectives: Sequence[str] | None = None,
        require: Sequence[str] | None = None,
        margins: Mapping[str, float] | None = None,
    ) -> Recommendation:
        """Return the `backbone` and `protocol` to use, and a `text` that says why.

        Each argument takes the place of the sweep's key of that name.

        Args:
            objectives: The metrics to weigh.
            require: Constraints, such as "mca>=0.8". An empty list lifts the sweep's.
            margins: By metric, the smallest gap that matters.
        """
        return self._analyse(objectives=objectives, require=require, margins=margins).recommendation

    def pareto_front(self, **preferences: Any) -> pd.DataFrame:
        """Return each candidate's means, Pareto rank and verdict.

        It takes `recommend`'s arguments.
        """
        return self._analyse(**preferences).verdicts.table()

    def plot_pareto(self, **preferences: Any) -> Figure:
        """Draw `pareto_front`, which needs two objectives or more."""
        return evaluation.plot_pareto(self.pareto_front(**preferences))

    def export(
        self,
        protocol: str | None = None,
        to: str | os.PathLike[str] = "model",
        *,
        seed: int | None = None,
        backbone: str | None = None,
        onnx: bool = False,
        max_error: float | None = None,
        normal: str | None = None,
        max_missed: float | None = None,
    ) -> Path:
        """Save a run's model for `load_model`, and return its folder.

        Args:
            protocol: Such as "LP+FT", from the sweep last run in this output. Default: the
                recommendation.
            to: The folder to write.
            seed: Default: the lowest complete one.
            backbone: Its label, if the protocol was run on several.
            onnx: Whether to write model.onnx too. It needs the extra "onnx".
            max_error: The most errors to allow among the images that are not sent for review.
            normal: The class that passes, for `max_missed`.
            max_missed: The most of the other classes' images that may pass as `normal`.
        """
        from orchestrator.cli.progress import progress_display
        from orchestrator.deploy.export import export_run

        name = None if protocol is None else str(protocol)
        folder = Path(to).expanduser()
        done = export_run(
            self._output,
            name,
            backbone,
            seed,
            folder,
            onnx,
            max_error=max_error,
            normal=normal,
            max_missed=max_missed,
        )
        if done.cost:
            progress_display().note(done.cost)
        return folder

    def _analyse(self, **preferences: Any) -> Analysis:
        return analyse_tables(
            self._manifest, self.runs, self.contributions, self.details, **preferences
        )

    @cached_property
    def _standings(self) -> Summary:
        return sweep_summary(self._analyse(), self.steps, self._manifest)

    def __repr__(self) -> str:
        return self._standings.text().strip()

    def _repr_html_(self) -> str:
        return self._standings.html()


def load(out: str | os.PathLike[str]) -> Results:
    """Return the results in a sweep's output folder or URI, finished or not.

    Raises:
        InputError: It holds no sweep, or one of its tables is missing.
    """
    output = open_output(address_of(out))
    tables = {name: output.table(name) for name in schemas() if name != "predictions"}
    return Results(runs=tables.pop("results"), **tables, _output=output, _manifest=output.manifest)


def address_of(out: str | os.PathLike[str]) -> str:
    if not isinstance(out, str | os.PathLike):
        raise InputError(f"a {type(out).__name__} is no output. Give a folder's path, or a URI.")
    return os.fspath(out)
