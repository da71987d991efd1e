#!/bin/bash
#SBATCH --job-name=manyvote
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
#
# One Ray cluster over the allocation, and one run on it. From an environment that has manyvote:
#
#   sbatch --nodes=4 infra/slurm/manyvote.sbatch job.yaml --out /shared/runs/first
#
# The arguments are those of `manyvote run`. After a time limit or preemption, the same command
# goes on from the stored samples. If a node other than the first fails, the rest take its work.
# If they are too few for the model, the job is queued again.
#
# One model over two nodes needs only its layout:
#
#   sbatch infra/slurm/manyvote.sbatch job.yaml workers.tensor_parallel_size=16 --out /shared/runs/b
set -euo pipefail

if (($# == 0)); then
    echo "Usage: sbatch manyvote.sbatch JOB [KEY=VALUE ...] --out SHARED_FOLDER" >&2
    exit 2
fi

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
port=${RAY_PORT:-6379}
address="$head:$port"

export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off VLLM_NO_USAGE_STATS=1 DO_NOT_TRACK=1
# NCCL pins memory for InfiniBand, and Slurm hands on the login node's small limit.
ulimit -l "$(ulimit -Hl)"
# Other users can reach these ports, and Ray runs whatever it is sent.
RAY_AUTH_TOKEN=$(python3 -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN

# A head that finds this file in its home folder does not probe for a cloud's metadata service.
# Workers get the real home folder back.
head_home=$(mktemp -d /tmp/manyvote.XXXXXX)
echo '{}' >"$head_home/ray_bootstrap_config.yaml"
export MANYVOTE_REAL_HOME=$HOME HF_HOME=${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}

steps=()
trap 'kill "${steps[@]}" 2>/dev/null || true; wait; rm -rf "$head_home"' EXIT

await_nodes() {
    timeout "${RAY_START_SECONDS:-300}" python3 - "$address" "$1" "${steps[@]}" <<'PYTHON'
import socket, sys, time

import psutil
import ray

address, count, *steps = sys.argv[1:]


def pause():
    time.sleep(0.5)
    if not all(psutil.pid_exists(int(step)) for step in steps):
        sys.exit(1)


while True:
    try:
        socket.create_connection(tuple(address.rsplit(":", 1)), timeout=5).close()
        break
    except OSError:
        pause()

ray.init(address, logging_level="ERROR")
while len(ray.nodes()) < int(count):
    pause()
PYTHON
}

give_up() {
    echo "Ray did not start on every node. Its messages are above." >&2
    exit 1
}

# A failed node does not come back, so a run that waits for one would hold the others for nothing.
requeue_when_stuck() {
    local looks=0 second listed
    while ((looks < 3)); do
        for ((second = 0; second < ${WATCH_SECONDS:-60}; second++)); do sleep 1; done
        listed=$(python3 -m manyvote jobs --address "$address" --json 2>/dev/null) || true
        if [[ $listed == *'"state": "waiting"'* ]]; then looks=$((looks + 1)); else looks=0; fi
    done
    echo "The nodes that are left cannot hold a worker." >&2
    if ((${SLURM_RESTART_COUNT:-0} < 10)); then
        scontrol requeue "$SLURM_JOB_ID"
    else
        scancel "$SLURM_JOB_ID"
    fi
}

# Slurm runs this script on the first node.
HOME=$head_home ray start --head --port="$port" --temp-dir="$head_home" --include-dashboard=false --block &
steps+=($!)
await_nodes 1 || give_up

if ((others = SLURM_JOB_NUM_NODES - 1)); then
    srun --nodes="$others" --ntasks="$others" --exclude="$head" --cpu-bind=none --no-kill --wait=0 \
        ray start --address="$address" --block &
    steps+=($!)
    await_nodes "$SLURM_JOB_NUM_NODES" || give_up
fi

requeue_when_stuck &
steps+=($!)
python3 -m manyvote.cluster.retry run "$@" --address "$address"
