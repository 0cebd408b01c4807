"""What a reader must know before trusting a comparison."""

from adaptation.errors import some
from evaluation.analysis.intervals import Evidence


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
    if evidence.unit_count and (evidence.n_seeds == 1).any():
        notes.append("With one seed, an interval counts the noise of the test images only.")
    return notes
