"""The defaults that depend on the data, which are the same however a sweep is given."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from adaptation import load_model
from adaptation.images.deep import DeepImage
from adaptation.images.pixels import read_image
from orchestrator.inputs.audit import audit
from orchestrator.inputs.ingest import Ingest
from orchestrator.inputs.splits import read_splits
from orchestrator.spec import defaults
from orchestrator.spec.data import Data
from orchestrator.spec.reader import read_sweep
from tests.orchestrator.worker.test_anchoring import write_clip
from tests.support import (
    cli,
    cli_json,
    frame_of,
    planned,
    run_here,
    table,
    tiny_sweep,
    write_classes,
    write_sweep,
)


def splits(root, **keys):
    return read_splits(Data(root=str(root), **{"train": "train"} | keys), 32)


def pixels(split):
    """Return a set's stored pixels, in the order of the files' names without their suffixes."""
    order = split.listing.table.image.str.rpartition(".")[0].argsort()
    return np.concatenate(list(split.pixels()))[order].astype(int)


def test_a_bare_sweep_a_mapping_the_data_alone_and_init_give_the_same_steps(data, tmp_path):
    folder = write_classes(write_classes(tmp_path / "data", ["a"], 60), ["b"], 15, seed=1)
    for path in folder.glob("*/*"):
        Image.open(path).resize((96, 32)).save(path)
    frame = frame_of(folder).assign(patient_id=np.arange(75) // 3)
    frame["split"] = np.where(frame.patient_id % 5, "train", "test")
    frame.to_csv(labels := folder / "labels.csv", index=False)
    (tmp_path / "bare.yaml").write_text("data: {train: data/labels.csv}")
    cli("init", folder, "--to", tmp_path / "init.yaml")

    backbone = f"backbone={{name: test_resnet, weights: {data}/test_resnet.safetensors}}"
    given = (
        tmp_path / "init.yaml",
        tmp_path / "bare.yaml",
        folder,
        labels,
        {"data": {"train": frame}},
    )
    plans = [planned(each, tmp_path / "out", [backbone]) for each in given]
    first, *others = ({*plan[2].graph.steps, *plan[2].graph.provisional} for plan in plans)
    assert all(keys == first for keys in others)
    sweep = plans[0][0].sweep
    assert (sweep.lp.class_weights, sweep.ft.class_weights) == ("balanced", "balanced")
    assert (sweep.data.fit, sweep.backbones[0].image_size) == ("squash", 96)
    assert sweep.preferences.defaults[:3] == (
        "balanced_accuracy",
        "balanced_ood_accuracy",
        "balanced_mca",
    )


def test_a_bare_folder_without_class_folders_is_read_as_init_reads_it(data, tmp_path):
    write_classes(tmp_path / "data", ["train_images", "test_images"], 20)
    rows = "".join(f"{number},{'ab'[number % 2]}\n" for number in range(20))
    (tmp_path / "data/train.csv").write_text(f"image_id,label\n{rows}")
    file = write_sweep(
        tmp_path / "s.yaml", data, data={"train": str(tmp_path / "data"), "test": 0.2}
    )
    found = cli_json("check", file, "--out", tmp_path / "out")
    assert (found["classes"], sum(found["sets"].values())) == (["a", "b"], 20)


def test_a_sweep_without_a_backbone_plans_the_default_four(data):
    size = "(3 backbones x 4 protocols + 1 probe) x 3 seeds = 39 runs"
    assert f"mobilenet, clip, dinov2, dinov2_base, {size}" in cli("plan", data / "train").stdout


def test_even_classes_and_photographs_keep_the_plain_defaults(own_data):
    for path in own_data.glob("train/*/*"):
        Image.open(path).resize((48, 32)).save(path)
    sweep = Ingest(read_sweep(tiny_sweep(own_data))).sweep
    assert (sweep.lp.class_weights, sweep.search.metric) == ("none", "accuracy_then_loss")
    assert sweep.data.fit == "crop"


@pytest.mark.parametrize(
    ("anomalies", "objective"),
    [
        ([{"dataset": "blobs", "limit": 8}], []),
        (["odd"], ["anomaly_auroc"]),
        (["odd", {"dataset": "blobs", "limit": 8}], ["real_anomaly_auroc"]),
    ],
)
def test_only_real_anomalies_are_a_default_objective(anomalies, objective, data, tmp_path):
    changes = {"data": {"anomalies": anomalies}, "grid": {"protocols": ["LP"]}}
    run_here(tiny_sweep(data, **changes), out := tmp_path / "out")
    assert cli_json("pareto", out)["objectives"] == ["id_accuracy", *objective]
    real = table(out, "details").query("dataset == 'odd' and metric == 'auroc'").value
    assert list(table(out, "results")[objective].iloc[0]) == pytest.approx(list(real))


def test_a_model_from_too_few_validation_images_flags_nothing_and_says_so(data, tmp_path):
    changes = {"anomaly": {"false_alarms": 0.05}, "grid": {"protocols": ["LP"]}}
    file = write_sweep(tmp_path / "s.yaml", data, data={"anomalies": ["odd"]}, **changes)
    run_here(file, tmp_path / "out", said=(said := []))
    cli("export", tmp_path / "out", "--to", tmp_path / "model")
    assert not load_model(tmp_path / "model").predict(data.glob("odd/*/*")).anomaly.any()
    assert any("A threshold takes 19" in each for each in said)
    assert "Flag no image" in (tmp_path / "model/model-card.md").read_text()


def rewrite(root, change, suffix=".png"):
    """Replace each PNG by a 16-bit file of its changed values."""
    for path in list(root.glob("t[re]*/*/*.png")):
        values = change(np.asarray(Image.open(path)).astype(np.uint16))
        path.unlink()
        if suffix == ".tif":
            tifffile.imwrite(path.with_suffix(suffix), values, compression="lzw")
        else:
            path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("factor", [4, 16, 257])
def test_deep_colour_keeps_every_level_under_one_range(factor, suffix, data, own_data):
    rewrite(own_data, lambda values: values * factor, suffix)
    deep, plain = (splits(root, test="test").test for root in (own_data, data))
    low, high = deep.value_range
    expected = ((pixels(plain) * factor - low) * 255 / (high - low)).clip(0, 255)
    assert np.abs(pixels(deep) - expected).max() <= 0.51
    assert np.ptp(pixels(deep)) > 240


def test_dark_and_bright_grey_images_stay_dark_and_bright(own_data):
    offsets = iter(np.resize([1000, 30_000], 84).tolist())
    rewrite(own_data, lambda values: 4 * values[..., 0] + next(offsets))
    means = pixels(splits(own_data).train).mean(axis=(1, 2, 3))
    assert means.min() < 20 < 235 < means.max()


def test_a_hot_pixel_does_not_set_the_range():
    values = np.arange(1000, 2024, dtype=np.uint16).reshape(32, 32)
    values[3, 3] = 65535
    assert DeepImage.of(values).extent == pytest.approx((1000, 2023), abs=5)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_colour_is_turned_upright_as_pillow_turns_8_bits(orientation, data, tmp_path):
    values = np.asarray(Image.open(data / "train/a/0.png"))[:20]
    for name, own in (("8.tif", values), ("16.tif", values.astype(np.uint16) * 257)):
        tifffile.imwrite(tmp_path / name, own, extratags=[(274, "H", 1, orientation)])
    assert read_image(tmp_path / "16.tif").tobytes() == read_image(tmp_path / "8.tif").tobytes()


def test_images_on_another_scale_than_the_training_images_are_named(own_data):
    factors = iter([16] * 83 + [257])
    rewrite(own_data, lambda values: values * next(factors))
    assert "In 1 image" in audit(splits(own_data, test="test"))[0]


def test_the_range_travels_with_the_model(own_data, tmp_path):
    rewrite(own_data, lambda values: values * 3 + 5000)
    run_here(tiny_sweep(own_data, grid={"protocols": ["LP"]}), out := tmp_path / "out")
    cli("export", out, "--to", tmp_path / "model")
    stored = table(out, "predictions")
    found = load_model(tmp_path / "model").predict(stored.path)
    assert list(found.confidence) == pytest.approx(list(stored.confidence))


def test_a_default_backbone_that_cannot_be_had_is_left_out(data, tmp_path, monkeypatch):
    names = {"absent": "hf-hub:nobody/nothing", "clip": f"local-dir:{write_clip(tmp_path)[1]}"}
    monkeypatch.setattr(defaults, "BACKBONES", names)
    ingest = Ingest(read_sweep({"data": {"train": str(data / "train")}, "image_size": 32}))
    assert [entry.title for entry in ingest.sweep.backbones] == ["clip"]
    assert 'going on without the backbone "absent"' in ingest.warnings()[0]


@pytest.mark.parametrize(
    ("side", "stated", "sizes"),
    [
        (40, {}, {"dinov2": 64, "dinov2_224": 224}),
        (96, {}, {"dinov2": 96, "dinov2_224": 224}),
        (97, {}, {"dinov2": 128}),
        (40, {"image_size": 48}, {"dinov2": 48}),
    ],
)
def test_small_images_also_get_the_largest_size_by_default(
    tmp_path, monkeypatch, side, stated, sizes
):
    monkeypatch.setattr(defaults, "BACKBONES", {"dinov2": f"local-dir:{write_clip(tmp_path)[1]}"})
    folder = write_classes(tmp_path / "train", "ab", 6, side=side)
    ingest = Ingest(read_sweep({"data": {"train": str(folder)}} | stated))
    assert {entry.title: entry.image_size for entry in ingest.sweep.backbones} == sizes
    assert len({inputs.train.key for inputs in ingest.inputs}) == 1  # So they can form ensembles.


@pytest.mark.parametrize(
    ("stated", "sizes"),
    [
        ({}, {"mobilenet": 64, "dinov2_base": 224}),
        ({"image_size": 48}, {"mobilenet": 48, "dinov2_base": 48}),
        ({"grid": {"protocols": ["FT"]}}, {"mobilenet": 64}),
    ],
)
def test_the_large_default_gets_the_largest_size_and_is_left_out_without_probes(
    data, tmp_path, monkeypatch, stated, sizes
):
    name = f"local-dir:{write_clip(tmp_path)[1]}"
    monkeypatch.setattr(defaults, "BACKBONES", {"mobilenet": name, "dinov2_base": name})
    ingest = Ingest(read_sweep({"data": {"train": str(data / "train")}} | stated))
    assert {entry.title: entry.image_size for entry in ingest.sweep.backbones} == sizes
