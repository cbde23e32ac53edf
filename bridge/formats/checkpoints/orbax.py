"""Orbax checkpoints: their folders, times, metrics and custom metadata."""

from __future__ import annotations

import contextlib
import re
from typing import Any

from bridge.adapters import Adapter, Claim, Refusal, Role
from bridge.errors import FormatError
from bridge.formats.checkpoints import orbax_arrays
from bridge.formats.checkpoints.orbax_arrays import FORMAT
from bridge.formats.folders import above_checkpoints, in_unnumbered_checkpoint, step_in
from bridge.formats.frameworks import pax
from bridge.model import Facts
from bridge.parsing import hints, jsons
from bridge.parsing.cells import number
from bridge.parsing.columns import not_numbers_warnings, to_columns
from bridge.parsing.files import File, Folder
from bridge.parsing.flatten import flatten
from bridge.parsing.inert import fields_of

_STEP_METADATA = "_CHECKPOINT_METADATA"
_TEMPORARY = ".orbax-checkpoint-tmp"
_EARLIER_STEPS_TRIED = 3
_ARRAY_FILES = ("_sharding", "_METADATA")
_MANAGERS_ITEMS = frozenset({"default", "metrics"})
_JSON_ITEMS = ("metadata", "data.json")


class Orbax(Adapter):
    patterns = (
        _STEP_METADATA,
        *_ARRAY_FILES,
        *_JSON_ITEMS,
        "_ROOT_METADATA",
        "_strings.json",
        "metrics",
        "*.json",
        "*.txt",
    )

    def claim(self, file: File) -> Claim | Refusal | None:
        folder, name = file.folder, file.name
        if _TEMPORARY in file.path:
            # One file stands for the step, so that the run can say what it left out.
            if name == _STEP_METADATA and _TEMPORARY in folder.name:
                return Claim(above_checkpoints(folder.parent).path, checkpoint=folder.path)
            return Refusal("its checkpoint is not committed")
        is_item = _STEP_METADATA in folder.parent.names
        if pax.is_beside_state(file) and step_in(folder.parent.name) is not None:
            return _claim_in(folder.parent, Role.JOB)
        if folder.name == "metadata" and not is_item:  # the manager's own folder, which is no step
            ours = name in ("_ROOT_METADATA", "metadata")
            return Claim(above_checkpoints(folder.parent).path, Role.SETTINGS) if ours else None
        if name == _STEP_METADATA:
            return _claim_in(folder, Role.HISTORY)
        if name in _ARRAY_FILES:
            return _claim_in(_checkpoint_of(folder), Role.JOB)
        if name == "_strings.json" or (name in _JSON_ITEMS and is_item):
            return _claim_in(_checkpoint_of(folder), Role.SETTINGS)
        if name == folder.name == "metrics" and _step_of(folder.parent) is not None:
            return _claim_in(folder.parent, Role.HISTORY)
        return None

    def recognise(self, file: File) -> Claim | None:
        known = re.match(r'\{\s*"[\w=-]+"\s*:\s*"\{\\"sharding_type\\"', jsons.head(file))
        return Claim(file.path, Role.JOB) if known and _TEMPORARY not in file.path else None

    def read(self, file: File) -> Facts:
        if _TEMPORARY in file.path:
            return Facts(format=FORMAT, makes_run=False, uncommitted=True)
        if file.name == _STEP_METADATA:
            return _step_facts(file)
        if file.name == "metrics":
            return _metrics(file)
        if file.name in ("_ROOT_METADATA", "_strings.json", *_JSON_ITEMS):
            return _json_item(file)
        facts = orbax_arrays.read_tree(file) if file.name == "_METADATA" else orbax_arrays.read_sharding(file)
        facts.item = file.folder.name
        return facts


def _checkpoint_of(item: Folder) -> Folder:
    """A manager puts an item below its step; a bare checkpointer writes into the checkpoint itself."""
    if _STEP_METADATA in item.names or step_in(item.name) is not None:
        return item
    nested = item.name == "default" or _STEP_METADATA in item.parent.names or step_in(item.parent.name) is not None
    return item.parent if nested else item


def _claim_in(checkpoint: Folder, role: Role) -> Claim:
    step = step_in(checkpoint.name)
    # Only a manager writes these items, and it names a step `<step_prefix>_<step>`.
    prefix, _, ending = checkpoint.name.rpartition("_")
    is_a_trial = hints.has(prefix, hints.TRIALS) or hints.is_hyperparameter(prefix)
    if step is None and prefix and not is_a_trial and not _MANAGERS_ITEMS.isdisjoint(checkpoint.names):
        step = step_in(ending)
    if step is None:
        return in_unnumbered_checkpoint(checkpoint, role)
    return Claim(above_checkpoints(checkpoint.parent).path, role, checkpoint.path, step)


def _step_of(checkpoint: Folder) -> int | None:
    return _claim_in(checkpoint, Role.HISTORY).step if _STEP_METADATA in checkpoint.names else step_in(checkpoint.name)


def _json_item(file: File) -> Facts:
    document = jsons.load(file)
    custom = fields_of(document).get("custom_metadata") if file.name == "_ROOT_METADATA" else document
    as_params = Facts(format=FORMAT, makes_run=False)
    try:
        as_params.params = flatten(custom) if fields_of(custom) else {}
    except FormatError:
        if not pax.wrote(document):  # Pax's tree of arrays may be past the limits on params
            raise
    return pax.read_metadata(document) if pax.is_beside_state(file) and pax.wrote(document) else as_params


def _seconds(metadata: dict[str, Any], event: str) -> float | None:
    nanoseconds = number(metadata.get(f"{event}_timestamp_nsecs"))
    return nanoseconds and nanoseconds / 1e9


def _step_facts(file: File) -> Facts:
    metadata = jsons.load_object(file)
    custom = metadata.get("custom_metadata") or metadata.get("custom")
    # Google Cloud Storage has no atomic rename, so there a marker file commits a step that has no commit time.
    unmarked = file.path.startswith(("gs://", "gcs://")) and "commit_success.txt" not in file.folder.names
    return Facts(
        format=FORMAT,
        makes_run=False,
        uncommitted=metadata.get("commit_timestamp_nsecs", None if unmarked else 0) is None,
        started=_seconds(metadata, "init"),
        ended=_seconds(metadata, "commit"),
        params=flatten(custom) if fields_of(custom) else {},
    )


def _commit_time(checkpoint: Folder) -> float | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, FormatError):  # its own reading reports damage
        return _seconds(jsons.load_object(checkpoint.file(_STEP_METADATA)), "commit")
    return None


def _commit_time_before(checkpoint: Folder) -> float | None:
    """An earlier step's time, for a step whose own is damaged. Undated, it would sort first and look like a restart."""
    step, manager = step_in(checkpoint.name), checkpoint.parent
    if step is None or _STEP_METADATA not in checkpoint.names:
        return None
    earlier = sorted((other, name) for name in manager.names if (other := step_in(name)) is not None and other < step)
    times = (_commit_time(Folder(f"{manager.path}/{name}")) for _, name in reversed(earlier[-_EARLIER_STEPS_TRIED:]))
    return next(filter(None, times), None)


def _metrics(file: File) -> Facts:
    checkpoint = file.folder.parent
    saved = _commit_time(checkpoint)
    columns = to_columns([jsons.load_object(file)], [_step_of(checkpoint) or 0], [saved] if saved else None)
    return Facts(
        format=FORMAT,
        series=columns.series,
        stream=checkpoint.parent.path,
        started=saved or _commit_time_before(checkpoint),
        warnings=not_numbers_warnings(columns.not_numbers),
    )
