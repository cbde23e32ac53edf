"""What a run has in MLflow besides points, params and tags, and how another run takes that over."""

from __future__ import annotations

import contextlib
import posixpath
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bridge.errors import FileStoreError, TerminalError
from bridge.sinks.base import OWN_FILES, Handover, RemoteRun
from bridge.sinks.mlflow.artifacts import Files
from bridge.sinks.mlflow.client import ClientStore
from bridge.sinks.mlflow.failures import ForbiddenError, InternalError, NotFoundError, RefusedError
from bridge.sinks.mlflow.lineage import MODEL_TAG
from bridge.sinks.mlflow.runs import PARENT_TAG
from bridge.support.digests import md5_of_stream

_OWN_IMAGE = re.compile(r"images/.*\+timestamp\+\d+\+[0-9a-f]{20}(\.png|\+compressed\.webp)")
_NO_SUCH_FEATURE = (NotFoundError, RefusedError, ForbiddenError, InternalError)
"""A server may have no model registry, and MLflow 2 has no logged models."""


def obstacle(store: ClientStore, run: RemoteRun) -> str | None:
    with contextlib.suppress(*_NO_SUCH_FEATURE):
        if names := store.registered_from(run.id):
            return f"the registered model {names[0]!r} points at it"
    if any(MODEL_TAG not in tags for tags in _models_made_by(store, run).values()):
        return "it has a logged model, which cannot be moved"
    return None


def _models_made_by(store: ClientStore, run: RemoteRun) -> dict[str, dict[str, str]]:
    """The tags of each, by its id."""
    found = {}
    for model_id in store.links_of(run.id).outputs:
        with contextlib.suppress(NotFoundError):  # it was deleted
            found[model_id] = store.tags_of_model(model_id)
    return found


def carry_over(store: ClientStore, handover: Handover) -> None:
    old, new = handover.old, handover.new
    _copy_files(store.files_of(old), store, handover)
    theirs, mine = store.links_of(old.id), store.links_of(new.id)
    for data_set in (one for one in theirs.data_sets if one not in mine.data_sets):
        store.add_data_set_as_it_is(new.id, data_set)
    for model_id in (one for one in theirs.inputs if one not in mine.inputs):
        store.add_input(new.id, model_id)


def _every_file(files: Files, folder: str = "") -> Iterator[tuple[str, int | None]]:
    yield from ((posixpath.join(folder, name), size) for name, size in files.sizes(folder).items())
    for name in files.folders(folder):
        yield from _every_file(files, posixpath.join(folder, name))


def _copy_files(source: Files, store: ClientStore, handover: Handover) -> None:
    target = store.files_of(handover.new)
    there = dict(_every_file(target))
    for name, size in list(_every_file(source)):
        is_own = name.startswith((*OWN_FILES, "tables/")) or _OWN_IMAGE.fullmatch(name)
        if not handover.with_own and (is_own or name in there):
            continue
        with tempfile.TemporaryDirectory(prefix="runbridge-") as scratch:
            copy = Path(scratch, "copy")
            source.save(name, size or 0, copy)
            with copy.open("rb") as stream:
                md5, size = md5_of_stream(stream), copy.stat().st_size
            if name not in there or target.md5(name, size) != md5:
                store.upload(handover.new, {name: copy})
                if target.md5(name, size) != md5:
                    raise FileStoreError(f"the artifact store gives other bytes for {name} than it was given")


def retire(store: ClientStore, old: RemoteRun, new: RemoteRun, tags: dict[str, str]) -> None:
    if old.deleted:
        return
    store.set_tags(old.id, tags)
    if old.handle.experiment_id == new.handle.experiment_id:  # a run is shown below its parent only in one experiment
        for child in store.search([old.handle.experiment_id], (PARENT_TAG, old.id), ()):
            current = store.get(child.id)  # some servers ignore a filter
            if current and current.group == old.id and not current.deleted:
                store.set_tags(child.id, {PARENT_TAG: new.id})
    # The new run gets its own entry for the best checkpoint.
    with contextlib.suppress(TerminalError, InternalError):
        for model_id in (one for one, model_tags in _models_made_by(store, old).items() if MODEL_TAG in model_tags):
            store.delete_model(model_id)
    store.delete(old.id)
