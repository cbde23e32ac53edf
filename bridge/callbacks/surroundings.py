"""How a training under `runbridge run` learns of that command, and tells it where it writes."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from bridge.errors import FormatError
from bridge.formats.console.command import CommandRecord, record_of
from bridge.formats.record import TrainingRecord
from bridge.parsing.file_names import COMMAND_OUTPUTS, COMMAND_RECORD

CONSOLE_VARIABLE = "RUNBRIDGE_CONSOLE"
_LINK = "output"


class Surroundings(NamedTuple):
    console: Path
    record: CommandRecord

    @classmethod
    def of_this_process(cls) -> Surroundings | None:
        if console := os.environ.get(CONSOLE_VARIABLE):
            path = Path(console).with_suffix(COMMAND_RECORD)
            with contextlib.suppress(OSError, ValueError, KeyError, FormatError), path.open("rb") as file:
                return cls(Path(console), record_of(json.loads(file.readline())["record"]))
        return None

    def add_wishes_to(self, record: TrainingRecord) -> None:
        """So that a sync of the training's folder alone gives the same run."""
        outer = self.record
        record.name, record.group = outer.name or record.name, outer.group or record.group
        record.params |= outer.params
        record.tags |= outer.tags
        record.destination |= outer.destination
        record.drop, record.rename = list(dict.fromkeys(outer.drop + record.drop)), record.rename | outer.rename


def outputs_of(console: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        lines = console.with_suffix(COMMAND_OUTPUTS).read_text("utf-8", "surrogateescape").splitlines()
        return [(console.parent / line).resolve() for line in lines]
    return []


def linked_from(folder: Path) -> set[Path]:
    return {link.resolve() for link in folder.glob(f"{_LINK}*") if link.is_symlink()}


def note_outputs(console: Path, folders: Iterable[Path]) -> None:
    """A folder elsewhere also gets a link beside the console, so that a sync of that one finds the whole run."""
    here, known = console.parent, outputs_of(console)
    for folder in (folder for folder in folders if folder not in known):
        way = Path(os.path.relpath(folder, here)).as_posix()
        if not any(map(folder.is_relative_to, (here, *linked_from(here)))):
            names = itertools.chain([_LINK], (f"{_LINK}-{number}" for number in itertools.count(2)))
            with contextlib.suppress(OSError):  # some file systems have no links
                next(here / name for name in names if not os.path.lexists(here / name)).symlink_to(way)
        with console.with_suffix(COMMAND_OUTPUTS).open("a", encoding="utf-8", errors="surrogateescape") as file:
            file.write(f"{way}\n")
