"""Parses only what a file has gained since the last sync.

A parser is fed blocks that begin at fixed places, and is cached as it is after the last whole block. So it is fed the
very same blocks with a cache as without one.

As it is pickled, a parser holds no closure. What needs the end of the file, such as judging a last line, happens later.
"""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple, Protocol, TypeVar

from google_crc32c import value as crc32c

from bridge.parsing.files import File, is_url

BLOCK_BYTES = 256 << 10
_BLOCKS_AT_ONCE = 16
_SAMPLES, _SAMPLE_BYTES = 12, 8 << 10
_GROWING_SECONDS = 900
_LEAST_WORTH_KEEPING_BYTES = 64 << 10


class Parser(Protocol):
    """It must be picklable, and hold nothing that depends on the file's size, date or neighbours."""

    def feed(self, block: bytes) -> None: ...


P = TypeVar("P", bound=Parser)
T = TypeVar("T")


def fed(file: File, begin: Callable[[], P], kind: str, variant: str = "") -> P:
    """A parser that has had all of the file, as far as the walk saw it.

    `kind` names the parser. The cache keeps one for each file and `variant`.
    """
    end = file.size // BLOCK_BYTES * BLOCK_BYTES
    with file.open() as stream:
        uses_cache = file.parsed_cache and end
        parser = _fed_up_to(end, file, stream, begin, kind, file.path + variant) if uses_cache else begin()
        for block in blocks_of(stream, file.size):
            parser.feed(block)
    return parser


def is_checked_by_samples(file: File) -> bool:
    """A file in a bucket that is still being written. An edit between the samples shows once it has come to rest."""
    return is_url(file.path) and time.time() - file.modified < _GROWING_SECONDS


def bytes_to_parse(file: File) -> int:
    """How much of the file the cache does not cover, assuming that it has only grown."""
    cursor = file.parsed_cache.cursor(file.path) if file.parsed_cache and file.size >= BLOCK_BYTES else 0
    return file.size - cursor if cursor <= file.size else file.size


def blocks_of(stream: IO[bytes], end: int, at_once: int = _BLOCKS_AT_ONCE) -> Iterator[bytes]:
    """From where the stream stands. In a bucket, each `at_once` blocks are one request."""
    while (left := end - stream.tell()) > 0 and (data := stream.read(min(at_once * BLOCK_BYTES, left))):
        for start in range(0, len(data), BLOCK_BYTES):
            yield data[start : start + BLOCK_BYTES]
        if len(data) % BLOCK_BYTES:  # it has been cut, and may grow again
            return


class _Entry(NamedTuple):
    parser: Any
    kind: str
    stamp: str
    size: int


def _fed_up_to(end: int, file: File, stream: IO[bytes], begin: Callable[[], P], kind: str, name: str) -> P:
    """Goes on with the cached parser if the file still begins as it did, and caches it anew at `end`."""
    cache, is_sampled = file.parsed_cache, is_checked_by_samples(file)
    assert cache
    new_fingerprint = _Sampled if is_sampled else _Checksummed
    fingerprint, entry = new_fingerprint(stream), None
    if 0 < (cursor := cache.cursor(name)) <= end:
        fingerprint.pass_over(cursor)
        entry = cache.load(name, fingerprint.key(cursor))
    # Samples may miss an edit. But a file that was written to, and has not grown, was edited.
    was_written = is_sampled and entry is not None and entry.stamp != file.stamp
    if entry is None or entry.kind != kind or (was_written and entry.size >= file.size):
        parser, fingerprint, cursor = begin(), new_fingerprint(stream), 0
    else:
        parser = entry.parser
    stream.seek(cursor)
    for block in blocks_of(stream, end):
        fingerprint.add(block)
        parser.feed(block)
    if stream.tell() == end and (cursor < end or was_written):
        cache.save(name, fingerprint.key(end), _Entry(parser, kind, file.stamp, file.size), end)
        stream.seek(end)  # taking samples has moved it
    return parser


class _Checksummed:
    """Fingerprints a file by all of its bytes, which takes a hundredth of the time of parsing them."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._hash, self._is_first = stream, hashlib.sha256(), True

    def add(self, block: bytes) -> None:
        self._hash.update(block if self._is_first else crc32c(block).to_bytes(4, "little"))
        self._is_first = False

    def pass_over(self, cursor: int) -> None:
        for block in blocks_of(self._stream, cursor):
            self.add(block)

    def key(self, cursor: int) -> bytes:
        return self._hash.digest()


class _Sampled:
    """Fingerprints a file in a bucket by evenly spread samples, from its first byte to the last before the cursor."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def add(self, block: bytes) -> None:
        pass

    def pass_over(self, cursor: int) -> None:
        pass

    def key(self, cursor: int) -> bytes:
        hashed = hashlib.sha256()
        for number in range(_SAMPLES):
            self._stream.seek(max(cursor - _SAMPLE_BYTES, 0) * number // (_SAMPLES - 1))
            hashed.update(self._stream.read(_SAMPLE_BYTES))
        return hashed.digest()


def while_unchanged(file: File, parse: Callable[[File], T]) -> T:
    """Caches what `parse` makes of a file that is written once.

    The key is only this file's stamp, so `parse` must open no other file. Anyone can work that key out, so `parse` must
    return no settings, which may hold secrets.
    """
    cache, name, key = file.parsed_cache, f"{parse.__name__} {file.path}", hashlib.sha256(file.stamp.encode()).digest()
    if not cache or file.size < _LEAST_WORTH_KEEPING_BYTES:
        return parse(file)
    kept: Any = cache.load(name, key)
    if kept is None:
        cache.save(name, key, kept := parse(file))
    return kept  # type: ignore[no-any-return]
