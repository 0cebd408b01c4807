"""Run a sweep on the cluster that this file is sent to. It takes the arguments of `run`:

ray submit sweeps/cluster-aws.yaml sweeps/submit.py -- sweeps/paper.yaml --out s3://BUCKET/paper
"""

import sys

from orchestrator.cli import app

sys.argv[1:] = ["run", "--address", "auto", *sys.argv[1:]]
app(prog_name="adaptsweep")
