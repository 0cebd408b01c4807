"""Names with control characters stay text in every page, table and message."""

import csv
import io
from xml.etree import ElementTree

import pytest

from tests.support import cli, run_here, shared_folder, write_classes, write_sweep

CLASSES = ["\x1b[31mred a", "x\r=1+1"]


@pytest.fixture(scope="module")
def folder(data, tmp_path_factory):
    def fill(root):
        sets = {"train": str(write_classes(root / "train", CLASSES, 25)), "test": 0.2}
        file = write_sweep(root / "s.yaml", data, data=sets, grid={"protocols": ["LP"]})
        run_here(file, root / "out", report=True)
        cli("export", root / "out", "--to", root / "model")

    return shared_folder(tmp_path_factory, "control characters", fill)


def test_predict_gives_a_row_for_each_image_with_its_path_intact(folder):
    printed = cli("predict", folder / "model", folder / "train").stdout_bytes.decode()
    _, *rows = csv.reader(io.StringIO(printed, newline=""))
    assert {row[0] for row in rows} == set(map(str, folder.glob("train/*/*")))
    assert {row[1] for row in rows} <= set(CLASSES)
    assert len(rows) == 50


def test_the_reports_figures_are_valid_svg(folder):
    roots = [ElementTree.parse(file).getroot() for file in folder.glob("out/report/*.svg")]
    assert any("\\x1b[31mred a" in "".join(root.itertext()) for root in roots)


def test_no_control_character_reaches_the_terminal_or_a_page(folder, tmp_path):
    texts = [cli("check", folder / "s.yaml", "--out", tmp_path).output]
    texts += [
        cli("pareto", folder / "out").output,
        cli("check", folder / "train/\x1b", status=2).output,
    ]
    pages = [*folder.glob("out/**/*.[hmt][tde]*"), folder / "model/model-card.md"]
    for text in [*texts, *(page.read_bytes().decode() for page in pages)]:
        assert not {"\x1b", "\r"} & set(text)
    assert "\\x1b[31mred a" in texts[0]
