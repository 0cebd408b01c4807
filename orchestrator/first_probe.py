"""Running one probe before a sweep whose first answer would otherwise be late.

It would be late while the default backbones download, or if the budget is too short for all the
images. The sweep reuses the pixels and the features that the probe has stored.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from subprocess import Popen, TimeoutExpired
from typing import NamedTuple

import numpy as np

from adaptation.methods.protocols import PROBE
from orchestrator.inputs.ingest import Ingest
from orchestrator.inputs.splits import Split, Splits
from orchestrator.maintenance.earlier import evaluated_images
from orchestrator.planning.budget import Budget
from orchestrator.spec.sweep import Sweep
from orchestrator.store.location import Location

_GUESSED_RATE = 25  # The images that two slow cores store and embed in a second.
_SHARE = 0.6  # Of the time left, which the new images of a probe are expected to take at most.
_FEWEST = 500  # A first probe gets this many new images, however short the budget is.


class Phase(NamedTuple):
    """A sweep to run: the `whole` one, or else its first probe."""

    ingest: Ingest
    whole: bool = False


def phases_of(
    sweep: Sweep, splits: Splits, location: Location, budget: Budget, download: Popen[bytes] | None
) -> Iterator[Phase]:
    """Yield the sweeps to run, each once the one before has ended.

    The last is the whole sweep, unless the budget ends before that could give an answer.
    """
    probed = False
    if (download or budget.left < math.inf) and PROBE in sweep.grid.expand():
        probe, seen = _only_first_probe(sweep), evaluated_images(location)
        count = max(_SHARE * _GUESSED_RATE * budget.left, _FEWEST)
        while count < (unseen := len(_digests(splits) - seen)):
            if probed and count < len(seen):  # So few are not worth starting the workers again.
                return
            began, probed, part = time.monotonic(), True, _part(splits, seen, count / unseen)
            yield Phase(Ingest(probe, part))
            rate = len(_digests(part) - seen) / (time.monotonic() - began)
            count, seen = _SHARE * rate * budget.left, _digests(part)
        if download and not seen:
            ingest = Ingest(probe, splits)  # The download may end while this converts the weights.
            if probed := download.poll() is None:
                yield Phase(ingest)
    if download:
        try:
            download.wait(budget.left if probed else None)
        except TimeoutExpired:
            return
    yield Phase(Ingest(sweep, splits), whole=True)


def _only_first_probe(sweep: Sweep) -> Sweep:
    only = {"protocols": (str(PROBE),), "augmentations": (), "include": ()}
    grid = sweep.grid.model_copy(update=only | {"seeds": sweep.grid.seeds[:1]})
    return sweep.model_copy(update={"grid": grid}).with_backbones(sweep.backbones[:1])


def _digests(splits: Splits) -> set[str]:
    return {digest for _, split in splits.with_roles for digest in split.listing.table.digest}


def _part(splits: Splits, seen: set[str], fraction: float) -> Splits:
    """Return the sets with the images that were `seen`, and a fraction of each class's others."""

    def part(split: Split) -> Split:
        table = split.listing.table  # It is sorted by digest, and so in random order.
        new = ~table.digest.isin(seen)
        cells = new.groupby([table[name] for name in ("label", "fold") if name in table])
        kept = ~new | (cells.cumsum() <= np.ceil(fraction * cells.transform("sum")))
        return replace(split, listing=split.listing[kept], source=None)

    smaller = splits.mapped(part)
    warning = (
        f"the budget is short for {len(splits.train.listing):,} training images, so a probe is "
        f"fitted on {len(smaller.train.listing):,} of them first."
    )
    return replace(smaller, warnings=[*splits.warnings, warning])
