"""Lists the runs of all of a tree's MLflow stores, each once, and links the nested ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from bridge.errors import FormatError
from bridge.formats.recorded.base import Contents, Files
from bridge.formats.recorded.mlflow import database, file_store
from bridge.formats.recorded.mlflow.stored import NAME_TAG, PARENT_TAG, ListedRun
from bridge.model import Group, Ignored
from bridge.model.recording import Parent
from bridge.parsing.files import File, Folder
from bridge.support.digests import digest
from bridge.support.words import cause_of, counted

_DEEPEST_NESTING = 16


def list_runs(
    folders: Sequence[Folder], files: Sequence[File], files_in: Callable[[str], Files], contents: Contents
) -> None:
    stores = {folder.path: file_store.list_runs(folder, files_in(folder.path), contents) for folder in folders}
    for file in files:
        try:
            if database.may_be_mlflows(file):
                stores[file.path] = database.list_runs(file, files_in, contents)
        except (OSError, FormatError) as error:
            cause = cause_of(error).removeprefix(f"{file.path}: ")
            if "mlflow" in file.name.lower():
                contents.failed[file.path] = cause
            else:  # it is more likely another program's
                contents.ignored.append(Ignored(file.path, f"cannot be read ({cause})"))
        finally:
            file.cached_head = None
    for path, (_, deleted) in stores.items():
        if deleted:
            contents.ignored.append(Ignored(path, f"left behind {counted(deleted, 'deleted run')}"))
    add_linked(_each_once([run for runs, _ in stores.values() for run in runs], contents), contents)


def add_linked(runs: Mapping[str, ListedRun], contents: Contents) -> None:
    """Links the runs to their parents, and adds them. The keys of `runs` are the ids that PARENT_TAG holds."""
    for run in runs.values():
        _link(run, runs)
    contents.runs += [run for run in runs.values() if not run.is_a_group]


def _each_once(runs: list[ListedRun], contents: Contents) -> dict[str, ListedRun]:
    """A store may lie beside its backup, or beside the database that it was migrated to. A run may go on in either."""
    by_id: dict[str, ListedRun] = {}
    for run in sorted(runs, key=lambda run: (run.size > 0, -run.size, -run.modified, run.path)):
        if (kept := by_id.setdefault(run.id, run)) is not run:
            kept.artifacts, kept.stamp = run.artifacts | kept.artifacts, digest(kept.stamp, run.stamp)
            kept.copies.append(run)
            contents.ignored.append(Ignored(run.path, "another store has the same run"))
    return by_id


def _link(run: ListedRun, runs: Mapping[str, ListedRun]) -> None:
    """Sets the run's parent and depth. A parent that is deleted, or outside PATH, does not count."""
    above = parent = runs.get(run.tags.get(PARENT_TAG, ""))
    while above and run.depth < _DEEPEST_NESTING:
        above, run.depth = runs.get(above.tags.get(PARENT_TAG, "")), run.depth + 1
    if parent and run.depth < _DEEPEST_NESTING:  # else the parents form a ring
        name = parent.tags.get(NAME_TAG) or parent.id
        if parent.is_a_group:
            run.parent = Group(name, digest(parent.id)), None
        else:
            run.parent = Group(name, recorded_as="parent"), Parent(parent.key, parent.id)
        run.stamp = digest(run.stamp, parent.id, name)
