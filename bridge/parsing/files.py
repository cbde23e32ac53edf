"""A file that an adapter can open, on a local disk or behind an fsspec URL."""

from __future__ import annotations

import io
import math
import os
import posixpath
import stat
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache, partial
from typing import IO, Any, cast

from bridge.errors import CutShortError, FormatError, UsageError
from bridge.parsing import limits
from bridge.support.digests import md5_of
from bridge.support.parsed_cache import ParsedCache

SETTLE_SECONDS = 60
LONGEST_SILENCE_SECONDS = 600
"""After so long, a log that names no end is no longer taken to be growing."""
_PAGE = 4096
_LONGEST_PAUSE_SECONDS = 86400
LFS_POINTER = "this is a Git LFS pointer, not the file itself; run `git lfs pull`"
LFS_START = b"version https://git-lfs.github.com/spec/"
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "hf": "hf"}


def is_url(path: str) -> bool:
    return "://" in path


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system for a URL, and the path within it."""
    scheme = url.partition("://")[0]
    try:
        import fsspec

        return cast(tuple[Any, str], fsspec.core.url_to_fs(url))
    except ImportError:
        extra = _EXTRAS.get(scheme, "remote")
        raise UsageError(f"reading {scheme}:// needs the extra `{extra}`: install runbridge[{extra}]") from None
    except ValueError as error:
        raise UsageError(f"{url}: {error}") from None


def listing_options(url: str) -> dict[str, Any]:
    """The Hub gives a file's date only when it is asked to."""
    return {"expand_info": True} if url.startswith("hf://") else {}


@lru_cache(maxsize=4096)
def parent_of(path: str) -> str:
    """The top of a disk or a bucket is its own parent."""
    if is_url(path) and "/" not in path.partition("://")[2].strip("/"):
        return path
    return posixpath.dirname(path)


def upwards(path: str, until: str = "") -> Iterator[str]:
    """The path and the folders above it, as far as they lie below `until`."""
    while len(path) > len(until):
        yield path
        path = above if (above := parent_of(path)) != path else ""


def marks_on_disk(path: str) -> set[object]:
    """Marks that identify a folder or file: two paths that share one are the same under two mounts. A URL has none."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return set()
    if not stat.S_ISDIR(status.st_mode):  # by folder and name, as hard links to one file count as separate files
        return {(mark, posixpath.basename(path)) for mark in marks_on_disk(parent_of(path))}
    # A share that is mounted twice has two device numbers, so the ctime serves too, if it is finer than a second.
    times = [status.st_ctime_ns] if status.st_ctime_ns % 10**9 else []
    return {(status.st_ino, number) for number in (status.st_dev, *times)}


def local_stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def remote_stamp(info: dict[str, Any]) -> str:
    """`info` is what fsspec says of a file."""
    return f"{info['size']} {remote_time(info)} {info.get('ETag') or info.get('etag') or info.get('blob_id')}"


def remote_time(info: dict[str, Any]) -> float:
    moment = next((info[key] for key in ("LastModified", "mtime", "updated", "created") if info.get(key)), None)
    moment = moment or getattr(info.get("last_commit"), "date", 0.0)
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment.replace("Z", "+00:00"))
    return moment.timestamp() if isinstance(moment, datetime) else float(moment)


@dataclass(frozen=True, slots=True)
class Folder:
    """A folder's place and what it lists. Of many numbered names that no adapter wants, it keeps one."""

    path: str
    names: frozenset[str] = field(default=frozenset(), repr=False)
    above: Folder | None = field(default=None, repr=False)
    packed: dict[str, File] | None = field(default=None, repr=False, compare=False)
    """Its files, if it lies in an archive."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Folder:
        return self.above or Folder(parent_of(self.path))

    def has(self, name: str) -> bool:
        """Asks the file system about a name that is not in `names`, which leaves out most numbered ones."""
        try:
            return name in self.names or bool(self.file(name))
        except (FileNotFoundError, NotADirectoryError):
            return False

    def file(self, relative: str) -> File:
        """Looks a file up. Raises OSError where there is none."""
        path = posixpath.join(self.path, relative)
        if self.packed is not None:
            if relative not in self.packed:
                raise FileNotFoundError(f"there is no {path}")
            return self.packed[relative]
        folder = self if "/" not in relative else Folder(parent_of(path))
        if is_url(path):
            system, inner = filesystem(path)
            info = system.info(inner)
            return File(path, folder, info["size"], remote_time(info), remote_stamp(info))
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise FileNotFoundError(f"{path} is not a regular file")
        return File(path, folder, status.st_size, status.st_mtime, local_stamp(status))


@dataclass(slots=True)
class File:
    """A regular file as a walk found it. `path` may be a URL, so read it through the methods."""

    path: str
    folder: Folder
    size: int
    modified: float = 0.0
    stamp: str = ""
    """Changes whenever the content may have."""
    included: bool = False
    """The user named it with `--include`."""
    patient: bool = False
    """It is read for a tracker, where a wrong value takes a mend, so what may be half-written waits."""
    is_at_rest: bool = False
    """It is fresh, but has been seen not to grow for some seconds."""
    cached_head: bytes | None = field(default=None, repr=False)
    parsed_cache: ParsedCache | None = field(default=None, repr=False)
    """Set where what an earlier sync parsed of it may be used."""
    line_patterns: tuple[str, ...] = ()
    """The user's regular expressions for its rows, if it is a console log."""
    opener: Callable[[], IO[bytes]] | None = field(default=None, repr=False, compare=False)
    """Gives its content, if it is compressed or lies in an archive."""
    unpacked_name: str = ""
    """`train.log` for `train.log.gz`."""
    kept_facts: tuple[tuple[bool, bool], Any] | None = field(default=None, init=False, repr=False, compare=False)
    """Its `liveness` when it was parsed for a sketch, and the facts found then. Kept until its run is read."""

    @property
    def name(self) -> str:
        return self.unpacked_name or self.path.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        """In lower case, as Windows tools may not leave it."""
        return posixpath.splitext(self.unpacked_name or self.path)[1].lower()

    @property
    def stem(self) -> str:
        return posixpath.splitext(self.name)[0]

    @property
    def fresh(self) -> bool:
        return abs(time.time() - self.modified) < SETTLE_SECONDS

    @property
    def may_grow(self) -> bool:
        """Whether a last row without a line break should wait."""
        # A buffer is flushed in whole pages, and the next may be a long time coming.
        in_mid_write = self.size % _PAGE == 0 and time.time() - self.modified < _LONGEST_PAUSE_SECONDS
        return (in_mid_write and not self.opener) or (self.fresh and self.patient and not self.is_at_rest)

    @property
    def liveness(self) -> tuple[bool, bool]:
        """When this changes, the same bytes may read otherwise."""
        return self.fresh, self.may_grow

    def beginning(self, size: int) -> File:
        """The file as it was when it had only `size` bytes, and was still growing."""
        start = self.part(0, size)
        return replace(
            self,
            size=len(start),
            modified=math.inf,
            cached_head=None,
            parsed_cache=None,
            opener=partial(io.BytesIO, start),
        )

    def sibling(self, name: str) -> File:
        return replace(self.folder.file(name), parsed_cache=self.parsed_cache)

    def open(self) -> IO[bytes]:
        if self.opener:
            return self.opener()
        if not is_url(self.path):
            return open(self.path, "rb")
        system, inner = filesystem(self.path)
        # Without a cache, a request fetches just the bytes asked for: weights are read for their headers only.
        return cast(IO[bytes], system.open(inner, "rb", cache_type="none"))

    def part(self, start: int, length: int) -> bytes:
        with self.open() as stream:
            stream.seek(start)
            return stream.read(length)

    def head(self) -> bytes:
        """The first few kilobytes."""
        if self.cached_head is None:
            self.cached_head = self.part(0, limits.HEAD_BYTES) if self.size else b""
        return self.cached_head

    def read(self, limit: int = limits.SETTINGS_BYTES) -> bytes:
        """The whole content. Refuses a file that is too large, empty, or a Git LFS pointer."""
        limits.check(self.size, limit, "file size")
        with self.open() as stream:
            data = stream.read(self.size + 1)
            if len(data) > self.size:  # it grew since the walk
                data += stream.read(limit - self.size)
        check_present(data)
        return data


@dataclass(frozen=True, slots=True)
class Span:
    """Some bytes of a file, to be read again later."""

    file: File
    start: int
    length: int
    md5: str

    def read(self) -> bytes:
        if md5_of(data := self.file.part(self.start, self.length)) != self.md5:
            raise FormatError(f"{self.file.name} has changed since it was read")
        return data


def check_present(start: bytes) -> None:
    """Raises FormatError where a file's first bytes show that its content is not there."""
    if not start:
        raise CutShortError("the file is empty")
    if start.startswith(LFS_START):
        raise FormatError(LFS_POINTER)
