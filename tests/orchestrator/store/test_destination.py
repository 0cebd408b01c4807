import pytest

from adaptation import InputError
from orchestrator.spec.reader import read_sweep
from orchestrator.store.destination import output_location
from tests.support import SWEEPS


@pytest.mark.parametrize("out", [None, "out", "/srv/ray/session_2026-01-01_00/working_dir/out"])
def test_a_remote_run_into_a_temporary_folder_is_refused(out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sweep = read_sweep(SWEEPS / "quickstart.yaml")
    assert output_location(sweep, out).folder.is_absolute()
    with pytest.raises(InputError, match="temporary folder"):
        output_location(sweep, out, remote=True)


def usual_folder(name):
    sweep = read_sweep({"name": name, "backbone": "resnet18", "data": {"train": "train"}})
    return output_location(sweep, None).folder


def test_each_name_has_its_own_output_in_any_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["猫", "犬", "猫 v1", "犬 v1", "कि", "का", "🐈"]
    names += ["???", "..", "猫" * 90, "犬" * 90, "a b/c"]
    folders = list(map(usual_folder, names))
    for folder in folders:
        folder.mkdir(parents=True)
    assert sorted(folders) == sorted((tmp_path / "runs").iterdir())
    assert (folders[2].name, folders[-1].name) == ("猫-v1", "a-b-c")
    assert usual_folder("cafe\u0301") == usual_folder("caf\u00e9")
