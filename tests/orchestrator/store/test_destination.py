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
