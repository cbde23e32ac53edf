"""Masks the secrets in a log or a settings file, and leaves it valid. No other file is ever edited."""

from __future__ import annotations

import contextlib
import io
import re
from dataclasses import dataclass, replace
from typing import IO

from bridge.compose.screening import is_text
from bridge.errors import FormatError
from bridge.model import Param
from bridge.model.redaction import MASK, Secrets
from bridge.model.redaction.secrets import Span, masked
from bridge.parsing import documents, limits
from bridge.parsing.files import File
from bridge.parsing.flatten import flatten
from bridge.parsing.text import decode
from bridge.scan.chosen_files import is_console_log
from bridge.support.digests import md5_of

_MARGIN_BYTES = 64 << 10
"""Searched before a log's tail, which may begin in the middle of a private key."""
_WITH_QUOTES = (".json", ".yaml", ".yml", ".toml")
_BEFORE_A_VALUE, _AFTER_A_VALUE = re.compile(r".*(?:[:=\[,] *|- +)"), re.compile(r" *(?:[,\]}\r\n]|\Z)| +#")
_BARE_MASK = "REDACTED"


class _InMemory(File):
    content = b""

    def open(self) -> IO[bytes]:
        return io.BytesIO(self.content)


@dataclass(frozen=True)
class Editable:
    """A file as it was when it was listed: what is appended to a log meanwhile is for the next sync."""

    file: File
    start: int = 0
    """Where the part that is sent begins. Of a long console log, `--files auto` takes only the end."""
    masks: tuple[tuple[Span, str], ...] = ()
    md5: str | None = None

    def _data(self) -> bytes:
        first = max(self.start - _MARGIN_BYTES, 0)
        return self.file.part(first, self.file.size - first)

    def _text(self, data: bytes) -> str:
        # A network file system leaves zeros where a job died.
        return decode(data).replace("\0", "") if is_console_log(self.file) else decode(data)

    def teach(self, secrets: Secrets) -> bool:
        """Returns False where the file turns out to be no text."""
        if not is_text((text := self._text(self._data())).encode()):
            return False
        secrets.learn_from_text(text)
        secrets.learn_from_params(_settings_in(self.file) or {})  # a list or a section can be secret as a whole
        return True

    def without(self, secrets: Secrets) -> Editable:
        """Raises FormatError where no mask leaves the file valid."""
        text = self._text(self._data())
        spans = secrets.spans_in(text)
        settings = _settings_in(self.file) if spans and self.file.suffix in _WITH_QUOTES else None
        if settings is None:
            return replace(self, masks=tuple((span, MASK) for span in spans))
        for masks in ([_quoted_if_bare(text, *span) for span in spans], [_BARE_MASK] * len(spans)):
            edited = replace(self, masks=tuple(zip(spans, masks, strict=True)))
            in_memory = _InMemory(self.file.path, self.file.folder, len(content := edited.read()))
            in_memory.content = content
            if len(_settings_in(in_memory) or ()) == len(settings):
                return edited
        raise FormatError("it holds a secret, and would not be valid without it")

    def read(self) -> bytes:
        data = self._data()
        if self.masks or self.start:
            data = self._edited(data).encode()
        if self.md5 not in (None, md5_of(data)):
            raise FormatError("it has changed since it was read")
        return data

    def _edited(self, data: bytes) -> str:
        text, cut = self._text(data), 0
        if self.start:  # at the start of a line
            cut = len(self._text(data[: min(self.start, _MARGIN_BYTES)]))
            cut = text.find("\n" if "\n" in text[cut:].rstrip() else "\r", cut) + 1 or len(text)
        masks = {(max(start - cut, 0), end - cut): mask for (start, end), mask in self.masks if end > cut}
        return "[...]\n" * bool(self.start) + masked(text[cut:], masks, lambda *span: masks[span])


def _quoted_if_bare(text: str, start: int, end: int) -> str:
    """Without quotes, the mask would be a list in YAML and an error in JSON."""
    before = text[text.rfind("\n", 0, start) + 1 : start]
    is_in_quotes = any(len(re.findall(rf"(?<!\\){quote}", before)) % 2 for quote in "\"'")
    is_a_whole_value = _BEFORE_A_VALUE.fullmatch(before[-200:].lstrip()) and _AFTER_A_VALUE.match(text, end)
    return f'"{MASK}"' if is_a_whole_value and not is_in_quotes else MASK


def _settings_in(file: File) -> dict[str, Param] | None:
    with contextlib.suppress(FormatError, OSError):
        if file.suffix in documents.SUFFIXES and file.size <= limits.YAML_BYTES and not is_console_log(file):
            return flatten(documents.load(file))
    return None
