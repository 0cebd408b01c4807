"""Images that are not independent are never split apart, and never trained on if held out."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

import adaptsweep
from adaptation import InputError
from adaptation.images.near_copies import near_copies
from adaptation.images.pixels import thumbnail
from orchestrator.inputs.audit import splits_table
from orchestrator.inputs.splits import read_splits
from orchestrator.spec.data import Data
from tests.support import cli, cli_json, frame_of, picture, run_here, write_sweep

ALTERATIONS = {
    "flipped": lambda image: ImageEnhance.Brightness(ImageOps.mirror(image)).enhance(0.7),
    "cropped": lambda image: image.crop((1, 4, 28, 31)).resize((48, 48)),
    "turned": lambda image: image.rotate(90),
    "tilted": lambda image: image.rotate(8, Image.Resampling.BICUBIC),
}


def splits(root, **keys):
    return read_splits(Data(root=str(root), **{"train": "train"} | keys), 32)


def split_of(found):
    """Return each image's split and fold, by its path."""
    return {row.path: f"{row.split} {row.fold}" for row in splits_table(found).itertuples()}


def most_splits(found, paths, groups):
    return paths.astype(str).map(split_of(found)).groupby(groups).nunique().max()


@pytest.mark.parametrize("count", [200, 3500])
def test_planted_copies_are_found_among_few_images_and_through_the_index(count):
    rng = np.random.default_rng(0)
    images = [Image.fromarray(picture(rng)) for _ in range(count)]
    copies = [
        alter(image) for alter, image in zip([*ALTERATIONS.values()] * 25, images, strict=False)
    ]
    pairs, _ = near_copies(np.stack(list(map(thumbnail, images + copies))))
    found = set(map(tuple, np.sort(pairs)))
    planted = {(row, count + row) for row in range(100)}
    assert len(found & planted) >= 95
    assert len(found - planted) <= 0.02 * count


def test_twenty_shots_of_each_thing_are_still_copies():
    rng = np.random.default_rng(0)
    things = np.repeat([picture(rng) for _ in range(10)], 20, axis=0)
    shots = (things + rng.normal(0, 8, things.shape)).clip(0, 255).astype(np.uint8)
    pairs, _ = near_copies(np.stack([thumbnail(Image.fromarray(shot)) for shot in shots]))
    assert set(pairs.flat) == set(range(200))
    assert (pairs[:, 0] // 20 == pairs[:, 1] // 20).all()


def test_altered_views_stay_in_one_split_unless_grouping_is_declined(own_data):
    for path in sorted(own_data.glob("train/*/*.png")):
        for name in ("flipped", "cropped"):
            ALTERATIONS[name](Image.open(path)).save(path.with_stem(f"{path.stem} {name}"))
    frame = frame_of(own_data / "train")
    originals = frame.label + [path.stem.split()[0] for path in frame.path]
    assert most_splits(splits(own_data), frame.path, originals) == 1
    assert most_splits(splits(own_data, group_copies=False), frame.path, originals) > 1


@pytest.mark.parametrize("name", ["{}_png.rf.{:032x}", "clip{}_frame{:04}", "{}_aug_{}"])
def test_siblings_are_known_by_their_names(name, own_data):
    frame = frame_of(own_data / "train")
    paths = frame.path.map(lambda p: p.rename(p.with_stem(name.format(*divmod(int(p.stem), 4)))))
    siblings = frame.label + [str(int(path.stem) // 4) for path in frame.path]
    assert most_splits(splits(own_data), paths, siblings) == 1


@pytest.mark.parametrize("name", ["PatientID", "tree", "board_id"])
def test_an_id_column_keeps_its_images_together_unless_it_is_declined(name, data, tmp_path):
    frame = frame_of(data / "train").assign(**{name: np.arange(60) // 2})
    frame.to_csv(tmp_path / "t.csv")
    declined = {"path": "t.csv", "columns": {"group": None}}
    assert most_splits(splits(tmp_path, train="t.csv"), frame.path, frame[name]) == 1
    assert most_splits(splits(tmp_path, train=declined), frame.path, frame[name]) > 1


def test_columns_that_only_describe_the_images_are_no_ids(data, tmp_path):
    frame = frame_of(data / "train")
    kinds = {"site": ["x", "y"] * 30, "camera_id": [1, 2, 3] * 20, "sequence": ["T1", "T2"] * 30}
    others = {"class_id": frame.label.map(ord), "id": range(60), "patient_age": [*range(30)] * 2}
    frame.assign(**kinds, **others, patient_id="unknown").to_csv(tmp_path / "t.csv")
    assert splits(tmp_path, train="t.csv", group_copies=False).groups == 60


@pytest.mark.parametrize("role", ["test", "validation", "ood"])
@pytest.mark.parametrize("name", ["cropped", "exact"])
def test_a_copy_of_a_held_out_image_leaves_training_and_is_counted(role, name, own_data):
    original = own_data / "train/a/3.png"
    ALTERATIONS.get(name, Image.Image.copy)(Image.open(original)).save(own_data / "test/a/new.png")
    found = splits(own_data, **{role: "test"})
    assert str(original) not in split_of(found)
    assert f"left out 1 image that data.{role}" in found.notes[0]


def test_a_patient_of_the_test_table_leaves_training(data, tmp_path):
    frame_of(data / "train").assign(patient_id=np.arange(60) // 2).to_csv(tmp_path / "train.csv")
    frame_of(data / "test").assign(Patient_ID=range(29, 53)).to_csv(tmp_path / "test.csv")
    found = splits(tmp_path, train="train.csv", test="test.csv")
    assert len(found.train.listing) == 58


def test_a_test_set_that_is_the_training_set_is_refused(data):
    with pytest.raises(InputError, match="none is left of the class a, b, c"):
        splits(data, test="train")


@pytest.mark.parametrize(
    ("column", "values", "held"),
    [
        ("split", ["train", "train", "test"], "test"),
        ("Usage", ["Training", "Training", "Testing"], "test"),
        ("is_valid", [0, 0, 1], "validation"),
    ],
)
def test_a_bare_tables_split_column_is_honoured(column, values, held, data, tmp_path):
    frame = frame_of(data / "train").assign(**{column: values * 20})
    frame.to_csv(tmp_path / "t.csv")
    found = getattr(splits(tmp_path, train="t.csv"), held)
    assert set(found.listing.table.image) == set(map(str, frame.path[2::3]))


def test_rows_marked_test_are_not_trained_on_when_another_test_set_is_given(data, tmp_path):
    frame = frame_of(data / "train").assign(split=["train", "test"] * 30)
    frame.to_csv(tmp_path / "t.csv")
    used = split_of(splits(tmp_path, train="t.csv", test=str(data / "test")))
    assert used.keys().isdisjoint(map(str, frame.path[1::2]))


@pytest.mark.parametrize("layout", ["{split}/{label}", "{label}/{split}"])
def test_a_bare_folders_split_folders_are_honoured(layout, data, tmp_path):
    for folder in data.glob("t[re]*/?"):
        shutil.copytree(
            folder, tmp_path / "all" / layout.format(split=folder.parent.name, label=folder.name)
        )
    assert splits(tmp_path, train="all").test.step.key == splits(data, test="test").test.step.key


def test_an_image_under_two_classes_is_left_out_and_listed(own_data):
    copy = shutil.copy(own_data / "train/a/3.png", own_data / "train/b/copy.png")
    found = splits(own_data)
    assert len(split_of(found)) == 59
    assert f'{copy} as "b"' in found.notes[0]


def test_a_table_with_two_classes_for_most_images_is_refused_as_multi_label(data, tmp_path):
    frame = frame_of(data / "train")
    pd.concat([frame, frame.assign(label="d")]).to_csv(tmp_path / "t.csv")
    with pytest.raises(InputError, match="Multi-label"):
        splits(tmp_path, train="t.csv")


def sweep_of_patients(size, data, folder):
    frame_of(data / "train").assign(patient_id=np.arange(60) // size).to_csv(folder / "t.csv")
    keys = {"train": str(folder / "t.csv"), "test": 0.2, "group_copies": False}
    return write_sweep(folder / "s.yaml", data, data=keys, grid={"protocols": ["LP"]})


def test_check_counts_the_groups_and_lists_their_images(data, tmp_path):
    found = cli_json("check", sweep_of_patients(2, data, tmp_path), "--out", tmp_path)
    assert (found["groups"], sum(found["sets"].values())) == (30, 60)
    listed = pd.read_csv(tmp_path / "groups.csv").set_index("path").group
    assert (
        listed.to_dict() == pd.read_csv(tmp_path / "t.csv").set_index("path").patient_id.to_dict()
    )


def test_too_few_test_groups_give_a_model_but_no_figure(data, tmp_path):
    run_here(sweep_of_patients(5, data, tmp_path), out := tmp_path / "out", report=True)
    cli("export", out, "--to", tmp_path / "model")
    card, page = (tmp_path / "model/model-card.md").read_text(), (out / "report.html").read_text()
    accuracy = f"{adaptsweep.load(out).runs.id_accuracy.item():.3f}"
    for text in (cli("pareto", out).stdout, card, page):
        assert "too little to measure" in " ".join(text.split())
        assert accuracy not in text


def test_plain_shapes_of_one_class_are_not_taken_for_copies(tmp_path):
    rng = np.random.default_rng(0)
    for shape in ("ellipse", "rectangle"):
        (tmp_path / "train" / shape).mkdir(parents=True)
        for number, (left, top) in enumerate(rng.permutation(list(np.ndindex(4, 4)))[:12] + 4):
            image = Image.new("L", (32, 32))
            getattr(ImageDraw.Draw(image), shape)((left, top, left + 18, top + 18), None, 255, 2)
            image.save(tmp_path / "train" / shape / f"{number}.png")
    assert splits(tmp_path).groups == 24


def test_copies_of_one_photograph_are_one_group_even_if_they_are_most_of_a_class(own_data):
    original = Image.open(own_data / "train/a/0.png")
    (own_data / "train/d").mkdir()
    for number in range(8):
        copy = ImageEnhance.Brightness(original).enhance(0.6 + number / 25)
        copy.save(own_data / f"train/d/{number}.png")
    assert splits(own_data).train.listing.table.query("label == 'd'").unit.nunique() == 1
