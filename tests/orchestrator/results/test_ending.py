"""The table that `run` ends with."""

import pandas as pd

from evaluation.analysis.preferences import Preferences
from evaluation.analysis.recommendation import Analysis
from evaluation.analysis.statistics import RunStats
from orchestrator.results.ending import ending


def test_it_shows_the_objective_that_the_runner_up_loses_on():
    metrics = {"id_accuracy": [0.93, 0.94], "ood_accuracy": [0.68, 0.7], "mca": [0.86, 0.7]}
    stats = RunStats(pd.DataFrame({"protocol": ["FT", "LP"], **metrics}))
    steps = pd.DataFrame(columns=["key", "kind", "status", "error"])
    header, _, winner, *_ = ending(Analysis(stats, Preferences()), steps, "").details.splitlines()
    assert header.split() == ["protocol", "ID", "accuracy", "corruption", "accuracy", "verdict"]
    assert winner.split() == ["FT", "0.930", "0.860", "recommended"]
