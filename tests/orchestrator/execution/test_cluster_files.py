"""The files in `sweeps/` that describe clusters, as far as they can be checked without one."""

import json
import shlex
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import SWEEPS, cli_json

LINES = (SWEEPS / "constraints.txt").read_text().splitlines()
PINS = dict(line.split("==") for line in LINES if not line.startswith("#"))
PROJECT = tomllib.loads((SWEEPS.parent / "pyproject.toml").read_text())["project"]
JOB = yaml.safe_load((SWEEPS / "rayjob.yaml").read_bytes())["spec"]


@pytest.mark.parametrize("name", ["cluster-aws", "cluster-local"])
def test_cluster_files_fit_rays_schema(name):
    import jsonschema
    import ray.autoscaler

    schema = json.loads(Path(ray.autoscaler.__file__).with_name("ray-schema.json").read_bytes())
    config = yaml.safe_load((SWEEPS / f"{name}.yaml").read_bytes())
    assert not list(jsonschema.Draft7Validator(schema).iter_errors(config))


def test_every_dependency_is_pinned_to_a_version_that_the_project_allows():
    for needed in map(
        Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"]["mlflow"]
    ):
        assert PINS[canonicalize_name(needed.name)] in needed.specifier


def test_the_kubernetes_job_names_the_pinned_ray():
    assert JOB["rayClusterSpec"]["rayVersion"] == PINS["ray"]


def test_the_kubernetes_jobs_options_are_accepted(data, tmp_path):
    _, _, _, _, _, *options = shlex.split(JOB["entrypoint"])
    backbone = f"backbone={{name: test_resnet, weights: {data}/test_resnet.safetensors}}"
    assert cli_json("check", data / "train", *options, "--set", backbone, "--out", tmp_path)["sets"]
