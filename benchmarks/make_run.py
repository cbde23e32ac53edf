#!/usr/bin/env python3
"""Write synthetic Hugging Face run directories to measure with: make_run.py OUT --rows 100000 --runs 1."""

import argparse
import json
import math
import random
from pathlib import Path

KEYS = (
    "loss",
    "grad_norm",
    "learning_rate",
    "epoch",
    "entropy",
    "reward",
    "reward_std",
    "kl",
    "clip_ratio",
    "num_tokens",
)


def write_run(folder: Path, rows: int, seed: int) -> None:
    """One finished run of `rows` log rows, with ten points in each."""
    rng = random.Random(seed)
    history = [
        {"step": step, **{key: math.exp(-step / rows) + rng.random() for key in KEYS}} for step in range(1, rows + 1)
    ]
    state = {"global_step": rows, "max_steps": rows, "logging_steps": 1, "train_batch_size": 8, "log_history": history}
    checkpoint = folder / f"checkpoint-{rows}"
    checkpoint.mkdir(parents=True, exist_ok=True)
    (checkpoint / "trainer_state.json").write_text(json.dumps(state, indent=2, sort_keys=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=1)
    args = parser.parse_args()
    for index in range(args.runs):
        write_run(args.out / f"run-{index:05}", args.rows, seed=index)
