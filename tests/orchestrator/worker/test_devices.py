import sys

import pytest

from adaptation.keys import Step
from tests.support import SWEEPS, process


def kinds(base):
    """Those of the product's own steps."""
    own = not base.__module__.startswith("tests")
    found = {base.kind} if own and "kind" in vars(base) else set()
    return found.union(*map(kinds, base.__subclasses__()))


@pytest.mark.slow
def test_every_kind_of_step_runs_on_another_device_and_checkpoints_cross_over(data, tmp_path):
    line = [sys.executable, "-m", "tests.orchestrator.worker.on_standin", data, tmp_path]
    finished = process(*line, cwd=SWEEPS.parent)
    assert kinds(Step) - set(finished.stdout.split()) == {"fold", "subset"}  # Views never run.
