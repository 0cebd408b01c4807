"""Finding the overlaps between sets that leaving images out of training does not remove."""

from itertools import combinations

from adaptation.errors import first_few
from adaptation.names import SPLITS
from orchestrator.inputs.splits import Split, Splits


def leaks(splits: Splits) -> list[str]:
    """Return warnings on sets that repeat a split's images or groups, as anomalies might."""
    warnings = []
    for (role, first), (other_role, second) in combinations(splits.with_roles, 2):
        if role in SPLITS:
            warnings += _overlap(first, second, "digest" if other_role == "anomaly" else "unit")
    return warnings


def _overlap(first: Split, second: Split, column: str) -> list[str]:
    table = second.listing.table
    if (shared := table.image[table[column].isin(first.listing.table[column])]).empty:
        return []
    return [
        f"{len(shared):,} of the images of {second.name} repeat those of {first.name} or share "
        f"their groups, so the two are not independent: {first_few(list(shared), 3)}."
    ]
