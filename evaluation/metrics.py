"""The metrics of a run, and which way each is better."""

from typing import NamedTuple


class Metric(NamedTuple):
    title: str
    sign: int  # 1 if higher is better, -1 if lower is
    proportion: bool = True  # Whether it is a share of images, or of pairs of them.
    needs: tuple[str, ...] = ()  # The keys of the sweep file without which no run has it.
    cost: bool = False  # A cost has no noise and no upper end, and its gaps are ratios.
    late: bool = False  # Whether a run has it only after its figures on the clean images.
    bounded: bool = False  # Whether a run brings its own interval, in its `bound_columns`.


def bound_columns(metric: str) -> tuple[str, str]:
    return f"{metric}_low", f"{metric}_high"


MAIN_METRICS = {
    "id_accuracy": Metric("ID accuracy", 1),
    "ood_accuracy": Metric("OOD accuracy", 1, needs=("data.ood",)),
    "mca": Metric("corruption accuracy", 1, needs=("data.corruptions",), late=True),
    "rms_corrupted": Metric(
        "RMS error (corrupted)", -1, False, needs=("data.corruptions",), late=True
    ),
    "rms_clean": Metric("RMS error (clean)", -1, False),
    "anomaly_auroc": Metric("anomaly AUROC", 1, needs=("data.anomalies",)),
}
OBJECTIVES = MAIN_METRICS | {
    "balanced_accuracy": Metric("balanced accuracy", 1),
    "worst_group_accuracy": Metric("worst-group accuracy", 1, bounded=True),
    "adversarial_accuracy": Metric("adversarial accuracy", 1, needs=("adversarial",), late=True),
}
QUALITIES = OBJECTIVES | {
    "anomaly_auroc_shifted": Metric(
        "anomaly AUROC (shifted)", 1, needs=("data.anomalies", "data.ood")
    ),
    "ood_false_alarms": Metric("OOD false alarms", -1, needs=("data.ood",)),
    "prediction_depth": Metric("prediction depth", -1, False, needs=("depth",), late=True),
    "cka_id": Metric("CKA (ID)", 1, False),
    "cka_ood": Metric("CKA (OOD)", 1, False, needs=("data.ood",)),
}
COSTS = {
    "latency_ms": Metric("latency", -1, False, cost=True),
    "parameters": Metric("parameter count", -1, False, cost=True),
}
METRICS = QUALITIES | COSTS
BOUNDS = [column for name, m in METRICS.items() if m.bounded for column in bound_columns(name)]
DEFAULT_OBJECTIVES = ("id_accuracy", "ood_accuracy", "mca", "rms_corrupted", "anomaly_auroc")
LARGEST_FRACTION = 1.001  # Rounding can take CKA past 1. A plain table with more is in percent.
