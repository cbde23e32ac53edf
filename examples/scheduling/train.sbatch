#!/bin/bash
#SBATCH --job-name=finetune
#SBATCH --gres=gpu:8

output="$SCRATCH/runs/$SLURM_JOB_NAME-$SLURM_JOB_ID"
srun python train.py --output_dir "$output"
status=$?

# The training has ended, so a run that is unfinished now was killed. The job keeps the training's own status.
runbridge sync "$output" --to mlflow --tracking-uri https://mlflow.example.org \
    --stale-after 0 --tag "slurm.job=$SLURM_JOB_ID" || true
exit "$status"
