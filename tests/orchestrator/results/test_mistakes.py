import base64
import io
import shutil
from html.parser import HTMLParser

import numpy as np
import pandas as pd
from PIL import Image

from evaluation.report import gallery
from tests.support import cli, frame_of, run_here, table, write_sweep


class Page(HTMLParser):
    """`images` has each section's pictures, by their paths."""

    def __init__(self, file):
        super().__init__()
        self.images, self.tags, self.text = {}, set(), ""
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "section":
            self._section = self.images[dict(attributes).get("id")] = {}
        if tag == "img" and "title" in dict(attributes):
            content = base64.b64decode(dict(attributes)["src"].partition(",")[2])
            self._section[dict(attributes)["title"]] = Image.open(io.BytesIO(content))

    def handle_data(self, data):
        self.text += data


def test_the_page_shows_the_runs_errors_and_alarms_under_their_paths(out):
    cli("mistakes", out, "FT")
    page, own = Page(out / "mistakes.html"), table(out, "predictions").query("protocol == 'FT'")
    wrong = own[own.label != own.prediction]
    assert wrong.path[wrong.confidence.idxmax()] in page.images["errors"]
    assert set(page.images["errors"]) <= set(wrong.path)
    assert f"{(wrong.dataset == 'test').sum()} of 24 images" in page.text
    for path, shown in page.images["errors"].items():
        difference = np.subtract(shown, Image.open(path).resize(shown.size), dtype=float)
        assert np.abs(difference).mean() < 3

    flagged = table(out, "details").query("protocol == 'FT' and metric == 'flagged_msp'")
    counts, odd = (flagged.value * flagged.n).round(), flagged.suite == "anomaly"
    assert len(page.images["false-alarms"]) == counts[~odd].clip(upper=16).sum()
    assert len(page.images["missed"]) == (flagged.n - counts)[odd].sum()
    assert (out / "mistakes.html").read_text().count("Its heat map") == len(page.images["errors"])
    assert "image/jpeg" not in (out / "report.html").read_text()


def test_names_stay_text_and_neither_the_files_nor_a_probe_are_needed(own_data, tmp_path):
    hostile = "=1+1<script>{{7*7}}"
    frame = frame_of(own_data / "train").replace({"label": {"a": hostile}})
    for path, label in zip(frame.path, frame.label, strict=True):
        tint = np.array([label == name for name in (hostile, "b", "c")]) * 150
        Image.fromarray((np.asarray(Image.open(path)) // 2 + tint).astype(np.uint8)).save(path)
    odd = frame.path[0].rename(frame.path[0].with_name('"><script>.png'))
    frame.loc[0, ["path", "label"]] = odd, "b"
    frame.to_csv(own_data / "labels.csv", index=False)
    held = {"path": "test", "class_map": {"a": hostile}}
    sets = {"train": "labels.csv", "test": held, "validation": held}
    file = write_sweep(tmp_path / "s.yaml", own_data, data=sets, grid={"protocols": ["FT"]})
    run_here(file, out := tmp_path / "out")
    shutil.rmtree(own_data)

    cli("clean", out)
    cli("mistakes", out)
    page, first = Page(out / "mistakes.html"), pd.read_csv(out / "suspects.csv").iloc[0]
    assert (first.path, first.label, first.suggested) == (str(odd), "b", f"'{hostile}")
    assert "script" not in page.tags
    assert hostile in page.text
    assert next(iter(page.images["suspects"])) == str(odd)


def test_a_group_is_shown_as_one_picture():
    rows = {"label": "a", "prediction": "b", "confidence": [0.7, 0.9, 0.8], "unit": [1, 1, 2]}
    table = pd.DataFrame(rows | {"path": list("xyz")})
    section = gallery.errors("", table, lambda index: np.zeros((8, 8, 3), np.uint8), None)
    tiles = section.groups[0].tiles
    assert [(tile.path, tile.lines[1:]) for tile in tiles] == [
        ("y", ["and 1 more of its group"]),
        ("z", []),
    ]
