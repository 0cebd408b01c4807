from random import Random

import pandas as pd
import pytest

from orchestrator.inputs.splits import read_splits
from orchestrator.spec.reader import read_sweep
from tests.orchestrator.init.layouts import CLASSES, LAYOUTS, SIZES, write_layout
from tests.support import cli, cli_json, frame_of, refusal, write_classes


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_and_dialect_gives_the_same_classes_and_counts(layout, seed, data, tmp_path):
    write_layout(layout, tmp_path / "data", Random(f"{layout.__name__} {seed}"))
    cli("init", tmp_path / "data", "--to", file := tmp_path / "sweep.yaml")
    backbone = f"backbone={{name: test_resnet, weights: {data}/test_resnet.safetensors}}"
    quick = "--set", backbone, "--set", "data.corruptions=null"
    found = cli_json("check", file, "--out", tmp_path / "out", *quick)
    assert (found["classes"], found["sets"], found["warnings"]) == (CLASSES, SIZES, [])


@pytest.fixture
def init(tmp_path):
    """Gives the splits of the sweep that `init` wrote, and all that it said."""

    def run(given="data"):
        said = cli("init", tmp_path / given, "--to", tmp_path / "sweep.yaml").stderr
        return read_splits(read_sweep(tmp_path / "sweep.yaml").data, 32), said

    return run


def sizes(splits):
    return [len(split.listing) for _, split in splits.with_roles]


def write_kaggle(folder, test_names=range(4)):
    """Test images bear the same names as training images."""
    write_classes(folder, ["train_images"], 20)
    write_classes(folder, ["test_images"], len(test_names), seed=1)
    sample = pd.DataFrame({"id": test_names, "label": 0})
    sample.to_csv(folder / "sample_submission.csv", index=False)
    table = pd.DataFrame({"id": range(20), "label": [0, 1] * 10, "target": list("ab" * 10)})
    table.to_csv(folder / "train.csv", index=False)


@pytest.mark.parametrize("tested", [4, 20])
def test_kaggles_layout_is_read_from_its_table_and_the_rest_is_accounted_for(
    init, tested, tmp_path
):
    write_kaggle(tmp_path / "data", range(tested))
    found, said = init()
    assert found.train.classes == ("0", "1")
    assert sum(sizes(found)) == 20
    assert all("train_images" in image for image in found.train.listing.table.image)
    for fact in ("sample_submission.csv", f"{tested} images: test_images", "target: columns.label"):
        assert fact in said
    assert "# Left out sample_submission.csv" in (tmp_path / "sweep.yaml").read_text()


def test_a_table_may_be_given_by_itself(init, tmp_path):
    write_kaggle(tmp_path / "data")
    assert sum(sizes(init("data/train.csv")[0])) == 20


def test_without_its_table_kaggles_layout_has_no_classes_and_the_table_is_named(tmp_path):
    write_kaggle(tmp_path / "data")
    (tmp_path / "data/train.csv").rename(tmp_path / "data/train.xls")
    said = refusal("init", tmp_path / "data", "--to", tmp_path / "sweep.yaml")
    assert "no classes" in said
    assert "train.xls" in said


@pytest.mark.parametrize("labelled", ["train", "photos"])
def test_an_unlabelled_test_folder_is_left_out_with_a_note(init, labelled, tmp_path):
    write_classes(tmp_path / "data" / labelled, ["a", "b"], 10)
    write_classes(tmp_path / "data", ["test"], 3, seed=1)
    found, said = init()
    assert sizes(found) == [20]
    assert "test can go to `adaptsweep predict`" in said


@pytest.mark.parametrize(
    "folders", [["bus", "train"], ["bus/day1", "bus/day2", "train/day3", "train/day4"]]
)
def test_a_class_may_be_called_train(init, folders, tmp_path):
    write_classes(tmp_path / "data", folders, 10)
    found, said = init()
    assert found.train.classes == ("bus", "train")
    assert 'exclude: ["/train"]' in said


def test_folders_with_the_same_subfolders_are_domains_and_the_other_reading_is_named(
    init, tmp_path
):
    write_classes(tmp_path / "data/sketch", ["a", "b", "no"], 4, seed=1)
    write_classes(tmp_path / "data/photo", ["a", "b"], 10)
    found, said = init()
    assert sizes(found) == [20, 8]
    assert found.ood[0].name == "sketch"
    assert "If the outer folders are the classes" in said
    assert "no class no" in said


@pytest.mark.parametrize("mask", ["masks/{}.png", "images/{}_mask.png"])
def test_masks_are_left_out_and_a_class_called_mask_is_not(init, mask, tmp_path):
    for seed, name in enumerate(["mask", "no_mask"]):
        folder = write_classes(tmp_path / "data" / name, ["images"], 10, seed)
        for number in range(10):
            (path := folder / mask.format(number)).parent.mkdir(exist_ok=True)
            path.write_bytes((folder / f"images/{number}.png").read_bytes())
    found, said = init()
    assert found.train.classes == ("mask", "no_mask")
    assert sum(sizes(found)) == 20
    assert "left out 20 masks" in said


def test_a_table_of_a_few_images_does_not_displace_the_class_folders(init, tmp_path):
    write_classes(tmp_path / "data", ["a", "b"], 10)
    (tmp_path / "data/doubtful.csv").write_text("path,label\na/1.png,b\nb/1.png,a\n")
    found, said = init()
    assert sum(sizes(found)) == 20
    assert "Left out doubtful.csv" in said


@pytest.mark.parametrize(
    ("folders", "classes"), [(["oak", "pine"], ("oak", "pine")), (["tag1", "tag2"], ("x", "y"))]
)
def test_a_column_of_unknown_meaning_outweighs_batches_but_not_class_folders(
    init, folders, classes, tmp_path
):
    paths = frame_of(write_classes(tmp_path / "data", folders, 10)).path
    pd.DataFrame({"file": paths, "Art": ["x", "y"] * 10}).to_csv(tmp_path / "data/about.csv")
    found, said = init()
    assert found.train.classes == classes
    assert "about.csv" in said
    assert "data.train" in said


def test_names_that_repeat_in_several_folders_are_refused_as_ambiguous(tmp_path):
    frame = frame_of(write_classes(tmp_path / "data", ["a", "b"], 10))
    frame.assign(path=[path.name for path in frame.path]).to_csv(tmp_path / "data/labels.csv")
    assert "ambiguous" in refusal("init", tmp_path / "data", "--to", tmp_path / "sweep.yaml")


def test_a_flag_may_say_which_rows_are_held_out(init, tmp_path):
    write_classes(tmp_path / "data", ["images"], 20)
    rows = {"fname": range(20), "labels": list("ab" * 10), "is_valid": [True] * 6 + [False] * 14}
    pd.DataFrame(rows).to_csv(tmp_path / "data/labels.csv", index=False)
    assert sizes(init()[0]) == [11, 6, 3]


@pytest.mark.parametrize(("folder", "tested"), [("", [60, 24]), ("train", [60])])
def test_init_finds_the_layout_and_overwrites_nothing(data, tmp_path, folder, tested):
    file = tmp_path / "sweep.yaml"
    cli("init", data / folder, "--to", file)
    found = read_splits(read_sweep(file).data, 64)
    assert found.train.classes == ("a", "b", "c")
    assert [len(split.listing) for split in found.main] == tested
    assert "exists" in refusal("init", data / folder, "--to", file)


def test_two_folders_called_train_give_two_names(tmp_path):
    for task in ("pets", "vehicles"):
        write_classes(tmp_path / task / "train", ["a", "b"], 8)
        cli("init", tmp_path / task / "train", "--to", tmp_path / f"{task}.yaml")
        assert read_sweep(tmp_path / f"{task}.yaml").name == f"{task}-train"


def test_init_quotes_an_odd_folder_name(tmp_path):
    folder = write_classes(tmp_path / 'no: "#1" {é}', ["a", "b"], 8)
    cli("init", folder, "--to", tmp_path / "sweep.yaml")
    assert read_sweep(tmp_path / "sweep.yaml").data.train.path == folder.name
