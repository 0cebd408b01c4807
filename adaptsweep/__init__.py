"""Find out how to adapt a pretrained vision model to your data.

    results = adaptsweep.run("photos/", budget="5m")
    print(results.recommend().text)

The names below are public. Each loads on first use, so that importing this package is quick.
"""

from typing import TYPE_CHECKING

import orchestrator  # noqa: F401  (It imports the next two, even if a user's file shadows one.)

# isort: split
import adaptation
import evaluation
from adaptation.lazy import exports

if TYPE_CHECKING:  # For editors, which cannot follow `__getattr__`.
    from adaptation.errors import InputError
    from adaptation.inference.adapted_model import load_model
    from adaptsweep._results import Results, load
    from adaptsweep._run import run
    from evaluation.analysis.intervals import aggregate, augmentation_effects
    from evaluation.analysis.recommendation import pareto_front, recommend
    from evaluation.report.figures import plot_effects, plot_pareto

__all__ = [
    "InputError",
    "Results",
    "aggregate",
    "augmentation_effects",
    "load",
    "load_model",
    "pareto_front",
    "plot_effects",
    "plot_pareto",
    "recommend",
    "run",
]
__getattr__ = exports(
    __name__,
    {"run": "._run", "load": "._results", "Results": "._results"}
    | dict.fromkeys(adaptation.__all__, "adaptation")
    | dict.fromkeys(evaluation.__all__, "evaluation"),
)


def __dir__() -> list[str]:
    return __all__
