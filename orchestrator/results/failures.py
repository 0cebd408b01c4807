"""A sweep's failed steps in words: each cause once, with what to do about it."""

import re

import pandas as pd

from adaptation.errors import first_few, plural
from orchestrator.worker.diagnosis import cause_of, diagnose


def failures(steps: pd.DataFrame, whole: bool = False) -> list[str]:
    """Return a paragraph for each cause of failure, with its `whole` traceback or just one line."""
    failed = steps[steps.status == "failed"]
    if failed.empty:
        return []
    # Sizes, paths and process numbers differ from one step to the next.
    causes = [re.sub(r"\S*\d\S*", "", cause_of(error)) for error in failed.error]
    texts = []
    for _, alike in failed.groupby(pd.Series(causes, failed.index), sort=False):
        error = alike.error.iloc[0]
        shown = error if whole else cause_of(error)
        texts.append(f"Failed: {first_few(list(alike.key))}\n{shown}\n{diagnose(error).advice}\n")
    blocked = (steps.status == "blocked").sum()
    closing = [f"That held up {plural(blocked, 'other step')}."] if blocked else []
    closing.append("Running the sweep again tries only what is missing.")
    if not whole:
        closing.append("`adaptsweep status` shows each error whole.")
    return [*texts, " ".join(closing) + "\n"]
