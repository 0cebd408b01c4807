"""Candidates, the things that a sweep compares. Each is a backbone with a protocol."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from adaptation.errors import InputError
from adaptation.methods import METHODS
from adaptation.methods.protocols import Protocol
from evaluation.formatting import joined


def candidate_name(protocol: Any, backbone: str, several: bool) -> Any:
    """Return a name such as "LP on dinov2", or only the protocol unless there are `several`."""
    return f"{protocol} on {backbone}" if several and backbone else protocol


class Candidates:
    """The distinct candidates of a table of runs, in the order of its rows.

    `table` is indexed by their `names`, and has their `protocol` and any `backbone`. `several` says
    whether there is more than one backbone.
    """

    def __init__(self, table: pd.DataFrame) -> None:
        if "protocol" not in table:
            raise InputError('the table needs a column named "protocol".')
        self.several = len(set(_backbones(table))) > 1
        self.noun = "candidate" if self.several else "protocol"
        self._keys = ["protocol", "backbone"] if self.several else ["protocol"]
        own = table.drop_duplicates(self._keys).filter(["protocol", "backbone"])
        self.names = pd.Index(self.names_in(own), name="candidate")
        self.table, self.backbones = own.set_axis(self.names), _backbones(own)
        self.protocols = list(map(parsed, own.protocol))

    @cached_property
    def members(self) -> dict[int, list[int]]:
        """The rows of each ensemble's probes, by the ensemble's own row."""
        keys = list(zip(self.table.protocol, self.backbones, strict=True))
        rows, found = {key: row for row, key in enumerate(keys)}, {}
        for row, (protocol, backbone) in enumerate(keys):
            own = [(protocol, label) for label in backbone.split("+")]
            if len(own) > 1 and all(key in rows for key in own):
                found[row] = [rows[key] for key in own]
        return found

    def in_words(self, row: int) -> str:
        """Return a phrase such as "a linear probe on dinov2 (LP on dinov2)"."""
        name, protocol, backbone = self.names[row], self.protocols[row], self.backbones[row]
        if not (protocol and backbone):
            return str(name)
        phrase = METHODS[protocol.methods[-1]].model_in_words.format(backbone)
        if "+" in backbone and self.several:
            phrase = f"the average of linear probes on {joined(backbone.split('+'))}"
        return f"{phrase} ({name})"

    def names_in(self, table: pd.DataFrame, column: str = "protocol") -> list[str]:
        """Return each row's candidate name. `column` may name another column of protocols."""
        pairs = zip(table[column], _backbones(table), strict=True)
        return [candidate_name(*pair, self.several) for pair in pairs]

    def named(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the table with a column `candidate` that holds each row's candidate name."""
        return table.assign(candidate=pd.Series(self.names_in(table), table.index, object))

    def rows_of(self, table: pd.DataFrame) -> np.ndarray:
        """Return the index in `names` of each row's candidate, or -1 for an unknown one."""
        if table.empty:
            return np.empty(0, int)
        if self.several and "backbone" not in table:
            raise InputError('with several backbones, every table needs the column "backbone".')
        groups = table.groupby(self._keys, observed=True, dropna=False, sort=False)
        return self.names.get_indexer(self.names_in(groups.head(1)))[groups.ngroup().to_numpy()]

    def described(self, values: pd.DataFrame) -> pd.DataFrame:
        """Replace an index of candidate names by the columns `protocol` and `backbone`."""
        own = self.table.loc[values.index]
        parts = own[["protocol"]], values, own.drop(columns="protocol")
        return pd.concat([part.reset_index(drop=True) for part in parts], axis=1)


def _backbones(table: pd.DataFrame) -> list[str]:
    if "backbone" not in table:
        return [""] * len(table)
    return table.backbone.astype("string").fillna("").tolist()


def parsed(name: str) -> Protocol | None:
    """Return the protocol of that name, or None, as a user's own table may use any names."""
    try:
        return Protocol.parse(str(name))
    except InputError:
        return None
