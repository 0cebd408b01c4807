import pandas as pd
import pytest

from adaptation import InputError
from adaptation.data.files import list_path

CLEAN = "path,label,group\na/1.png,no,01\na/2.png,NA,02\nb/é 3.png,01,02\n"


def test_litter_is_ignored_and_every_image_is_found(tmp_path):
    images = ["cat/A.JPG", "cat/nested/deep/b.png", "chien été/a photo.jpeg"]
    litter = [".DS_Store", "cat/._a.jpg", "cat/Thumbs.db", "__MACOSX/cat/a.jpg"]
    for name in [*images, *litter, "cat/.ipynb_checkpoints/a-checkpoint.jpg", "README.md"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    found = list_path(tmp_path).table
    assert list(found.image) == [str(tmp_path / name) for name in images]
    assert list(found.label) == ["cat", "cat", "chien été"]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ", ").replace("path", "Path") + "\n,,\n",
        CLEAN.replace("/", "\\"),
    ],
)
def test_a_table_as_people_save_it_keeps_its_names_as_text(content, tmp_path):
    (tmp_path / "t.csv").write_bytes(content.encode())
    found = list_path(tmp_path / "t.csv").table
    assert list(found.label) == ["no", "NA", "01"] and list(found.group) == ["01", "02", "02"]
    assert found.image[2] == str(tmp_path / "b/é 3.png")


def test_a_parquet_table_may_have_numbers_for_labels(tmp_path):
    pd.DataFrame({"path": ["a.png", "b.png"], "label": [0, 1]}).to_parquet(tmp_path / "t.parquet")
    assert list(list_path(tmp_path / "t.parquet").table.label) == ["0", "1"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace(",", ";").encode(), "separated by commas"),
        (CLEAN.encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("NA", "").encode(), "label is empty on line 3"),
        (CLEAN.replace("no", "no,thanks").encode(), "cannot be read"),
        (b"path,label\n", "no rows"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(content, cause, tmp_path):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        list_path(tmp_path / "t.csv")
