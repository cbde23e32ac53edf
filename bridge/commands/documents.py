"""The documents of `--json`."""

from __future__ import annotations

import json
import math
from typing import Any

from bridge.commands.results import Report
from bridge.model import Run, Series
from bridge.pages.best import best_of
from bridge.support.words import non_finite_text


def as_json(report: Report[Any], explain: bool = False, indent: int | None = 2) -> str:
    document = {
        "runs": [_inspected(run) if isinstance(run, Run) else run.model_dump() for run in report.runs],
        "ignored": [{"path": one.path, "reason": one.reason} for one in report.ignored],
    }
    if explain:
        used = [
            {"path": path, "run": run.name, "detail": gave, "why": run.joined_because.get(path)}
            for run in report
            for path, gave in run.files.items()
        ]
        left = [
            {"path": one.path, "run": None, "detail": one.reason, "why": None}
            for one in report.ignored + report.passed_over
        ]
        document["files"] = sorted(used + left, key=lambda file: file["path"])
    return json.dumps(document, indent=indent, allow_nan=False)


def _inspected(run: Run) -> dict[str, Any]:
    fields = run.model_dump(include={"name", "path", "status", "warnings", "notes", "error", "params", "tags"})
    if run.sharding:
        bases = {tag: run.sharding.basis(tag.removeprefix("sharding.")) for tag in run.sharding.tags()}
        fields["basis"] = bases | (
            {"parameters.total": run.sharding.basis("parameters")} if run.sharding.parameters else {}
        )
    times = {name: None if run.error else getattr(run, name) for name in ("started", "ended", "duration")}
    return fields | times | {"metrics": {key: _metric(series, run) for key, series in sorted(run.metrics.items())}}


def _metric(series: Series, run: Run) -> dict[str, Any]:
    value, best = float(series.values[-1]), best_of(series, run)
    return {
        "points": len(series),
        "first_step": int(series.steps[0]),
        "last_step": int(series.steps[-1]),
        "last_value": value if math.isfinite(value) else non_finite_text(value),
        "best": best and best.value,
        "best_step": best and best.step,
    }
