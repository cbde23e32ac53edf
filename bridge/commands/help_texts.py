"""What `--help` prints above and below the options. A line with `\\b` keeps click from wrapping its paragraph."""

OVERVIEW = """\b
A first try:
  runbridge ui ./output
  runbridge sync ./output --to mlflow
  runbridge run --folder ./output --to mlflow -- python train.py

`runbridge sync --help` explains the options. Most can also stand in a file runbridge.toml in the current directory.

Exit status: 0 all is well; 1 a run failed or differs; 2 wrong usage, or no run found.
"""
SUMMARIES = {
    "sync": """Send the runs below PATH to a tracker.

Only what the tracker lacks is sent, and what the files now show as wrong is taken back. So it is safe to run at any
time, and again and again.""",
    "verify": """Check that a tracker has all that the folders hold.

It reads every point back, and names what is missing, changed or doubled. Give it the options that the sync had.""",
    "status": """Say which runs wait for a sync, fail, have died, or have lost their folders.

It changes nothing, and exits with 1 if a run is pending or failing. Give it the options that the sync has.""",
    "resend": """Send the runs below PATH clean, with this call's options, and retire the old ones.

What people added goes along. It also moves a run to another --experiment, and brings a deleted one back.""",
    "retract": """Delete the runs below PATH from the tracker, and keep them away.

No file is touched. Only `runbridge resend` sends them again.""",
    "inspect": """Show the runs below PATH, and send nothing.""",
    "diff": """Show what differs between two runs.

That is their params, versions, hardware, results and speed, and each array's partition and bytes per device. With
--report, a page also has their curves and layouts side by side.""",
    "export": """Write the runs below PATH as two tables: a row for each run, and one for each point.

Nothing is sampled, and secrets are redacted as for a tracker.""",
    "run": """Run any command as it is, record it into a folder, and sync it however it ends.

Its console is kept with each line's time, with its git state, hardware and load. A Trainer or a Lightning training
in it gets the callback by itself. The exit status is the command's.""",
    "ui": """Show the runs below PATH in MLflow's UI, and follow them as they grow.

It needs no tracker and writes nothing in PATH. Only this machine can reach it. Ctrl-C ends it.""",
}
_FOLDERS = """In --name, --tag, --group, --experiment and --project, {1} and {2} stand for the first and second folder
below PATH. An option that takes a GLOB or a pair may be repeated."""

EXAMPLES = {
    "sync": f"""{_FOLDERS}

\b
Examples:
  runbridge sync ./output --to mlflow
  runbridge sync ./sweep --to wandb --group lr-sweep --files auto
  runbridge sync ./output --to mlflow --drop 'grad/*' --rename val_loss=eval
  runbridge sync s3://lab/runs --to mlflow --experiment '{{1}}' --quiet
  runbridge sync 'mlflow+https://old.example?experiment=vision' --to wandb
""",
    "verify": f"""{_FOLDERS}

\b
Examples:
  runbridge verify ./output --to mlflow
  runbridge verify ./output --to wandb --project vision --json
""",
    "status": """\b
Examples:
  runbridge status ./output --to mlflow
  runbridge status /scratch/runs --json
""",
    "resend": f"""{_FOLDERS}

\b
Examples:
  runbridge resend ./output --to mlflow --drop 'grad/*'
  runbridge resend ./sweep --to mlflow --experiment vision --dry-run
""",
    "retract": """\b
Examples:
  runbridge retract ./output/debug --to mlflow
  runbridge retract ./sweep --to wandb --dry-run
""",
    "run": """\b
Examples:
  runbridge run --folder runs/baseline --to mlflow -- python train.py --lr 0.01
  runbridge run --folder runs/large --to wandb -- torchrun --nproc-per-node 8 train.py
  srun runbridge run --folder runs/offline --no-sync -- ./train.sh
""",
    "ui": """\b
Examples:
  runbridge ui ./output
  runbridge ui ./sweep --port 8000 --files auto
""",
    "export": """\b
Examples:
  runbridge export ./sweep --out tables
  runbridge export wandb://lab/vision --out tables --format csv
""",
    "diff": """\b
Examples:
  runbridge diff sweep/lr-0.01 sweep/lr-0.1
  runbridge diff runs/fsdp runs/tensor --report diff.html
""",
    "inspect": """\b
Examples:
  runbridge inspect ./output
  runbridge inspect ./sweep --table --sort eval_loss
  runbridge inspect ./output --explain
""",
}
