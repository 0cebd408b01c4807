import sys

from tests.support import process, write_sweep

# Ray's first node fails as it does when it times out.
IMPATIENT = """
import ray._private.node as node

def timed_out(*_, **__):
    raise Exception("The current node timed out during startup. This could happen because...")

node.Node.__init__ = timed_out
from orchestrator.cli import app
app()
"""


def test_a_ray_that_does_not_start_is_explained_in_a_sentence(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data)
    line = sys.executable, "-c", IMPATIENT, "run", file, "--out", tmp_path / "out"
    said = process(*line, status=1).stderr
    assert "Error: Ray did not start (The current node timed out during startup)" in said
    assert "Traceback" not in said
