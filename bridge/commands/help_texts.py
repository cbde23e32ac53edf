"""What `--help` prints below the options. A line with `\\b` keeps click from wrapping its paragraph."""

OVERVIEW = """\b
A first try:
  runbridge ui ./output
  runbridge sync ./output --to mlflow
  runbridge run --folder ./output --to mlflow -- python train.py

`runbridge sync --help` explains the options. Each can also stand in a file runbridge.toml in the current directory.

Exit status: 0 all is well; 1 a run failed or differs; 2 wrong usage, or no run found.
"""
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
