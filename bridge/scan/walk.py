"""Lists the files below a path, on a disk or in a bucket."""

from __future__ import annotations

import contextlib
import errno
import os
import posixpath
import re
import stat
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bridge.formats import recorded
from bridge.model import Ignored
from bridge.parsing import limits
from bridge.parsing.files import (
    SETTLE_SECONDS,
    File,
    Folder,
    filesystem,
    is_url,
    listing_options,
    local_stamp,
    parent_of,
    remote_stamp,
    remote_time,
    upwards,
)
from bridge.scan.globs import family, matcher, path_matcher

_TOOLS = re.compile(
    r"\.git|\.hg|\.tox|\.venv|\.cache|\.ipynb_checkpoints|\.snapshots?|__pycache__|__MACOSX|node_modules"
    r"|site-packages|mlartifacts|lost\+found"
)
_HIDDEN_COPY = re.compile(r"\._.*|\..*\..*\.\w{6}")  # macOS's shadow files and rsync's partial ones
_MANY_NAMES = 500
_PARENTS_LISTED = 2


class Exclusion:
    """What the user has excluded."""

    def __init__(self, globs: Sequence[str] = (), by_tables: Sequence[Callable[[str], Any]] = ()) -> None:
        """A relative glob counts from PATH. Each of `by_tables` is asked about a whole path."""
        self._is_empty = not globs and not by_tables
        self._relative = path_matcher([one for one in globs if not one.startswith("/")])
        self._absolute = [matcher([one.rstrip("/") for one in globs if one.startswith("/")]), *by_tables]

    def has(self, top: str, path: str) -> bool:
        return not self._is_empty and bool(
            self._relative(path[len(top) :].lstrip("/")) or any(matches(path) for matches in self._absolute)
        )

    def covers(self, top: str, path: str) -> bool:
        """For a path that no walk has come to folder by folder."""
        return any(self.has(top, one) for one in upwards(path, top))


@dataclass
class Walk:
    """Finds the wanted files. Symlink loops, pipes and unreadable folders neither hang nor stop it."""

    wanted: Callable[[str], Any]
    """Says by its name whether a file is worth a look."""
    exclude: Exclusion
    passed_over: Callable[[str, str], None]
    """Called with the path of each thing that does not look like part of a run, and the reason."""
    is_worth_a_look: Callable[[str], bool] = lambda name: False
    """Asked about a name that is not `wanted`. Its answer may change during the walk."""
    why_shut: Callable[[str, Folder], str | None] = lambda path, folder: None
    """Gives the reason where a local file is to be listed as ignored, unseen."""
    ignored: list[Ignored] = field(default_factory=list)
    unreadable: list[tuple[File, OSError]] = field(default_factory=list)
    stores: list[Folder] = field(default_factory=list)
    """The folders that are a tracker's own. It does not go into them."""

    def files(self, top: str) -> Iterator[File]:
        """`top` comes from `resolved`. Raises OSError where it cannot be listed."""
        return self._remote(top) if is_url(top) else self._local(top)

    def _is_another_tools(self, path: str) -> bool:
        name = path.rpartition("/")[2]
        return bool(_TOOLS.fullmatch(name) or (_HIDDEN_COPY.fullmatch(name) and not os.path.isdir(path)))

    def enters(self, top: str, path: str) -> bool:
        if self._is_another_tools(path):
            self.passed_over(path, "it belongs to another tool")
        elif self.exclude.has(top, path):
            self.passed_over(path, "it matches --exclude")
        else:
            return True
        return False

    def _takes(self, name: str, folder: Folder) -> bool:
        return bool(name in folder.names and self.wanted(name)) or self.is_worth_a_look(name)

    def _set_aside_if_store(self, folder: Folder) -> bool:
        if found := recorded.is_store(folder):
            self.stores.append(folder)
        return found

    def _folder(self, path: str, names: Collection[str], above: Folder | None) -> Folder:
        # A long listing is thinned out, as each file keeps its folders in memory and takes them along to a worker.
        if len(names) > _MANY_NAMES:
            wanted = set(filter(self.wanted, names))
            others = {family(name): name for name in sorted(names) if name not in wanted}
            names = [*wanted, *sorted(others.values(), key=len)[:_MANY_NAMES]]
        return Folder(path, frozenset(names), above)

    def _folder_above(self, path: str, lister: Callable[[str], list[str]], levels: int = _PARENTS_LISTED) -> Folder:
        """Adapters look at the folders above the walk, to tell a checkpoint from a run."""
        above = self._folder_above(parent_of(path), lister, levels - 1) if levels > 1 else None
        with contextlib.suppress(OSError, ValueError):
            return self._folder(path, lister(path), above)
        return Folder(path, above=above)

    def _local(self, top: str) -> Iterator[File]:
        status, above = os.stat(top), self._folder_above(parent_of(top), os.listdir)
        if stat.S_ISREG(status.st_mode):
            yield _local_file(top, above, status)
            return
        seen = {(up.st_dev, up.st_ino) for up in map(os.stat, Path(top).parents)}
        pending = deque([(top, above)])
        while pending:
            path, above = pending.pop()
            prefix = f"{path.rstrip('/')}/"
            if path.count("/", len(top)) > limits.FOLDER_DEPTH:
                self.ignored.append(
                    Ignored(path, f"it is {limits.past(limits.FOLDER_DEPTH, 'nested folders')}", lost=True)
                )
                continue
            try:
                status = os.stat(path)
                if (status.st_dev, status.st_ino) in seen:
                    self.passed_over(path, "it is the same folder as another")
                    continue
                seen.add((status.st_dev, status.st_ino))
                with os.scandir(path) as listing:
                    entries = {one.name: one for one in listing if self.enters(top, prefix + one.name)}
            except OSError as error:
                if path == top:
                    raise
                self._note_unlistable(path, above, error)
                continue
            folder = self._folder(path, entries, above)
            if self._set_aside_if_store(folder):
                continue
            for name in sorted(entries):
                inner, entry = prefix + name, entries[name]
                try:
                    if entry.is_dir():
                        # Links wait, so that a folder is found under its real name where it has one.
                        (pending.appendleft if entry.is_symlink() else pending.append)((inner, folder))
                    elif reason := self.why_shut(inner, folder):
                        self.ignored.append(Ignored(inner, reason))
                    elif self._takes(name, folder) and stat.S_ISREG((status := entry.stat()).st_mode):
                        yield _local_file(inner, folder, status)
                    else:
                        self.passed_over(inner, "no reader takes such a file")
                except OSError as error:
                    if error.errno not in (errno.ENOENT, errno.ELOOP):
                        self.unreadable.append((File(inner, folder, 0, time.time()), error))
                    elif entry.is_symlink() and self.wanted(name):
                        self.ignored.append(Ignored(inner, "the link is broken", lost=True))

    def _note_unlistable(self, path: str, above: Folder, error: OSError) -> None:
        if isinstance(error, PermissionError):
            self.ignored.append(Ignored(path, f"cannot be listed ({error.strerror})", lost=True))
        elif not isinstance(error, FileNotFoundError):  # a checkpoint may have been rotated out meanwhile
            self.unreadable.append((File(path, above, 0, time.time()), error))

    def _remote(self, top: str) -> Iterator[File]:
        system, inner = filesystem(top)
        system.invalidate_cache()
        listing: dict[str, dict[str, Any]] = system.find(inner, detail=True, **listing_options(top))
        if not listing:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        files = {top + key[len(inner.rstrip("/")) :]: info for key, info in listing.items() if not key.endswith("/")}
        names: dict[str, list[str]] = defaultdict(list)
        for path in dict.fromkeys(link for file in files for link in upwards(file, top)):
            if self.enters(top, path):
                names[parent_of(path)].append(posixpath.basename(path))
            else:
                files.pop(path, None)

        def lister(url: str) -> list[str]:
            return [posixpath.basename(name.rstrip("/")) for name in system.ls(filesystem(url)[1], detail=False)]

        folders = {parent_of(top): self._folder_above(parent_of(top), lister)} if parent_of(top) != top else {}
        entered = {top}
        for path in sorted(names):
            folder = self._folder(path, names[path], folders.get(parent_of(path)))
            if path in entered and not self._set_aside_if_store(folder):
                folders[path] = folder
                entered.update(f"{path}/{name}" for name in names[path])
        for path in sorted(entered & files.keys()):
            name = posixpath.basename(path)
            if self.wanted(name) or self.is_worth_a_look(name):
                info, modified = files[path], _not_ahead(remote_time(files[path]), time.time())
                yield File(path, folders[parent_of(path)], info["size"], modified, remote_stamp(info))
            else:
                self.passed_over(path, "no reader takes such a file")


def resolved(path: str | os.PathLike[str]) -> str:
    """Absolute, with forward slashes. A linked file keeps its name, which may be all that tells its format."""
    text = os.fspath(path).removeprefix("file://")
    if is_url(text):
        return text.rstrip("/")
    local = os.path.expanduser(text)
    folder, name = os.path.split(local)
    real = os.path.join(os.path.realpath(folder), name) if os.path.isfile(local) else os.path.realpath(local)
    return real.replace(os.sep, "/")


def _local_file(path: str, folder: Folder, status: os.stat_result) -> File:
    return File(path, folder, status.st_size, _not_ahead(status.st_mtime, status.st_ctime), local_stamp(status))


def _not_ahead(modified: float, arrived: float) -> float:
    """A date in the future comes from a wrong clock. When the file arrived here is the best guess then."""
    now = time.time()
    return modified if modified < now + SETTLE_SECONDS else min(arrived, now)
