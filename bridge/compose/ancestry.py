"""Finds the run that a training started from, among the paths in its settings."""

from __future__ import annotations

import contextlib
import os
import posixpath
from collections.abc import Iterator
from itertools import islice

from bridge.formats.recorded import names_in_path
from bridge.model import Run
from bridge.model.findings import Ancestor
from bridge.parsing import hints
from bridge.parsing.checkpoint_names import split_at_checkpoint
from bridge.parsing.files import is_url, parent_of, upwards
from bridge.scan.places import NEAR
from bridge.scan.roots import Root
from bridge.scan.walk import resolved

_LOADS = frozenset({"init", "pretrained", "pretrain", "load", "resume", "restore", "finetune", "warm", "base", "from"})
_MODELS = frozenset({"model", "checkpoint", "ckpt", "weights", "name"})
_OF_SOMETHING_ELSE = frozenset(
    {"out", "output", "save", "best", "log", "data", "dataset", "tokenizer", "config", "cache", "hub", "run", "exp"}
    | {"teacher", "ref", "reference", "reward", "critic", "judge", "vae", "dir", "dirpath", "experiment", "project"}
)
_OF_A_TRAINING = hints.LOGS | {"tfevents", "runbridge", "trainer", "results"}


def ancestor_of(run: Run, root: Root, given: str | None) -> Ancestor | None:
    """`given` is what a callback was told, and is believed. Any other path must show that it is a run's."""
    for path in [given] if given else _loaded_paths(run):
        names, step = split_at_checkpoint(names_in_path(path))
        found = _on_disk(path, names, root) if names else None
        if found and _is_its_own(found, root):
            continue
        if found and (given or step is not None or _holds_a_training(found)):
            return Ancestor(found, step, is_on_disk=True)
        is_own_elsewhere = names[-2:] == root.path.split("/")[-2:] or names[-1:] == root.path.split("/")[-1:]
        if names and not found and (given or (step is not None and not is_own_elsewhere)):
            return Ancestor(path.replace("\\", "/").rpartition(f"{names[-1]}/")[0] + names[-1] if step else path, step)
    return None


def _loaded_paths(run: Run) -> Iterator[str]:
    """The likeliest first."""
    named = run.params | {str(key): run.tags[key] for key in ("base_model", "resumed_from") if key in run.tags}
    paths = {key: value for key, value in named.items() if isinstance(value, str) and len(names_in_path(value)) > 1}
    for key in sorted(paths, key=lambda key: not hints.has(key, _LOADS)):
        words = set(hints.words(key))
        loads = key in run.tags or words & _LOADS
        if (loads or words & _MODELS) and words.isdisjoint(_OF_SOMETHING_ELSE - ({"dir"} if loads else set())):
            yield paths[key]


def _on_disk(path: str, names: list[str], root: Root) -> str | None:
    """The training named it from its own directory, and the tree may have moved since."""
    if is_url(path) or is_url(root.path):
        return None
    places = [posixpath.join("/", *names)] if path.startswith("/") else []
    has_a_checkpoint = len(names) < len(names_in_path(path))
    # A single name, as in `openai/gpt2`, may be that of a fine-tuning of that model.
    for depth in range(len(names), 0 if has_a_checkpoint else 1, -1):
        places += [posixpath.join(one, *names[-depth:]) for one in islice(upwards(parent_of(root.path)), NEAR + 1)]
    return next((resolved(place) for place in places if os.path.isdir(place)), None)


def _is_its_own(folder: str, root: Root) -> bool:
    own = {root.path, *root.inner_paths}
    return not own.isdisjoint(upwards(folder)) or folder in upwards(root.path)


def _holds_a_training(folder: str) -> bool:
    """A downloaded model's folder has no log."""
    with contextlib.suppress(OSError):
        names = os.listdir(folder)
        return any(hints.has(name, _OF_A_TRAINING) or split_at_checkpoint(["", name])[1] for name in names)
    return False
