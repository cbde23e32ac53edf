"""Learns a run's secrets from the files that were read for it, and from those beside them that no reader takes."""

from __future__ import annotations

import contextlib
import json
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from bridge.compose.screening import learn_from_credentials
from bridge.model import Attachment, Facts
from bridge.model.redaction import Secrets
from bridge.model.redaction.judging import Certainty, holds_credentials
from bridge.parsing import limits
from bridge.parsing.files import File, Folder
from bridge.parsing.text import decode
from bridge.scan.chosen_files import is_console_log
from bridge.scan.roots import Root

_MOST_FILES_BESIDE = 50


def learn_from_facts(facts: Facts, secrets: Secrets) -> None:
    for one in (*facts.earlier, facts):
        secrets.learn(sorted(one.secrets))
        for params in (one.params, one.derived_params, one.tags):
            secrets.learn_from_params(params)
        if one.exit and one.exit.message:
            secrets.learn_from_text(one.exit.message)
        learn_from_tables(one.attachments, secrets)


def learn_from_tables(attachments: Iterable[Attachment], secrets: Secrets) -> None:
    for attachment in (one for one in attachments if one.kind == "table"):
        table = json.loads(attachment.read())
        for cells in table["data"]:
            secrets.learn_from_row(attachment.key, table["columns"], cells)


def learn_from_credential_file(file: File, secrets: Secrets) -> None:
    with contextlib.suppress(OSError):
        learn_from_credentials(decode(file.part(0, limits.HEAD_BYTES)), secrets)


def learn_from_texts(files: Sequence[File], secrets: Secrets) -> None:
    for file in sorted(files, key=lambda file: (file.path.count("/"), file.path))[:_MOST_FILES_BESIDE]:
        _learn_from_both_ends(file, secrets)


def _learn_from_both_ends(file: File, secrets: Secrets) -> None:
    """A job echoes its environment as it starts, and its errors as it ends."""
    with contextlib.suppress(OSError):
        for start in {0, max(file.size - limits.SECRETS_LOOK_BYTES, 0) // 4 * 4}:
            secrets.learn_from_text(decode(file.part(start, limits.SECRETS_LOOK_BYTES + 4)))


def learn_from_neighbours(root: Root, secrets: Secrets) -> None:
    """From a `.env` in the run's folder, say, or from the `.err` beside its `.out`."""
    taken = {entry.file.path for entry in root.entries}
    stems: dict[Folder, set[str]] = defaultdict(set)
    for entry in root.entries:
        if entry.file.folder.path == root.folder or is_console_log(entry.file):
            stems[entry.file.folder].add(entry.file.stem)
    for folder, own_stems in stems.items():
        credentials, logs = _worth_a_look(folder.names)
        is_its_own = folder.path == root.home  # else other jobs' logs may lie there too
        names = [name for stem in sorted(logs if is_its_own else own_stems) for name in logs.get(stem, ())]
        for name in [name for name in credentials + names if f"{folder.path}/{name}" not in taken][:_MOST_FILES_BESIDE]:
            with contextlib.suppress(OSError):
                (learn_from_credential_file if name in credentials else _learn_from_both_ends)(
                    folder.file(name), secrets
                )


@lru_cache(maxsize=16)
def _worth_a_look(names: frozenset[str]) -> tuple[list[str], dict[str, list[str]]]:
    """The files of credentials, and the logs by their stems. Thousands of runs may share the folder."""
    logs = defaultdict(list)
    for name in sorted(name for name in names if is_console_log(File(name, Folder(""), 0))):
        logs[posixpath.splitext(name)[0]].append(name)
    return sorted(name for name in names if holds_credentials(name) is Certainty.SURE), dict(logs)
