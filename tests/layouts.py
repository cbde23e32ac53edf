"""Writes a training in the ways that people do. Each layout gives the number of runs that it holds."""

import math

from tests.events import START, scalar, write_events
from tests.helpers import write, write_lines, write_state

STEPS = range(10, 130, 10)


def loss(step, seed):
    return math.exp(-step / 97) + math.sin(step * 7 + seed * 3) / 13 + seed / 7


def rows(steps, seed, key="loss"):
    return [{"step": step, key: loss(step, seed)} for step in steps]


def table(path, steps, seed, key="loss", style=""):
    return write(path, f"step,{key}\n" + "".join(f"{step},{loss(step, seed):{style}}\n" for step in steps))


def console(path, steps, seed, digits=4):
    return write(path, "".join(f"step {step} loss={loss(step, seed):.{digits}f}\n" for step in steps))


def events(folder, steps, seed, key="loss", started=START, delay=0):
    logged = [scalar(key, step, loss(step, seed), started + delay + number + 1) for number, step in enumerate(steps)]
    return write_events(folder, logged, started + delay)


def table_with_events(folder, seed):
    table(folder / "metrics.csv", STEPS, seed, style=".4f")
    events(folder / "tb", STEPS, seed)
    write(folder / "setup.json", {"lr": 0.1, "seed": seed})
    return 1


def console_with_table(folder, seed):
    console(folder / "train.log", STEPS, seed)
    table(folder / "metrics.csv", STEPS, seed)
    return 1


def console_with_events(folder, seed):
    console(folder / "train.log", STEPS, seed)
    events(folder / "tb", STEPS, seed)
    return 1


def a_table_for_each_split(folder, seed):
    table(folder / "train_log.csv", STEPS, seed, "train_loss")
    table(folder / "val_log.csv", STEPS[3::4], seed + 1, "val_loss")
    write(folder / "args.yaml", f"lr: 0.1\nseed: {seed}\n")
    return 1


def a_folder_for_each_split(folder, seed):
    for number, split in enumerate(["train", "val", "test"]):
        events(folder / split, STEPS, seed + number, delay=number)
    return 1


def sorted_by_kind(folder, seed):
    for number, name in enumerate(["wide", "deep"]):
        write_lines(folder / "logs" / name / "metrics.jsonl", rows(STEPS, seed + number))
        write(folder / "configs" / f"{name}.yaml", f"lr: 0.1\nlayers: {number + 1}\n")
    return 2


def seeds_side_by_side(folder, seed):
    for number in range(3):
        events(folder / f"seed_{number}", STEPS, seed + number)
    return 3


def starts_over(folder, seed):
    events(folder, STEPS, seed)
    events(folder, STEPS[:4], seed + 1, started=START + 1000)
    return 2


def resumes_in_a_new_file(folder, seed):
    events(folder, STEPS[:6], seed)
    events(folder, STEPS[6:], seed, started=START + 1000)
    return 1


def resumes_in_a_new_version(folder, seed):
    for number, steps in enumerate([STEPS[:6], STEPS[6:]]):
        table(folder / f"lightning_logs/version_{number}/metrics.csv", steps, seed)
        write(folder / f"lightning_logs/version_{number}/hparams.yaml", f"lr: 0.1\nseed: {seed}\n")
    return 1


def moves_its_earlier_log_aside(folder, seed):
    events(folder / "previous_1", STEPS[:6], seed)
    events(folder, STEPS[6:], seed, started=START + 1000)
    return 1


def ranks(folder, seed):
    for rank in range(2):
        events(folder, STEPS, seed + rank, delay=rank)
    return 1


def trainer_with_events(folder, seed):
    write_state(folder / "checkpoint-60", rows(STEPS[:6], seed), max_steps=120)
    write_state(folder, rows(STEPS, seed))
    events(folder / "runs/Jan01_12-00-00_node", STEPS, seed, "train/loss")
    return 1


LAYOUTS = [
    table_with_events,
    console_with_table,
    console_with_events,
    a_table_for_each_split,
    a_folder_for_each_split,
    sorted_by_kind,
    seeds_side_by_side,
    starts_over,
    resumes_in_a_new_file,
    resumes_in_a_new_version,
    moves_its_earlier_log_aside,
    ranks,
    trainer_with_events,
]
