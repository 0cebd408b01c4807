import io
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from adaptation import InputError
from orchestrator.inputs.audit import audit
from orchestrator.inputs.contact_sheet import contact_sheet
from orchestrator.inputs.splits import read_splits
from orchestrator.spec.data import Data
from orchestrator.spec.reader import read_sweep
from tests.support import cli, frame_of, picture, refusal, write_classes, write_sweep


def splits(root, image_size=64, **keys):
    return read_splits(
        Data(root=str(root), **{"train": "train", "validation": 0.15} | keys), image_size
    )


def test_the_limit_comes_first_and_the_splits_are_fractions_of_it(data):
    found = splits(data, train={"path": "train", "limit": 40})
    assert [len(split.listing) for _, split in found.with_roles] == [26, 6, 8]
    assert not audit(found)


def test_splits_and_keys_follow_content_not_file_names(data, own_data):
    for file in list((own_data / "train").rglob("*.png")):
        file.rename(file.with_name(f"renamed {99 - int(file.stem)}.png"))
    assert splits(own_data).test.step.key == splits(data).test.step.key
    assert splits(data, seed=1).test.step.key != splits(data).test.step.key


def test_every_set_is_stored_as_the_training_images_unless_an_ood_set_states_a_size(data):
    own = {"path": "shift", "name": "own", "stored_size": 48}
    found = splits(data, ood=["shift", own], anomalies=["shift"])
    assert [split.side for _, split in found.with_roles] == [32, 32, 32, 32, 48, 32]
    assert splits(data, image_size=16).train.side == 16


def test_classes_match_by_name_and_a_stranger_is_refused_with_the_map_to_write(own_data):
    write_classes(own_data / "shift", ["d"], 2)
    with pytest.raises(InputError, match=r'data.ood\[0\].*"d"(.|\n)*class_map: {"d": null}'):
        splits(own_data, ood=["shift"])
    (ood,) = splits(own_data, ood=[{"path": "shift", "class_map": {"d": None}}]).ood
    assert set(ood.labels) == {1, 2}
    assert ood.dropped == 2


def test_spellings_of_a_class_are_one_class_and_names_stay_text(tmp_path):
    write_classes(tmp_path / "train", ["Dog", "no", "01", "NA"], 8)
    write_classes(tmp_path / "test", ["dog"], 2, seed=1)
    found = splits(tmp_path, test="test")
    assert found.train.classes == ("01", "Dog", "NA", "no")
    assert list(found.test.labels) == [1, 1]


def test_every_unreadable_file_is_named_before_anything_is_written(own_data, tmp_path):
    half = own_data / "train/a/half.jpg"
    Image.fromarray(picture(np.random.default_rng(0), 200)).save(half)
    half.write_bytes(half.read_bytes()[: half.stat().st_size // 2])
    (own_data / "train/b/empty.png").touch()
    (own_data / "test/c/scan.dcm").write_bytes(bytes(128) + b"DICM" + bytes(64))
    said = refusal("run", write_sweep(tmp_path / "s.yaml", own_data), "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert all(name in said for name in ("s.yaml", "half.jpg", "empty.png", "scan.dcm"))


def test_check_draws_the_augmentations_in_use_and_writes_nothing_among_the_data(own_data, tmp_path):
    before = set(own_data.rglob("*"))
    changes = {
        "data": {"corruptions": {}, "group_copies": False},
        "grid": {"augmentations": "mixup"},
    }
    cli("check", write_sweep(tmp_path / "s.yaml", own_data, **changes), "--out", tmp_path)
    assert Image.open(tmp_path / "contact-sheet.png").height == 100 * (3 + 3 + 1 + 15)
    assert set(own_data.rglob("*")) == before


def test_output_never_goes_among_a_tables_images(own_data, tmp_path):
    frame_of(own_data / "train").to_csv(own_data / "t.csv")
    file = write_sweep(
        tmp_path / "s.yaml", own_data, data={"train": {"path": "t.csv", "images": "train"}}
    )
    assert "never written to" in refusal("run", file, "--out", own_data / "train/runs")


def test_output_never_goes_into_a_data_folder(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data)
    assert "never written to" in refusal("run", file, "--out", data / "train/runs")
    cli("init", data, "--to", data / "sweep.yaml", status=2)


def test_the_quickstarts_digits_need_no_download(tmp_path):
    found = splits(tmp_path, train={"dataset": "digits"}, ood=[{"dataset": "printed_digits"}])
    assert found.train.classes == tuple("0123456789")
    assert found.train.side == 32
    assert list(np.bincount(found.ood[0].labels)) == [30] * 10


def test_copies_of_an_image_under_different_groups_stay_together(own_data):
    rows = []
    for number, file in enumerate(sorted((own_data / "train").rglob("*.png"))):
        copy = shutil.copy(file, file.with_name(f"copy {file.name}"))
        rows += [(file, file.parent.name, f"p{number}"), (copy, file.parent.name, f"q{number}")]
    pd.DataFrame(rows, columns=["path", "label", "group"]).to_csv(own_data / "t.csv", index=False)
    found = splits(own_data, train="t.csv", group_copies=False)
    assert [len(split.listing) for _, split in found.with_roles] == [78, 18, 24]
    assert sum(split.listing.table.digest.nunique() for _, split in found.with_roles) == 60
    assert found.groups == 60


def test_the_contact_sheet_has_a_named_row_of_each_classs_images(tmp_path):
    colours = {"дуб": (200, 0, 0), "ель": (0, 0, 200)}
    for name, colour in colours.items():
        (tmp_path / name).mkdir()
        for number in range(5):
            Image.new("RGB", (16 + number, 16), colour).save(tmp_path / name / f"{number}.png")
    sweep = read_sweep({"data": {"train": str(tmp_path), "corruptions": None}})
    sheet = np.asarray(Image.open(io.BytesIO(contact_sheet(sweep, read_splits(sweep.data, 16)))))
    first, second = sheet[:96], sheet[100:196]
    assert [tuple(row[50, 200]) for row in (first, second)] == list(colours.values())
    assert not np.array_equal(first[:, :170], second[:, :170])  # Missing letters are all one box.
