"""The batch script under Slurm itself."""

import pytest

from orchestrator.store.location import Location
from orchestrator.store.store import Store
from tests.orchestrator.execution.faults import assert_unharmed
from tests.support import SWEEPS, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.services]

# Nothing enforces what a job is granted here, as at many sites.
CONFIG = """
ClusterName=test
SlurmctldHost=head
SlurmUser=sweeper
AuthInfo=socket=/run/munge.socket,cred_expire=5
StateSaveLocation=/tmp/slurmctld
SlurmdSpoolDir=/tmp/slurmd
SlurmctldPidFile=/tmp/slurmctld.pid
SlurmdPidFile=/tmp/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
MpiDefault=none
MailProg=/bin/true
NodeName=head,worker CPUs=8 RealMemory=16000
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture
def slurm(hosts):
    (hosts.folder / "slurm.conf").write_text(CONFIG)
    (hosts.folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1")  # v2 would need systemd.
    hosts.let_ray_off_loopback()
    hosts.variables["SLURM_CONF"] = str(hosts.folder / "slurm.conf")
    hosts.run(
        "mungekey --keyfile=/run/munge.key; munged --force --key-file=/run/munge.key "
        "--socket=/run/munge.socket --pid-file=/run/munge.pid --log-file=/run/munge.log "
        "--seed-file=/run/munge.seed"
    )
    hosts.start("slurmctld -D")
    for host in ("head", "worker"):
        hosts.run("mkdir /tmp/slurmd", host)
        hosts.start("slurmd -D", host)
    wait_for(
        lambda: hosts.run("sinfo --noheader --format=%D%t || true").strip() == "2idle", 30, 0.5
    )
    return hosts


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_job_keeps_to_its_grant_is_requeued_at_the_time_limit_and_finishes(
    nodes, slurm, unbroken, gate, tmp_path
):
    out, grant = tmp_path / "out", f"--nodes={nodes} --cpus-per-task=1 --mem=4G --time=30"
    job = slurm.run(
        f"sbatch --parsable {grant} {SWEEPS}/slurm.sh {unbroken.file} --out {out}"
    ).strip()

    def state():
        fields = slurm.run(f"scontrol show job {job}").split()
        return dict(field.split("=", 1) for field in fields if "=" in field)

    wait_for(gate.nodes)
    before = Store(Location(str(out))).records()
    slurm.run(f"scontrol update job {job} TimeLimit=3")  # Its warning is now due.
    wait_for(lambda: state()["Restarts"] == "1", pause=0.5)
    slurm.run(f"scontrol update job {job} TimeLimit=30")
    assert any(out.glob("store/checkpoints/finetune*"))
    gate.open()
    wait_for(lambda: state()["JobState"] in ("COMPLETED", "FAILED"), pause=1)

    said = (tmp_path / f"slurm-{job}.out").read_text()
    assert (state()["JobState"], state()["Restarts"]) == ("COMPLETED", "1"), said
    assert said.count(f"up to {nodes} run at once") == 2
    for host in ("head", "worker"):
        slurm.run(f"test ! -e /tmp/ray-job-{job}", host)
    assert_unharmed(out, unbroken.out, before)
