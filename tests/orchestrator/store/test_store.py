import os
import time
from pathlib import Path

import numpy as np
import pytest

from adaptation import InputError
from orchestrator.planning.generated_sets import Noise
from orchestrator.planning.steps import Hardware
from orchestrator.store.attempt import Attempt, Checkpoint
from orchestrator.store.location import Location
from orchestrator.store.store import Damaged, Store

STEP = Noise("gaussian", 5, 8)


@pytest.fixture
def store(tmp_path):
    return Store.create(Location(str(tmp_path / "out")), ["results.parquet"])


def stored(store):
    with Attempt(store, STEP) as attempt:
        attempt.write_array("rows", 5, [np.ones((2, 3)), np.zeros((3, 3))])
        record = attempt.commit(status="complete")
    return record, store.location.folder / "store/steps" / record.folder / "rows.npy"


def test_a_record_stands_with_its_files(store):
    record, file = stored(store)
    assert np.load(file).sum(axis=1).tolist() == [3, 3, 0, 0, 0]
    assert store.recover() == {STEP.key: record}


@pytest.mark.parametrize("spoil", [lambda old: old[:-8], lambda old: old[:-1] + b"?"])
def test_a_truncated_or_altered_file_is_never_read_and_voids_its_record(store, spoil):
    record, file = stored(store)
    file.write_bytes(spoil(file.read_bytes()))
    os.utime(file, (time.time() + 5,) * 2)
    with pytest.raises(Damaged):
        store.read(record, "rows.npy")
    assert store.recover() == {}
    assert not file.exists()


def test_an_attempt_that_runs_out_of_disk_leaves_nothing(store):
    def too_much():
        yield b"does not"
        Path("/dev/full").write_bytes(b"fit")

    with pytest.raises(OSError, match="No space"), Attempt(store, STEP) as attempt:
        attempt.write("first", [b"fits"])
        (folder,) = (store.location.folder / "store/steps").glob("noise-*")
        attempt.write("second", too_much())
    assert not store.records()
    assert not folder.exists()


def test_a_damaged_checkpoint_is_ignored(store):
    checkpoint = Checkpoint(store, "step-1", seconds=60)
    checkpoint.save(b"state")
    assert checkpoint.load() == b"state"
    assert not checkpoint.due()
    file = store.location.folder / "store/checkpoints/step-1"
    file.write_bytes(file.read_bytes()[:-1])
    assert checkpoint.load() is None


def test_a_newer_format_is_refused_by_name(store):
    store.location.write("store/format.json", b'{"format": 4}')
    with pytest.raises(InputError, match="store format 4"):
        Store.create(store.location, [])


def test_someone_elses_files_are_not_overwritten(tmp_path):
    (tmp_path / "results.parquet").touch()
    with pytest.raises(InputError, match="no sweep wrote"):
        Store.create(Location(str(tmp_path)), ["results.parquet"])


def test_a_location_prints_without_credentials():
    location = Location("s3://key:hunter2@bucket/x?endpoint_override=127.0.0.1:1&region=us-east-1")
    assert "hunter2" not in str(location)
    assert location.show("a") == "s3://***@bucket/x/a"


@pytest.mark.parametrize("notice", [Store.recover, lambda store: store.invalidate(STEP.key)])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda old: old[:40],
        lambda old: b"",
        lambda old: b"\xff" + old,
        lambda old: old.replace(b'"complete"', b'"archived"'),
        lambda old: old.replace(b'"folder"', b'"directory"'),
    ],
)
def test_work_whose_record_cannot_be_understood_is_set_aside_and_named(store, spoil, notice):
    _, file = stored(store)
    rows, record = file.read_bytes(), store.location.folder / f"store/records/{STEP.key}.json"
    record.write_bytes(spoilt := spoil(record.read_bytes()))
    with pytest.warns(UserWarning, match=f"{STEP.key} cannot be understood.*set-aside"):
        notice(store)
    redone, _ = stored(store)
    assert store.recover() == {STEP.key: redone}
    aside = [file for file in store.location.folder.glob("store/set-aside/**/*") if file.is_file()]
    assert {file.read_bytes() for file in aside} == {rows, spoilt}


def test_a_record_counts_the_time_before_each_checkpoint_that_it_resumed_from(store):
    Checkpoint(store, STEP.key, 0).save(b"first")
    store.location.write(f"store/checkpoints/{STEP.key}.seconds", b"1000")
    second = Checkpoint(store, STEP.key, 0)
    second.load()
    second.save(b"second")
    third = Checkpoint(store, STEP.key, 0)
    assert third.load() == b"second"
    assert third.earlier_seconds > 1000
    third.remove()
    assert list(store.location.files("store/checkpoints")) == [".keep"]


def test_a_checkpoint_without_its_time_still_resumes(store):
    Checkpoint(store, STEP.key, 0).save(b"state")
    store.location.remove(f"store/checkpoints/{STEP.key}.seconds")
    assert Checkpoint(store, STEP.key, 0).load() == b"state"


def test_recovering_deletes_no_folder_of_the_users(store):
    store.location.write("store/steps/mine/notes.npy", b"mine")
    store.recover()
    assert store.location.read("store/steps/mine/notes.npy") == b"mine"


def test_a_steps_files_reach_the_disk_before_its_record(store, monkeypatch):
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.append(os.path.realpath(f"/proc/self/fd/{fd}"))
    )
    with Attempt(store, Hardware()) as attempt:
        attempt.write("a.npy", [b"1"])
        attempt.commit(status="complete")
    file, folder, _, record, records, _ = map(Path, synced)
    assert (file.name[:5], file.parent) == ("a.npy", folder)
    assert (record.parent, records.name) == (records, "records")
