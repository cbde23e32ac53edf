"""Tells the part of a path that names a checkpoint from the part that names its run."""

from __future__ import annotations

import re
from collections.abc import Sequence

from bridge.parsing import hints

_STEP = re.compile(r"(?i)(?<![a-z])(?:checkpoint|ckpt|steps?|iter(?:ation)?)[-_=]?(\d{1,15})(?!\d)")
_WEIGHTS = re.compile(r"\.(pt|pth|ckpt|bin|safetensors|h5|keras|pkl|zip|tar|msgpack)$")
_WORDS = frozenset(
    {"checkpoint", "checkpoints", "ckpt", "ckpts", "weights", "model", "saved", "best", "last", "latest", "final"}
    | {"merged", "adapter", "epoch", "items", "params", "default"}
)
_DEEPEST = 4


def split_at_checkpoint(names: Sequence[str]) -> tuple[list[str], int | None]:
    """`(["runs", "sft"], 40)` for the names in `runs/sft/checkpoint-40/model.safetensors`."""
    kept, step = list(names), None
    while len(kept) > max(len(names) - _DEEPEST, 1):
        name = kept[-1]
        counted = _STEP.search(name)
        is_a_number = re.fullmatch("[0-9]{1,15}", name) and hints.has(kept[-2], _WORDS)
        is_generic = hints.has(name, _WORDS) and all(word in _WORDS or word.isdigit() for word in hints.words(name))
        if not (is_generic or is_a_number or _WEIGHTS.search(name) or (counted and not _has_a_name(name))):
            break
        step = int(counted[1]) if counted else int(name) if is_a_number else step
        kept.pop()
    return kept, step


def _has_a_name(name: str) -> bool:
    """As the run `sft-steps500` has."""
    return bool(set(hints.words(_STEP.sub("", name))) - _WORDS - {"global"})
