"""An exported model at work: its operating point, its heat maps, its card and `evaluate`."""

import io
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

import adaptsweep
from adaptation.images.pixels import square
from adaptation.inference.metadata import ModelMetadata
from orchestrator.deploy.card_steps import steps_as_code
from tests.orchestrator.results.test_mistakes import Page
from tests.support import (
    FOLDS,
    cli,
    cli_json,
    frame_of,
    picture,
    refusal,
    run_here,
    shared_folder,
    tiny_sweep,
    write_classes,
)

CLASSES = "abd"  # The first and the last look alike.
PROMISE = "--max-error", 0.2, "--normal", "a", "--max-missed", 0.05


@pytest.fixture(scope="module")
def folder(data, tmp_path_factory):
    def fill(folder):
        train = write_classes(folder / "train", CLASSES, 20)
        sweep = tiny_sweep(
            data,
            data=FOLDS | {"train": str(train), "test": None},
            grid={"protocols": ["LP"]},
            precision="fp32",
        )
        run_here(sweep | {"lp": {}}, folder / "out", report=True)
        cli("export", folder / "out", "--to", folder / "model", *PROMISE)
        write_classes(folder / "new", CLASSES, 25, seed=9)

    return shared_folder(tmp_path_factory, "in_use", fill)


def predicted(*arguments):
    return pd.read_csv(io.StringIO(cli("predict", *arguments).stdout))


def card_function(text):
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names := {})
    return names["pixels_of"]


def test_evaluate_counts_what_predict_sends_for_review(folder):
    rows = predicted(folder / "model", folder / "new")
    truth, found = (
        rows.path.str.split("/").str[-2],
        cli_json("evaluate", folder / "model", folder / "new"),
    )
    assert 0 < rows.review.sum() < len(rows)
    assert found["reviewed"] == pytest.approx(rows.review.mean())
    assert found["error_unreviewed"] == pytest.approx((rows.label != truth)[~rows.review].mean())
    assert found["missed"] == pytest.approx(
        ((rows.label == "a") & ~rows.review)[truth != "a"].mean()
    )
    assert found["recall"] == pytest.approx((rows.label == truth).groupby(truth).mean().to_dict())


def test_without_an_operating_point_nothing_speaks_of_review(folder, tmp_path):
    cli("export", folder / "out", "--to", tmp_path)
    assert "review" not in predicted(tmp_path, folder / "new/a")
    assert "reviewed" not in cli_json("evaluate", tmp_path, folder / "new")


def test_a_promise_that_the_images_cannot_support_writes_nothing(folder, tmp_path):
    options = "--to", tmp_path / "model", "--normal", "a", "--max-missed", 0.01
    assert "takes 99 independent" in refusal("export", folder / "out", *options)
    assert not (tmp_path / "model").exists()


def test_python_exports_the_same_operating_point(folder, tmp_path):
    adaptsweep.load(folder / "out").export(to=tmp_path, max_error=0.2, normal="a", max_missed=0.05)
    assert (tmp_path / "config.json").read_text() == (folder / "model/config.json").read_text()


def test_wrong_labels_are_said_to_be_outside_the_interval_and_to_break_the_promise(folder):
    source = f"{{path: {folder / 'new'}, class_map: {{a: b, b: d, d: a}}}}"
    expectation, error, _ = cli_json("evaluate", folder / "model", source)["findings"]
    assert "That is below the" in expectation
    assert "differ from the training ones" in expectation
    assert "breaks the promise of at most 20%" in error


def test_the_report_of_evaluate_shows_the_errors(folder, tmp_path):
    cli("evaluate", folder / "model", folder / "new", "--report", tmp_path / "new.html")
    page, rows = Page(tmp_path / "new.html"), predicted(folder / "model", folder / "new")
    wrong = rows[rows.label != rows.path.str.split("/").str[-2]]
    assert wrong.path[wrong.confidence.idxmax()] in page.images["errors"]
    assert set(page.images["errors"]) <= set(wrong.path)
    assert "Confusion matrix" in page.text


@pytest.mark.parametrize("kind", ["folder", "table", "frame", "paths"])
def test_python_predicts_as_the_command_does(folder, tmp_path, kind):
    expected = predicted(folder / "model", folder / "new", "--top", 2, "--probabilities")
    expected[["path"]].to_csv(tmp_path / "table.csv", index=False)
    given = {
        "folder": folder / "new",
        "table": tmp_path / "table.csv",
        "frame": expected[["path"]],
        "paths": expected.path,
    }[kind]
    found = adaptsweep.load_model(folder / "model").predict(given, top=2, probabilities=True)
    pd.testing.assert_frame_equal(found, expected, atol=1e-6, check_dtype=False)
    assert found.filter(like="probability_").max(axis=1).tolist() == pytest.approx(found.confidence)


def test_output_holds_what_would_be_printed(folder, tmp_path):
    cli("predict", folder / "model", folder / "new", "--output", tmp_path / "new.csv")
    assert pd.read_csv(tmp_path / "new.csv").equals(predicted(folder / "model", folder / "new"))


def test_output_never_replaces_an_input(folder, tmp_path):
    frame_of(folder / "new").to_csv(table := tmp_path / "labels.csv")
    assert "one of the inputs" in refusal("predict", folder / "model", table, "--output", table)


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_a_device_that_is_not_there_is_refused(folder, command):
    assert 'no device "gpu"' in refusal(
        command, folder / "model", folder / "new", "--device", "gpu"
    )


def test_heat_maps_mirror_the_folders_and_cover_each_whole_image(folder, tmp_path):
    (images := tmp_path / "images/day/one").mkdir(parents=True)
    for name in ("x.png", "x.jpg", "v1.2.png"):
        Image.open(folder / "new/a/0.png").resize((60, 40)).save(images / name)
    cli("predict", folder / "model", tmp_path / "images", "--heatmaps", maps := tmp_path / "maps")
    stems = ("x.png", "x.jpg", "v1.2")
    expected = {maps / f"day/one/{stem}.{kind}" for stem in stems for kind in ("png", "npy")}
    assert set(maps.rglob("*.*")) == expected
    assert np.load(maps / "day/one/v1.2.npy").shape == (40, 60)


def test_heat_maps_never_replace_the_images(folder, tmp_path):
    images = shutil.copytree(folder / "new/a", tmp_path / "images")
    assert "would replace" in refusal("predict", folder / "model", images, "--heatmaps", images)
    assert (images / "0.png").read_bytes() == (folder / "new/a/0.png").read_bytes()


def write_awkward_images(folder):
    rng = np.random.default_rng(0)
    image = Image.fromarray(picture(rng, 64)).resize((71, 50))
    grey = np.asarray(image.convert("L"), np.uint16)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    image.save(folder / "turned.jpg", exif=exif)
    image.resize((900, 600)).save(folder / "large.jpg")
    image.convert("CMYK").save(folder / "cmyk.jpg")
    image.convert("P").save(folder / "palette.png", transparency=0)
    Image.fromarray(np.dstack([image, 255 * np.uint8(grey > 90)])).save(folder / "alpha.png")
    white = np.full_like(image, 255)
    Image.fromarray(np.dstack([white, 255 * np.uint8(grey > 90)])).save(folder / "icon.png")
    for bits in (12, 16):
        Image.fromarray(grey << (bits - 8)).save(folder / f"grey{bits}.png")
    Image.fromarray(np.float32(grey) - 100).save(folder / "signed.tif")
    return sorted(folder.iterdir())


@pytest.mark.parametrize(
    ("fit", "value_range"), [("crop", "bit_depth"), ("pad", (100, 3000)), ("squash", "each_image")]
)
def test_the_cards_code_gives_the_pixels_that_predict_uses(folder, tmp_path, fit, value_range):
    config = json.loads((folder / "model/config.json").read_text())
    metadata = ModelMetadata.model_validate(config | {"fit": fit, "value_range": value_range})
    pixels_of = card_function(steps_as_code(metadata))
    for path in write_awkward_images(tmp_path):
        assert np.array_equal(pixels_of(path), square(path, 32, fit, value_range)), path


@pytest.mark.slow
def test_onnx_with_the_cards_code_gives_predicts_labels_and_reviews(folder, tmp_path):
    import onnxruntime

    cli("export", folder / "out", "--to", model := tmp_path / "model", "--onnx", *PROMISE)
    (tmp_path / "awkward").mkdir()
    rows = predicted(model, folder / "new", *write_awkward_images(tmp_path / "awkward"))
    pixels = np.stack(list(map(card_function((model / "model-card.md").read_text()), rows.path)))
    session = onnxruntime.InferenceSession(model / "model.onnx")
    probabilities, review = session.run(["probabilities", "review"], {"images": pixels})
    assert [CLASSES[index] for index in probabilities.argmax(axis=1)] == list(rows.label)
    assert list(review) == list(rows.review)
