"""Lists the runs in the stores that a walk has met, and makes a root of each."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Sequence

from bridge.formats import recorded
from bridge.model import Ignored
from bridge.model.own_tags import location_of
from bridge.parsing.files import File, Folder, is_url, upwards
from bridge.scan.roots import Root
from bridge.scan.walk import Exclusion, Walk, resolved
from bridge.support.words import cause_of

_AMONG_SAVED_FILES = re.compile(r"(?:[0-9a-f]{32}/artifacts|run-[^/]+/files)/(?!(.*/)?\._[^/]*$)")


class _StoreWalk(Walk):
    """Lists every file in a store, and follows no link out of it."""

    def __init__(self, exclude: Exclusion, tops: Sequence[str], prepare: Callable[[File], None]) -> None:
        super().__init__(lambda name: True, exclude, lambda path, reason: None)
        self._tops, self._prepare = tops, prepare

    def _set_aside_if_store(self, folder: Folder) -> bool:
        return False

    def _folder_above(self, path: str, lister: Callable[[str], list[str]], levels: int = 0) -> Folder:
        return Folder(path)

    def enters(self, top: str, path: str) -> bool:
        if path != top and not self._is_chosen(path):
            return False
        if path == top or is_url(path) or not os.path.islink(path):
            return True
        is_inside = os.path.realpath(path).startswith(f"{os.path.realpath(top)}/")
        if not is_inside and "/logs/" not in path[len(top) :]:
            self.ignored.append(Ignored(path, "it is a link out of the tracker's folder"))
        return is_inside

    def _is_chosen(self, path: str) -> bool:
        """--exclude counts from PATH."""
        return super().enters(next((top for top in self._tops if path.startswith(top)), ""), path)

    def _is_another_tools(self, path: str) -> bool:
        """What a run saved is carried whole."""
        return not _AMONG_SAVED_FILES.search(path) and super()._is_another_tools(path)

    def files_in(self, folder: str) -> recorded.Files:
        found = {}
        try:
            for file in self.files(folder) if folder in self._tops or self._is_chosen(folder) else ():
                # A file goes to a worker with its folders, and the one above may list thousands of runs.
                file.folder = Folder(file.folder.path)
                self._prepare(file)
                found[file.path[len(folder) + 1 :]] = file
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            self.ignored.append(Ignored(folder, f"cannot be listed ({cause_of(error)})", lost=True))
        return found


def stores_contents(
    folders: Sequence[Folder],
    files: Sequence[File],
    exclude: Exclusion,
    tops: Sequence[str],
    prepare: Callable[[File], None],
    destinations: Collection[str],
) -> recorded.Contents:
    """`destinations` are the files and folders that this command's trackers write to. `prepare` gets each file."""
    paths = {one.path for one in folders} | {one.path for one in files}
    own = {path for path in paths if not set(destinations).isdisjoint(upwards(_real(path)))}
    walk = _StoreWalk(exclude, tops, prepare)
    contents = recorded.contents(
        list({one.path: one for one in folders if one.path not in own}.values()),
        list({one.path: one for one in files if one.path not in own}.values()),
        walk.files_in,
    )
    contents.ignored += walk.ignored + [Ignored(path, "it is where the runs are sent") for path in own]
    for file, error in walk.unreadable:  # without that file, its run would pass for whole
        contents.failed[file.path] = f"cannot be read ({cause_of(error)})"
    return contents


def _real(path: str) -> str:
    return path if is_url(path) else os.path.realpath(path)


def each_once(
    on_disk: list[recorded.Listed], live: list[recorded.Listed], ignored: list[Ignored]
) -> list[recorded.Listed]:
    """A tracker has all of a run of which a store may have only a part."""
    ids = {(run.tracker, run.id) for run in live}
    ignored += [Ignored(run.path, "its tracker has the same run") for run in on_disk if (run.tracker, run.id) in ids]
    return [run for run in on_disk if (run.tracker, run.id) not in ids] + live


def without_copies(contents: recorded.Contents, roots: Sequence[Root]) -> list[recorded.Listed]:
    """A store may hold what an earlier sync made of this very tree."""
    if not any(run.copy_of for run in contents.runs):
        return contents.runs
    locations = {location_of(path) for root in roots for path in (root.path, *root.inner_paths)}
    originals = {(run.tracker, run.id) for run in contents.runs}
    kept = []
    for run in contents.runs:
        if (copy := run.copy_of) and (copy.location in locations or (copy.tracker, copy.id) in originals):
            contents.ignored.append(Ignored(run.path, "it is runbridge's copy of a run in this tree"))
        else:
            kept.append(run)
    return kept


def root_of(run: recorded.Listed) -> Root:
    return Root(resolved(run.path), run.path, [], name=run.id, recorded=[run])
