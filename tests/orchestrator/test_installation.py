import subprocess
import sys

import pytest


def beside_a_namesake(code, folder):
    (folder / "evaluation.py").write_text("print('mine')")
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    "code", ["import adaptsweep as a; a.recommend", "import orchestrator.driver"]
)
def test_a_users_evaluation_py_is_not_taken_for_our_package(code, tmp_path):
    finished = beside_a_namesake(code, tmp_path)
    assert (finished.returncode, finished.stdout) == (0, "")


def test_a_program_that_imported_its_own_is_told_to_rename_it(tmp_path):
    finished = beside_a_namesake("import evaluation, adaptsweep", tmp_path)
    assert f"{tmp_path}/evaluation.py" in finished.stderr and "Rename it" in finished.stderr
