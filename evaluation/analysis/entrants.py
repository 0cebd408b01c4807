"""Entrants: a backbone with a protocol. They are what is compared."""

from typing import Any

import numpy as np
import pandas as pd

from adaptation.errors import InputError
from adaptation.methods.protocols import Protocol


def entrant_name(protocol: Any, backbone: str, several: bool) -> Any:
    """The backbone is named only if there are `several`."""
    return f"{protocol} on {backbone}" if several and backbone else protocol


class Entrants:
    """Those of a table, in the order of its rows.

    `table` has each one's `protocol`, and its `backbone` if the table says, under its name.
    """

    def __init__(self, table: pd.DataFrame) -> None:
        if "protocol" not in table:
            raise InputError('the table needs a column named "protocol".')
        self.several = len(set(_backbones(table))) > 1
        self.noun = "entrant" if self.several else "protocol"
        self._keys = ["protocol", "backbone"] if self.several else ["protocol"]
        own = table.drop_duplicates(self._keys).filter(["protocol", "backbone"])
        self.names = pd.Index(self.names_in(own), name="entrant")
        self.table, self.backbones = own.set_axis(self.names), _backbones(own)
        self.protocols = list(map(parsed, own.protocol))

    def names_in(self, table: pd.DataFrame, column: str = "protocol") -> list[str]:
        """The name of each row's entrant, or of another `column` on the row's backbone."""
        pairs = zip(table[column], _backbones(table), strict=True)
        return [entrant_name(*pair, self.several) for pair in pairs]

    def named(self, table: pd.DataFrame) -> pd.DataFrame:
        """With the column `entrant`."""
        return table.assign(entrant=pd.Series(self.names_in(table), table.index, object))

    def rows_of(self, table: pd.DataFrame) -> np.ndarray:
        """The place of each row's entrant among these, or -1. It is quick for a long table."""
        if table.empty:
            return np.empty(0, int)
        if self.several and "backbone" not in table:
            raise InputError('with several backbones, every table needs the column "backbone".')
        groups = table.groupby(self._keys, observed=True, dropna=False, sort=False)
        return self.names.get_indexer(self.names_in(groups.head(1)))[groups.ngroup().to_numpy()]

    def described(self, figures: pd.DataFrame) -> pd.DataFrame:
        """Figures under entrants' names, with `protocol` first and `backbone` last instead."""
        own = self.table.loc[figures.index]
        parts = own[["protocol"]], figures, own.drop(columns="protocol")
        return pd.concat([part.reset_index(drop=True) for part in parts], axis=1)


def _backbones(table: pd.DataFrame) -> list[str]:
    if "backbone" not in table:
        return [""] * len(table)
    return table.backbone.astype("string").fillna("").tolist()


def parsed(name: str) -> Protocol | None:
    """The protocol of that name. A plain table may name its rows as it likes."""
    try:
        return Protocol.parse(str(name))
    except InputError:
        return None
