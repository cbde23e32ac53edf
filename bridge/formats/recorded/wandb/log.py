"""Reads the records of a `.wandb` file into a Start."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile
from typing import Any

from google.protobuf.message import DecodeError

from bridge.errors import FormatError
from bridge.formats.recorded.wandb.framing import Records
from bridge.formats.recorded.wandb.schema import messages
from bridge.formats.recorded.wandb.start import STEP, TIME, Start
from bridge.parsing import jsons, limits
from bridge.parsing.files import File
from bridge.parsing.resuming import blocks_of, fed
from bridge.support.words import counted

# The newer writer repeats each row as a summary, with `_step` as a nested key. Those are half of the file.
_REPEATS_A_ROW = b"\x12\x05_step"


def read_log(file: File, start: Start, most_rows: int | None) -> Start:
    """`start` is as its folder shows it, before any record."""
    if most_rows:
        reader = _Reader(start, most_rows)
        with file.open() as stream:
            for block in takewhile(lambda _: not reader.has_enough, blocks_of(stream, file.size, at_once=1)):
                reader.feed(block)
    else:
        reader = fed(file, lambda: _Reader(replace(start, files={})), "wandb")
    start = replace(reader.start, files=start.files, console=_text(bytes(reader.console)), has_history_file=True)
    if damaged := reader.records.damaged:
        blocks = counted(len(damaged), "damaged block")
        start.warnings.append(f"{file.name}: left out the rest of {blocks}, the first at byte {damaged[0]:,}")
    if reader.unreadable:
        start.warnings.append(f"{file.name}: left out {counted(reader.unreadable, 'record')} that cannot be read")
    return start


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _path(item: Any) -> list[str]:
    limits.check(len(item.nested_key), limits.NESTING, "nesting")
    return [_text(name) for name in item.nested_key or [item.key]]


def _seconds(time: Any) -> float:
    return float(time.seconds + time.nanos / 1e9)


def _holder(tree: dict[str, Any], path: list[str]) -> dict[str, Any]:
    """The dict in which the path ends."""
    for name in path[:-1]:
        if not isinstance(tree.get(name), dict):
            tree[name] = {}
        tree = tree[name]
    return tree


def _apply(changes: Any, tree: dict[str, Any]) -> None:
    for item in changes.updates:
        path = _path(item)
        _holder(tree, path)[path[-1]] = jsons.parse(_text(item.value_json))
    for path in map(_path, changes.removals):
        _holder(tree, path).pop(path[-1], None)


def _history_value(item: Any) -> Any:
    if text := item.value_json or item.json:
        return jsons.parse(_text(text))
    return item.number if item.HasField("number") else item.integer if item.HasField("integer") else None


def _plain(message: Any) -> Any:
    """As JSON would have it."""
    if isinstance(message, bytes):
        return _text(message)
    if hasattr(message, "ListFields"):
        return {field.name: _plain(value) for field, value in message.ListFields()}
    return list(map(_plain, message)) if isinstance(message, Iterable) else message


class _Reader:
    """`feed` hands each field of a `Record` in `schema.py` to the method `take_<field>`."""

    def __init__(self, start: Start, most_rows: int | None = None) -> None:
        self.start, self.console, self._most_rows = start, bytearray(), most_rows
        self.records, self.unreadable = Records(), 0
        self._summary: dict[str, Any] = {}
        self._last_summary = b""

    @property
    def has_enough(self) -> bool:
        return self.start.rows.count == self._most_rows

    def feed(self, block: bytes) -> None:
        record, rows = messages()["Record"], self.start.rows
        takers = {field.name: getattr(self, f"take_{field.name}") for field in record.DESCRIPTOR.fields}
        for payload in self.records.completed_by(block):
            try:
                for kind, content in record.FromString(payload).ListFields():
                    takers[kind.name](content)
            except (DecodeError, FormatError):
                self.unreadable += 1
            if rows.count == self._most_rows or len(rows.columns) > limits.METRIC_KEYS:
                break
        limits.check(len(rows.columns), limits.METRIC_KEYS, "metric keys")

    def take_history(self, data: bytes) -> None:
        items = messages()["FlatHistory"].FromString(data).items
        keys, values = (items.nested_keys or items.keys)[:], items.values[:]
        if len(keys) == len(values) and b"_step" in keys and not (items.nested_keys and items.keys):
            self._take_flat_row(keys, values)
            return
        # The newer writer cuts a dict, and so a picture, into leaves in any order.
        history, tree = messages()["History"].FromString(data), dict[str, Any]()
        for item in history.items:
            path = _path(item)
            _holder(tree, path)[path[-1]] = _history_value(item)
        if history.HasField("step"):
            tree.setdefault(STEP, history.step.number)
        self.start.rows.end_row(tree.items())

    def _take_flat_row(self, keys: list[bytes], values: list[bytes]) -> None:
        rows, others = self.start.rows, {}
        for key, value in zip(keys, values, strict=True):
            try:
                rows.add_number(key.decode(errors="replace"), float(value))
            except ValueError:
                others[key] = value
        rows.end_row((_text(key), jsons.parse(_text(value))) for key, value in others.items())

    def take_stats(self, stats: Any) -> None:
        values = {_text(item.key): jsons.parse(_text(item.value_json)) for item in stats.items if item.value_json}
        self.start.stats.end_row((values | {TIME: _seconds(stats.time)}).items())

    def take_summary(self, data: bytes) -> None:
        if data == self._last_summary or _REPEATS_A_ROW in data:
            return
        self._last_summary = data
        changes = messages()["Changes"].FromString(data)
        _apply(changes, self._summary)
        for key in {_path(item)[0] for item in (*changes.updates, *changes.removals)}:
            if key in self._summary:
                self.start.summarise(key, self._summary[key])
            else:
                self.start.summary.pop(key, None)

    def take_config(self, changes: Any) -> None:
        _apply(changes, self.start.config)

    def take_run(self, run: Any) -> None:
        start = self.start
        _apply(run.config, start.config)
        names = ("project", "name", "notes", "group", "job_type", "sweep")
        start.fields |= {name: text for name in names if (text := _text(getattr(run, name)))}
        start.fields |= {"fork": (_text(run.fork.id), run.fork.step)} if run.fork.id else {}
        start.fields["tags"] = _plain(run.tags)
        start.id, start.started = _text(run.id) or start.id, start.started or _seconds(run.started) or None
        for name in ("git", "host"):
            if value := _plain(getattr(run, name)):
                start.environment.setdefault(name, value)

    def take_metric(self, metric: Any) -> None:
        name, axis = _text(metric.name or metric.glob), _text(metric.step_metric)
        if axis or name not in self.start.axes:  # a later definition adds to an earlier one
            self.start.axes[name] = axis

    def take_environment(self, data: bytes) -> None:
        try:
            found = _plain(messages()["Environment"].FromString(data))
        except DecodeError:
            return
        if pairs := found.pop("slurm", None):
            slurm = self.start.environment.setdefault("slurm", {})
            slurm |= {pair.get("key", ""): pair.get("value", "") for pair in pairs}
        self.start.environment |= {name: value for name, value in found.items() if value}

    def take_telemetry(self, telemetry: Any) -> None:
        self.start.software |= _plain(telemetry)

    def take_output(self, output: Any) -> None:
        self.take_output_raw(output)
        self.console += b"" if self.console.endswith(b"\n") else b"\n"

    def take_output_raw(self, output: Any) -> None:
        self.console += output.text
        if len(self.console) > 2 * limits.LOG_TAIL_BYTES:
            # From a line's start, as half a secret is not found.
            self.console[:] = self.console[-limits.LOG_TAIL_BYTES :].partition(b"\n")[2]

    def take_artifact(self, artifact: Any) -> None:
        self.start.artifacts.append(_text(artifact.name))

    def take_preempting(self, _: bytes) -> None:
        self.start.was_preempted = True

    def take_exit(self, exit: Any) -> None:
        if not exit.not_complete:
            self.start.exit_code = self.start.exit_code or exit.code
            self.start.runtime = max(exit.milliseconds / 1000 or exit.runtime, 0)
