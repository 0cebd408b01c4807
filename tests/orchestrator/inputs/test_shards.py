"""Images and their features are stored once, and a change to the images costs only what is new."""

import numpy as np
import pytest
from PIL import Image

from adaptation.steps import Features
from orchestrator.inputs import shards
from orchestrator.maintenance.migrations import open_output
from orchestrator.results.stored_sweep import StoredSweep
from tests.support import (
    FOLDS,
    cpu_workspace,
    picture,
    planned,
    run_here,
    table,
    untimed,
    write_sweep,
)

PROBE = {"grid": {"protocols": ["LP"]}}


@pytest.fixture(autouse=True)
def _small_shards(monkeypatch):
    monkeypatch.setattr(shards, "_IMAGES", 16)


@pytest.fixture
def file(own_data, tmp_path):
    return write_sweep(tmp_path / "s.yaml", own_data, data=FOLDS | {"test": None}, **PROBE)


def embedded(steps):
    return sorted(step.images.count for step in steps if isinstance(step, Features))


def add_images(folder, count):
    rng = np.random.default_rng(5)
    for number in range(count):
        Image.fromarray(picture(rng, tint=(0, 30, 0))).save(folder / f"new{number}.png")


def test_each_image_is_embedded_once_for_all_folds_in_several_steps(file, tmp_path):
    assert embedded(run_here(file, tmp_path / "out")) == [15] * 4


def test_a_set_gives_its_own_files_pixels_and_labels_in_order(file, tmp_path):
    ingest, store, _ = planned(file, out := tmp_path / "out")
    examples = cpu_workspace(store, tmp_path / "scratch").examples(ingest.inputs[0].split(2).train)
    rows = table(out, "splits").query("fold != 2")
    assert np.array_equal(examples.inputs.pixels(), [Image.open(path) for path in rows.path])
    assert ["abc"[label] for label in examples.labels] == list(rows.label)


@pytest.mark.parametrize("split", [[], ["data.validation=0.2"]], ids=["folds", "one split"])
def test_only_added_images_are_decoded_and_embedded(file, own_data, tmp_path, split):
    run_here(file, out := tmp_path / "out", split)
    add_images(own_data / "train/a", 2)
    assert embedded(run_here(file, out, split)) == [2]
    assert len(list(out.glob("store/records/shard-*"))) == 5


def test_only_added_images_are_corrupted(file, own_data, tmp_path):
    run_here(file, out := tmp_path / "out", ["data.corruptions={}"])
    add_images(own_data / "train/a", 2)
    assert embedded(run_here(file, out, ["data.corruptions={}"])) == [2, 2 * 4]


def test_a_removed_image_costs_only_its_shard(file, own_data, tmp_path):
    run_here(file, out := tmp_path / "out")
    (own_data / "train/a/0.png").unlink()
    assert embedded(run_here(file, out)) == [14]
    assert run_here(file, out) == []


def test_other_labels_or_folds_embed_nothing(file, own_data, tmp_path):
    run_here(file, out := tmp_path / "out")
    (own_data / "train/a/0.png").rename(own_data / "train/b/moved.png")
    assert embedded(run_here(file, out, ["data.folds=3"])) == []


def test_another_stored_size_shares_no_shard(file, tmp_path):
    run_here(file, out := tmp_path / "out")
    assert sum(embedded(run_here(file, out, ["data.stored_size=16"]))) == 60


def test_adding_images_gives_the_results_of_a_new_output(file, own_data, tmp_path):
    run_here(file, tmp_path / "grown", ["precision=fp32"])
    add_images(own_data / "train/a", 3)
    for name in ("grown", "new"):
        run_here(file, tmp_path / name, ["precision=fp32"])
    grown, new = (untimed(tmp_path / name, "predictions") for name in ("grown", "new"))
    assert grown.drop(columns="confidence").equals(new.drop(columns="confidence"))
    assert list(grown.confidence) == pytest.approx(list(new.confidence), abs=1e-4)


def test_a_lost_shard_is_stored_again_as_it_was(file, tmp_path):
    run_here(file, out := tmp_path / "out")
    before = set(StoredSweep(open_output(str(out))).records)
    next(out.glob("store/steps/shard-*/images.npy")).unlink()
    assert run_here(file, out) == []
    assert set(StoredSweep(open_output(str(out))).records) == before


def test_the_summary_compares_before_and_after_on_the_images_of_both(file, own_data, tmp_path):
    run_here(file, out := tmp_path / "out")
    add_images(own_data / "train/a", 3)
    (own_data / "train/b/0.png").unlink()
    run_here(file, out, report=True)
    said = " ".join((out / "store/published.json").read_text().replace("\\n", " ").split())
    old, new = (table(each, "predictions").set_index("path") for each in (out / "earlier/1", out))
    both = old.index.intersection(new.index)
    was, now = ((each.label == each.prediction)[both].mean() for each in (old, new))
    assert "3 images have been added and 1 image has gone. On the 59 images held out" in said
    assert f"accuracy was {was:.3f} with LP, and is {now:.3f} with LP." in said


def test_the_summary_compares_nothing_if_only_a_setting_changed(file, tmp_path):
    run_here(file, out := tmp_path / "out")
    run_here(file, out, ["lp.epochs=3"], report=True)
    assert (out / "earlier/1").exists()
    assert "both times" not in (out / "store/published.json").read_text().replace("\\n", " ")
