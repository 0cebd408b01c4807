"""The name and properties of each metric."""

from collections.abc import Iterable
from typing import NamedTuple


class Metric(NamedTuple):
    title: str
    sign: int  # 1 if higher is better, -1 if lower is
    proportion: bool = True  # Whether it is a fraction of images, or of pairs of them.
    needs: tuple[str, ...] = ()  # The keys of the sweep file without which no run has it.
    cost: bool = False  # A cost has no noise and no upper end, and its gaps are ratios.
    full_only: bool = False  # Whether the evaluation on clean sets alone lacks it.
    has_own_interval: bool = False  # Whether a run has its own interval, in `bound_columns`.
    margin: float = 0.01  # The default of the smallest gap that matters. A noisy metric's is wider.
    variant_of: str = ""  # The metric that it takes the place of as an objective.
    reported_only: bool = False  # Whether no model may be chosen by it.


def bound_columns(metric: str) -> tuple[str, str]:
    return f"{metric}_low", f"{metric}_high"


def offset_column(metric: str) -> str:
    return f"{metric}_offset"


_CORRUPTED = ("data.corruptions",)
MAIN_METRICS = {
    "id_accuracy": Metric("ID accuracy", 1),
    "ood_accuracy": Metric("OOD accuracy", 1, needs=("data.ood",)),
    "mca": Metric("corruption accuracy", 1, needs=_CORRUPTED, full_only=True, margin=0.02),
    "rms_corrupted": Metric(
        "RMS error (corrupted)", -1, False, needs=_CORRUPTED, full_only=True, margin=0.05
    ),
    "rms_clean": Metric("RMS error (clean)", -1, False),
    "anomaly_auroc": Metric("anomaly AUROC", 1, needs=("data.anomalies",), margin=0.1),
}
OBJECTIVES = MAIN_METRICS | {
    "balanced_accuracy": Metric("balanced accuracy", 1),
    "worst_group_accuracy": Metric("worst-group accuracy", 1, has_own_interval=True),
    "adversarial_accuracy": Metric(
        "adversarial accuracy", 1, needs=("adversarial",), full_only=True
    ),
}


def _variant(of: str, title: str, *needs: str) -> Metric:
    base = MAIN_METRICS[of]
    return base._replace(title=title, variant_of=of, needs=needs or base.needs)


QUALITY_METRICS = OBJECTIVES | {
    "test_accuracy": Metric("test accuracy", 1, reported_only=True),
    "balanced_test_accuracy": Metric("balanced test accuracy", 1, reported_only=True),
    "anomaly_auroc_shifted": Metric(
        "anomaly AUROC (shifted)", 1, needs=("data.anomalies", "data.ood")
    ),
    "ood_false_alarms": Metric("OOD false alarms", -1, needs=("data.ood",)),
    "prediction_depth": Metric("prediction depth", -1, False, needs=("depth",), full_only=True),
    "cka_id": Metric("CKA (ID)", 1, False),
    "cka_ood": Metric("CKA (OOD)", 1, False, needs=("data.ood",)),
    "balanced_ood_accuracy": _variant("ood_accuracy", "balanced OOD accuracy"),
    "balanced_mca": _variant("mca", "balanced corruption accuracy"),
    "rms_corrupted_scaled": _variant("rms_corrupted", "RMS error (corrupted, scaled)"),
    "real_anomaly_auroc": _variant(
        "anomaly_auroc", "anomaly AUROC (real)", "data.real_and_synthetic_anomalies"
    ),
}
COSTS = {
    "latency_ms": Metric("latency", -1, False, cost=True, margin=0.25),
    "parameters": Metric("parameter count", -1, False, cost=True, margin=0.25),
}
METRICS = QUALITY_METRICS | COSTS
BOUNDS = [c for name, m in METRICS.items() if m.has_own_interval for c in bound_columns(name)]
# The metrics that differ from fold to fold for reasons that all models share.
FOLDED = [
    name
    for name, metric in QUALITY_METRICS.items()
    if (metric.variant_of or name) in OBJECTIVES.keys() - {"ood_accuracy", "adversarial_accuracy"}
]
PAPER_OBJECTIVES = ("id_accuracy", "ood_accuracy", "mca", "rms_corrupted", "anomaly_auroc")
LARGEST_FRACTION = 1.001  # Rounding can take CKA past 1. A plain table with more is in percent.


def without_replaced(names: Iterable[str], by: Iterable[str]) -> list[str]:
    """Return the metrics in `names`, less those that have a variant among `by`."""
    replaced = {METRICS[name].variant_of for name in by}
    return [name for name in names if name not in replaced]
