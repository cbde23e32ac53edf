"""Ray Tune: a trial's `result.json`, which `progress.csv` and its event file repeat, and its `error.txt`."""

from __future__ import annotations

import re

from bridge.adapters import Adapter, Claim, Refusal, Role
from bridge.formats.folders import in_trainer_folder
from bridge.formats.framework import EventFiles, Framework, Table
from bridge.model import Exit, Facts
from bridge.parsing.files import File
from bridge.parsing.frames import Frame
from bridge.parsing.text import decode

_STATES = ("experiment_state-", "basic-variant-state-")
_FAILURE = re.compile(r"^Failure # \d+ \(occurred at ([\d_-]+)\)", re.MULTILINE)
_ROW_DATE = re.compile(r'"date": "([\d_-]+)"')
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TAIL_BYTES = 1 << 20


class TrialError(Adapter):
    patterns = ("error.txt",)

    def claim(self, file: File) -> Claim | None:
        return Claim(file.folder.path, Role.SETTINGS) if _is_in_a_trial(file) else None

    def read(self, file: File) -> Facts:
        failure = _FAILURE.split(_COLOUR.sub("", _tail(file)))
        if len(failure) == 1:
            return Facts(format="ray-tune", makes_run=False)
        *_, date, traceback = failure
        # Ray may retry a trial. Both dates are by one clock, and in a form that sorts.
        went_on = max(_ROW_DATE.findall(_tail(file.folder.file("result.json"))), default="") > date
        return Facts(format="ray-tune", makes_run=False, exit=None if went_on else Exit.of_traceback(traceback))


def _is_in_a_trial(file: File) -> bool:
    return {"result.json", "params.json"} <= file.folder.names


def _tail(file: File) -> str:
    size = min(file.size, _TAIL_BYTES)
    return decode(file.part(file.size - size, size))


def _place(file: File) -> Claim | Refusal | None:
    if file.name == "progress.csv":
        return Refusal("the same rows are read from result.json") if "result.json" in file.folder.names else None
    return in_trainer_folder(file) if {"params.json", "progress.csv"} <= file.folder.names else None


def _refuse_events(file: File) -> Refusal | None:
    return Refusal("Ray Tune's copy of result.json, under other names and steps") if _is_in_a_trial(file) else None


def _is_among_trials(file: File) -> bool:
    return any(name == "tuner.pkl" or name.startswith(_STATES) for name in file.folder.parent.names)


def _without_config(file: File, rows: Frame) -> Frame:
    return rows.renamed(lambda key: None if key.startswith("config/") else key)


FRAMEWORK = Framework(
    table=Table(
        "ray-tune",
        fits=lambda file, columns: "training_iteration" in columns,
        names=("result.json", "progress.csv"),
        place=_place,
        steps=("training_iteration",),
        ignored=frozenset({"config", "pid", "date", "done", "hostname", "node_ip", "trial_id", "experiment_id"}),
        separator="/",
        prepare=_without_config,
        search=lambda file: file.folder.parent.path if _is_among_trials(file) else None,
        finished=lambda rows: str(rows.row(-1).get("done")).lower() == "true",
    ),
    events=EventFiles(refuse=_refuse_events),
    other_files=tuple(f"{start}*" for start in _STATES),
)
