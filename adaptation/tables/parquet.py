"""Parquet tables, also as Hugging Face writes them: with embedded images and names for classes."""

import json
from pathlib import Path, PurePosixPath

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from adaptation.cache import cached_folder
from adaptation.images.fingerprints import file_digest
from adaptation.progress import counting

EMBEDDED = "<embedded>"  # Stands for each cell of a binary column, which is read only on demand.


def read_parquet(path: Path) -> pd.DataFrame:
    """Return the table, indexed from 1, with class names for numbers if the file has them."""
    schema = pq.read_schema(path)
    embedded = [field.name for field in schema if _holds_bytes(field.type)]
    light = pq.read_table(path, columns=[name for name in schema.names if name not in embedded])
    table = light.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    table = table.drop(columns="__index_level_0__", errors="ignore")
    table = table.set_axis(range(1, len(table) + 1)).assign(**dict.fromkeys(embedded, EMBEDDED))
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    for name, feature in described.get("info", {}).get("features", {}).items():
        if isinstance(feature, dict) and "names" in feature and name in table:
            table[name] = table[name].astype(object).map(dict(enumerate(feature["names"])))
    return table


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" for field in kind)
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def unpack_images(path: Path, column: str) -> pd.Series:
    """Write a column's embedded images into the cache, and return each row's path.

    A row that holds only a path keeps that.
    """
    number = pq.read_schema(path).get_field_index(column)

    def unpack(draft: Path) -> None:
        file = pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
        names: list[tuple[str, bool]] = []
        with counting("Unpacking", file.metadata.num_rows) as add:
            for batch in file.iter_batches(32, columns=[column]):
                for cell in batch.column(0).to_pylist():
                    names.append(_unpack(cell, len(names) + 1, draft))
                add(len(batch))
        (draft / "names.json").write_text(json.dumps(names))

    folder = cached_folder(f"unpacked/{file_digest(path)}-{number}", unpack, hashed="names.json")
    listed = json.loads((folder / "names.json").read_bytes())
    paths = [str(folder / name) if unpacked else name for name, unpacked in listed]
    return pd.Series(paths, range(1, len(paths) + 1), dtype=str)


def _unpack(
    cell: dict[str, bytes | str | None] | bytes | None, row: int, to: Path
) -> tuple[str, bool]:
    """Write one cell's image into `to`. Returns its name, and whether there was any to write."""
    content, own = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
    if not isinstance(content, bytes):
        return str(own or ""), False
    stem = PurePosixPath(str(own or "image").replace("\\", "/")).name
    (to / (name := f"{row}-{stem[-60:]}")).write_bytes(content)
    return name, True
