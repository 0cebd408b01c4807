#!/usr/bin/env bash
# sbatch sweeps/slurm.sh sweep.yaml --out /shared/run
# sbatch --nodes=4 --gpus-per-node=1 sweeps/slurm.sh sweep.yaml --out /shared/run
#
# It takes the arguments of `adaptsweep run`. Submit it from adaptsweep's own environment, which
# every node must see. Near the time limit it stops, and the job is queued again to go on.
#SBATCH --job-name=adaptsweep
#SBATCH --ntasks-per-node=1 --cpus-per-task=8 --mem=32G --time=4:00:00
#SBATCH --requeue --open-mode=append --signal=B:USR1@120
set -euo pipefail

# Runs `ray start` with what Slurm has granted on that node. Ray would take the whole machine.
sized_start='
import os, sys
from adaptation.machine import granted_gpus, usable_cpus
from orchestrator.execution.resources import memory_for_trials

size = {"num-cpus": usable_cpus(), "num-gpus": granted_gpus(), "memory": memory_for_trials()}
options = [f"--{name}={value}" for name, value in size.items() if value is not None]
os.execvp("ray", ["ray", "start", *options, *sys.argv[1:]])
'

start_ray() { # NODE, then arguments of `ray start`.
    srun --overlap --nodes=1 --ntasks=1 --nodelist="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        python -Pc "$sized_start" --block --object-store-memory=134217728 \
        --dashboard-agent-listen-port=0 "${@:2}" >/dev/null &
    rays+=($!)
}

await_nodes() { # COUNT
    timeout 600 python -P - "$address" "$1" <<'PYTHON'
import sys, time, ray

ray.init(sys.argv[1], logging_level="ERROR")
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
PYTHON
}

end_cluster() { # Not by `ray stop`, which would end any other Ray on these nodes.
    if ((${#rays[@]})); then
        kill "${rays[@]}" 2>/dev/null || true
        wait "${rays[@]}" || true
        srun --overlap rm -rf "$folder" || true
        rays=()
    fi
}

rays=()
trap end_cluster EXIT
if ((SLURM_JOB_NUM_NODES > 1)); then
    mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
    port=$((20000 + SLURM_JOB_ID % 10000))
    address=${nodes[0]}:$port
    folder=/tmp/ray-job-$SLURM_JOB_ID # TMPDIR may be too long for Ray's sockets.
    RAY_AUTH_TOKEN=$(python -Pc 'import secrets; print(secrets.token_hex())')
    export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:none

    start_ray "${nodes[0]}" --head --port="$port" --temp-dir="$folder" --include-dashboard=false
    await_nodes 1
    for node in "${nodes[@]:1}"; do
        start_ray "$node" --address="$address"
    done
    await_nodes "${#nodes[@]}"
    set -- "$@" --address "$address"
fi

adaptsweep run "$@" &
driver=$!
out_of_time=false
trap 'out_of_time=true; kill "$driver" || true' USR1
status=0
wait "$driver" || status=$?
if $out_of_time; then
    # The signal cut that wait short. A sweep that was stopped ends with 130, or 143 if very early.
    wait "$driver" && status=0 || status=$?
    if ((status >= 128)); then
        end_cluster # Requeueing ends this script.
        scontrol requeue "$SLURM_JOB_ID"
        exit 0
    fi
fi
exit "$status"
