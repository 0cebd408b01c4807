"""What a reader must know before trusting a comparison."""

from adaptation.errors import some
from evaluation.analysis.evidence import Evidence


def caveats(evidence: Evidence) -> list[str]:
    """A sentence for each way in which the runs fall short of a full comparison."""
    results, notes = evidence.results, []
    fates = {
        "diverged": "diverged on a seed, and so left off the front",
        "failed": "has failed runs, which the figures leave out",
        "pending": "has unfinished runs, which the figures leave out",
    }
    for status, fate in fates.items():
        if names := list(results.protocol[results.status == status].unique()):
            notes.append(f"{some(names, 8)}: {fate}.")
    lone = evidence.n_seeds.to_numpy() == 1
    if evidence.metrics and "images only" in evidence[evidence.metrics[0]].intervals().basis[lone]:
        notes.append("With one seed, an interval counts the noise of the test images only.")
    return notes
