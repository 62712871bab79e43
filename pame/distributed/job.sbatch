#!/bin/bash
@directives

cd @folder || exit
@environment
@setup

# SLURM signals the tasks before the time limit. They save, and exit with @saved.
# This shell has to outlive a signal, and passes on a USR1 that was sent to it alone.
trap 'scancel --signal=USR1 "$SLURM_JOB_ID"' USR1
trap : TERM
# The others get a minute after one task exits. Killed at once, they would hide its status with theirs.
srun --kill-on-bad-exit=0 --wait=60 --cpus-per-task=@cpus @command &
step=$!
until wait "$step"; status=$?; ! kill -0 "$step" 2>/dev/null; do :; done

if ((status == @saved)); then
  if ((${SLURM_RESTART_COUNT:-0} < @max_requeues)); then
    exec scontrol requeue "$SLURM_JOB_ID"
  fi
  echo "Not requeued: slurm.max_requeues is @max_requeues. Submit the same command to continue." >&2
fi
exit "$status"
