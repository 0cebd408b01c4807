import os
import subprocess
import sys

from orchestrator.worker.scratch import Scratch, clear_stale

HOLD = """
from orchestrator.worker.scratch import Scratch
(scratch := Scratch("theirs")).hold()
input("held\\n")
"""


def test_a_folder_is_cleared_only_once_its_users_are_dead_and_never_if_it_is_not_ours(tmp_path):
    (users := tmp_path / "adaptsweep-20260101").mkdir()
    (users / "notes.lock").touch()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    line = [sys.executable, "-c", HOLD]
    workers = [subprocess.Popen(line, env=environment, **pipes) for _ in "ab"]
    assert all(worker.stdout.readline() for worker in workers)
    for worker in workers:
        clear_stale(tmp_path)
        assert Scratch("theirs", tmp_path).folder.exists()
        worker.kill()
        worker.communicate()
    (ours := Scratch("ours", tmp_path)).hold()
    assert set(tmp_path.iterdir()) == {users, ours.folder}
    ours.remove()
    assert list(tmp_path.rglob("*")) == [users, users / "notes.lock"]


def test_scratch_needs_no_user_id(monkeypatch, tmp_path):
    monkeypatch.delattr(os, "getuid")
    assert Scratch("a", tmp_path).folder != Scratch("b", tmp_path).folder
