"""Reads the records of a `.wandb` file into a Start."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from google.protobuf.message import DecodeError

from bridge.errors import FormatError
from bridge.parsing import jsons, limits
from bridge.parsing.files import File
from bridge.recorded.wandb.framing import Records
from bridge.recorded.wandb.schema import messages
from bridge.recorded.wandb.start import STEP, TIME, Start
from bridge.support.words import counted

# The newer writer repeats each row as a summary, with `_step` as a nested key. Those are half of the file.
_REPEATS_A_ROW = b"\x12\x05_step"


def read_log(file: File, start: Start, most_rows: int | None) -> None:
    reader, records, unreadable = _Reader(start), Records(file), 0
    parse = messages()["Record"].FromString
    for payload in records:
        try:
            for kind, content in parse(payload).ListFields():
                reader.takers[kind.name](content)
        except (DecodeError, FormatError):
            unreadable += 1
        if start.rows.count == most_rows or len(start.rows.columns) > limits.METRIC_KEYS:
            break
    limits.check(len(start.rows.columns), limits.METRIC_KEYS, "metric keys")
    start.console, start.has_history_file = _text(bytes(reader.console)), True
    if records.damaged:
        blocks = counted(len(records.damaged), "damaged block")
        start.warnings.append(f"{file.name}: left out the rest of {blocks}, the first at byte {records.damaged[0]:,}")
    if unreadable:
        start.warnings.append(f"{file.name}: left out {counted(unreadable, 'record')} that cannot be read")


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
    def __init__(self, start: Start) -> None:
        self._start, self.console = start, bytearray()
        self._summary: dict[str, Any] = {}
        self._last_summary = b""
        self._parse_flat = messages()["FlatHistory"].FromString
        kinds = (field.name for field in messages()["Record"].DESCRIPTOR.fields)
        self.takers: dict[str, Callable[[Any], None]] = {kind: getattr(self, f"take_{kind}") for kind in kinds}

    def take_history(self, data: bytes) -> None:
        items = self._parse_flat(data).items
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
        self._start.rows.end_row(tree.items())

    def _take_flat_row(self, keys: list[bytes], values: list[bytes]) -> None:
        rows, others = self._start.rows, {}
        for key, value in zip(keys, values, strict=True):
            try:
                rows.add_number(key.decode(errors="replace"), float(value))
            except ValueError:
                others[key] = value
        rows.end_row((_text(key), jsons.parse(_text(value))) for key, value in others.items())

    def take_stats(self, stats: Any) -> None:
        values = {_text(item.key): jsons.parse(_text(item.value_json)) for item in stats.items if item.value_json}
        self._start.stats.end_row((values | {TIME: _seconds(stats.time)}).items())

    def take_summary(self, data: bytes) -> None:
        if data == self._last_summary or _REPEATS_A_ROW in data:
            return
        self._last_summary = data
        changes = messages()["Changes"].FromString(data)
        _apply(changes, self._summary)
        for key in {_path(item)[0] for item in (*changes.updates, *changes.removals)}:
            if key in self._summary:
                self._start.summarise(key, self._summary[key])
            else:
                self._start.summary.pop(key, None)

    def take_config(self, changes: Any) -> None:
        _apply(changes, self._start.config)

    def take_run(self, run: Any) -> None:
        start = self._start
        _apply(run.config, start.config)
        names = ("project", "name", "notes", "group", "job_type", "sweep")
        start.fields |= {name: text for name in names if (text := _text(getattr(run, name)))}
        start.fields["tags"] = _plain(run.tags)
        start.id, start.started = _text(run.id) or start.id, start.started or _seconds(run.started) or None
        for name in ("git", "host"):
            if value := _plain(getattr(run, name)):
                start.environment.setdefault(name, value)

    def take_metric(self, metric: Any) -> None:
        name, axis = _text(metric.name or metric.glob), _text(metric.step_metric)
        if axis or name not in self._start.axes:  # a later definition adds to an earlier one
            self._start.axes[name] = axis

    def take_environment(self, data: bytes) -> None:
        try:
            found = _plain(messages()["Environment"].FromString(data))
        except DecodeError:
            return
        if pairs := found.pop("slurm", None):
            slurm = self._start.environment.setdefault("slurm", {})
            slurm |= {pair.get("key", ""): pair.get("value", "") for pair in pairs}
        self._start.environment |= {name: value for name, value in found.items() if value}

    def take_telemetry(self, telemetry: Any) -> None:
        self._start.software |= _plain(telemetry)

    def take_output(self, output: Any) -> None:
        self.take_output_raw(output)
        self.console += b"" if self.console.endswith(b"\n") else b"\n"

    def take_output_raw(self, output: Any) -> None:
        self.console += output.text
        if len(self.console) > 2 * limits.LOG_TAIL_BYTES:
            # From a line's start, as half a secret is not found.
            self.console[:] = self.console[-limits.LOG_TAIL_BYTES :].partition(b"\n")[2]

    def take_artifact(self, artifact: Any) -> None:
        self._start.artifacts.append(_text(artifact.name))

    def take_preempting(self, _: bytes) -> None:
        self._start.was_preempted = True

    def take_exit(self, exit: Any) -> None:
        if not exit.not_complete:
            self._start.exit_code = self._start.exit_code or exit.code
            self._start.runtime = max(exit.milliseconds / 1000 or exit.runtime, 0)
