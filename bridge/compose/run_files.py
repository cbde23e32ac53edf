"""Makes attachments of a run's files. Each travels whole, is a log or settings with masks, or stays behind."""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import posixpath
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from bridge.compose.editing import Editable
from bridge.compose.run_secrets import learn_from_credential_file
from bridge.compose.screening import HOLDS_CREDENTIALS, Screening
from bridge.errors import FormatError
from bridge.model import Attachment, Ignored, Run
from bridge.model.redaction import Secrets
from bridge.model.redaction.judging import Certainty, holds_credentials
from bridge.parsing import limits
from bridge.parsing.files import File, Span, is_url, local_stamp, upwards
from bridge.scan.chosen_files import is_console_log, is_settings_file
from bridge.scan.roots import ChosenFiles
from bridge.support.digests import md5_of, md5_of_stream
from bridge.support.words import cause_of, listed, size_text

_MODEL_MARK = "MLmodel"
_WORTH_REMEMBERING_BYTES = 1 << 16


class RunFiles:
    """Making it teaches `secrets` what the files hold. `add_to` waits until all of the run has done that."""

    def __init__(self, chosen: ChosenFiles, secrets: Secrets) -> None:
        self._chosen, self._secrets = chosen, secrets
        self._left_out = list(chosen.left_out)
        models = {posixpath.dirname(name) for name in chosen.saved if posixpath.basename(name) == _MODEL_MARK}
        self._files = [
            _Carried(name, file, start, is_in_a_model="" in models or not models.isdisjoint(upwards(name)))
            for name, file, start in self._within_budget()
        ]
        # The smallest first: a file is looked at again where a later one reveals a secret.
        for carried in sorted(self._files, key=lambda one: one.file.size):
            carried.look(secrets)

    def _within_budget(self) -> Iterator[tuple[str, File, int]]:
        """With the place from which each is sent. What a tracker had saved has no budget."""
        chosen = self._chosen
        yield from ((name, file, 0) for name, file in chosen.saved.items())
        for files, budget in ((chosen.named, limits.NAMED_FILES), (chosen.auto, limits.AUTO_FILES)):
            number = total = 0
            for name, file in files.items():
                is_cut = files is chosen.auto and is_console_log(file)
                size = min(file.size, limits.LOG_TAIL_BYTES) if is_cut else file.size
                if size > budget.bytes_each:
                    reason = f"past the budget of {size_text(budget.bytes_each)} for a file"
                    self._left_out.append(Ignored(name, reason, lost=True))
                elif number >= budget.files or total + size > budget.bytes:
                    reason = f"past the budget of {budget.files:,} files or {size_text(budget.bytes)}"
                    self._left_out.append(Ignored(name, reason, lost=True))
                elif size or files is chosen.named:
                    yield name, file, file.size - size
                    number, total = number + 1, total + size

    def add_to(self, run: Run, for_the_run: Secrets, wording: str = "--files left out") -> None:
        """`for_the_run` may also hide personal data, which is no reason to edit what a tracker had saved."""
        left_out, edited = list(self._left_out), []
        for carried in self._files:
            try:
                secrets = self._secrets if carried.name in self._chosen.saved else for_the_run
                attachment = carried.attachment(secrets)
                run.attachments.append(replace(attachment, key=for_the_run.path(carried.name)))
                edited += [carried.name] if carried.was_edited else []
            except (OSError, FormatError) as error:
                left_out.append(Ignored(carried.name, cause_of(error), lost=True))
                run.unsettled.growing |= isinstance(error, OSError)  # so that the next sync tries again
        names = defaultdict(list)
        for one in left_out:
            names[one.lost, one.reason].append(one.path)
        for (is_lost, reason), paths in names.items():
            (run.warnings if is_lost else run.notes).append(f"{wording} {listed(sorted(paths), 3)}: {reason}")
        run.notes += [f"masked what is private in {listed(sorted(edited))}"] if edited else []
        run.notes += [f"--files {glob} matches no file" for glob in self._chosen.unmatched]


class _Carried:
    def __init__(self, name: str, file: File, start: int, is_in_a_model: bool) -> None:
        self.name, self.file, self.was_edited = name, file, False
        is_log = is_console_log(file) and file.size - start <= limits.EDITED_LOG_BYTES
        may_be_edited = (is_log or is_settings_file(file)) and not is_in_a_model and not holds_credentials(name)
        self._editable = Editable(file, start) if may_be_edited else None
        self._is_cut = bool(start)
        self._failure: OSError | FormatError | None = None
        self._md5, self._secrets_known = "", 0

    def look(self, secrets: Secrets) -> None:
        try:
            if Certainty.SURE in map(holds_credentials, (self.name, _target_of(self.file))):
                learn_from_credential_file(self.file, secrets)
                raise FormatError(HOLDS_CREDENTIALS)
            if not (self._editable and self._editable.teach(secrets)):
                self._editable = None
                self._screen(secrets)
        except (OSError, FormatError) as error:
            self._failure = error

    def _screen(self, secrets: Secrets) -> None:
        if self._is_cut:
            raise FormatError("it is too long to be sent whole, and is no plain log of which the end would do")
        file, known = self.file, len(secrets)
        # A file that held none of these secrets still holds none while its stamp stays.
        cache = file.parsed_cache if file.size >= _WORTH_REMEMBERING_BYTES and not file.fresh else None
        entry = f"screened {known} {file.path}", hashlib.sha256(repr((file.stamp, sorted(secrets))).encode()).digest()
        self._md5 = cache.load(*entry) if cache else ""
        if not self._md5:
            with _opened(file) as stream:
                self._md5 = md5_of_stream(stream, file.size)
                stream.seek(0)
                Screening(secrets, file.size).check(stream, self.name)
            if cache and len(secrets) == known:
                cache.save(*entry, self._md5)
        self._secrets_known = len(secrets)

    def attachment(self, secrets: Secrets) -> Attachment:
        if self._failure:
            raise self._failure
        if self._editable:
            edited = self._editable.without(secrets)
            self.was_edited, md5 = bool(edited.masks), md5_of(content := edited.read())
            return Attachment("file", self.name, len(content), md5, replace(edited, md5=md5).read)
        if len(secrets) > self._secrets_known:
            self._screen(secrets)
        whole = _Whole(self.file, self._md5)
        read = Span(self.file, 0, self.file.size, self._md5).read
        return Attachment("file", self.name, self.file.size, self._md5, read, on_disk=whole.on_disk)


def _opened(file: File) -> IO[bytes]:
    """In a bucket, each small read would be a request."""
    return io.BufferedReader(file.open(), 4 * limits.MIB) if is_url(file.path) and not file.opener else file.open()  # type: ignore[type-var,unused-ignore]


def _target_of(file: File) -> str:
    """The end of the path that a link leads to."""
    is_link = not is_url(file.path) and os.path.islink(file.path)
    return "/".join(Path(os.path.realpath(file.path)).parts[-2:]) if is_link else file.name


@dataclass(frozen=True)
class _Whole:
    file: File
    md5: str

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[Path]:
        """The file itself where it is at rest, else a copy of the very bytes that were screened."""
        file = self.file
        if not is_url(file.path) and not file.fresh and local_stamp(os.stat(file.path)) == file.stamp:
            yield Path(file.path)
            return
        with tempfile.NamedTemporaryFile(prefix="runbridge-") as copy:
            with _opened(file) as stream:
                shutil.copyfileobj(stream, copy, limits.MIB)
            copy.truncate(file.size)
            copy.seek(0)
            if md5_of_stream(copy) != self.md5:
                raise FormatError("it has changed since it was read")
            yield Path(copy.name)
