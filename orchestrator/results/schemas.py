"""The columns of the Parquet files in the output folder. Users' programs depend on them."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from adaptation.methods import METHODS
from evaluation.metrics.definitions import (
    BOUNDS,
    COSTS,
    FOLDED,
    METRICS,
    QUALITY_METRICS,
    offset_column,
)

_TEXT, _INTEGER, _NUMBER, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_OF_SETTINGS = {str: _TEXT, int: _INTEGER, float: _NUMBER, bool: _FLAG}
_RUN = {"protocol": _TEXT, "seed": _INTEGER}


def _columns(kind: pa.DataType, names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names.split(), kind)


def schemas() -> dict[str, dict[str, pa.DataType]]:
    """Return each table's columns and types.

    Every method adds its own to `results` and `search`.
    """
    methods = METHODS.values()
    searched = [
        (method.section(), setting, _OF_SETTINGS[kind])
        for method in methods
        for setting, kind in method.searched.items()
    ]
    tables = {
        "results": _columns(_TEXT, "sweep backbone protocol base")
        | {f"{method.section()}_augmentation": _TEXT for method in methods if method.insertion}
        | {"insertion": _TEXT, "seed": _INTEGER}
        | {f"{method.section()}_key": _TEXT for method in methods}
        | _columns(_TEXT, "model_key evaluation_key status")
        | {f"{section}_{setting}": kind for section, setting, kind in searched}
        | dict.fromkeys(
            ["val_accuracy", *QUALITY_METRICS, *BOUNDS, "train_seconds", *COSTS], _NUMBER
        )
        | {"latency_device": _TEXT, "partial": _FLAG, "reason": _TEXT, "fold": _INTEGER}
        | dict.fromkeys(map(offset_column, FOLDED), _NUMBER),
        "details": _RUN
        | {"suite": _TEXT, "dataset": _TEXT, "severity": _INTEGER}
        | {"class_name": _TEXT, "metric": _TEXT, "value": _NUMBER, "n": _INTEGER}
        | {"subgroup": _TEXT, "depth": _NUMBER},
        "search": _columns(_TEXT, "key base")
        | {setting: kind for _, setting, kind in searched}
        | {"status": _TEXT, "val_accuracy": _NUMBER, "val_loss": _NUMBER, "chosen": _FLAG}
        | {"seed": _INTEGER, "val_balanced_accuracy": _NUMBER, "val_worst_group_accuracy": _NUMBER}
        | {"stopped_early": _FLAG},
        "history": {"key": _TEXT, "epoch": _INTEGER, "loss": _NUMBER, "lr": _NUMBER},
        "steps": _columns(_TEXT, "key kind status")
        | {
            "seconds": _NUMBER,
            "node": _TEXT,
            "finished_at": pa.timestamp("us", "UTC"),
            "error": _TEXT,
        },
        "summary": {"protocol": _TEXT, "n_seeds": _INTEGER}
        | {f"{metric}_{what}": _NUMBER for metric in METRICS for what in ("mean", "std")}
        | {"pareto": _FLAG},
        "splits": _columns(_TEXT, "split dataset path label group digest subgroup")
        | {"fold": _INTEGER},
        "contributions": _columns(_TEXT, "protocol metric")
        | {"unit": pa.uint64(), "contribution": _NUMBER, "weight": _NUMBER},
        "reliability": _RUN
        | {"suite": _TEXT, "scaled": _FLAG, "bin": _INTEGER}
        | {"confidence": _NUMBER, "accuracy": _NUMBER, "n": _INTEGER},
        "predictions": {"backbone": _TEXT, **_RUN}
        | _columns(_TEXT, "dataset path label prediction")
        | {"confidence": _NUMBER},
    }
    for name in ("details", "search", "summary", "contributions", "reliability"):
        tables[name] = tables[name] | {"backbone": _TEXT}
    return tables


def to_arrow(name: str, table: pd.DataFrame) -> pa.Table:
    """Return the table under its declared schema. A column that it lacks is null."""
    arrays = {
        column: pa.array(table[column], kind, from_pandas=True)
        if column in table and table[column].notna().any()
        else pa.nulls(len(table), kind)
        for column, kind in schemas()[name].items()
    }
    return pa.table(arrays)


def to_parquet(name: str, table: pd.DataFrame) -> bytes:
    pq.write_table(to_arrow(name, table), buffer := pa.BufferOutputStream())
    return buffer.getvalue().to_pybytes()


def table_files() -> list[str]:
    """Return the names of the files that describe an output's results, but for its report."""
    return [*(f"{name}.parquet" for name in schemas()), "sweep.json"]
