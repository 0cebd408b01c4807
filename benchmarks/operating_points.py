"""Whether exported models keep the promises of --max-error and --max-missed, and at what cost.

python -m benchmarks.operating_points WORK

WORK is that of `benchmarks.small_data embed`. The draws are its own from the solar cells and
CIFAR-10, and further ones of 1,000 images. The images that a draw leaves out give the truth, with
weights that restore the training set's mix of classes.
"""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from adaptation import InputError
from adaptation.inference.metadata import OperatingPoint
from benchmarks.small_data import CASES, one_thread, outcome
from evaluation.analysis.operating_point import calibrated, outcomes

NORMAL = {"elpv": 1, "cifar10": 3}  # Functional cells, and cats.
LARGE = list(product(NORMAL, [1000], (False, True), [False], range(7)))
RATES = 0.02, 0.05, 0.1


def least_review(new, weights, point, classes):
    """Return the fraction that the best threshold in hindsight reviews."""
    new = new.assign(weight=weights).sort_values("scaled_log_odds", ascending=False)
    if point.normal is None:
        errors = (new.weight * (new.label != new.prediction)).cumsum()
        return 1 - new.weight.cumsum()[
            errors / new.weight.cumsum() <= point.max_error
        ].to_numpy().max(initial=0)
    normal = classes.index(point.normal)
    others, called = new.weight * (new.label != normal), new.prediction == normal
    return new.weight[called][others[called].cumsum() > point.max_missed * others.sum()].sum()


def one_draw(work, numbered):
    number, case = numbered
    *_, held_out, new = outcome(work, number, case)
    weights = new.label.map(held_out.label.value_counts(True) / new.label.value_counts())
    classes, rows = list(map(str, range(new.label.max() + 1))), []
    for rate, name in product(RATES, ("error_unreviewed", "missed")):
        asked = (None, str(NORMAL[case[0]]), rate) if name == "missed" else (rate,)
        row = {"source": case[0], "images": case[1], "promise": name, "rate": rate, "refused": 1}
        rows.append(row)
        try:
            point = calibrated(OperatingPoint(*asked), held_out, classes)
        except InputError:
            continue
        flags = outcomes(point, new, classes)
        means = {key: np.average(each, weights=weights[each.index]) for key, each in flags.items()}
        row |= {"refused": 0, "found": means.get(name, 0), "reviewed": means["reviewed"]}
        row["hindsight"] = least_review(new, weights, point, classes)
    return rows


if __name__ == "__main__":
    draws = [(n, case) for n, case in enumerate([*CASES, *LARGE]) if case[0] in NORMAL]
    with ProcessPoolExecutor(os.cpu_count(), initializer=one_thread) as pool:
        each = pool.map(partial(one_draw, Path(sys.argv[1]).resolve()), draws)
        table = pd.DataFrame([row for rows in each for row in rows])
    print(f"{len(draws)} draws")
    large = table[table.images == 1000]
    for rows, keys in ((table, []), (table, ["source"]), (large, []), (large, ["source"])):
        means = rows.groupby(["promise", "rate", *keys]).mean(numeric_only=True)
        print(means.assign(ratio=means.reviewed / means.hindsight).round(4).to_string())
