"""MMCV 1.x: a `<time>.log.json` for each start of a job, and event files in `tf_logs`."""

from __future__ import annotations

from bridge.adapters import Claim
from bridge.formats.framework import Framework, Table
from bridge.model import Precision
from bridge.parsing.files import File
from bridge.parsing.frames import Frame

_SUFFIX = ".log.json"
_PROCESS = "process"
_POSITION = ("epoch", "iter")


def _rows(file: File, rows: Frame) -> Frame:
    """Named as in the event files. A row without a mode is a header."""
    named, iteration, headers = [], None, 0
    for row in rows.as_rows():
        if (mode := row.get("mode")) is None:
            headers += 1
            continue
        # Another mode's `iter` is the number of its own batches, and its `lr` repeats the training's.
        iteration = row.get("iter") if mode == "train" else iteration
        left_out = ("mode", *_POSITION) if mode == "train" else ("mode", "lr", *_POSITION)
        values = {f"{mode}/{key}": value for key, value in row.items() if key not in left_out}
        named.append({"epoch": row.get("epoch"), "iter": iteration or 0, _PROCESS: headers, **values})
    return Frame.of(named)


FRAMEWORK = Framework(
    table=Table(
        "mmcv",
        fits=lambda file, columns: file.name.endswith(_SUFFIX) and ("mode" in columns or "env_info" in columns),
        names=(f"[0-9]*_[0-9]*{_SUFFIX}", f"None{_SUFFIX}"),
        place=lambda file: Claim(file.path, within=file.folder.path),
        steps=("iter",),
        first_epoch=1,
        process=_PROCESS,
        ignored=frozenset({_PROCESS}),
        precision=Precision(absolute=5e-6),
        prepare=_rows,
    )
)
