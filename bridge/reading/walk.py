"""Lists the files below a path, on a disk or in a bucket."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import posixpath
import re
import stat
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from bridge.parsing.files import File, Folder, filesystem, is_url, parent_of

# Tools' own folders. W&B's run folders link to event files, which would be found twice.
_NEVER_RUNS = re.compile(
    r"\.git|\.hg|\.tox|\.venv|\.cache|\.ipynb_checkpoints|\.snapshots?|__pycache__|__MACOSX|node_modules"
    r"|site-packages|mlruns|mlartifacts|lost\+found|(offline-)?run-\d{8}_\d{6}-\w+"
)
_HIDDEN_COPY = re.compile(r"\._.*|\..*\..*\.\w{6}")  # macOS's shadow files and rsync's partial ones
_MANY_NAMES = 500
_PARENTS_LISTED = 2


def matcher(globs: Iterable[str], any_case: bool = False) -> Callable[[str], Any]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)", re.IGNORECASE if any_case else 0).match


def path_matcher(globs: Sequence[str]) -> Callable[[str], Any]:
    """A glob may name a whole path or its end: `*.csv`, `old/*`, `**/tmp`."""
    bare = [re.sub(r"^(\./|\*\*/)|/(\*\*)?$", "", glob) for glob in globs]
    return matcher([*bare, *(f"*/{glob}" for glob in bare)])


@dataclass
class Walk:
    """Symlink loops, pipes and unreadable folders neither hang nor end it."""

    wanted: Callable[[str], Any]
    """Says by its name whether a file is worth a look."""
    exclude: Sequence[str] = ()
    problems: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._excluded = path_matcher([glob for glob in self.exclude if not glob.startswith("/")])
        self._excluded_absolute = matcher([glob.rstrip("/") for glob in self.exclude if glob.startswith("/")])

    def files(self, top: str) -> Iterator[File]:
        """`top` comes from `resolved`. Raises OSError where it cannot be listed."""
        return self._remote(top) if is_url(top) else self._local(top)

    def _left_out(self, top: str, path: str) -> bool:
        name = posixpath.basename(path)
        if _NEVER_RUNS.fullmatch(name) or _HIDDEN_COPY.fullmatch(name):
            return True
        return bool(self.exclude and (self._excluded(path[len(top) :].lstrip("/")) or self._excluded_absolute(path)))

    def _folder(self, path: str, names: Sequence[str], above: Folder | None) -> Folder:
        # Every file keeps its folders alive, and takes them along to a worker.
        return Folder(path, frozenset(filter(self.wanted, names) if len(names) > _MANY_NAMES else names), above)

    def _listed(self, path: str, lister: Callable[[str], list[str]], levels: int = _PARENTS_LISTED) -> Folder:
        """A folder above the walk: adapters look around to tell a checkpoint from a run."""
        above = self._listed(parent_of(path), lister, levels - 1) if levels > 1 else None
        with contextlib.suppress(OSError, ValueError):
            return self._folder(path, lister(path), above)
        return Folder(path, above=above)

    def _local(self, top: str) -> Iterator[File]:
        status, above = os.stat(top), self._listed(parent_of(top), os.listdir)
        if stat.S_ISREG(status.st_mode):
            yield _local_file(top, above, status)
            return
        seen = {(up.st_dev, up.st_ino) for up in map(os.stat, Path(top).parents)}
        pending = deque([(top, above)])
        while pending:
            path, above = pending.pop()
            try:
                status = os.stat(path)
                if (status.st_dev, status.st_ino) in seen:
                    continue
                seen.add((status.st_dev, status.st_ino))
                with os.scandir(path) as listing:
                    entries = [entry for entry in listing if not self._left_out(top, posixpath.join(path, entry.name))]
            except OSError as error:
                if path == top:
                    raise
                self.problems.append(f"{path}: cannot be listed ({error.strerror})")
                continue
            folder = self._folder(path, [entry.name for entry in entries], above)
            for entry in sorted(entries, key=lambda entry: entry.name):
                inner = posixpath.join(path, entry.name)
                with contextlib.suppress(OSError):  # it vanished, or is a broken link
                    if entry.is_dir():
                        # Links wait, so that a folder is found under its real name where it has one.
                        (pending.appendleft if entry.is_symlink() else pending.append)((inner, folder))
                    elif self.wanted(entry.name) and entry.is_file():
                        yield _local_file(inner, folder, entry.stat())

    def _remote(self, top: str) -> Iterator[File]:
        system, inner = filesystem(top)
        system.invalidate_cache()
        listing: dict[str, dict[str, Any]] = system.find(inner, detail=True)
        if not listing:
            raise FileNotFoundError(2, "No such file or directory")
        files = {top + key[len(inner.rstrip("/")) :]: info for key, info in listing.items() if not key.endswith("/")}
        names: dict[str, dict[str, None]] = defaultdict(dict)
        for path in list(files):
            chain = list(_upwards(path, top))
            if any(self._left_out(top, link) for link in chain):
                del files[path]
                continue
            for link in chain:
                names[parent_of(link)][posixpath.basename(link)] = None

        def lister(url: str) -> list[str]:
            return [posixpath.basename(name.rstrip("/")) for name in system.ls(filesystem(url)[1], detail=False)]

        folders = {parent_of(top): self._listed(parent_of(top), lister)} if parent_of(top) != top else {}
        for path in sorted(names):
            folders[path] = self._folder(path, list(names[path]), folders.get(parent_of(path)))
        for path, info in sorted(files.items()):
            if self.wanted(posixpath.basename(path)):
                modified = _remote_time(info)
                version = info.get("ETag") or info.get("etag") or info.get("blob_id")
                yield File(
                    path, folders[parent_of(path)], info["size"], modified, f"{info['size']} {modified} {version}"
                )


def resolved(path: str | os.PathLike[str]) -> str:
    """Absolute, with forward slashes. A linked file keeps its name, which may be all that tells its format."""
    text = os.fspath(path).removeprefix("file://")
    if is_url(text):
        return text.rstrip("/")
    local = Path(text).expanduser()
    real = Path(os.path.realpath(local.parent), local.name) if os.path.isfile(local) else Path(os.path.realpath(local))
    return real.as_posix()


def _local_file(path: str, folder: Folder, status: os.stat_result) -> File:
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    return File(path, folder, status.st_size, status.st_mtime, stamp)


def _upwards(path: str, top: str) -> Iterator[str]:
    while len(path) > len(top):
        yield path
        path = parent_of(path)


def _remote_time(info: dict[str, Any]) -> float:
    moment = next((info[key] for key in ("LastModified", "mtime", "updated", "created") if info.get(key)), None)
    moment = moment or getattr(info.get("last_commit"), "date", 0.0)
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment.replace("Z", "+00:00"))
    return moment.timestamp() if isinstance(moment, datetime) else float(moment)
