import json

import pandas as pd
import pytest

from tests.support import cli, counting_images, planned, run_here, table, write_sites, write_sweep


@pytest.fixture
def sites(data, tmp_path):
    return pd.read_csv(write_sites(tmp_path / "sites.csv", data / "train"))


def checked(data, folder, validation, protocols=("LP+DFR",)):
    validation.to_csv(folder / "validation.csv", index=False)
    sets = {"train": str(folder / "sites.csv"), "validation": str(folder / "validation.csv")}
    file = write_sweep(folder / "s.yaml", data, data=sets, grid={"protocols": list(protocols)})
    return file, cli("check", file, "--json")


def test_an_empty_cell_is_named_before_anything_is_stored(data, tmp_path, sites):
    lacking = sites.query("not (label == 'b' and subgroup == 'south')")
    file, outcome = checked(data, tmp_path, lacking)
    assert outcome.exit_code and 'none of "b" in "south".' in outcome.stderr
    assert '"b" in "south"' in cli("run", file, "--out", tmp_path / "out").stderr
    assert not (tmp_path / "out/store").exists()
    assert checked(data, tmp_path, lacking, ["LP"])[1].exit_code == 0


def test_cells_too_small_to_halve_are_refused_and_thin_ones_warned_of(data, tmp_path, sites):
    cells = sites.groupby(["label", "subgroup"])
    assert "leaves none to calibrate on" in checked(data, tmp_path, cells.head(1))[1].stderr
    warnings = " ".join(json.loads(checked(data, tmp_path, cells.head(4))[1].stdout)["warnings"])
    assert "DFR fits on only 2 images of each cell" in warnings
    assert "test has no subgroups" in warnings


def test_the_halves_keep_groups_whole_and_the_first_has_every_cell(data, tmp_path, sites):
    file, _ = checked(data, tmp_path, sites.assign(group=sites.index // 4))
    fit, rest = (half.listing.table for half in planned(file, tmp_path / "out")[0]._halves)
    assert not set(fit.group) & set(rest.group) and len(fit) + len(rest) == len(sites)
    assert fit.groupby(["label", "subgroup"]).ngroups == 6 and len(rest) >= 20


def test_new_subgroups_send_no_image_through_any_model(swept, out, data, tmp_path):
    sites = pd.read_csv(path := write_sites(tmp_path / "test.csv", data / "test"))
    sites.replace({"south": ""}).to_csv(path, index=False)
    with counting_images() as batches:
        done = run_here(swept[0], out, [f"data.test={path}", "grid.augmentations=[]"])
    assert {step.kind for step in done} <= {"evaluate", "preview"} and batches == []
    cells = table(out, "details").query("metric == 'subgroup_accuracy'")
    assert set(cells.subgroup) == {"north", ""} and set(cells.n) == {4}
    assert "&#34;a&#34; with no subgroup (4)" in (out / "report.html").read_text()
