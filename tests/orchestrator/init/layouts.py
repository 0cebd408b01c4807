"""One small data set, written in the ways that people lay theirs out."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tests.support import picture

CLASSES = ["Föhre", "silver birch", "train"]
SIZES = {"train": 12, "validation": 3, "test": 6}
SPLIT_NAMES = [
    ("train", "val", "test"),
    ("Training", "Validation", "Testing"),
    ("train_set", "valid_set", "test_set"),
    ("train2017", "dev", "holdout"),
]


def _rows(names):
    rng, rows = np.random.default_rng(0), []
    for name, size in zip(names, SIZES.values(), strict=True):
        for number in range(size):
            Image.fromarray(picture(rng, 16)).save(content := io.BytesIO(), "PNG")
            rows.append((name, CLASSES[number % 3], f"img {len(rows)}", content.getvalue()))
    return pd.DataFrame(rows, columns=["split", "label", "stem", "content"])


def _save(folder, rows, pattern):
    paths = [pattern.format(**row) + ".png" for row in rows.to_dict("records")]
    for path, content in zip(paths, rows.content, strict=True):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return pd.Series(paths)


def _write_table(table, stem, random):
    table = table[random.sample(list(table), table.shape[1])]
    kind = random.choice(["csv", "csv", "csv", "xlsx", "jsonl", "parquet"])
    path = stem.with_name(f"{stem.name}.{kind}")
    if kind == "xlsx":
        table.to_excel(path, index=False, startrow=random.choice([0, 2]))
    elif kind == "jsonl":
        table.to_json(path, orient="records", lines=True)
    elif kind == "parquet":
        table.to_parquet(path)
    else:
        mark, end = random.choice(",;\t"), random.choice(["\n", "\r\n"])
        lines = table.to_csv(sep=mark, index=random.random() < 0.3).splitlines()
        lines = [line + random.choice(["", mark]) for line in lines]
        lines.insert(random.randrange(len(lines)), random.choice(["", mark * 2]))
        title = random.choice([[], ["Survey of trees", ""]])
        encoding = random.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
        path.write_bytes(end.join([*title, *lines]).encode(encoding))


def _table(folder, rows, pattern, random, short_names=True):
    paths = _save(folder, rows, pattern)
    forms = [paths, paths.str.replace("/", "\\"), "C:/Users/x/" + paths]
    forms += [rows.stem, rows.stem + ".png"] if short_names else []
    table = pd.DataFrame(
        {random.choice(["path", "Filename", "image_id", "Bild"]): random.choice(forms)}
    )
    if random.random() < 0.25:
        table = table.join(pd.get_dummies(rows.label, dtype=random.choice([int, float, bool])))
    else:
        table[random.choice(["label", "Class", "species", "Baumart"])] = rows.label
    return table.assign(width=16, remark=[f"a, b; {row}" for row in range(len(rows))])


def split_folders(folder, rows, random):
    _save(folder, rows, random.choice(["{split}/{label}/{stem}", "{split}/{split}/{label}/{stem}"]))


def splits_within_classes(folder, rows, random):
    _save(folder, rows, "{label}/{split}/{stem}")


def split_column(folder, rows, random):
    table = _table(
        folder, rows, random.choice(["images/{stem}", "{label}/{stem}", "{stem}"]), random
    )
    _write_table(
        table.assign(**{random.choice(["split", "Set", "Teil"]): rows.split}),
        folder / "labels",
        random,
    )


def split_in_paths(folder, rows, random):
    _write_table(_table(folder, rows, "{split}/{stem}", random), folder / "labels", random)


def split_tables(folder, rows, random):
    table = _table(folder, rows, random.choice(["images/{stem}", "{split}_images/{stem}"]), random)
    for name, part in table.groupby(rows.split):
        _write_table(part, folder / name, random)


def metadata_in_each_split(folder, rows, random):
    for name, part in rows.groupby("split"):
        part = part.reset_index(drop=True).assign(stem=[str(row) for row in range(len(part))])
        table = pd.DataFrame(
            {"file_name": _save(folder / name, part, "{stem}"), "label": part.label}
        )
        _write_table(table, folder / name / "metadata", random)


def plain_lists(folder, rows, random):
    lines = _save(folder, rows, "images/{stem}") + random.choice([" ", "\t", ","]) + rows.label
    for name, part in lines.groupby(rows.split):
        (folder / f"{name}.txt").write_text("\n".join(part), "utf-8")


def hugging_face(folder, rows, random):
    about = {"huggingface": json.dumps({"info": {"features": {"label": {"names": CLASSES}}}})}
    (folder / "data").mkdir(parents=True)
    for (name, label), part in rows.groupby(["split", "label"]):
        number = CLASSES.index(label)
        columns = {
            "image": [{"bytes": each, "path": None} for each in part.content],
            "label": [number] * len(part),
        }
        file = folder / f"data/{name}-{number:05}-of-00003.parquet"
        pq.write_table(pa.table(columns, metadata=about), file)


LAYOUTS = [
    split_folders,
    splits_within_classes,
    split_column,
    split_in_paths,
    split_tables,
    metadata_in_each_split,
    plain_lists,
    hugging_face,
]


def write_layout(layout, folder, random):
    inner = folder / random.choice(["", "trees v2"])
    inner.mkdir(parents=True)
    layout(inner, _rows(random.choice(SPLIT_NAMES)), random)
    for name in random.sample(["README.txt", "LICENSE.pdf", "notes.csv", ".DS_Store"], 2):
        (inner / name).write_text("Trees, photographed in spring\n")
