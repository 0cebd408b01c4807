import sys

import pytest

from tests.support import process


def beside_a_namesake(code, folder, status=0):
    (folder / "evaluation.py").write_text("print('mine')")
    return process(sys.executable, "-c", code, cwd=folder, status=status)


@pytest.mark.parametrize(
    "code", ["import adaptsweep as a; a.recommend", "import orchestrator.driver"]
)
def test_a_users_evaluation_py_is_not_taken_for_our_package(code, tmp_path):
    assert beside_a_namesake(code, tmp_path).stdout == ""


def test_a_program_that_imported_its_own_is_told_to_rename_it(tmp_path):
    finished = beside_a_namesake("import evaluation, adaptsweep", tmp_path, status=1)
    assert f"{tmp_path}/evaluation.py" in finished.stderr
    assert "Rename it" in finished.stderr
