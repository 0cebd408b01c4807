import pandas as pd
import pytest

from orchestrator.results.reader import Output
from tests.support import (
    cli,
    cli_json,
    counting_images,
    planned,
    refusal,
    run_here,
    table,
    write_sites,
    write_sweep,
)


@pytest.fixture
def sites(data, tmp_path):
    return pd.read_csv(write_sites(tmp_path / "sites.csv", data / "train"))


def sweep_with(validation, data, folder, protocol="LP+DFR"):
    validation.to_csv(folder / "validation.csv", index=False)
    sets = {
        "train": write_sites(folder / "train.csv", data / "test"),
        "test": "shift",
        "validation": str(folder / "validation.csv"),
    }
    return write_sweep(folder / "s.yaml", data, data=sets, grid={"protocols": [protocol]})


def test_an_empty_cell_is_named_before_anything_is_stored(data, tmp_path, sites):
    lacking = sites.query("not (label == 'b' and subgroup == 'south')")
    file = sweep_with(lacking, data, tmp_path)
    assert '"b" in "south"' in refusal("check", file)
    assert '"b" in "south"' in refusal("run", file, "--out", tmp_path / "out")
    assert not (tmp_path / "out/store").exists()
    cli("check", sweep_with(lacking, data, tmp_path, "LP"), "--out", tmp_path / "out")


def test_cells_too_small_to_halve_are_refused(data, tmp_path, sites):
    file = sweep_with(sites.groupby(["label", "subgroup"]).head(1), data, tmp_path)
    assert "leaves none to calibrate on" in refusal("check", file)


def test_small_cells_are_warned_of(data, tmp_path, sites):
    file = sweep_with(sites.groupby(["label", "subgroup"]).head(4), data, tmp_path)
    warnings = " ".join(cli_json("check", file, "--out", tmp_path / "out")["warnings"])
    assert "only 2 independent images" in warnings
    assert "test has no subgroups" in warnings


def test_the_halves_keep_groups_whole_and_the_first_has_every_cell(data, tmp_path, sites):
    file = sweep_with(sites.assign(group=sites.index // 4), data, tmp_path)
    fit, rest = (half.listing.table for half in planned(file, tmp_path / "out")[0]._halves)
    assert not set(fit.group) & set(rest.group)
    assert len(fit) + len(rest) == len(sites)
    assert fit.groupby(["label", "subgroup"]).ngroups == 6
    assert len(rest) >= 20


def test_new_subgroups_send_no_image_through_any_model(swept, out, data, tmp_path):
    sites = pd.read_csv(path := write_sites(tmp_path / "test.csv", data / "test"))
    sites.replace({"south": ""}).to_csv(path, index=False)
    with counting_images() as batches:
        changes = f"data.test={path}", "grid={protocols: [LP, FT], seeds: [0]}"
        done = run_here(swept.file, out, changes)
    assert {step.kind for step in done} <= {"evaluate", "preview"}
    assert batches == []
    cells = table(out, "details").query("metric == 'subgroup_accuracy'")
    assert set(cells.subgroup) == {"north", ""}
    assert set(cells.n) == {4}
    assert '"a" with no subgroup (4)' in " ".join(Output(str(out)).manifest["warnings"])
