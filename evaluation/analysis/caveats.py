"""What a reader must know before trusting a comparison."""

from adaptation.errors import some
from evaluation.analysis.evidence import Evidence
from evaluation.wording import joined


def caveats(evidence: Evidence) -> list[str]:
    """A sentence for each way in which the runs fall short of a full comparison."""
    names, seeds, pending = evidence.names, evidence.n_seeds.to_numpy(), evidence.having("pending")
    fates = {
        "diverged on a seed, and so left off the front": evidence.having("diverged"),
        "some runs failed, and the figures leave them out": evidence.having("failed"),
        "some runs are unfinished, and the figures leave them out": pending & (seeds > 0),
        "not tried yet": pending & (seeds == 0),
    }
    notes = [
        f"{some(list(map(str, names[rows])), 6)}: {fate}."
        for fate, rows in fates.items()
        if rows.any()
    ]
    lone = (seeds == 1) & ~evidence.having("skipped")
    if (
        evidence.qualities
        and "images only" in evidence[evidence.qualities[0]].intervals().basis[lone]
    ):
        notes.append("With one seed, an interval counts the noise of the test images only.")
    if len(devices := latency_devices(evidence)) > 1:
        notes.append(f"The latencies cannot be compared, as they are from {joined(devices)}.")
    return notes


def latency_devices(evidence: Evidence) -> list[str]:
    runs = evidence.results
    return list(runs.latency_device.dropna().unique()) if "latency_device" in runs else []
