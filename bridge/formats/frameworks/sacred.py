"""Sacred's file observer: `run.json`, `metrics.json`, and `info.json` as PyMARL fills it."""

from __future__ import annotations

import contextlib
import itertools
from datetime import datetime, timezone
from typing import Any

import numpy as np

from bridge.adapters import Adapter, Claim, Role
from bridge.formats.framework import Document
from bridge.formats.spellings import software
from bridge.model import Exit, Facts, Hardware, Series
from bridge.model.ending import Reason
from bridge.parsing import jsons, limits
from bridge.parsing.cells import number, whole
from bridge.parsing.files import File
from bridge.parsing.inert import fields_of
from bridge.support.words import listed

FORMAT = "sacred"
_RUN = "run.json"
_STEPS_SUFFIX = "_T"
_STOPPED: dict[str, Reason] = {"INTERRUPTED": "interrupted", "TIMEOUT": "time_limit"}


class Sacred(Adapter):
    patterns = (_RUN, "metrics.json", "info.json")

    def claim(self, file: File) -> Claim | None:
        names = file.folder.names
        if not ({_RUN, "config.json"} <= names and ("cout.txt" in names or file.folder.name.isdigit())):
            return None
        return Claim(file.folder.path, Role.JOB if file.name == _RUN else Role.HISTORY)

    def read(self, file: File) -> Facts:
        document = jsons.load_object(file, limits.LOG_BYTES)
        if file.name == _RUN:
            return _run(document)
        if file.name == "info.json":
            curves = {key: {"values": document[key], "steps": document.get(key + _STEPS_SUFFIX)} for key in document}
            curves = {key: curve for key, curve in curves.items() if not key.endswith(_STEPS_SUFFIX)}
        else:
            curves = {key: fields_of(curve) for key, curve in document.items()}
        found = {key: _series(key, curve) for key, curve in curves.items()}
        others = [key for key, series in found.items() if series is None]
        incomplete = [key for key, series in found.items() if series and len(series) < len(curves[key]["values"])]
        facts = Facts(format=FORMAT, series=list(filter(None, found.values())), makes_run=any(found.values()))
        if incomplete:
            facts.warnings.append(f"left out values of {listed(incomplete)} that are no numbers or have no step")
        if others:
            facts.notes.append(f"left out what is no curve in {file.name}: {listed(others)}")
        return facts


def _run(run: Document) -> Facts:
    host = fields_of(run.get("host"))
    gpus = fields_of(host.get("gpus")).get("gpus")
    names = [str(fields_of(gpu).get("model")) for gpu in gpus] if isinstance(gpus, list) else []
    version, result = host.get("python_version"), number(_plain(run.get("result")))
    return Facts(
        format=FORMAT,
        makes_run="experiment" in run and run.get("status") != "QUEUED",
        finished=run.get("status") == "COMPLETED",
        exit=_exit(run),
        started=_seconds(run.get("start_time")),
        ended=_seconds(run.get("stop_time") or run.get("heartbeat")),
        scores=[] if result is None else [Series.of("result", [0], [result])],
        hardware=Hardware(gpu_name=", ".join(dict.fromkeys(names)) or None, gpu_count=len(names) or None),
        software=software("python", version),
    )


def _exit(run: Document) -> Exit | None:
    if run.get("status") == "FAILED":
        trace = run.get("fail_trace")
        return Exit.of_traceback("".join(map(str, trace)) if isinstance(trace, list) else "")
    reason = _STOPPED.get(str(run.get("status")))
    return reason and Exit(reason=reason)


def _series(key: str, curve: Document) -> Series | None:
    steps, values, stamps = (curve.get(name) for name in ("steps", "values", "timestamps"))
    if not (isinstance(steps, list) and isinstance(values, list)):
        return None
    stamps = itertools.chain(stamps if isinstance(stamps, list) else (), itertools.repeat(None))
    points = [
        (step, value, _seconds(stamp) or np.nan)
        for step, value, stamp in zip(
            map(whole, map(_plain, steps)), map(number, map(_plain, values)), stamps, strict=False
        )
        if step is not None and value is not None
    ]
    return Series.of(key, *zip(*points, strict=True)) if points else None


def _plain(value: Any) -> Any:
    """jsonpickle wraps a NumPy number in an object."""
    return value.get("value") if isinstance(value, dict) else value


def _seconds(stamp: Any) -> float | None:
    """Sacred's times are in UTC, and do not say so."""
    with contextlib.suppress(ValueError, TypeError):
        moment = datetime.fromisoformat(stamp)
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    return None
