#!/bin/bash
#SBATCH --job-name=embed
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
#
# Runs bert_dist until its output is complete, through pre-emptions and time limits:
#
#   sbatch --nodes=4 --ntasks-per-node=8 --gpus-per-node=8 --cpus-per-task=8 examples/embed.sbatch \
#       build/bert_dist embed --model NAME --input corpus/ --output vectors/
#
# A pre-empted job is requeued by Slurm. Two minutes before the time limit, this script has the ranks finish the chunks
# in hand, and requeues itself, after GRACE seconds at the latest. Either way the next run continues.
# To launch with mpirun, set LAUNCHER=mpirun.

export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}
${LAUNCHER:-srun --mpi=pmix} "$@" &
job=$!

requeue() { scontrol requeue "$SLURM_JOB_ID"; }
timer=
trap 'kill -USR1 $job; { sleep "${GRACE:-90}" && requeue; } & timer=$!' USR1
# A signal interrupts `wait`.
while wait $job; status=$?; kill -0 $job 2>/dev/null; do :; done

if [[ $timer ]]; then
  kill $timer
  ((status == 0)) || requeue
fi
exit $status
