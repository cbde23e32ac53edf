"""Which run an event file's folder is part of, and what the folder's name adds to its tags."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from bridge.adapters import Claim
from bridge.errors import FormatError
from bridge.formats import frameworks
from bridge.formats.events.decoder import read_events
from bridge.formats.folders import DATED_WRITER_FOLDER
from bridge.parsing import hints
from bridge.parsing.files import File, Folder

_USUAL_SPLITS = ("train", "validation", "eval")
_LOG_FOLDERS = frozenset({"logs", "runs", "tensorboard", "tb", "tb_logs"}) | frameworks.LOG_FOLDERS
_HPARAMS_FOLDER = re.compile(r"\d{10}\.\d+")
_LATER_WRITER = re.compile(r".*\.\d+\.[1-9]\d*")  # PyTorch numbers the writers of a process
_DEEPEST_CHART_LINE = 4
_FIRST_EVENTS_BYTES = 1024


class Placing(NamedTuple):
    session: Folder
    """The folder of the process that wrote the file."""
    prefix: str = ""
    suffix: str = ""
    """These go before and after each of its tags."""


def placing_by_name(folder: Folder) -> Placing:
    """What the folder's name says by itself, whatever lies beside it."""
    if folder.name in _USUAL_SPLITS and not _is_a_run_folder(folder):
        return Placing(folder.parent, prefix=f"{folder.name}/")
    return Placing(folder.parent if holds_hparams(folder) else folder)


def placing(file: File) -> Placing:
    folder = file.folder
    if line := _placing_of_chart_line(file):
        return line
    if _is_split(folder):
        plain = hints.split_in(folder.name) == hints.TRAIN and not _is_a_frameworks_split(folder)
        return Placing(folder.parent, prefix="" if plain and folder.name != "train" else f"{folder.name}/")
    is_rank = hints.without_rank(folder.name, folder.parent.names) == ""
    return Placing(folder.parent) if is_rank else placing_by_name(folder)


def claim_of(file: File) -> Claim:
    """The root goes by the folder's name. Where its neighbours show a run further up, `within` names that."""
    root = _above_logs(placing_by_name(file.folder).session)
    session = placing(file).session
    whole = _above_logs(session if session == file.folder else placing_by_name(session).session)
    while _is_named_for_events(whole):
        whole = _above_logs(whole.parent)
    return Claim(root.path, within=whole.path if len(whole.path) < len(root.path) else None)


def holds_hparams(folder: Folder) -> bool:
    """`add_hparams` names a folder after the time."""
    return bool(_HPARAMS_FOLDER.fullmatch(folder.name))


def may_be_a_chart_line(file: File) -> bool:
    """`add_scalars` writes each line of a chart into a folder below the writer's own."""
    named_like_one = "_" in file.folder.name and _LATER_WRITER.fullmatch(file.name)
    return bool(named_like_one) or any(map(_has_events, _folders_above(file.folder)))


def _placing_of_chart_line(file: File) -> Placing | None:
    """Such a file has one tag, the chart's. PyTorch calls its folder `<tag>_<line>`, tensorboardX `<tag>/<line>`."""
    tags, folder = set(), file.folder
    with contextlib.suppress(FormatError):
        if may_be_a_chart_line(file):
            tags = {series.key for series in read_events(file.beginning(_FIRST_EVENTS_BYTES)).scalars}
    if len(tags) != 1:
        return None
    tag = tags.pop()
    line = folder.name.removeprefix(f"{tag.replace('/', '_')}_")
    if line != folder.name and (_has_events(folder.parent) or not hints.is_one_of_several(line)):
        return Placing(folder.parent, suffix=f"/{line}")
    writers = (above for above in _folders_above(folder) if folder.path == f"{above.path}/{tag}/{folder.name}")
    return next((Placing(writer, prefix=f"{folder.name}/") for writer in writers), None)


def _folders_above(folder: Folder) -> Iterator[Folder]:
    for _ in range(_DEEPEST_CHART_LINE):
        yield (folder := folder.parent)


def _has_events(folder: Folder) -> bool:
    return _lists_events(folder.names)


@lru_cache(maxsize=64)
def _lists_events(names: frozenset[str]) -> bool:
    return any(".tfevents" in name for name in names)


def _is_a_run_folder(folder: Folder) -> bool:
    return not frameworks.JOB_FILES.isdisjoint(folder.names)


def _is_a_frameworks_split(folder: Folder) -> bool:
    return any(one.is_part(folder) for one in frameworks.EVENTS)


def _is_split(folder: Folder) -> bool:
    """`test` and `eval_x` are as often names of experiments, so they need a training beside them."""
    if _is_a_frameworks_split(folder):
        return True
    name, beside = folder.name, folder.parent
    if hints.split_in(name) is None or _is_a_run_folder(folder):
        return False
    splits = {other for other in beside.names if other.lower() in hints.SPLITS}
    if name in splits:
        return hints.is_evaluation(name) or len(splits) > 1 or _has_events(beside) or name == "train"
    has_training = _has_events(beside) or any(hints.split_in(other) == hints.TRAIN for other in splits)
    return has_training and hints.is_evaluation(hints.words(name)[0])


def _above_logs(folder: Folder) -> Folder:
    if DATED_WRITER_FOLDER.fullmatch(folder.name) and folder.parent.name in _LOG_FOLDERS:
        folder = folder.parent
    return folder.parent if folder.name in _LOG_FOLDERS and not _is_a_run_folder(folder) else folder


def _is_named_for_events(folder: Folder) -> bool:
    """As `tf_logs` and `summaries` are."""
    named = hints.has(folder.name, hints.EVENTS) and hints.is_kind_of_folder(folder.name)
    has_a_parent = bool(folder.parent.name) and folder.parent.path != folder.path
    return named and has_a_parent and not _is_a_run_folder(folder)
