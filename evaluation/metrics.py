"""The metrics of a run, and which way each is better."""

from typing import NamedTuple


class Metric(NamedTuple):
    title: str
    sign: int  # 1 if higher is better, -1 if lower is


MAIN_METRICS = {
    "id_accuracy": Metric("ID accuracy", 1),
    "ood_accuracy": Metric("OOD accuracy", 1),
    "mca": Metric("corruption accuracy", 1),
    "rms_corrupted": Metric("RMS error (corrupted)", -1),
    "rms_clean": Metric("RMS error (clean)", -1),
    "anomaly_auroc": Metric("anomaly AUROC", 1),
}
OBJECTIVES = MAIN_METRICS | {"adversarial_accuracy": Metric("adversarial accuracy", 1)}
METRICS = OBJECTIVES | {"cka_id": Metric("CKA (ID)", 1), "cka_ood": Metric("CKA (OOD)", 1)}
DEFAULT_OBJECTIVES = ("id_accuracy", "ood_accuracy", "mca", "rms_corrupted", "anomaly_auroc")
