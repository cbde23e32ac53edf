"""What a run is called where it recorded no name."""

from __future__ import annotations

import posixpath
import re
from collections import Counter

from bridge.model import Run
from bridge.parsing.files import parent_of

_GENERIC = re.compile(
    r"(out|outputs?|output_dir|results?|runs?|logs?|saves?|models?|checkpoints?|ckpts?|default|final|best|ema|tmp"
    r"|sft|dpo|grpo|ppo|lora|full|train|eval|test|fit|detect|segment|exp|experiment|seed|fold|trial|version|job"
    r"|csv|tensorboard|lightning_logs|multirun|v)?[-_ ]?[\d_-]*",
    re.IGNORECASE,
)
_MOST_PARTS = 4


def folder_name(root: str, is_file: bool = False) -> str:
    """The root's name, with parents above generic names. A file goes with its folder."""
    parts = [posixpath.splitext(posixpath.basename(root))[0] if is_file else posixpath.basename(root)]
    while len(parts) < _MOST_PARTS and (_GENERIC.fullmatch(parts[0]) or (is_file and len(parts) == 1)):
        above = parent_of(root)
        if above == root or not posixpath.basename(above):
            break
        root = above
        parts.insert(0, posixpath.basename(root))
    return "/".join(parts) or "run"


def tell_apart(runs: list[Run], labels: list[str | None]) -> None:
    """Gives runs that share a root and a name a suffix: their label where that is unique, else a number."""
    names, pairs = Counter(run.name for run in runs), Counter(zip((run.name for run in runs), labels, strict=True))
    for number, (run, label) in enumerate(zip(runs, labels, strict=True), 1):
        if names[run.name] > 1:
            run.name = f"{run.name} ({label if label and pairs[run.name, label] == 1 else number})"
