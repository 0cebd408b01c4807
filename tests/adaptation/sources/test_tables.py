import io
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from adaptation import InputError
from adaptation.images.pixels import read_image
from adaptation.sources.classes import class_names
from adaptation.sources.files import list_path
from adaptation.sources.options import ReadOptions
from adaptation.tables.reader import read_table

CLEAN = "path,label,group\na/1.png,no,01\na/2.png,NA,02\nb/é 3.png,Föhre,02\n"
FILES = ["a/1.png", "a/2.png", "b/é 3.png"]
LABELS = ["no", "NA", "Föhre"]
FRAME = pd.DataFrame({"path": FILES, "label": LABELS})


@pytest.fixture
def listed(tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def read(content=None, name="t.csv", **keys):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        table = list_path(tmp_path / name, ReadOptions(**keys), tmp_path).table
        return table.assign(image=[path.removeprefix(f"{tmp_path}/") for path in table.image])

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").replace(",", ";"),
        CLEAN.replace(",", ", ").replace("path", "Path") + "\n,,\n",
        CLEAN.replace("/", "\\").replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").encode("cp1252"),
        "\nSurvey, 2024,\nFile,t.csv\n,,\n" + CLEAN,
        "Image,Annotation,\n" + CLEAN,
        f"```csv\n{CLEAN}```\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("2\n", "2,\n"),
        CLEAN.replace("group\n", "group,note,note\n") + ",,,only a remark\n",
    ],
)
def test_a_table_as_people_save_it_keeps_its_names_as_text(content, listed):
    found = listed(content)
    assert list(found.image) == FILES
    assert list(found.label) == LABELS
    assert list(found.group) == ["01", "02", "02"]


@given(
    st.lists(st.text("aµ€°½œéß“猫д", min_size=1, max_size=3), min_size=1, max_size=3),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_unicode_is_never_taken_for_cp1252(tmp_path_factory, labels, encoding):
    path = tmp_path_factory.getbasetemp() / "unicode.csv"
    path.write_text("path,label\n" + "".join(f"a.jpg,{n}\n" for n in 99 * labels), encoding)
    assert list(read_table(path, ["path"]).label) == 99 * labels


def test_encoding_overrides_the_detection(listed):
    content = "path,label\na/1.png,дуб\n".encode("cp1251")
    assert list(listed(content, encoding="cp1251").label) == ["дуб"]
    with pytest.raises(ValueError, match='no text encoding "klingon"'):
        ReadOptions(encoding="klingon")


def _workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"about": ["Trees"]}).to_excel(book, sheet_name="Notes")
        FRAME.to_excel(book, sheet_name="Trees", startrow=2, startcol=1, index=False)


WRITERS = {
    "t.jsonl": lambda path: FRAME.assign(label=[[n] for n in LABELS], box=[{"x": 1}] * 3).to_json(
        path, orient="records", lines=True
    ),
    "t.xlsx": _workbook,
    "t.parquet": FRAME.assign(content=b"\xff\xd8", tags=[[1, 2]] * 3).set_index("path").to_parquet,
    "t.txt": lambda path: path.write_text("".join(f"{a} {b}\n" for a, b in FRAME.values), "utf-8"),
    "t.tsv": lambda path: FRAME.to_csv(path, sep="\t", header=False, index=False),
    "t.csv": lambda path: FRAME.rename(columns={"path": "file_name"}).to_csv(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_images_whatever_else_it_holds(name, listed, tmp_path):
    WRITERS[name](tmp_path / name)
    found = listed(name=name)
    assert list(found.image) == FILES
    assert list(found.label) == LABELS


def test_shards_from_hugging_face_give_their_embedded_images_and_class_names(tmp_path):
    features = {"image": {"_type": "Image"}, "label": {"names": ["oak", "pine"]}}
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    for shard in range(2):
        Image.new("L", (8, 8), 100 * shard).save(content := io.BytesIO(), "PNG")
        rows = {"image": [{"bytes": content.getvalue(), "path": "../x.png"}], "label": [1 - shard]}
        pq.write_table(pa.table(rows, metadata=about), tmp_path / f"train-{shard}.parquet")
    found = list_path(tmp_path / "train-*.parquet").table
    assert list(found.label) == ["pine", "oak"]
    assert len(list(tmp_path.iterdir())) == 2
    assert [np.asarray(read_image(image)).max() for image in found.image] == [0, 100]


def test_columns_name_each_role_and_labels_may_be_one_hot(listed):
    content = (
        "id,A,B,who,site,part,group\n1,1.0,0,p,x,Fit,\n2,0,TRUE,q,y,fit,\né 3,1,0,r,y,held,g\n"
    )
    columns = {
        "path": "ID",
        "label": ["A", "B"],
        "group": "who",
        "subgroup": "site",
        "split": "part",
    }
    found = listed(content, columns=columns, split="fit", images=".")
    rows = found[["image", "label", "group", "subgroup"]].values.tolist()
    assert rows == [["a/1.png", "A", "p", "x"], ["a/2.png", "B", "q", "y"]]


@pytest.mark.parametrize(
    "name", ["1", "1.PNG", "a/1", r"C:\Users\x\a\1.png", "/data/upload/7/1.png", "s3://b0/1.png"]
)
def test_images_finds_a_name_that_is_short_or_from_another_machine(name, listed):
    assert list(listed(f"path\n{name}\n", images=".").image) == ["a/1.png"]


def test_a_name_is_never_matched_by_guess(listed, tmp_path):
    (tmp_path / "b/1.png").touch()
    with pytest.raises(InputError, match=r'line 2 is ambiguous: "1" may be a/1\.png, b/1\.png'):
        listed("path\n1\n", images=".")
    assert list(listed(images=".", exclude=["a"]).image) == ["b/1.png"]
    assert list(listed("path\na/1\nb/2.png\n", images=".").image) == ["a/1.png", "b/2.png"]
    with pytest.raises(InputError, match=r"would all be a/2\.png"):
        listed("path\n/x/2.png\n/y/2.png\n", images=".")


def test_a_number_is_one_class_however_it_is_written_and_keeps_its_spelling():
    assert class_names(["0", "0.0", "01", "1.00", "1.5"]) == ("0", "01", "1.00", "1.5")


@pytest.mark.parametrize("cell", ["no|NA", "no; NA", '"no,NA"', "no NA", "\"['no', 'x']\""])
def test_several_labels_in_a_cell_are_refused_unless_they_are_declared_a_class(
    cell, listed, tmp_path
):
    with pytest.raises(InputError, match=r"line 4.*Multi-label data is not supported"):
        listed(CLEAN.replace("Föhre", cell))
    assert len(list_path(Path(tmp_path, "t.csv"), classes=[cell.strip('"')])) == 3


def test_a_comma_within_a_name_is_no_list(listed):
    assert listed(CLEAN.replace("Föhre", '"no, never"')).label[2] == "no, never"


@pytest.mark.parametrize(
    ("content", "keys", "cause"),
    [
        (CLEAN.replace("NA", ""), {}, "label is empty on line 3"),
        (CLEAN.replace("no", "no,thanks"), {}, "line 2 has more cells"),
        (CLEAN.replace("01", '"01'), {}, "quote on line 2 is never closed"),
        (CLEAN.replace("group", "Label"), {}, 'two columns for "label"'),
        (CLEAN.replace("path", "image"), {}, 'columns: {"path": "image", "label": "label"}'),
        (CLEAN, {"columns": {"group": "patient"}}, 'no column "patient"'),
        (
            CLEAN.replace("a/", "C:/").replace("b/", "C:/"),
            {},
            "3 names.*another machine's paths.*the key images",
        ),
        ("path,A,B\na/1.png,1,1\n", {"columns": {"label": ["A", "B"]}}, "Multi-label"),
        ("path,A,B\na/1.png,1,.5\n", {"columns": {"label": ["A", "B"]}}, 'is ".5" on line 2'),
        (CLEAN.replace("2.png", "2\0.png"), {}, "line 3 has a NUL"),
        ("path,label\n", {}, "no rows"),
        ("", {}, "empty"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(content, keys, cause, listed):
    with pytest.raises(InputError, match=cause):
        listed(content, **keys)


def test_a_formatted_cell_in_a_workbooks_far_corner_changes_nothing(listed, tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    for row in [list(FRAME), *FRAME.values.tolist()]:
        sheet.append(row)
    sheet["XFD1048576"].font = openpyxl.styles.Font(bold=True)
    book.save(tmp_path / "t.xlsx")
    assert list(listed(name="t.xlsx").label) == LABELS


def test_json_that_nests_too_deeply_is_refused_with_the_limit(listed):
    with pytest.raises(InputError, match="line 1 nests past the limit of 100"):
        listed('{"path": ' + "[" * 100_000 + "]" * 100_000 + "}", "t.jsonl")


def test_brackets_within_json_text_are_no_nesting(listed):
    row = json.dumps({"path": FILES[0], "label": "no", "note": '\\"' + "[" * 500})
    assert list(listed(row, "t.jsonl").label) == ["no"]
