import json
import re
import subprocess
import sys

import pytest

from adaptation import InputError
from orchestrator.spec.reader import read_sweep
from orchestrator.spec.sweep import Sweep
from tests.support import SWEEPS, cli, cli_json

MINIMAL = "backbone: resnet18\ndata:\n  train: photos\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.fixture
def read(tmp_path):
    def read(content, *overrides):
        encoded = content.encode() if isinstance(content, str) else content
        (tmp_path / "mine.yaml").write_bytes(encoded)
        return read_sweep(tmp_path / "mine.yaml", overrides)

    return read


def test_empty_sections_keep_their_defaults_and_paths_start_at_the_file(read, tmp_path):
    sweep = read(MINIMAL + "  ood:\nlp:\n")
    assert sweep.name == "mine"
    assert sweep.data.locate(sweep.data.train.path) == tmp_path / "photos"
    assert [str(protocol) for protocol in sweep.grid.expand()[:2]] == ["LP", "LP+FT"]


def test_the_default_grid_is_augmented_and_raced_and_a_stated_one_is_run_as_it_is(read):
    default, stated = read(MINIMAL), read(MINIMAL + "grid: {protocols: [LP, FT]}\n")
    assert (default.race, str(default.grid.expand()[2])) == (True, "LP+(FT+randaug)")
    assert (stated.race, list(map(str, stated.grid.expand()))) == (False, ["LP", "FT"])


def test_a_billion_noise_images_are_refused_with_the_limit(read):
    with pytest.raises(InputError, match="limit of 100,000"):
        read(MINIMAL + "  anomalies: [{dataset: gaussian, limit: 1000000000}]\n")


def test_numbers_are_numbers_and_class_names_stay_text(read):
    sweep = read(
        MINIMAL + "  ood: [{path: x, class_map: {no: 01, NA: null, 1.0: yes}}]\nft: {lr: 1e-5}"
    )
    assert sweep.ft.lr == (1e-5,)
    assert sweep.data.ood[0].class_map == {"no": "01", "NA": None, "1.0": "yes"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(read, encoding):
    assert read(MINIMAL.replace("\n", "\r\n").encode(encoding)) == read(MINIMAL)


def test_anchors_and_merges_work(read):
    sweep = read(MINIMAL + "lp: &both {epochs: 7, lr: 1}\nft: {<<: *both, lr: 2}")
    assert (sweep.ft.epochs, sweep.ft.lr) == (7, (2,))


def test_a_backbones_own_settings_replace_the_sweeps_one_by_one(read):
    listed = (
        "backbone: [a, {name: b, ft: {epochs: 2}}, c]\ndata: {train: x}\nft: {epochs: 9, lr: 1}"
    )
    sweep = read(listed, "backbone[2]=null", "backbone[0].label=first")
    assert [entry.title for entry in sweep.backbones] == ["first", "b"]
    for each in (sweep, Sweep.parse(json.loads(sweep.model_dump_json()))):
        found = [each.method("FT", entry) for entry in each.backbones]
        assert [(ft.epochs, ft.lr) for ft in found] == [(9, (1,)), (2, (1,))]


def test_overrides_reach_lists_short_forms_and_new_sections(read):
    overrides = (
        "grid.seeds=[4]",
        "data.train.limit=9",
        "data.ood[0].name=n",
        "data.corruptions=null",
    )
    sweep = read(MINIMAL + "  ood: [x]", *overrides)
    assert sweep.grid.seeds == (4,)
    assert sweep.data.corruptions is None
    assert (sweep.data.train.path, sweep.data.train.limit) == ("photos", 9)
    assert sweep.data.ood[0].title == "n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MINIMAL + "ft: {epoch: 3}", 'mine.yaml: ft: unknown key "epoch". Did you mean "epochs"?'),
        (MINIMAL + "backbone: x", 'line 4: the key "backbone" is given twice'),
        (MINIMAL + "ft: {lr: [0.1, fast]}", "ft.lr[1]: should be a valid number"),
        (MINIMAL + "ft: {lr: []}", "ft.lr: the list is empty"),
        (MINIMAL + "lp: {views: 0}", "lp.views: should be greater than 0"),
        (MINIMAL + "  test: 20", "data.test: should be less than 1"),
        (MINIMAL + "  test: 0.9\n  validation: 0.1", "leave no training images"),
        (MINIMAL + "  ood: [a/x, b/x]", 'two sets under ood are called "x"'),
        (MINIMAL + "  ood: [{dataset: stl}]", 'data.ood[0]: no dataset "stl". Did you mean'),
        (MINIMAL + "grid: {include: [LP+mixpu]}", 'grid.include[0]: "mixpu" is not an augment'),
        (MINIMAL + "resources: {gpu: 1.5}", "resources.gpu: a trial uses one GPU"),
        (MINIMAL + "version: 2\nnovelty: 1", "has version 2"),
        (MINIMAL + "\tft: 1", "line 4: not valid YAML"),
        ("backbone: [a, a]\ndata: {train: x}", 'two backbones are called "a". Give each a label'),
        ("backbone: []\ndata: {train: x}", "backbone: the list is empty"),
        ("backbone: [a, {name: b, ft: {epochs: 0}}]\ndata: {train: x}", "backbone[1].ft.epochs: "),
        ("backbone: {name: a, prefix: b}\ndata: {train: x}", "Give its path as weights"),
        (MINIMAL + "race: {backbones: 0}", "race.backbones: should be greater than 0"),
        ("backbone: resnet18", "data: this key is required"),
        ("", "expected keys"),
        ("name: café".encode("cp1252"), "Save it as UTF-8"),
        (BOMB, "expands to over 200,000 values"),
        ("a: &a [*a]", "contains itself"),
        ("#" * 1_000_001, "over the limit of 1,000,000 bytes"),
        (MINIMAL + f"grid: {{seeds: {list(range(34_000))}}}", "runs are over the limit"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_is_refused_with_its_place_and_cause(read, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(content)


def test_the_papers_sweep_plans_without_its_downloads(empty_cache):
    plan = cli_json("plan", SWEEPS / "paper.yaml")
    assert (len(set(plan["protocols"])), plan["runs"]) == (34, 102)
    assert len(plan["downloads"]) == 7
    assert not empty_cache.exists()
    assert "places365" in cli("plan", SWEEPS / "paper.yaml").stdout


@pytest.mark.parametrize("name", ["quickstart", "cifar10-small", "pacs"])
def test_shipped_sweeps_plan(name):
    assert "LP+(FT+randaug)" in cli("plan", SWEEPS / f"{name}.yaml").stdout


def test_planning_and_analysis_import_neither_torch_nor_ray():
    modules = "orchestrator.cli, orchestrator.driver, orchestrator.planning.outline"
    modules += ", orchestrator.results.summary"
    code = f"import sys, {modules}; print(sorted({{'torch', 'ray'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
