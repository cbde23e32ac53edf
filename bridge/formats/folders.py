"""Finds a run's root by climbing over the inner folders that frameworks make."""

from __future__ import annotations

import re

from bridge.adapters import Claim, Refusal, Role
from bridge.parsing import hints
from bridge.parsing.files import File, Folder

DATED_WRITER_FOLDER = re.compile(r"[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_.*")
"""The folder that PyTorch's writer makes for each process."""
_TRAINER_CHECKPOINT = re.compile(
    r"(?:tmp-)?checkpoint[-_](?:(\d{1,15})|final|best|last|latest)|(?:final|best|last|latest)[-_]checkpoint"
)
_STEP_FOLDER = re.compile(
    r"(?:checkpoint|ckpt|chkpt|step|global_step|iter|epoch)[-_=]?(\d{1,15})|.*\bstep=(\d{1,15}).*", re.IGNORECASE
)
_NUMBERED = re.compile(r"(.*\D)[-_](\d{1,15})")
_CHECKPOINTS_FOLDER = re.compile(r"checkpoints?|ckpts?")
_CHECKPOINT_WORDS = frozenset({"best", "last", "latest", "final"})
_NEMO_PARTS = ("context", "weights")
_UNFINISHED = Refusal("NeMo marks its checkpoint as unfinished")


def step_in(name: str) -> int | None:
    if name.isascii() and name.isdigit() and len(name) <= 15:
        return int(name)
    match = _STEP_FOLDER.fullmatch(name)
    return int(match[1] or match[2]) if match else None


def above_checkpoints(folder: Folder) -> Folder:
    """The parent of a folder called `checkpoints` or the like; any other folder itself."""
    return folder.parent if _CHECKPOINTS_FOLDER.fullmatch(folder.name) else folder


def in_trainer_folder(file: File, role: Role = Role.HISTORY) -> Claim:
    """For a file at the top of an output folder, or in one of its `checkpoint-N`."""
    folder = file.folder
    match = _TRAINER_CHECKPOINT.fullmatch(folder.name)
    if match and not any(map(_TRAINER_CHECKPOINT.fullmatch, folder.names)):
        return Claim(folder.parent.path, role, folder.path, int(match[1]) if match[1] else None)
    return Claim(folder.path, role)


def in_unnumbered_checkpoint(folder: Folder, role: Role) -> Claim:
    """For a folder whose files prove it a checkpoint, though its name has no step in a known form.

    It is a run of its own where it is named like a trial, as `seed_1` and `width=64` are.
    """
    root, name = above_checkpoints(folder).path, folder.name
    has_counter = any(hints.counter_rank(word) is not None for word in hints.words(name))
    is_trial = hints.has(name, hints.TRIALS) or hints.is_hyperparameter(name) or ("=" in name and not has_counter)
    step = _step_at_the_end(name)
    is_one_of_many = (
        step is not None or _CHECKPOINTS_FOLDER.fullmatch(folder.parent.name) or hints.has(name, _CHECKPOINT_WORDS)
    )
    if root != folder.path or is_trial or not is_one_of_many:
        return Claim(root, role)
    return Claim(root, role, folder.path, step, within=above_checkpoints(folder.parent).path)


def _step_at_the_end(name: str) -> int | None:
    """As in `model_12`, `gpt_00012` and `gpt_12000`. The 12 of `gpt_12` may be a setting or an experiment's number."""
    numbered = _NUMBERED.fullmatch(name)
    if numbered and (not hints.own_words(numbered[1]) or re.fullmatch(r"0\d{3,}|\d+000", numbered[2])):
        return int(numbered[2])
    return None


def in_any_checkpoint(file: File, role: Role, proves_checkpoint: bool = False) -> Claim | Refusal:
    """For a file that may lie in a checkpoint folder of any framework, or one folder further down.

    `proves_checkpoint`: only a checkpoint has such a file.
    """
    inner = file.folder.parent if file.folder.name in _NEMO_PARTS else file.folder
    for folder in (inner, inner.parent):
        numbered = step_in(folder.name) is not None
        if folder.name.isdigit():  # a bare number is as often a job or a seed
            numbered = numbered and bool(_CHECKPOINTS_FOLDER.fullmatch(folder.parent.name))
        if numbered or _TRAINER_CHECKPOINT.fullmatch(folder.name):
            if f"{folder.name}-unfinished" in folder.parent.names:
                return _UNFINISHED
            return Claim(above_checkpoints(folder.parent).path, role, folder.path, step_in(folder.name))
    if f"{inner.name}-unfinished" in inner.parent.names:
        return _UNFINISHED
    return in_unnumbered_checkpoint(inner, role) if proves_checkpoint else Claim(above_checkpoints(inner).path, role)
