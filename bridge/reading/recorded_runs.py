"""Loads a recorded run, gives it its attachments and redacts it."""

from __future__ import annotations

from dataclasses import replace

from bridge.errors import FormatError
from bridge.model import Attachment, Ignored, Run
from bridge.model.personal import PersonalRedactor
from bridge.model.points import count
from bridge.model.recording import COLLECTION_TAG, ID_TAG, TRACKER_TAG, DataSet, Recording
from bridge.model.redaction import Redactor, is_secret_name, redact
from bridge.model.secrets_in_files import FileRedactor
from bridge.reading.figures import add_figures
from bridge.reading.media import add_media
from bridge.reading.roots import ChosenFiles, Root
from bridge.reading.run_files import add_files
from bridge.reading.run_folder import AUTO, is_console_log, named_by
from bridge.reading.walk import resolved
from bridge.recorded import Listed, Loaded
from bridge.support.words import cause_of, counted

_CONSOLE = "output.log"


def recorded_runs(listed: Listed, root: Root) -> list[Run]:
    try:
        return [_finished(loaded, listed, root) for loaded in listed.load()]
    except (OSError, FormatError) as error:
        cause = cause_of(error)
        if isinstance(error, OSError):
            cause = f"{error.filename or listed.path}: cannot be read ({cause})"
        message = cause if cause.startswith(listed.folder) else f"{listed.path}: {cause}"
        return [redact(Run(name=listed.id, path=resolved(listed.path), error=message), PersonalRedactor())]


def _finished(loaded: Loaded, listed: Listed, root: Root) -> Run:
    run, redactor = loaded.run, PersonalRedactor(loaded.run.params, known=loaded.secrets)
    assert run.recording
    run.path, run.modified = resolved(run.path), listed.modified
    if run.times_estimated:
        run.started = run.ended = listed.modified
    origin = {TRACKER_TAG: run.recording.tracker, ID_TAG: run.recording.id, COLLECTION_TAG: run.recording.collection}
    run.tags = {key: value for key, value in origin.items() if value} | run.tags
    add_figures(run, [])
    add_media(run, [loaded.media], redactor)
    _add_files(loaded, root.files, redactor)
    if root.explain:
        gave = counted(count(run.metrics.values()), "point"), counted(len(run.params), "param")
        run.files = {run.path: f"{listed.tracker}: {', '.join(gave)}"}
    run.owner = run.owner and redactor.text(run.owner)
    _redact_recording(run.recording, redactor)
    return redact(run, redactor)


def _add_files(loaded: Loaded, asked: ChosenFiles, redactor: Redactor) -> None:
    run, chosen, is_named = loaded.run, ChosenFiles(), named_by(asked.globs)
    for name, file in sorted(loaded.optional.items()):
        if is_named(name):
            chosen.named[name] = file
        elif AUTO in asked.globs and is_console_log(file) and "/" not in name and name not in loaded.saved:
            chosen.auto[name] = file
    # The smallest first, so that one model does not use up the budget.
    for name, file in sorted(loaded.saved.items(), key=lambda pair: (pair[1].size, pair[0])):
        if is_secret_name(file.stem) and file.suffix in ("", ".txt", ".pem", ".key"):
            chosen.named.pop(name, None)
            chosen.left_out.append(Ignored(name, "its name says that it is a secret"))
        else:
            chosen.named[name] = file
    add_files(run, chosen, redactor, wording="left out")
    if loaded.are_artifacts:
        run.attachments = [replace(one, path=one.key) if one.kind == "file" else one for one in run.attachments]
    if loaded.console and (AUTO in asked.globs or is_named(_CONSOLE)):
        printed = FileRedactor(redactor, ()).text(loaded.console)
        run.attachments.append(Attachment.of("file", _CONSOLE, printed.encode()))


def _redact_recording(recording: Recording, redactor: Redactor) -> None:
    recording.collection = redactor.path(recording.collection)
    recording.program = recording.program and redactor.text(recording.program)
    recording.notes = recording.notes and redactor.text(recording.notes)
    recording.labels = list(map(redactor.text, recording.labels))
    recording.data_sets = [DataSet(*map(redactor.text, one)) for one in recording.data_sets]
    recording.other_keys = {redactor.key(key): redactor.key(other) for key, other in recording.other_keys.items()}
