"""Run a sweep on the cluster that this file is sent to. It takes the arguments of `run`:

ray submit --tmux CLUSTER.yaml sweeps/submit.py -- sweeps/quickstart.yaml --out s3://BUCKET/run
"""

import sys

from orchestrator.cli import app

sys.argv[1:] = ["run", "--address", "auto", *sys.argv[1:]]
app(prog_name="adaptsweep")
