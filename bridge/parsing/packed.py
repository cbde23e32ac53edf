"""Opens compressed files, and zip and tar archives. What is unpacked lies in a nameless temporary file."""

from __future__ import annotations

import bz2
import errno
import gzip
import io
import lzma
import os
import posixpath
import tarfile
import threading
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import IO, Any, NamedTuple

from bridge.errors import CutShortError, FormatError
from bridge.parsing import file_names, limits
from bridge.parsing.files import File
from bridge.parsing.resuming import while_unchanged
from bridge.parsing.spool import Spool

COMPRESSED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
DAMAGE = (EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, gzip.BadGzipFile)
_ALWAYS_UNPACKED_BYTES = 32 * limits.MIB
_GROWING = (".log", ".out", ".err", ".txt", ".csv", ".tsv", ".jsonl", ".ipynb")
_MOST_KEPT = 8


class Member(NamedTuple):
    name: str
    """Its path in the archive. Empty for the content of a compressed file."""
    size: int
    modified: float


class DataSetError(FormatError):
    """The archive's first members show that it is a data set."""


def is_archive(name: str) -> bool:
    return name.lower().endswith((".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"))


def beginning_of(file: File) -> bytes:
    """The first few kilobytes of a compressed file's content."""
    try:
        with ExitStack() as stack:
            return _uncompressed(file, stack).read(limits.HEAD_BYTES)
    except DAMAGE:
        return b""


def members_of(file: File) -> list[Member]:
    """The regular files that may be a training's. Raises FormatError for damage, and where a limit is passed."""
    found = while_unchanged(file, _listing)
    if isinstance(found, FormatError):
        raise found
    return found


def _listing(file: File) -> list[Member] | FormatError:
    """Returns the error instead of raising it, so that it is cached too."""
    try:
        return list(_unpacked(file).members)
    except FormatError as error:
        return error


def open_member(archive: File, name: str) -> IO[bytes]:
    """Raises FileNotFoundError where the archive has changed since it was listed."""
    try:
        return _unpacked(archive).content.open(name)
    except (FormatError, KeyError):
        raise FileNotFoundError(f"{archive.path} has changed") from None


class _Unpacked:
    """An archive's members, one after the other. A compressed stream cannot be entered in its middle."""

    def __init__(self, archive: File) -> None:
        self.members: list[Member] = []
        self.content = Spool()
        self._most = min(max(archive.size * limits.UNPACKED_RATIO, _ALWAYS_UNPACKED_BYTES), limits.UNPACKED_BYTES)
        try:
            with ExitStack() as stack:
                self._add_all(_contents(archive, stack, self._check))
        except (*DAMAGE, NotImplementedError, RuntimeError, UnicodeError, OverflowError) as error:
            raise CutShortError(f"it is cut short, damaged or locked ({type(error).__name__})") from None
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None) not in (None, errno.EINVAL):  # the disk's fault, not the file's
                raise
            raise FormatError("it is damaged") from None

    def _check(self, size: int) -> None:
        if size > self._most:
            ratio = f"past the limit of {limits.UNPACKED_RATIO} on the ratio of its unpacked size to its own"
            raise FormatError(
                ratio if size <= limits.UNPACKED_BYTES else limits.past(limits.UNPACKED_BYTES, "unpacked size")
            )

    def _add_all(self, contents: Iterator[tuple[Member, Callable[[], IO[bytes] | None]]]) -> None:
        is_promising = False
        for number, (member, open_it) in enumerate(contents):
            name = posixpath.basename(member.name)
            is_wanted = not name or _is_wanted(name, member.size)
            is_promising |= is_wanted and file_names.is_promising(name) and name.endswith((*_GROWING, ".json"))
            is_promising |= "tfevents" in name
            if number >= (limits.ARCHIVE_MEMBERS if is_promising else limits.ARCHIVE_LOOK_MEMBERS):
                too_many = FormatError(limits.past(limits.ARCHIVE_MEMBERS, "files in an archive"))
                raise too_many if is_promising else DataSetError("taken for a data set's archive, and not read through")
            if is_wanted and member.name not in self.content and (stream := open_it()):
                self._add(member, stream)

    def _add(self, member: Member, stream: IO[bytes]) -> None:
        with self.content.adding(member.name) as target:
            self._check(target.tell() + member.size)
            while block := stream.read(limits.MIB):
                self._check(target.tell() + len(block))
                target.write(block)
        self.members.append(member._replace(size=self.content.size_of(member.name)))


def _is_wanted(name: str, size: int) -> bool:
    """Of large files only logs, so that weights are not unpacked. The Trainer's arguments are named like weights."""
    if name.endswith(_GROWING) or "tfevents" in name:
        return True
    return size <= limits.HISTORY_BYTES and (
        file_names.may_hold_training_data(name) or name.endswith((".bin", ".ckpt", ".metadata"))
    )


def _uncompressed(file: File, stack: ExitStack) -> IO[bytes]:
    stream = stack.enter_context(io.BufferedReader(file.open(), limits.MIB))  # type: ignore[type-var,unused-ignore]
    start = stream.peek(8)
    opener = next((opener for magic, opener in COMPRESSED.items() if start.startswith(magic)), None)
    return stack.enter_context(opener(stream)) if opener else stream


def _contents(
    file: File, stack: ExitStack, check_size: Callable[[int], None]
) -> Iterator[tuple[Member, Callable[[], IO[bytes] | None]]]:
    """Links and devices are no members. A name that leads outside is cut down to its part that does not."""
    stream = _uncompressed(file, stack)
    if not is_archive(file.name):
        yield Member("", 0, file.modified), lambda: stream
    elif file.suffix == ".zip":
        archive = stack.enter_context(zipfile.ZipFile(stream))
        regular = (one for one in archive.infolist() if not one.is_dir() and one.external_attr >> 28 != 0o12)
        for one in sorted(regular, key=lambda one: not one.filename.endswith((*_GROWING, ".json"))):
            modified = min(time.mktime((*one.date_time, 0, 0, -1)), file.modified)
            yield Member(_inside(one.filename), one.file_size, modified), lambda one=one: archive.open(one)  # type: ignore[misc]
    else:
        tar = stack.enter_context(tarfile.TarFile(fileobj=stream))
        for info in tar:
            if file.suffix != ".tar":  # to pass over a member is to unpack it
                check_size(info.offset_data + info.size)
            if info.isreg():
                member = Member(_inside(info.name), info.size, min(info.mtime, file.modified) or file.modified)
                yield member, lambda info=info: tar.extractfile(info)  # type: ignore[misc]


def _inside(name: str) -> str:
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")) or "_"


_kept: dict[tuple[int, str, str], _Unpacked] = {}
_keeping = threading.Lock()


def _unpacked(archive: File) -> _Unpacked:
    """The latest few are kept, as each member is opened several times. Per process, as a fork shares file offsets."""
    key = os.getpid(), archive.path, archive.stamp
    with _keeping:
        _kept[key] = _kept.pop(key) if key in _kept else _Unpacked(archive)
        if len(_kept) > _MOST_KEPT:
            del _kept[next(iter(_kept))]
        return _kept[key]
