"""Which tables release 1 took for logs. FROZEN, as the ids of their runs derive from what it read."""

from __future__ import annotations

import re

from bridge.parsing.cells import Row, number

STEP_COLUMNS = (
    *("global_step", "train/global_step", "trainer/global_step", "global_step/max_steps", "current_steps"),
    *("training_iteration", "step", "steps", "_step", "train_step", "iteration", "iter", "epoch", "epochs"),
)
LABEL_COLUMNS = ("split", "phase", "mode", "subset", "fold")
A_FOLDERS_LOG = re.compile(r"(metrics|results?|progress|history|logs?|logging)\.\w+")
DATA_SET_FIELDS = frozenset(
    {"text", "prompt", "completion", "response", "question", "answer", "instruction", "messages", "conversations"}
    | {"input_ids", "sentence", "label", "chosen", "rejected", "input", "output", "id", "image"}
)
_LOSS = re.compile(r"(?<![a-z])loss(?![a-z])|(?<=[a-z])Loss|(?<![A-Za-z])(Loss|LOSS)")


def column_name(name: str) -> str:
    """`global_step` for `Global Step`."""
    return "_".join(name.lower().split())


def was_taken(values: list[Row], included: bool) -> bool:
    """`values` are the first rows, with nested objects flattened."""
    names = {column_name(key.rpartition(".")[2]) for row in values for key in row}
    loss = any(_LOSS.search(key) and number(value) is not None for row in values for key, value in row.items())
    by_columns = (loss or "training_iteration" in names) and names.isdisjoint(DATA_SET_FIELDS)
    return not names.isdisjoint(STEP_COLUMNS) and (included or by_columns)
