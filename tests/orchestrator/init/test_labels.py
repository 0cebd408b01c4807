import io
import json
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from adaptation import InputError
from adaptation.images.archives import open_image
from orchestrator.init.given import sweep_from
from orchestrator.inputs.splits import read_splits
from tests.orchestrator.init.label_formats import (
    FORMATS,
    coco,
    coco_document,
    cub,
    pascal_voc,
    save,
    write_lines,
)
from tests.support import picture

NAMES = ["beech", "birch", "Bäume", "black_alder", "oak", "old man's beard", "olive", "ölweide"]


def images(labels):
    rng, contents = np.random.default_rng(0), []
    for _ in labels:
        Image.fromarray(picture(rng, 16)).save(content := io.BytesIO(), "PNG")
        contents.append(content.getvalue())
    return pd.DataFrame({"label": labels, "content": contents})


ROWS = images(["birch", "oak", "red pine"] * 12)


def read(given):
    """Return the splits that `run` would use, and all that it would say."""
    said = []
    data = sweep_from(given, ["data.group_copies=false"], said.append).data
    splits = read_splits(data, 16)
    return splits, "\n".join(said + splits.notes + splits.warnings)


def labelled(split):
    """Return each image's label by its content."""
    found = {}
    for path, label in zip(split.listing.table.image, split.listing.table.label, strict=True):
        with open_image(Path(path)) as stream:
            found[stream.read()] = label
    return found


def expected(rows):
    return dict(zip(rows.content, rows.label, strict=True))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("layout", FORMATS)
def test_every_image_gets_its_own_label_wherever_that_is_kept(layout, seed, tmp_path):
    random = Random(f"{layout.__name__} {seed}")
    labels = [name for name in random.sample(NAMES, 5) for _ in range(random.randint(3, 6))]
    layout(tmp_path, rows := images(random.sample(labels, len(labels))))
    assert labelled(read(tmp_path)[0].train) == expected(rows)


@pytest.mark.parametrize(
    "names",
    [
        "{label}.{n}.png",
        "train/{label}{n}.png",
        "all/{label} ({n}).png",
        "IMG_{n:04}_{label}.png",
        "{label}_2021_{n}.png",
        "batch_{camera}/{label}-{n}.png",
    ],
)
def test_a_class_is_found_at_any_place_in_a_name(names, tmp_path):
    save(tmp_path, ROWS, names)
    assert labelled(read(tmp_path)[0].train) == expected(ROWS)


@pytest.mark.parametrize("prefixes", [["IMG", "DSC"], ["site1", "site2"], ["image", "mask"]])
def test_names_that_tell_only_of_a_files_origin_are_no_classes(prefixes, tmp_path):
    save(tmp_path, ROWS.assign(label=prefixes * 18), "{label}_{n}.png")
    with pytest.raises(InputError, match="no classes"):
        read(tmp_path)


@pytest.mark.parametrize("names", ["{label}_{n}.png", "{initial}/{label}/{n}.png"])
def test_a_test_folder_is_read_by_the_training_folders_pattern(names, tmp_path):
    rows = images(["beech", "birch", "oak"] * 8)
    save(tmp_path / "train", rows[:18], names)
    save(tmp_path / "test", rows[18:], names)
    assert labelled(read(tmp_path)[0].test) == expected(rows[18:])


def test_class_folders_outweigh_words_in_the_names(tmp_path):
    save(
        tmp_path,
        rows := ROWS.assign(label=["left", "left", "right"] * 12),
        "{label}/{camera}_{n}.png",
    )
    assert labelled(read(tmp_path)[0].train) == expected(rows)


def test_a_table_outweighs_classes_that_names_only_seem_to_have(tmp_path):
    paths = save(tmp_path, ROWS, "{camera}_{n}.png")
    ROWS.assign(path=paths)[["path", "label"]][:15].to_csv(tmp_path / "labels.csv")
    assert labelled(read(tmp_path)[0].train) == expected(ROWS[:15])


def write_frames(folder, names, clips=18):
    """Write two frames of each clip, and return each frame's clip by its content."""
    for n, (label, content) in enumerate(ROWS.itertuples(index=False)):
        path = (
            folder / label / names.format(clip=n % clips, own=n % clips // 3, frame=5 * (n // 18))
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return [n % clips for n in range(len(ROWS))]


@pytest.mark.parametrize(
    "names",
    [
        "clip{clip}_frame{frame}.png",
        "video {clip}-{frame:04}.png",
        "GOPR{clip:04}_{frame}.png",
        "patient{clip}/{frame}.png",
        "clip{own}/{frame}.png",
    ],
)
def test_the_frames_of_a_clip_are_one_group(names, tmp_path):
    clips = dict(zip(ROWS.content, write_frames(tmp_path, names), strict=True))
    table = read(tmp_path)[0].train.listing.table
    pairs = {
        (clips[Path(path).read_bytes()], unit) for path, unit in table[["image", "unit"]].values
    }
    assert len(pairs) == table.unit.nunique() == 18


def test_names_that_share_a_word_are_no_clips(tmp_path):
    for n, (label, content) in enumerate(ROWS.itertuples(index=False)):
        (tmp_path / label).mkdir(exist_ok=True)
        word = ["leaf", "bark", "bud", "twig", "root", "crown"][n // 3 % 6]
        (tmp_path / label / f"{word}_s_{n * n}.png").write_bytes(content)
    assert read(tmp_path)[0].groups == len(ROWS)


@pytest.mark.parametrize("layout", [pascal_voc, cub])
def test_lists_that_windows_saved_as_utf_16_give_the_same_labels(layout, tmp_path):
    layout(tmp_path, ROWS)
    for file in tmp_path.rglob("*.txt"):
        file.write_text(file.read_text("utf-8"), "utf-16", newline="\r\n")
    assert labelled(read(tmp_path)[0].train) == expected(ROWS)


def test_a_stated_encoding_applies_to_the_lists_that_are_joined(tmp_path):
    cub(tmp_path, rows := ROWS.replace("oak", "дуб"))
    (names := tmp_path / "classes.txt").write_text(names.read_text("utf-8"), "cp1251")
    train = {"path": "images.txt", "images": "images", "encoding": "cp1251"}
    splits, _ = read({"data": {"root": str(tmp_path), "train": train}})
    assert labelled(splits.train) == expected(rows)


def test_cubs_split_is_joined_by_id(tmp_path):
    cub(tmp_path, ROWS)
    write_lines(tmp_path / "train_test_split.txt", (f"{n} {int(n > 9)}" for n in range(36, 0, -1)))
    splits, _ = read(tmp_path)
    assert (labelled(splits.test), len(splits.train.listing)) == (expected(ROWS[:9]), 27)


def test_lists_of_images_alone_give_the_splits_of_class_folders(tmp_path):
    stems = [path[:-4] for path in save(tmp_path / "images", ROWS, "{label}/{n}.png")]
    write_lines(tmp_path / "meta/train.txt", stems[9:])
    write_lines(tmp_path / "meta/test.txt", stems[:9])
    splits, _ = read(tmp_path)
    assert (labelled(splits.test), len(splits.train.listing)) == (expected(ROWS[:9]), 27)


def test_the_first_row_of_a_list_of_numbers_is_no_header(tmp_path):
    save(tmp_path, ROWS, "images/pet_{n}.png")
    write_lines(tmp_path / "trainval.txt", (f"pet_{n} {n % 3 + 1} 1 2" for n in range(36)))
    assert labelled(read(tmp_path)[0].train) == expected(ROWS.assign(label=["1", "2", "3"] * 12))


def test_a_test_tables_numbers_are_matched_to_padded_class_folders(tmp_path):
    rows = ROWS.assign(label=["000", "001", "010"] * 12)
    save(tmp_path / "train", rows[9:], "{label}/{n}.png")
    paths = save(tmp_path / "test", rows[:9], "t{n}.png")
    pd.DataFrame({"Filename": paths, "ClassId": [0, 1, 10] * 3}).to_csv(tmp_path / "test.csv")
    splits, said = read(tmp_path)
    assert labelled(splits.test) == expected(rows[:9])
    assert "matched 3 labels by ignoring leading zeros" in said


def test_images_without_an_annotation_are_left_out_and_counted(tmp_path):
    paths = save(tmp_path, ROWS, "{camera}/{n}.png")
    labels = [[label] * (n % 2) for n, label in enumerate(ROWS.label)]
    (tmp_path / "a.json").write_text(json.dumps(coco_document(paths, labels)))
    splits, said = read(tmp_path)
    assert labelled(splits.train) == expected(ROWS[1::2])
    assert "left out 18 images as not labelled" in said


def test_an_image_that_two_class_lists_flag_is_refused(tmp_path):
    pascal_voc(tmp_path, ROWS)
    oak = tmp_path / "ImageSets/Main/oak_train.txt"
    oak.write_text(oak.read_text().replace("000000 -1", "000000 1"))
    with pytest.raises(InputError, match="Multi-label"):
        read(tmp_path)


@pytest.mark.parametrize("form", ["rows", "columns"])
def test_several_labels_in_rows_or_columns_of_their_own_are_refused(form, tmp_path):
    table = ROWS[["label"]].assign(path=save(tmp_path, ROWS, "{n}.png"))
    second = table[:9:3].assign(label="oak")
    both = pd.concat([table, second]) if form == "rows" else table.assign(label2=second.label)
    both.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match="Multi-label"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("annotations.json", lambda text: text[:-9], "is not JSON"),
        ("annotations.json", lambda text: "", "is not JSON"),
        ("annotations.json", lambda text: text.replace(".png", ".x"), "no column names images"),
        ("about.xml", lambda text: f"<a>{text}</a>", "CVAT"),
        ("labels.yaml", str, "save it as CSV"),
        ("labels.xls", lambda text: "binary", "save it as CSV"),
    ],
)
def test_folders_are_not_taken_for_classes_beside_labels_that_cannot_be_used(
    name, spoil, cause, tmp_path
):
    coco(tmp_path, ROWS)
    text = (tmp_path / "annotations.json").read_text()
    (tmp_path / "annotations.json").unlink()
    (tmp_path / name).write_text(spoil(text))
    with pytest.raises(InputError, match=rf"(?s)seem to be in {name}.*{cause}.*train: "):
        read(tmp_path)


@pytest.mark.parametrize("content", [["oak", "birch"], {"0": "oak", "1": "birch"}, {"a": {"b": 1}}])
def test_json_that_labels_no_images_leaves_the_folders_as_classes(content, tmp_path):
    save(tmp_path, ROWS, "{label}/{n}.png")
    (tmp_path / "labels.json").write_text(json.dumps(content))
    assert labelled(read(tmp_path)[0].train) == expected(ROWS)


def test_a_stated_folder_is_told_of_the_labels_beside_it(tmp_path):
    coco(tmp_path, ROWS)
    splits, said = read({"data": {"train": str(tmp_path / "images")}})
    assert splits.train.classes == ("north", "south")
    assert "If annotations.json has them" in said


def test_a_sweep_file_may_be_json(tmp_path):
    save(tmp_path, ROWS, "all/{label}/{n}.png")
    (tmp_path / "sweep.json").write_text(json.dumps({"data": {"train": "all", "folds": 2}}))
    assert read(tmp_path / "sweep.json")[0].folds == 2


def test_a_placeholder_that_training_keeps_by_name_is_a_class_in_every_set(tmp_path):
    rows = ROWS.replace("oak", "Skip")
    save(tmp_path / "a", rows[9:], "{label}/{n}.png")
    save(tmp_path / "b", rows[:9], "{label}/{n}.png")
    train = {"path": "a", "class_map": {"skip": "Skip"}}
    splits, _ = read({"data": {"root": str(tmp_path), "train": train, "test": "b"}})
    assert labelled(splits.test) == expected(rows[:9])
