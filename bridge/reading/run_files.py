"""Makes attachments of the files that `--files` has chosen: redacted, and within the budget."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from bridge.errors import FormatError
from bridge.model import Attachment, Ignored, Param, Run
from bridge.model.redaction import Redactor
from bridge.model.secrets_in_files import FileRedactor, secrets_among
from bridge.parsing import documents, limits
from bridge.parsing.files import File
from bridge.parsing.flatten import flatten
from bridge.parsing.text import UNDECODABLE, decode
from bridge.reading.roots import ChosenFiles
from bridge.reading.run_folder import is_console_log
from bridge.support.digests import md5_of
from bridge.support.words import cause_of, listed, size_text


@dataclass(frozen=True)
class _Content:
    """A file as it was when it was listed: what is appended to a log meanwhile is for the next sync."""

    file: File
    start: int
    redactor: FileRedactor

    def read(self) -> bytes:
        data = self.file.part(self.start, self.file.size - self.start)
        text = decode(data)
        if is_console_log(self.file):  # a network file system leaves zeros where a job died
            text = text.replace("\0", "")
        if "\0" in text or 10 * text.count(UNDECODABLE) > len(text):
            if self.redactor.finds_secret_in(data):
                raise FormatError("it holds a secret, and is no text that could be redacted")
            return data
        if self.start:  # it begins in the middle of a line, perhaps of a secret
            text = "[...]\n" + text.partition("\n" if "\n" in text.rstrip() else "\r")[2]
        redacted = self.redactor.text(text)
        return data if redacted == text and not self.start else redacted.encode()


@dataclass(frozen=True)
class _CheckedReader:
    content: _Content
    md5: str

    def __call__(self) -> bytes:
        if md5_of(data := self.content.read()) != self.md5:
            raise FormatError("it has changed since it was read")
        return data


class _Tail(NamedTuple):
    file: File
    start: int
    """0, but for a long console log, of which only the end is sent."""


def _within_budget(chosen: ChosenFiles) -> tuple[dict[str, _Tail], list[Ignored]]:
    """What fits, by its name, and what does not."""
    kept, left_out = {}, []
    for files, budget in ((chosen.named, limits.NAMED_FILES), (chosen.auto, limits.AUTO_FILES)):
        number = total = 0
        for name, file in files.items():
            is_cut = files is chosen.auto and is_console_log(file)
            size = min(file.size, limits.LOG_TAIL_BYTES) if is_cut else file.size
            if size > budget.bytes_each:
                reason = f"past the budget of {size_text(budget.bytes_each)} for a file"
                left_out.append(Ignored(name, reason, lost=True))
            elif number >= budget.files or total + size > budget.bytes:
                reason = f"past the budget of {budget.files:,} files or {size_text(budget.bytes)}"
                left_out.append(Ignored(name, reason, lost=True))
            elif size:
                kept[name] = _Tail(file, file.size - size)
                number, total = number + 1, total + size
    return kept, left_out


def add_files(run: Run, chosen: ChosenFiles, redactor: Redactor, wording: str = "--files left out") -> None:
    """`run` is not redacted yet. `wording` begins each message about a file that is left out."""
    tails, over_budget = _within_budget(chosen)
    left_out = chosen.left_out + over_budget
    secrets = {file.path: secrets_among(_settings_in(file)) for file, _ in tails.values()}
    of_the_run = redactor.knowing(set[str]().union(*secrets.values()))
    for name, (file, start) in tails.items():
        content = _Content(file, start, FileRedactor(of_the_run, secrets[file.path]))
        try:
            md5 = md5_of(data := content.read())
            run.attachments.append(
                Attachment("file", of_the_run.path(name), len(data), md5, _CheckedReader(content, md5))
            )
        except (OSError, FormatError) as error:
            left_out.append(Ignored(name, cause_of(error), lost=True))
            run.growing |= isinstance(error, OSError)  # so that the next sync tries again
    _report(left_out, run, wording)
    run.notes += [f"--files {glob} matches no file" for glob in chosen.unmatched]


def _settings_in(file: File) -> dict[str, Param]:
    """A list or a section can be secret as a whole, which no single line of it shows."""
    with contextlib.suppress(FormatError, OSError):
        if file.suffix in documents.SUFFIXES and file.size <= limits.YAML_BYTES:
            return flatten(documents.load(file))
    return {}


def _report(left_out: list[Ignored], run: Run, wording: str) -> None:
    names = defaultdict(list)
    for one in left_out:
        names[one.lost, one.reason].append(one.path)
    for (is_lost, reason), paths in names.items():
        (run.warnings if is_lost else run.notes).append(f"{wording} {listed(sorted(paths), 3)}: {reason}")
