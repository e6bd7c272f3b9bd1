#!/bin/bash
# A campaign on a Ray cluster that lives as long as the job.
#
#   sbatch docs/campaign.sbatch campaign targets/* --model anthropic/NAME --max-hours 7 --max-dollars 200
#   sbatch docs/campaign.sbatch resume runs/20270101-220000-campaign
#
# Submit it from a folder on the shared file system, with Ratchet's environment active and the model's key exported.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --time=08:00:00
#SBATCH --no-kill
#SBATCH --signal=B:TERM@120
set -euo pipefail

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off
if [[ -n ${ROCR_VISIBLE_DEVICES:-} ]]; then # Ray refuses the variable that Slurm sets for AMD GPUs, if it is alone
    HIP_VISIBLE_DEVICES=$(seq -s, 0 $((SLURM_GPUS_ON_NODE - 1)))
    export HIP_VISIBLE_DEVICES
fi

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address=${nodes[0]}:6379 # this script runs on the first node
start() { srun --nodes=1 --ntasks=1 --nodelist="$1" ray start --block --num-gpus="$SLURM_GPUS_ON_NODE" "${@:2}" & }

start "${nodes[0]}" --head --port=6379 --include-dashboard=false
timeout 300 bash -c "until ray status --address $address &>/dev/null; do sleep 2; done"
for node in "${nodes[@]:1}"; do
    start "$node" --address="$address"
done

# With exec, Slurm's warning two minutes before the time limit reaches Ratchet, which stops cleanly.
exec ratchet "$@" --ray-address "$address"
