#!/bin/bash
# Runs `faceshard build ARGUMENTS` on several nodes, and resumes if Slurm interrupts it. See docs/slurm.md.
#
#     sbatch --nodes=4 --cpus-per-task=32 --mem=64G --time=12:00:00 slurm/several-nodes.sh ARGUMENTS
#
#SBATCH --job-name=faceshard
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@60

# Slurm itself does not requeue a job at its time limit. "Incomplete" leaves a cancelled job alone.
trap '((${SLURM_RESTART_COUNT:-0} < 20)) && scontrol requeue Incomplete "$SLURM_JOB_ID"' USR1
# The build gets SIGTERM too, and Slurm would kill it in mid-step if this shell ended first.
trap : TERM

# This starts a private Ray on the nodes of the job, builds on it, and ends it.
python -P -m faceshard.pipeline.execute.slurm "$@" &

# A trapped signal ends a wait early. The last wait gives the build's status.
while [ -n "$(jobs -pr)" ]; do wait $!; done
wait $!
