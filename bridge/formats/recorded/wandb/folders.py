"""Finds W&B's run folders, and gathers those of one id."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bridge.errors import FormatError
from bridge.formats.recorded.base import Contents, Files, Listed, Loaded, below, stamp_of
from bridge.formats.recorded.wandb import side_files
from bridge.formats.recorded.wandb.framing import HEADER
from bridge.formats.recorded.wandb.logged_media import saved_files
from bridge.formats.recorded.wandb.run import TRACKER, run_of
from bridge.formats.recorded.wandb.start import Start
from bridge.model import Ignored
from bridge.parsing.files import File, Folder
from bridge.parsing.resuming import bytes_to_parse

LOG_SUFFIX = ".wandb"
_RUN_FOLDER = re.compile(r"(?:offline-|dry)?run-\d{8}_\d{6}-(.+)")
_IN_A_RUN_FOLDER = re.compile(r"files|logs|tmp|\..*|run-.*\.wandb(\.\w+)?")
_DEBUG_LOG = re.compile(r"debug(-.*)?\.log")
_EVIDENCE = (side_files.HISTORY, side_files.CONFIG, side_files.SUMMARY, side_files.METADATA)


def is_run_folder(folder: Folder) -> bool:
    names = folder.names
    logs = (name for name in names if name.endswith(LOG_SUFFIX))
    if _RUN_FOLDER.fullmatch(folder.name) or folder.name == "latest-run":
        has_side_files = not names.isdisjoint(("files", side_files.HISTORY, side_files.METADATA))
        return has_side_files or folder.parent.name == "wandb" or any(logs)
    return "files" in names and all(map(_IN_A_RUN_FOLDER.fullmatch, names)) and any(logs)  # it was renamed


def is_sdks_own_log(file: File) -> bool:
    """The SDK's debug log lies beside the runs, and has the last one's config with its secrets."""
    is_named_so = file.path.endswith(".log") and _DEBUG_LOG.fullmatch(file.name)
    return bool(is_named_so) and any(map(_RUN_FOLDER.fullmatch, file.folder.names))


class _StartFiles(NamedTuple):
    path: str
    log: File | None
    files: Files

    @property
    def every_file(self) -> list[File]:
        return [*filter(None, [self.log]), *self.files.values()]

    @property
    def has_a_record(self) -> bool:
        """The log names the project, and so the run. Until it has a record, the side files have to wait."""
        return self.log.size > len(HEADER) if self.log else any(name in self.files for name in _EVIDENCE)

    def read(self, run_id: str, most_rows: int | None) -> Start:
        from bridge.formats.recorded.wandb.log import read_log  # with protobuf, which only a W&B log needs

        start = Start(self.path, self.files, run_id)
        if self.log:
            try:
                start = read_log(self.log, start, most_rows)
            except FormatError as error:
                raise FormatError(f"{self.log.path}: {error}") from None
        side_files.read_side_files(start, most_rows)
        return start


@dataclass(eq=False)
class _ListedRun(Listed):
    starts: list[_StartFiles]

    @property
    def bytes_to_parse(self) -> int:
        return self.size - sum(start.log.size - bytes_to_parse(start.log) for start in self.starts if start.log)

    def load(self, most_rows: int | None = None) -> list[Loaded]:
        starts = _each_once([start.read(self.id, most_rows) for start in self.starts])
        starts.sort(key=lambda start: (min(start.moments, default=0), start.path))
        projects = dict.fromkeys(filter(None, (start.fields.get("project") for start in starts))) or {None: None}
        of_one_run: dict[object, list[Start]] = defaultdict(list)
        for start in starts:
            of_one_run[start.id, start.fields.get("project") or next(iter(projects))].append(start)
        return [run_of(own, with_media=not most_rows) for own in of_one_run.values()]


def _each_once(starts: list[Start]) -> list[Start]:
    """Keeps the fullest of the copies of a folder. `latest-run` is such a copy wherever links were followed."""
    fullest: dict[object, Start] = {}
    for start in sorted(starts, key=lambda one: (-one.rows.count, one.exit_code is None, -len(one.files))):
        fullest.setdefault(start.started or start.path.rpartition("/")[2], start)
    return list(fullest.values())


def _with_other_starts(folders: Sequence[Folder]) -> list[str]:
    """PATH may name just one of the folders of a resumed run. Alone, its steps would be wrong."""
    paths = dict.fromkeys(folder.path for folder in folders)
    ids: dict[str, set[str]] = defaultdict(set)
    for folder in folders:
        ids[folder.parent.path].add(_id_in(folder.path))
    for parent in {folder.parent.path: folder.parent for folder in folders}.values():
        siblings = (name for name in sorted(parent.names) if _RUN_FOLDER.fullmatch(name))
        paths |= {f"{parent.path}/{name}": None for name in siblings if _id_in(name) in ids[parent.path]}
    return list(paths)


def _id_in(path: str) -> str:
    name = path.rpartition("/")[2]
    named = _RUN_FOLDER.fullmatch(name)
    return named[1] if named else name.removesuffix(LOG_SUFFIX).removeprefix("run-")


def list_runs(
    folders: Sequence[Folder], logs: Sequence[File], files_in: Callable[[str], Files], contents: Contents
) -> None:
    """`logs` were named as PATH, or lie outside a run's folder."""
    starts = [_StartFiles(log.path, log, {}) for log in logs if not is_run_folder(log.folder)]
    run_folders = [*folders, *(log.folder for log in logs if is_run_folder(log.folder))]
    starts += [_start_in(path, files_in(path)) for path in _with_other_starts(run_folders)]
    by_id: dict[str, list[_StartFiles]] = defaultdict(list)
    for start in sorted(starts, key=lambda start: (start.path.endswith("/latest-run"), start.path)):
        if start.has_a_record:
            by_id[_id_in(start.log.path if start.log else start.path)].append(start)
        elif start.every_file:
            is_lost = not start.log and bool(saved_files(start.files))
            contents.ignored.append(Ignored(start.path, "it holds no run of W&B's", is_lost))
    contents.runs += [_listed_run(run_id, own) for run_id, own in by_id.items()]


def _start_in(folder: str, files: Files) -> _StartFiles:
    logs = (file for name, file in files.items() if name.endswith(LOG_SUFFIX) and "/" not in name)
    log = max(logs, key=lambda file: file.size, default=None)
    is_before_0_10 = not log and not below(files, "files")
    return _StartFiles(folder, log, files if is_before_0_10 else below(files, "files"))


def _listed_run(run_id: str, starts: list[_StartFiles]) -> _ListedRun:
    parsed = (start.log or start.files.get(side_files.HISTORY) for start in starts)
    # `wandb sync` writes side files later, which does not mean that the run went on.
    dated = (file for start in starts for file in ([start.log] if start.log else start.every_file))
    return _ListedRun(
        tracker=TRACKER,
        id=run_id,
        path=starts[0].path,
        stamp=stamp_of(file for start in starts for file in start.every_file),
        modified=max(file.modified for file in dated),
        size=sum(file.size for file in parsed if file),
        folder=starts[0].path.rsplit("/", 2)[0],
        starts=starts,
    )
