"""S3, `ray submit` and `ray job submit`. These need root, sshd, rsync and rclone."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
import yaml

from orchestrator.store.lease import holder, leased
from orchestrator.store.location import Location
from orchestrator.store.store import Store
from tests.support import (
    ADAPTSWEEP,
    OFFLINE,
    SWEEPS,
    cli,
    process,
    save_random_weights,
    table,
    wait_for,
    write_sweep,
)

SECRET = "testsecretkey"


@pytest.mark.parametrize("name", ["cluster-aws", "cluster-local"])
def test_cluster_files_fit_rays_schema(name):
    import jsonschema
    import ray.autoscaler

    schema = json.loads(Path(ray.autoscaler.__file__).with_name("ray-schema.json").read_bytes())
    config = yaml.safe_load((SWEEPS / f"{name}.yaml").read_bytes())
    assert not list(jsonschema.Draft7Validator(schema).iter_errors(config))


@pytest.fixture
def s3(tmp_path, monkeypatch):
    """(the query of a URI, the folder that the server keeps its bucket in)"""
    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
    monkeypatch.setenv("AWS_RESPONSE_CHECKSUM_VALIDATION", "when_required")
    (bucket := tmp_path / "s3/bucket").mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    line = ["rclone", "serve", "s3", f"--addr=127.0.0.1:{port}", f"--auth-key=testkey,{SECRET}"]
    with subprocess.Popen([*line, bucket.parent], stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(listening, 30)
            yield f"endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1", bucket
        finally:
            server.kill()


@pytest.mark.slow
def test_a_sweep_runs_with_its_output_on_s3(s3, data, tmp_path):
    query, bucket = s3
    save_random_weights("resnet18", weights := tmp_path / "resnet18.safetensors")
    changes = {"grid": {"protocols": ["LP", "FT"]}, "resources": {"checkpoint_seconds": 0}}
    file = write_sweep(tmp_path / "s.yaml", data, "resnet18", **changes)
    out, sizes = f"s3://testkey:{SECRET}@bucket/run?{query}", [0]

    def finished():
        for checkpoint in bucket.glob("run/store/checkpoints/finetune*"):
            with suppress(FileNotFoundError):
                sizes.append(checkpoint.stat().st_size)
        return driver.poll() is not None

    with (tmp_path / "log").open("w") as log:
        driver = subprocess.Popen([*ADAPTSWEEP, "run", file, "--out", out], stdout=log, stderr=log)
        wait_for(finished)
    assert driver.returncode == 0, (tmp_path / "log").read_text()
    assert max(sizes) > weights.stat().st_size > 40e6  # Uploads go in parts of 10 MB.

    results = pd.read_parquet(f"s3://testkey:{SECRET}@bucket/run/results.parquet?{query}")
    assert list(results.status) == ["complete"] * 2
    assert results.id_accuracy.notna().all()
    exporting = ["export", out, "FT", "--to", tmp_path / "model"]
    for arguments in (
        ["status", out],
        ["pareto", out],
        ["report", out],
        exporting,
        ["mistakes", out],
        ["clean", out, "--keep", "recommended"],
        ["run", file, "--out", out],
    ):
        assert SECRET not in cli(*arguments).output
    assert len(list(bucket.rglob("model.safetensors"))) + len(list(bucket.rglob("head.*"))) == 1
    written = [tmp_path / "log", *filter(Path.is_file, bucket.rglob("*"))]
    assert not any(SECRET.encode() in file.read_bytes() for file in written)


@pytest.mark.slow
def test_work_whose_record_cannot_be_understood_is_set_aside_on_s3_too(s3):
    query, bucket = s3
    store = Store.create(Location(f"s3://testkey:{SECRET}@bucket/run?{query}"), [])
    store.location.write("store/steps/probe-1.a/head.safetensors", b"trained")
    store.location.write("store/records/probe-1.json", b"{")
    with pytest.warns(UserWarning, match="probe-1 cannot be understood"):
        assert store.recover() == {}
    kept = [file for file in bucket.glob("run/store/**/*.*") if file.suffix == ".safetensors"]
    assert [(file.parts[-5], file.read_bytes()) for file in kept] == [("set-aside", b"trained")]


@pytest.mark.slow
def test_a_lease_on_s3_holds_by_the_servers_clock_and_is_seldom_written(s3):
    query, bucket = s3
    location = Store.create(Location(f"s3://testkey:{SECRET}@bucket/run?{query}"), []).location
    with leased(location, list):
        first = holder(location)
        time.sleep(3)
        assert holder(location) == first
        assert 2 <= location.age("store/lease.json") < 60
    assert holder(location) is None
    assert not any(bucket.rglob("lease*"))


SUBMISSIONS = """
set -ex
mount -t tmpfs none /run && mkdir /run/sshd
mount --bind passwd /etc/passwd
ip link set lo up
ssh-keygen -qN '' -t ed25519 -f host_key
ssh-keygen -qN '' -t ed25519 -f user_key
/usr/sbin/sshd -f /dev/null -h $PWD/host_key -o ListenAddress=127.0.0.1 -o StrictModes=no \\
    -o AuthorizedKeysFile=$PWD/user_key.pub -o PasswordAuthentication=no
. home/.bashrc
ray up -y --no-config-cache cluster.yaml
ray submit cluster.yaml sweeps/submit.py -- sweeps/tiny.yaml --out $PWD/submitted
job="ray job submit --address http://127.0.0.1:8265 --working-dir sweeps --"
$job adaptsweep run tiny.yaml --out $PWD/job
if $job adaptsweep run tiny.yaml > refused.log 2>&1; then exit 1; fi
"""


@pytest.mark.slow
def test_ray_submit_and_ray_job_submit_each_complete_a_sweep(data, tmp_path):
    """In private network, mount and process namespaces, which end with the script."""
    (home := tmp_path / "home").mkdir()
    shutil.copytree(SWEEPS, tmp_path / "sweeps")
    write_sweep(tmp_path / "sweeps/tiny.yaml", data, grid={"protocols": ["LP+FT"]})
    variables = OFFLINE | {
        "HOME": home,
        "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
        "ADAPTSWEEP_CACHE": os.environ["ADAPTSWEEP_CACHE"],
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
    }
    (home / ".bashrc").write_text("".join(f"export {k}={v}\n" for k, v in variables.items()))
    user = f"sweeper:*:0:0::{home}:/bin/bash\n"
    (tmp_path / "passwd").write_text(user + Path("/etc/passwd").read_text())
    config = yaml.safe_load((SWEEPS / "cluster-local.yaml").read_bytes()) | {
        "cluster_name": f"test-{secrets.token_hex(4)}",
        "provider": {"type": "local", "head_ip": "127.0.0.1", "worker_ips": []},
        "auth": {"ssh_user": "sweeper", "ssh_private_key": str(tmp_path / "user_key")},
        "file_mounts": {"~/sweeps": "sweeps"},
        "setup_commands": [],
    }
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(config))
    namespaces = ["unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]
    process(*namespaces, "bash", "-c", SUBMISSIONS, cwd=tmp_path)
    for out in ("submitted", "job"):
        assert list(table(tmp_path / out, "results").status) == ["complete"]
    assert "is a temporary folder" in (tmp_path / "refused.log").read_text()
