"""Assigning images to folds that are stratified, keep groups whole, and are stable."""

import numpy as np
import pandas as pd

from adaptation.errors import InputError
from adaptation.seeding import hashed, ids_of


def assign_folds(table: pd.DataFrame, count: int, seed: int) -> np.ndarray:
    """Return the fold of each row of a table with a `unit` and a `label`.

    Each unit has its own random ranking of the folds, and takes the first that still has room for
    its stratum. So adding images moves only the few units that then find their fold full. With
    very few units there may be under `count` folds, as none is left empty.
    """
    if table.groupby("label").unit.nunique().max() < 2:
        raise InputError(
            f"there is too little to measure with: its {len(table):,} images form "
            f"{table.unit.nunique():,} groups, and no class has two. Add images of other things."
        )
    strata = _strata(table)
    ids, folds = ids_of(strata.index), np.empty(len(strata), int)
    rankings = np.argsort([hashed(ids, seed, "fold", fold) for fold in range(count)], axis=0).T
    turns = hashed(ids, seed, "fold turns")
    for members in strata.groupby(strata).indices.values():
        ordered = members[np.argsort(turns[members])]
        folds[ordered] = _first_with_room(rankings[ordered])
    return np.unique(folds, return_inverse=True)[1][strata.index.get_indexer(table.unit)]


def _strata(table: pd.DataFrame) -> "pd.Series[int]":
    """Return each unit's stratum: the number of its rarest class, or -1 if it is alone in that."""
    pairs = table[["unit", "label"]].drop_duplicates()
    pairs = pairs.assign(units=pairs.groupby("label").unit.transform("size"))
    rarest = pairs.sort_values(["units", "label"]).drop_duplicates("unit")
    strata = pd.Series(pd.factorize(rarest.label)[0], rarest.unit)
    return strata.where(strata.duplicated(keep=False), -1)


def _first_with_room(rankings: np.ndarray) -> list[int]:
    """Return a fold for each of the `rankings` (units, folds), keeping the sizes within one."""
    least, spare = divmod(len(rankings), rankings.shape[1])
    sizes, chosen = [0] * rankings.shape[1], []
    for ranking in rankings.tolist():
        fold = next(fold for fold in ranking if sizes[fold] < least + (spare > 0))
        spare -= sizes[fold] == least
        sizes[fold] += 1
        chosen.append(fold)
    return chosen
