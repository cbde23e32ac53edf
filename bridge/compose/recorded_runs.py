"""Loads a recorded run, learns its secrets, and then gives it its attachments and redacts it."""

from __future__ import annotations

from dataclasses import replace

from bridge.compose.ancestry import ancestor_of
from bridge.compose.figures import add_figures
from bridge.compose.media import add_media
from bridge.compose.run_files import RunFiles
from bridge.compose.run_secrets import learn_from_tables, learn_from_texts
from bridge.errors import FormatError
from bridge.formats.recorded import Listed, Loaded
from bridge.model import Attachment, Run
from bridge.model.points import count
from bridge.model.recording import COLLECTION_TAG, ID_TAG, TRACKER_TAG
from bridge.model.redaction import Secrets, redact
from bridge.scan.chosen_files import AUTO, is_console_log, named_by
from bridge.scan.roots import ChosenFiles, Root
from bridge.scan.walk import resolved
from bridge.support.words import cause_of, counted

_CONSOLE = "output.log"


def load_recorded(root: Root, secrets: Secrets) -> list[RecordedRun]:
    return [RecordedRun(loaded, listed, root, secrets) for listed in root.recorded for loaded in _loaded(listed)]


def _loaded(listed: Listed) -> list[Loaded]:
    try:
        return listed.load()
    except (OSError, FormatError) as error:
        cause = cause_of(error)
        if isinstance(error, OSError):
            cause = f"{error.filename or listed.path}: cannot be read ({cause})"
        message = cause if cause.startswith(listed.folder) else f"{listed.path}: {cause}"
        return [Loaded(Run(name=listed.id, path=listed.path, error=message))]


class RecordedRun:
    """Making it teaches `secrets` what the run holds. `finished` waits until the rest of the root has done that."""

    def __init__(self, loaded: Loaded, listed: Listed, root: Root, secrets: Secrets) -> None:
        self._loaded, self._listed, self._root, self._secrets = loaded, listed, root, secrets
        run = loaded.run
        for params in (run.params, run.tags, loaded.left_behind):
            secrets.learn_from_params(params)
        for text in (loaded.console, run.recording and run.recording.notes):
            secrets.learn_from_text(text or "")
        # The tracker's own files stay behind, but its log or its copy of the script may name a secret.
        left = [file for name, file in loaded.optional.items() if name not in loaded.saved and "media/" not in name]
        learn_from_texts(left, secrets)
        learn_from_tables(loaded.media, secrets)
        self._files = RunFiles(_chosen(loaded, root.files), secrets)

    def finished(self) -> Run:
        listed, run, secrets = self._listed, self._loaded.run, self._secrets.with_personal_data()
        run.path = resolved(run.path)
        if not run.recording:
            return redact(run, secrets)
        run.modified = listed.modified
        if run.times_estimated:
            run.started = run.ended = listed.modified
        run.dating.attempts = run.dating.attempts or [(run.started, run.ended)]
        run.ancestor = run.ancestor or ancestor_of(run, self._root, None)
        recording = run.recording
        origin = {TRACKER_TAG: recording.tracker, ID_TAG: recording.id, COLLECTION_TAG: recording.collection}
        run.tags = {key: value for key, value in origin.items() if value} | run.tags
        add_figures(run, [])
        add_media(run, [self._loaded.media], secrets)
        self._add_files(secrets)
        if self._root.explain:
            gave = counted(count(run.metrics.values()), "point"), counted(len(run.params), "param")
            run.files = {run.path: f"{listed.tracker}: {', '.join(gave)}"}
            run.joined_because = {run.path: "it is the same training as a tracker has stored it"}
        return redact(run, secrets)

    def _add_files(self, secrets: Secrets) -> None:
        loaded, run, globs = self._loaded, self._loaded.run, self._root.files.globs
        self._files.add_to(run, secrets, wording="left out")
        if loaded.are_artifacts:
            tables = {secrets.path(name) for name in loaded.tables}
            run.attachments = [_as_artifact(one, tables, run) if one.kind == "file" else one for one in run.attachments]
        if loaded.console and (AUTO in globs or named_by(globs)(_CONSOLE)):
            run.attachments.append(Attachment.of("file", _CONSOLE, secrets.text(loaded.console).encode()))


def _as_artifact(file: Attachment, tables: set[str], run: Run) -> Attachment:
    """It keeps its path. A table is also shown as one, unless a curve has its name."""
    key = file.key.removesuffix(".json")
    is_shown = file.key in tables and key not in run.metrics
    return (
        replace(file, path=file.key, kind="table", key=key, on_disk=None) if is_shown else replace(file, path=file.key)
    )


def _chosen(loaded: Loaded, asked: ChosenFiles) -> ChosenFiles:
    chosen, is_named = ChosenFiles(saved=dict(sorted(loaded.saved.items()))), named_by(asked.globs)
    for name in sorted(loaded.optional.keys() - loaded.saved.keys()):
        if is_named(name):
            chosen.named[name] = loaded.optional[name]
        elif AUTO in asked.globs and is_console_log(loaded.optional[name]) and "/" not in name:
            chosen.auto[name] = loaded.optional[name]
    return chosen
