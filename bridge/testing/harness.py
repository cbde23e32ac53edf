"""Syncs a folder into a collection of its own, and looks at the tracker through the sink."""

from __future__ import annotations

import json
import uuid
from pathlib import Path
from typing import Any, cast

import bridge
from bridge import Destination, RemoteRun, Report, Series, Sink, SyncResult, Update, VerifyResult
from bridge.model.own_tags import GROUP_TAG, LEDGER_TAG, RETIRED_TAG, STATE_TAG
from bridge.model.taken_back import FILE_NAME
from bridge.testing.faults import WRITES, FaultySink


class Harness:
    def __init__(self, sink: Sink, folder: Path) -> None:
        self.sink, self.folder = sink, folder
        self.collections: list[str] = []
        self.renew()

    def renew(self) -> None:
        """Switches to a new collection, so that the tracker seems empty."""
        name = f"contract-{uuid.uuid4().hex[:12]}"
        self.where: dict[str, Any] = {"experiment": name, "project": name}
        self.collection = self.sink.collection(Destination(**self.where))
        self.collections.append(self.collection)

    def sync(self, path: Path | None = None, through: FaultySink | None = None, **options: Any) -> Report[SyncResult]:
        return bridge.sync(path or self.folder, cast(Sink, through or FaultySink(self.sink)), **self.where | options)

    def verify(self, path: Path | None = None, **options: Any) -> Report[VerifyResult]:
        return bridge.verify(path or self.folder, cast(Sink, FaultySink(self.sink)), **self.where | options)

    def call(self, command: str, path: Path | None = None, through: FaultySink | None = None, **options: Any) -> Any:
        """`resend`, `retract` or `status`."""
        return getattr(bridge, command)(path or self.folder, through or FaultySink(self.sink), **self.where | options)

    def actions(self, path: Path | None = None, **options: Any) -> list[str]:
        report = self.sync(path, **options)
        assert report.ok, report.runs
        return [result.action for result in report]

    def one(self, path: Path | None = None, **options: Any) -> SyncResult:
        """Syncs, and expects exactly one run and no error."""
        (result,) = self.sync(path, **options)
        assert result.error is None
        return result

    def assert_settled(self, path: Path | None = None, **options: Any) -> None:
        """`verify` passes, and another sync writes nothing."""
        report = self.verify(path, **options)
        assert report.ok, report.runs
        counter = FaultySink(self.sink)
        assert {result.action for result in self.sync(path, counter, **options)} == {"unchanged"}
        assert not any(counter.calls[name] for name in WRITES)

    def runs(self) -> list[RemoteRun]:
        """Without parents of groups, the ledger, and runs that were replaced."""
        others = (GROUP_TAG, LEDGER_TAG, RETIRED_TAG)
        return [
            run
            for run in self.sink.find_runs(self.collection)
            if not run.deleted and run.tags.keys().isdisjoint(others)
        ]

    def parents(self) -> list[RemoteRun]:
        return [run for run in self.sink.find_runs(self.collection) if not run.deleted and GROUP_TAG in run.tags]

    def run(self, run_id: str | None) -> RemoteRun:
        run = self.sink.get_run(self.collection, str(run_id))
        assert run is not None
        return run

    def name(self, key: str) -> str:
        """What this tracker calls one of a Trainer's training metrics."""
        return f"train/{key}" if self.sink.limits.chart_names else key

    def points(self, run_id: str | None, key: str = "loss") -> list[tuple[int, float]]:
        series = self.sink.read_points(self.run(run_id), {self.name(key): "train/global_step"}).get(self.name(key))
        return sorted(zip(series.steps.tolist(), series.values.tolist(), strict=True)) if series else []

    def taken_back(self, run_id: str | None, key: str = "loss") -> list[tuple[int, float]]:
        """The points that the run's `runbridge/taken-back.json` lists."""
        entries = json.loads(self.sink.read_file(self.run(run_id), FILE_NAME) or "{}").get("taken_back", [])
        ours = (entry for entry in entries if entry["key"] == self.name(key))
        return sorted(point for entry in ours for point in zip(entry["steps"], entry["values"], strict=True))

    def lacking(self, run_id: str | None, path: Path | None = None, **options: Any) -> dict[str, str]:
        """By key, the attachments that the sink reports as missing or changed."""
        (run,) = bridge.read(path or self.folder, **options)
        wanted = [one for one in run.attachments if one.kind in self.sink.limits.attachments]
        lacks = self.sink.lacking_attachments(self.run(run_id), wanted, True)
        return {one.key: lacks[one.id] for one in wanted if one.id in lacks}

    def add(self, run_id: str | None, points: list[tuple[int, float]], key: str = "loss", **edits: Any) -> None:
        """Writes to a run as a person, or a framework's own logger, would."""
        run, steps, values = self.run(run_id), [step for step, _ in points], [value for _, value in points]
        series = Series.of(
            self.name(key), steps, values, [1.7e9 + step for step in steps], step_key="train/global_step"
        )
        update = Update(run.status or "finished", 1.7e9, 1.8e9, [series] * bool(points), **edits)
        update.step_keys = {series.key: series.step_key}
        self.sink.append(run, update, lambda _: None)

    def log_live(self, points: list[tuple[int, float]], **params: str) -> str:
        """Makes a run that is not runbridge's."""
        run = self.sink.create(self.collection, bridge.NewRun(uuid.uuid4().hex[:20], "live", 1.7e9, {}, "train.py"))
        self.add(run.id, points, params=params)
        assert STATE_TAG not in self.run(run.id).tags
        return run.id
