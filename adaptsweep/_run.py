"""`adaptsweep.run`, which runs a sweep from Python."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from adaptation.errors import InputError
from adaptsweep._results import Results, address_of, load
from orchestrator.cli.progress import progress_display
from orchestrator.driver import Trackers, run_sweep
from orchestrator.planning.budget import Budget
from orchestrator.results.failures import failures


def run(
    sweep: str | os.PathLike[str] | Mapping[str, Any] | pd.DataFrame,
    out: str | os.PathLike[str] | None = None,
    *,
    address: str | None = None,
    budget: str | None = None,
    callbacks: Sequence[Any] = (),
    mlflow: str | None = None,
) -> Results:
    """Run a sweep, or what is left of it, showing its progress.

    Args:
        sweep: Your images, as a folder, a table or a DataFrame with the columns `path` and `label`.
            Or a sweep file, or a mapping with the same keys. In a mapping, a source may also be a
            DataFrame or a map-style dataset of (image, label), and relative paths start at the
            working folder.
        out: The output folder or URI. Default: runs/NAME.
        address: A Ray cluster to join. Default: the Ray that this process has started or joined,
            which is left running; or else a private one for as long as the sweep takes.
        budget: A time such as "20m", after about which it returns with the best so far.
        callbacks: Ray Tune callbacks, such as its loggers. They see the trials that train a model.
        mlflow: The URI of an MLflow tracking server, which gets a run for each row of the results.

    Returns:
        The results. A run that failed has that `status` there, and raises nothing.

    Raises:
        InputError: The sweep, its data or `out` cannot be used. The message says why.

    Example:
        >>> print(adaptsweep.run("photos/", budget="5m").recommend().text)
    """
    if isinstance(sweep, pd.DataFrame):
        sweep = {"data": {"train": sweep}}
    if not isinstance(sweep, str | os.PathLike | Mapping):
        raise InputError(
            f"a {type(sweep).__name__} is no sweep. Give a path, a DataFrame, or a mapping such as "
            '{"data": {"train": ...}}.'
        )
    given = sweep if isinstance(sweep, Mapping) else Path(sweep).expanduser()
    display, limit = progress_display(), Budget.parse(budget, time.monotonic())
    output = None if out is None else address_of(out)
    trackers = Trackers(tuple(callbacks), mlflow)
    finished = run_sweep(given, (), output, address, display, limit, trackers=trackers)
    if finished.untried:
        display.warn(finished.untried)
    results = load(finished.location.address)
    if finished.failed:
        display.warn("\n".join(["some runs failed.", *failures(results.steps)]).strip())
    return results
