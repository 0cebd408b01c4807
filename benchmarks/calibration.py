"""How often the intervals and the verdicts are right, in simulated sweeps of 34 protocols.

python -m benchmarks.calibration intervals
python -m benchmarks.calibration verdicts
python -m benchmarks.calibration samples
"""

import sys
from collections import Counter

import numpy as np

from evaluation import aggregate, augmentation_effects, recommend
from tests.evaluation.analysis.simulation import (
    PAPERS_GRID,
    simulate,
    unequal_spreads,
    unshrunk_widths,
)
from tests.evaluation.sampled_corruptions import simulated_interval

NAMES = [str(protocol) for protocol in PAPERS_GRID]
UNSTABLE = NAMES.index("FT+mixup")
METRICS = ("id_accuracy", "ood_accuracy", "mca")
rng = np.random.default_rng(0)


def covered(table, truths):
    return ((table.low <= truths) & (truths <= table.high)).to_numpy()


def intervals(sweeps=400):
    print("| Noise | Seeds | Means | Differences | Unstable protocol | Width |")
    settings = {
        "Images dominate": (0.02, 300, 1, 0.75),
        "Images, in groups of 10": (0.02, 300, 10, 0.75),
        "Accuracy of 0.98 on 50 images": (0.02, 50, 1, 0.98),
        "Both": (0.1, 300, 1, 0.75),
        "Seeds dominate": (0.2, 3000, 1, 0.75),
    }
    for title, (typical, images, group, truth) in settings.items():
        for seeds in (2, 3):
            truths, found = dict.fromkeys(NAMES, truth), []
            for _ in range(int(sweeps)):
                spreads = unequal_spreads(rng, typical)
                tables = simulate(rng, truths, spreads, images, seeds, group)
                means, effects = aggregate(*tables), augmentation_effects(*tables)
                spreads[UNSTABLE] = 5 * typical
                shaky = aggregate(*simulate(rng, truths, spreads, images, seeds, group))
                coverage = (
                    covered(means, truth),
                    covered(effects, 0),
                    covered(shaky, truth)[UNSTABLE],
                )
                widths = means.high - means.low, unshrunk_widths(*tables).fillna(0)
                found.append([np.mean(each) for each in (*coverage, *widths)])
            *coverage, width, unshrunk = np.mean(found, axis=0)
            cells = [title, seeds, *(f"{s:.1%}" for s in coverage), f"{width / unshrunk:.2f}"]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


def verdicts(sweeps=100):
    """A verdict of worse is wrong if the true worst regret is no larger than the winner's."""
    print("| Truths | Images | Objectives | Seeds | Worse | Wrong | Tied | Wrong |")
    settings = [(0, 300, 0.05, 1), (0, 300, 0.05, 3), (0.03, 300, 0.05, 1), (0.03, 300, 0.05, 3)]
    settings += [(0.01, 3000, 0.1, 3), (0.03, 3000, 0.1, 3), (0.005, 10_000, 0.003, 1)]
    for spread, images, typical, count in settings:
        for seeds in (2, 3):
            tally = Counter()
            for _ in range(int(sweeps)):
                truths = rng.normal(0.85, spread, (len(NAMES), count))
                spreads = unequal_spreads(rng, typical)
                named = dict(zip(NAMES, truths, strict=True))
                tables = simulate(rng, named, spreads, images, seeds, metrics=METRICS[:count])
                advice = recommend(*tables)
                regret = {name: (truths.max(axis=0) - own).max() for name, own in named.items()}
                gaps = {p: abs(own - named[advice.protocol]).max() for p, own in named.items()}
                tally.update(
                    worse=len(advice.worse),
                    not_worse=sum(regret[name] <= regret[advice.protocol] for name in advice.worse),
                    tied=len(advice.tied),
                    not_tied=sum(gaps[name] > 0.01 for name in advice.tied),
                )
            cells = [f"± {spread}", images, count, seeds]
            for verdict in ("worse", "tied"):
                cells += [f"{tally[verdict] / int(sweeps) / (len(NAMES) - 1):.1%}"]
                cells += [f"{tally[f'not_{verdict}']} of {tally[verdict]}"]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


def samples(sweeps=1000):
    """The interval of one model's mCA, from sampled corruptions."""
    rng = np.random.default_rng(0)
    for images, count, group in ((200, 300, 1), (200, 75, 1), (40, 300, 1), (200, 300, 5)):
        found = [simulated_interval(rng, images, count, group=group) for _ in range(int(sweeps))]
        low, truth, high = np.transpose(found)
        covered = ((low <= truth) & (truth <= high)).mean()
        print(f"{count} samples of {images} images in groups of {group}: covers {covered:.1%}")


{"intervals": intervals, "verdicts": verdicts, "samples": samples}[sys.argv[1]](*sys.argv[2:])
