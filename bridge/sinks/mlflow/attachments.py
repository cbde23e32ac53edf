"""Where attachments lie among a run's artifacts, so that MLflow's UI shows them."""

from __future__ import annotations

import contextlib
import json
import posixpath
from collections.abc import Sequence
from functools import cache

from bridge.model import Attachment
from bridge.model.attachment import Content
from bridge.sinks.base import Lack, RemoteRun, Update
from bridge.sinks.mlflow.artifacts import Files
from bridge.sinks.names import safe_path

_TABLES_TAG, _IMAGES_TAG = "mlflow.loggedArtifacts", "mlflow.loggedImages"
_KEY_BYTES = 150


def paths_of(attachment: Attachment) -> list[str]:
    """The image grid needs two files, whatever their real format. A name of any other shape hides it."""
    if attachment.path:
        return [safe_path(attachment.path)]
    name = safe_path(attachment.key)
    if attachment.kind != "image":
        return [f"tables/{name}.json" if attachment.kind == "table" else f"files/{name}"]
    key = name.replace("/", "~").encode()[-_KEY_BYTES:].decode(errors="ignore")
    stem = f"images/{key}+step+{attachment.step}+timestamp+{round(attachment.time * 1000)}+{attachment.id}"
    return [f"{stem}.png", f"{stem}+compressed.webp"]


def files_of(update: Update) -> dict[str, Content]:
    return {**update.files} | {path: one.content() for one in update.attachments for path in paths_of(one)}


def tags_for(run: RemoteRun, update: Update, most_chars: int | None) -> dict[str, str]:
    """The tags that make the UI show images and tables. A table that does not fit into its tag shows as a file."""
    tags = {_IMAGES_TAG: "True"} if any(one.kind == "image" for one in update.attachments) else {}
    listed = []
    with contextlib.suppress(ValueError):
        listed = json.loads(run.tags.get(_TABLES_TAG, "[]"))
    for path in update.tables + [paths_of(one)[0] for one in update.attachments if one.kind == "table"]:
        entry = {"path": path, "type": "table"}
        if entry not in listed and len(text := json.dumps([*listed, entry])) <= (most_chars or len(text)):
            listed.append(entry)
            tags[_TABLES_TAG] = text
    return tags


def lacking(files: Files, attachments: Sequence[Attachment], thorough: bool) -> dict[str, Lack]:
    sizes_in = cache(files.sizes)

    def lack(one: Attachment) -> Lack | None:
        paths = paths_of(one)
        listed = sizes_in(posixpath.dirname(paths[0]))
        sizes = [listed[name] for name in map(posixpath.basename, paths) if name in listed]
        if len(sizes) < len(paths):
            return "incomplete" if sizes else "missing"
        is_other = any(size not in (None, one.size) for size in sizes)
        if not is_other and (thorough or one.kind != "image"):
            is_other = files.md5(paths[0], one.size) != one.md5
        return "changed" if is_other else None

    return {one.id: how for one in attachments if (how := lack(one))}
