"""What a run has on W&B besides numbers and config, and how another run takes that over. This runs in the helper."""

from __future__ import annotations

import contextlib
import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bridge.errors import FileStoreError, TerminalError
from bridge.parsing.cells import number
from bridge.sinks.base import OWN_FILES, Update
from bridge.sinks.wandb import attachments, library, queries, upload
from bridge.sinks.wandb.rows import step_of
from bridge.sinks.wandb.sdk import RunPath, ask, borrowed_api, existing

RETIRED_LABEL = "superseded"
_MADE_BY_THE_SERVICE = re.compile(r"config\.yaml|wandb-(summary\.json|history\.jsonl|events\.jsonl)|artifact/.*")
_OWN_MEDIA = re.compile(r"media/.*_\d+_[0-9a-f]{20}\.(png|table\.json)")
_OF_THE_ROW = ("_step", "_runtime", "_timestamp", "_wandb")
_ARTIFACT_TYPES = """
query RunOutputArtifacts($entity: String!, $project: String!, $name: String!) {
    project(entityName: $entity, name: $project) {
        run(name: $name) { artifacts: outputArtifacts(first: 100) { edges { node { artifactType { name } } } } }
    }
}
"""


def obstacle(path: RunPath) -> str | None:
    """The service itself makes artifacts of a run's history, whose types begin with `wandb-`."""
    with borrowed_api() as api, contextlib.suppress(TerminalError):  # a server of one's own may have no artifacts
        run = existing(api, path)
        if library.is_tested():
            edges = ask(run._exec, _ARTIFACT_TYPES)["project"]["run"]["artifacts"]["edges"]
            types = [edge["node"]["artifactType"]["name"] for edge in edges]
        else:
            types = [artifact.type for artifact in queries.each_of(run.logged_artifacts())]
        if not all(name.startswith("wandb-") for name in types):
            return "it has logged artifacts, which cannot be moved"
    return None


def carry_over(old_path: RunPath, new_path: RunPath, curves: dict[str, str], with_own: bool, is_limited: bool) -> None:
    with borrowed_api() as api, tempfile.TemporaryDirectory(dir=".") as scratch:
        old, new = existing(api, old_path), existing(api, new_path)
        rows = _lacking_rows(old, new, curves, with_own)
        files = _lacking_files(old, new, Path(scratch).resolve(), with_own)
        labels = [label for label in old.tags or () if label not in (new.tags or ()) and label != RETIRED_LABEL]
        theirs, mine = old.summary_metrics or {}, new.summary_metrics or {}
        texts = {key: value for key, value in theirs.items() if key not in mine and key not in _OF_THE_ROW}
        texts = {
            key: value for key, value in texts.items() if number(value) is None and not attachments.is_media(value)
        }
        if rows or files or labels or texts:
            # A row of an early step must not become the run's last.
            summary = texts | {key: mine[key] for row in rows for key in row if number(mine.get(key)) is not None}
            step_keys = {key: axis for key, axis in _step_keys_of(new).items() if axis}
            update = Update(queries.status_of(new) or "running", 0, 0, step_keys=step_keys, labels=labels)
            upload.send(new_path, update, upload.Extras(rows, files, summary), is_limited)


def _step_keys_of(run: Any) -> dict[str, str]:
    names = {key: "" for key in run.summary_metrics or {} if key not in _OF_THE_ROW}
    return {key: series.step_key for key, series in queries.points_of(run, names).items()}


def _other_cells(run: Any, curves: Mapping[str, str], with_own: bool) -> Iterator[dict[str, Any]]:
    """The rows without their points: media, text, and numbers that have no whole step."""
    axes = run.config.get(queries.STEP_KEYS) or []
    for row in queries.all_rows(run):
        cells = {
            key: value
            for key, value in row.items()
            if value is not None and key not in axes and key not in _OF_THE_ROW
            if key not in curves or number(value) is None or step_of(row, curves[key], key, axes) is None
            if with_own or not attachments.is_own(value)
        }
        if cells:
            yield cells | {key: row[key] for key in (*axes, "_timestamp") if row.get(key) is not None}


def _lacking_rows(old: Any, new: Any, curves: Mapping[str, str], with_own: bool) -> list[dict[str, Any]]:
    """Compared without their steps and times, which the SDK fills in where a row has none."""
    axes = {"_timestamp", *(old.config.get(queries.STEP_KEYS) or []), *(new.config.get(queries.STEP_KEYS) or [])}

    def content(row: dict[str, Any]) -> str:
        return json.dumps({key: value for key, value in row.items() if key not in axes}, sort_keys=True)

    rows = list(_other_cells(old, curves, with_own))
    there, lacking = Counter(map(content, _other_cells(new, {}, True) if rows else ())), []
    for row in rows:
        there[content(row)] -= 1
        if there[content(row)] < 0:
            lacking.append(row)
    return lacking


def _lacking_files(old: Any, new: Any, folder: Path, with_own: bool) -> dict[str, Path]:
    files = {file.name: file for file in queries.files_of(old) if not _MADE_BY_THE_SERVICE.fullmatch(file.name)}
    there, lacking = queries.checksums(new, list(files)), {}
    for name, file in files.items():
        if not with_own and (name in there or name.startswith(OWN_FILES) or _OWN_MEDIA.fullmatch(name)):
            continue
        if there.get(name) != queries.md5_of_file(file):
            if not (folder / name).resolve().is_relative_to(folder):
                raise FileStoreError(f"the name {name!r} leads out of the run")
            ask(file.download, str(folder), replace=True).close()
            lacking[name] = folder / name
    return lacking


def retire(path: RunPath, values: dict[str, str], description: str) -> None:
    def request() -> None:
        api.flush()
        run = api.run("/".join(path))
        run.config.update(values)
        run.notes, run.tags = description, list(dict.fromkeys([*(run.tags or ()), RETIRED_LABEL]))
        run.update()

    with borrowed_api() as api:
        ask(request)
