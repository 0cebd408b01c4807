"""Races over simulated metrics whose truth is known, and the work that their real plans take."""

from itertools import product

import numpy as np

from adaptation.steps import Images
from evaluation.analysis.preferences import Preferences
from evaluation.analysis.selection import SelectionRule
from evaluation.metrics.definitions import METRICS, PAPER_OBJECTIVES
from orchestrator.planning.generated_sets import Corrupted
from orchestrator.planning.inputs import BackboneInputs
from orchestrator.planning.race import Race
from orchestrator.planning.run_order import CandidateGrid
from orchestrator.planning.steps import Evaluate
from tests.evaluation.analysis.simulation import PAPERS_GRID
from tests.orchestrator.planning.dry_run import INPUTS, drain, record

SEEDS = 3
SIGNS = np.array([METRICS[name].sign for name in PAPER_OBJECTIVES])
# The protocols in the order in which a plan tries them.
PROTOCOLS = sorted(PAPERS_GRID, key=lambda p: (p.base == "FT", p.fine_tunes, len(p.additions)))


def simulate(rng, backbones, spread=0.02, noise=0.01, likeness=0.8):
    """The truth (backbones, protocols, objectives), and each seed's metrics in a first axis.

    A base protocol, each of its additions and their meeting with a backbone each move the truth
    by about `spread`, and backbones differ by three times that. Seeds move a fine-tuned model by
    about `noise`, and a probe by a third of it. The objectives share half of each effect's
    variance, and of a backbone's the share `likeness`, as measured on five real backbones.
    """

    def effects(*shape, share=0.5):
        shared, own = rng.normal(size=(*shape, 1)), rng.normal(size=(*shape, len(SIGNS)))
        return np.sqrt(share) * shared + np.sqrt(1 - share) * own

    parts = sorted({part for p in PROTOCOLS for part in (p.base, *p.additions)})
    of_part = dict(zip(parts, effects(len(parts)), strict=True))
    of_protocol = np.array([sum(map(of_part.get, (p.base, *p.additions))) for p in PROTOCOLS])
    of_backbone = 3 * effects(backbones, 1, share=likeness)
    gains = of_backbone + of_protocol + 0.5 * effects(backbones, len(PROTOCOLS))
    scales = np.array([1 if p.fine_tunes else 1 / 3 for p in PROTOCOLS])[:, None]
    scales = scales * rng.lognormal(0, 0.5, (backbones, len(PROTOCOLS), 1))
    luck = noise * scales * effects(SEEDS, backbones, len(PROTOCOLS))
    truth = 0.5 + SIGNS * spread * gains
    return truth, truth + SIGNS * luck


def added_regret(truth, metrics):
    """The true worst-case regret of the race's choice, minus that of the whole grid's."""
    labels = list(map(str, range(len(truth))))

    def metrics_of(planned):
        (backbone, protocol), seed_index, _ = planned
        own = metrics[seed_index, int(backbone), PROTOCOLS.index(protocol)]
        return dict(zip(PAPER_OBJECTIVES, own, strict=True))

    grid = CandidateGrid(labels, PROTOCOLS, SEEDS, Preferences(), PAPER_OBJECTIVES)
    race = Race(grid, metrics_of, max_backbones=2)
    run = np.zeros(metrics.shape[:-1], bool)
    for (backbone, protocol), seed_index, full in race.planned_runs:
        run[seed_index, int(backbone), PROTOCOLS.index(protocol)] |= full

    names = [f"{protocol} on {label}" for label, protocol in product(labels, PROTOCOLS)]
    rule = SelectionRule(Preferences(), dict.fromkeys(PAPER_OBJECTIVES, 1), names)
    regrets = ((truth * SIGNS).max(axis=(0, 1)) - truth * SIGNS).max(axis=-1).ravel()

    def regret(runs):
        means = (metrics * runs[..., None]).sum(axis=0) / runs.sum(axis=0).clip(1)[..., None]
        return regrets[rule.least_regret(means.reshape(len(names), -1), runs.any(axis=0).ravel())]

    return regret(run) - regret(np.ones_like(run))


def image_passes(steps):
    """Through a backbone. A training pass counts as four, and a part that two share counts once."""
    parts = {part.key: part for step in steps for part in step.substeps or [step]}
    return sum(part.cost for part in parts.values() if part.weights_used)


def _papers_inputs():
    def images(name, count):
        return Images(name, count, 32, tuple("0123456789"))

    test, validation = images("test", 10_000), images("validation", 5000)
    sets = [("validation", "validation", validation), ("id", "test", test)]
    sets += [("ood", "stl10", images("stl10", 7200)), ("anomaly", "all", images("odd", 14_000))]
    sets += [("corruption", name, Corrupted(test, name)) for name in "abcdefghijklmno"]
    return BackboneInputs(INPUTS.weights, images("train", 45_000), validation, tuple(sets), None)


class Plans:
    """The paper's sweep on some backbones, with the paper's numbers of images."""

    def __init__(self, backbones, *overrides):
        listed = ", ".join(f"{{name: resnet50, label: '{index}'}}" for index in range(backbones))
        self._overrides, self._inputs = (f"backbone=[{listed}]", *overrides), _papers_inputs()
        schedule, self.full = drain(*self._overrides, inputs=self._inputs)
        self._positions = {
            run.model.key: (run.seed, int(run.backbone), PROTOCOLS.index(run.protocol))
            for run in schedule.graph.runs
        }

    def race(self, metrics, *overrides, status=lambda step: "complete", **options):
        """Its schedule, and the steps that it did."""

        def outcome(step):
            made = record(step, status=status(step))
            if isinstance(step, Evaluate) and made.status == "complete":
                own = zip(PAPER_OBJECTIVES, metrics[self._positions[step.model.key]], strict=True)
                full = step.kind == "evaluate"
                made.result = {
                    "metrics": {m: v for m, v in own if full or not METRICS[m].full_only}
                }
            return made

        changes = "race=true", *self._overrides, *overrides
        return drain(*changes, inputs=self._inputs, outcome=outcome, **options)
