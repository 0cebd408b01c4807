"""Measuring models, comparing them and reporting on them. Only the names below are public."""

from adaptation.lazy import exports

_MODULES = {
    "aggregate": ".analysis.intervals",
    "augmentation_effects": ".analysis.intervals",
    "pareto_front": ".analysis.recommendation",
    "recommend": ".analysis.recommendation",
    "plot_effects": ".report.figures",
    "plot_pareto": ".report.figures",
}
__all__ = list(_MODULES)
__getattr__ = exports(__name__, _MODULES)
