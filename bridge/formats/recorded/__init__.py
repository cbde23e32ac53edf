"""Runs that a tracker left on disk. They are whole already, so each is listed with a stamp and loaded alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from bridge.formats.recorded.base import Contents, Copied, Files, Listed, LiveStore, Loaded, names_in_path
from bridge.formats.recorded.mlflow import database, file_store, stores
from bridge.formats.recorded.wandb import folders
from bridge.formats.recorded.wandb.folders import is_sdks_own_log
from bridge.parsing.files import File, Folder

__all__ = [
    "SUFFIXES",
    "Contents",
    "Copied",
    "Files",
    "Listed",
    "LiveStore",
    "Loaded",
    "contents",
    "is_sdks_own_log",
    "is_store",
    "names_in_path",
]

SUFFIXES = (folders.LOG_SUFFIX, *database.SUFFIXES)
"""Of the files that may be a store by themselves."""


def is_store(folder: Folder) -> bool:
    """Such a folder holds copies of event files and checkpoints too, so no adapter gets to see into it."""
    return folders.is_run_folder(folder) or file_store.is_store(folder)


def contents(found: Sequence[Folder], files: Sequence[File], files_in: Callable[[str], Files]) -> Contents:
    """The runs in what `is_store` and SUFFIXES have chosen. `files_in` gives nothing for a missing folder."""
    listed = Contents()
    logs = [file for file in files if file.suffix == folders.LOG_SUFFIX]
    folders.list_runs([one for one in found if folders.is_run_folder(one)], logs, files_in, listed)
    databases = [file for file in files if file.suffix != folders.LOG_SUFFIX]
    stores.list_runs([one for one in found if not folders.is_run_folder(one)], databases, files_in, listed)
    return listed
