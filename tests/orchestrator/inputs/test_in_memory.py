"""Sweeps given as mappings, with DataFrames and datasets as sources."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from adaptation import InputError
from orchestrator.inputs.splits import read_splits
from orchestrator.spec.reader import read_sweep
from tests.support import frame_of, pictures, tiny_sweep, write_sweep


def splits(**data):
    return read_splits(read_sweep({"backbone": "resnet18", "data": data}).data, 32)


def keys(found):
    return [part.step.key for _, part in found.with_roles]


def content(part):
    pixels = np.concatenate(list(part.listing.decoded(part.side)))
    return sorted(zip(part.listing.table.label, map(np.ndarray.tobytes, pixels), strict=True))


def test_a_mapping_of_python_values_reads_as_the_file_does(data, tmp_path):
    ood = {"path": "shift", "class_map": {1: 2}}
    file = write_sweep(
        tmp_path / "sweep.yaml",
        data,
        data={"ood": [ood]},
        grid={"seeds": [0, 1]},
        lp={"lr": [1, 10]},
    )
    given = tiny_sweep(
        data,
        data={"root": data, "train": Path("train"), "ood": ood},
        grid={"seeds": range(2)},
        lp={"lr": np.logspace(0, 1, 2), "epochs": np.int64(10), "nesterov": True},
    )
    assert read_sweep(given) == read_sweep(file)
    assert given["data"]["ood"] is ood


def test_a_dataframe_gives_the_steps_of_the_folder_that_it_lists(data, monkeypatch):
    monkeypatch.chdir(data)
    frame = frame_of(Path("train")).sample(frac=1, random_state=0)
    frame = frame.astype({"label": "category"}).rename(columns={"path": "Path"})
    frame = frame.assign(boxes=[[1, 2]] * len(frame)).set_axis([7] * len(frame))
    before = frame.copy()
    found = splits(train=frame, ood=[frame_of(data / "shift"), frame_of(data / "test")])
    assert keys(found) == keys(splits(train="train", ood=["shift", "test"]))
    assert [part.name for part in found.ood] == ["ood-1", "ood-2"]
    assert frame.equals(before)


def test_a_dataframe_takes_a_sources_keys_and_a_tables_columns(data):
    frame = frame_of(data / "train").assign(split=["fit", "fit", "held"] * 20)
    frame["group"] = np.arange(60) // 2
    found = splits(
        train={"path": frame, "split": "fit"},
        test={"path": frame, "split": "held", "class_map": {"c": None}},
    )
    assert len(found.test.listing) == 13
    assert found.test.dropped == 7
    assert set(found.train.listing.table.group).isdisjoint(found.test.listing.table.group)


@pytest.mark.parametrize(
    "transform", [None, transforms.ToTensor(), transforms.PILToTensor(), np.asarray]
)
def test_a_torchvision_dataset_gives_the_pixels_and_class_names_of_its_folder(data, transform):
    found = splits(train=data / "train", test=ImageFolder(data / "test", transform))
    assert content(found.test) == content(splits(train=data / "train", test=data / "test").test)


def test_a_datasets_keys_follow_its_content_and_its_copies_are_noticed(data):
    whole = ImageFolder(data / "train")
    assert keys(splits(train=whole)) == keys(splits(train=Subset(whole, range(59, -1, -1))))
    found = splits(train={"dataset": whole, "limit": 60}, test=Subset(whole, [0, 20, 40]))
    assert found.train.classes == ("a", "b", "c")
    assert "that data.test repeats" in found.notes[0]


def test_numbers_are_class_names_where_the_dataset_has_none_and_anomalies_need_no_label():
    grey = TensorDataset(pictures(30)[:, :1], torch.arange(30) % 2)
    found = splits(train=grey, anomalies=pictures(4, seed=1))
    assert found.train.classes == ("0", "1")
    assert len(found.anomalies[0].listing) == 4


BLANK = Image.new("RGB", (8, 8))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pd.DataFrame({"file": ["a.png"]}), 'no column "path"'),
        (pd.DataFrame(columns=["path", "label"]), "has no rows"),
        (pd.DataFrame({"path": ["a", "b"], "label": ["x", None]}), "label is empty on row 1"),
        (
            pd.DataFrame({"path": ["gone.png"], "label": ["x"]}),
            'is found for 1 name, such as "gone.png"',
        ),
        (iter([]), "list_iterator is no source"),
        ([], "the dataset is empty"),
        ([{"image": BLANK, "label": 0}], "item 0: it holds a dict"),
        ([(BLANK, 0), (BLANK, [0, 1])], "item 1: its label is [0, 1]"),
        ([(torch.linspace(-2, 2, 192).view(3, 8, 8), 0)], "Take Normalize out"),
        ([(np.zeros(64), 0)], "shape (64,) is not an image"),
        (Subset([], [3]), "item 0: reading it raised IndexError"),
        ({"dataset": [(BLANK, 0)], "split": "train"}, "has no splits"),
    ],
)
def test_a_source_that_cannot_be_used_is_refused_with_its_place_and_cause(source, message):
    with pytest.raises(InputError, match=f"(?s)^data.train: .*{re.escape(message)}"):
        splits(train=source)


def test_a_dataset_with_a_random_transform_is_refused(data):
    torch.manual_seed(0)
    with pytest.raises(InputError, match="Take the random transforms out"):
        splits(train=ImageFolder(data / "train", transforms.RandomHorizontalFlip()))
