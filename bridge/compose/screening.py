"""Looks through a file of any size for secrets: as text, as a binary, and inside archives."""

from __future__ import annotations

import contextlib
import io
import re
import tarfile
import tempfile
import zipfile
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from typing import IO, Any, AnyStr

from bridge.errors import FormatError
from bridge.model.redaction import Secrets
from bridge.model.redaction.judging import Certainty, Kind, certainty_of, holds_credentials, is_plain
from bridge.parsing import limits
from bridge.parsing.packed import COMPRESSED, DAMAGE
from bridge.parsing.text import UNDECODABLE, decode, decoder_for

HOLDS_A_SECRET, HOLDS_CREDENTIALS = "it holds a secret", "its name says that it holds credentials"

_BLOCK_BYTES, _OVERLAP_BYTES, _START_BYTES = 4 * limits.MIB, 8192, 4096
_SMALL_BYTES = 64 << 10

_OTHER_ARCHIVES = b"7z\xbc\xaf\x27\x1c", b"Rar!\x1a\x07", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18"
"""7z, RAR, Zstandard and LZ4."""
_MARK_PRINTABLE = bytes(byte in b"\t\n\x1b" or 32 <= byte < 127 for byte in range(256))
_SHORTEST_STRING = b"\1" * 8
_PICKLE_START = re.compile(rb"\x80[\x02-\x05]")
_PICKLE_CUE = re.compile(rb"key|token|secret|passw|pwd|credential")
# Each text has its length before it, and a note for the unpickler's memo behind it.
_PICKLED_NAME = re.compile(
    rb"(?:\x8c.|\0\0\0)(?P<name>[\w.-]{3,60})(?:\x94|q.|r....)(?=\x8c(?P<short>.)|X(?P<long>.)\0\0\0)", re.DOTALL
)


def is_text(data: bytes) -> bool:
    text = decode(data)
    return "\0" not in text and 10 * text.count(UNDECODABLE) <= len(text)


def learn_from_credentials(text: str, secrets: Secrets) -> bool:
    """In a file of credentials, a random word is a secret whatever it is called. Returns whether there is one."""
    words = [word for word in re.findall(r"[\w+/.~-]{16,}=*", text) if certainty_of(Kind.KEY, word)]
    secrets.learn(words)
    return secrets.learn_from_text(text) or bool(words)


class Screening:
    """One look at one file. What it finds, `secrets` learns."""

    def __init__(self, secrets: Secrets, size: int) -> None:
        self._secrets = secrets
        self._bytes_left = max(limits.UNPACKED_BYTES, limits.UNPACKED_RATIO * size)

    def check(self, stream: IO[bytes], name: str, depth: int = 0) -> None:
        """Raises FormatError with the reason why the file must stay behind."""
        start = stream.read(_START_BYTES)
        whole = io.BufferedReader(_Rejoined(start, stream))
        unpack = next((opener for magic, opener in COMPRESSED.items() if start.startswith(magic)), None)
        is_zip, is_tar = start.startswith(b"PK\x03\x04"), start[257:262] == b"ustar"
        if start.startswith(_OTHER_ARCHIVES):
            raise FormatError("it is packed in a way that cannot be checked for secrets; use zip or tar.gz")
        if not (unpack or is_zip or is_tar):
            return self._check_content(whole, name, start)
        limits.check(depth + 1, limits.ARCHIVE_DEPTH, "archives within archives")
        try:
            if unpack:
                return self.check(unpack(whole), name.rpartition(".")[0], depth + 1)
            for member, content in _in_zip(self._blocks(whole) if depth else stream) if is_zip else _in_tar(whole):
                with contextlib.suppress(*DAMAGE):  # the other members may be whole
                    self._check_member(content, member, depth + 1)
        except (*DAMAGE, OSError) as error:
            if isinstance(error, OSError) and error.errno:  # bz2 reports damage as an OSError without a number
                raise
            if not depth:  # perhaps it only begins like an archive
                stream.seek(0)
                self._check_content(stream, name, start)
        return None

    def _check_member(self, content: IO[bytes], name: str, depth: int) -> None:
        try:
            if holds_credentials(name) is Certainty.SURE:
                learn_from_credentials(decode(content.read(_SMALL_BYTES)), self._secrets)
                raise FormatError(HOLDS_CREDENTIALS)
            if self._secrets.learn_from_text(name):
                raise FormatError(HOLDS_A_SECRET)
            self.check(content, name, depth)
        except FormatError as error:
            raise FormatError(f"it is an archive with {name}: {error}") from None

    def _check_content(self, stream: IO[bytes], name: str, start: bytes) -> None:
        blocks = self._blocks(stream)
        if not is_text(start):
            has_secret = partial(self._has_secret_among_bytes, bool(_PICKLE_START.match(start)))
            found = map(has_secret, _overlapping(blocks, b""))
        else:
            texts = _overlapping(map(decoder_for(start).decode, blocks), "")
            found = map(partial(self._has_secret_in_text, bool(holds_credentials(name))), texts)
        if any(found):
            raise FormatError(HOLDS_A_SECRET)

    def _blocks(self, stream: IO[bytes]) -> Generator[bytes, None, None]:
        while block := stream.read(_BLOCK_BYTES):
            self._bytes_left -= len(block)
            if self._bytes_left < 0:
                raise FormatError("it unpacks to too much to be checked for secrets")
            yield block

    def _has_secret_in_text(self, may_be_credentials: bool, text: str) -> bool:
        if may_be_credentials and len(text) <= _SMALL_BYTES:
            return learn_from_credentials(text, self._secrets)
        return self._secrets.learn_from_text(text)

    def _has_secret_among_bytes(self, is_a_pickle: bool, data: bytes) -> bool:
        pickled = Secrets()
        pickled.learn_from_params(dict(_pickled_pairs(data)) if is_a_pickle else {})
        self._secrets.learn(pickled)
        in_strings = self._secrets.learn_from_text("\n\n".join(_strings_in(data)))
        return in_strings or len(pickled) > 0 or self._secrets.stand_among(data)


def _strings_in(data: bytes) -> Iterator[str]:
    """The stretches of printable bytes, of which weights have few."""
    marks, end = data.translate(_MARK_PRINTABLE) + b"\0", 0
    while (start := marks.find(_SHORTEST_STRING, end)) >= 0:
        end = marks.find(b"\0", start)
        yield data[start:end].decode()


def _pickled_pairs(data: bytes) -> Iterator[tuple[str, str]]:
    """A name that may be a secret's, with the text that is pickled after it."""
    for cue in _PICKLE_CUE.finditer(data.lower()):
        window = max(cue.start() - 60, 0), cue.end() + 60
        pair = next((one for one in _PICKLED_NAME.finditer(data, *window) if one.end("name") >= cue.end()), None)
        if pair:
            start = pair.end() + (2 if pair["short"] else 5)
            value = data[start : start + (pair["short"] or pair["long"])[0]]
            if not is_plain(text := value.decode(errors="replace")):  # in a vocabulary, any word may follow `password`
                yield pair["name"].decode(), text


def _overlapping(blocks: Iterable[AnyStr], before: AnyStr) -> Iterator[AnyStr]:
    """Each with the end of the one before it, so that no secret is cut in two."""
    for block in blocks:
        yield before + block
        before = block[-_OVERLAP_BYTES:]


class _Rejoined(io.RawIOBase):
    """A stream from its start again, after its first bytes were read. A member of an archive cannot seek."""

    def __init__(self, start: bytes, rest: IO[bytes]) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._start.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _in_tar(stream: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            if member.isfile() and (content := archive.extractfile(member)):
                yield member.name, content


def _in_zip(source: IO[bytes] | Generator[bytes, None, None]) -> Iterator[tuple[str, IO[bytes]]]:
    """A zip file's index is at its end, so one that comes in blocks is written down first."""
    with contextlib.ExitStack() as stack:
        if isinstance(source, Generator):
            blocks, source = source, stack.enter_context(tempfile.TemporaryFile())
            source.writelines(blocks)
        archive = stack.enter_context(zipfile.ZipFile(source))
        for member in (member for member in archive.infolist() if not member.is_dir()):
            try:
                content = archive.open(member)
            except (RuntimeError, NotImplementedError):  # encrypted, or packed in a way that Python lacks
                raise FormatError(f"{member.filename} in it cannot be checked for secrets") from None
            with content:
                yield member.filename, content
