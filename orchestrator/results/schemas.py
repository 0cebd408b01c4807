"""The columns of the Parquet files in the output folder. Users' programs depend on them."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from evaluation.metrics import METRICS

_TEXT, _INTEGER, _NUMBER, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()


def _columns(kind: pa.DataType, names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names.split(), kind)


_RUN = {"protocol": _TEXT, "seed": _INTEGER}
SCHEMAS = {
    "results": _columns(_TEXT, "sweep backbone protocol base lp_augmentation ft_augmentation")
    | {"insertion": _TEXT, "seed": _INTEGER}
    | _columns(_TEXT, "lp_key ft_key model_key evaluation_key status")
    | {"lp_lr": _NUMBER, "ft_lr": _NUMBER, "ft_batchnorm": _TEXT, "val_accuracy": _NUMBER}
    | dict.fromkeys([*METRICS, "train_seconds"], _NUMBER),
    "details": _RUN
    | {"suite": _TEXT, "dataset": _TEXT, "severity": _INTEGER}
    | {"class_name": _TEXT, "metric": _TEXT, "value": _NUMBER, "n": _INTEGER},
    "search": {"key": _TEXT, "base": _TEXT, "lr": _NUMBER, "batchnorm": _TEXT, "status": _TEXT}
    | {"val_accuracy": _NUMBER, "val_loss": _NUMBER, "chosen": _FLAG},
    "history": {"key": _TEXT, "epoch": _INTEGER, "loss": _NUMBER, "lr": _NUMBER},
    "steps": _columns(_TEXT, "key kind status")
    | {"seconds": _NUMBER, "node": _TEXT, "finished_at": pa.timestamp("us", "UTC"), "error": _TEXT},
    "summary": {"protocol": _TEXT, "n_seeds": _INTEGER}
    | {f"{metric}_{what}": _NUMBER for metric in METRICS for what in ("mean", "std")}
    | {"pareto": _FLAG},
    "splits": _columns(_TEXT, "split dataset path label group digest"),
    "contributions": _columns(_TEXT, "protocol metric")
    | {"unit": pa.uint64(), "contribution": _NUMBER},
    "reliability": _RUN
    | {"suite": _TEXT, "scaled": _FLAG, "bin": _INTEGER}
    | {"confidence": _NUMBER, "accuracy": _NUMBER, "n": _INTEGER},
}


def to_parquet(name: str, table: pd.DataFrame) -> bytes:
    """The table under its declared schema. A column that it lacks is null."""
    arrays = {
        column: pa.array(table[column], kind, from_pandas=True)
        if column in table and table[column].notna().any()
        else pa.nulls(len(table), kind)
        for column, kind in SCHEMAS[name].items()
    }
    pq.write_table(pa.table(arrays), buffer := pa.BufferOutputStream())
    return buffer.getvalue().to_pybytes()
