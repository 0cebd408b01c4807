"""Model in, numbers out; numbers in, decision out.

The names below are public; all else is free to change.
"""

from adaptation.lazy import exports

_MODULES = {
    "aggregate": "uncertainty",
    "augmentation_effects": "uncertainty",
    "pareto_front": "pareto",
    "recommend": "recommendation",
    "plot_effects": "report.figures",
    "plot_pareto": "report.figures",
}
__all__ = list(_MODULES)
__getattr__ = exports(__name__, _MODULES)
