"""Gives each run the images, histograms and tables that its files logged."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from bridge.model import Attachment, Run
from bridge.model.redaction import Secrets
from bridge.parsing import limits
from bridge.support.words import counted, listed, size_text

_STEP_COLUMN = "step"


def add_media(run: Run, logs: Iterable[Iterable[Attachment]], secrets: Secrets) -> None:
    """`run` is not redacted yet. The earliest of `logs` comes first."""
    taken = {name for series in run.metrics.values() for name in (series.key, series.chart_key, series.step_key)}
    media: list[Attachment] = []
    for (kind, key), logged in sorted(_still_valid(logs).items()):
        name = secrets.key(key)
        while name in taken:  # a tracker has one chart for a key
            name += f"_{kind}"
        taken.add(name)
        if kind == "table":
            media.append(_one_table(name, logged, secrets, run))
        else:
            media += (replace(one, key=name) for one in logged)
    # The oldest first, so that what is within the budget stays so as the run grows.
    run.attachments += _within_budget(sorted(media, key=lambda one: (one.time, one.step, one.key, one.md5)), run)


def _still_valid(logs: Iterable[Iterable[Attachment]]) -> dict[tuple[str, str], list[Attachment]]:
    """As with a curve, a later file replaces a key from the step at which it first logs it."""
    found: dict[tuple[str, str], list[Attachment]] = {}
    for attachments in logs:
        later = defaultdict(list)
        for attachment in dict.fromkeys(attachments):
            later[attachment.kind, attachment.key].append(attachment)
        for name, logged in later.items():
            first = min(one.step for one in logged)
            found[name] = [one for one in found.get(name, ()) if one.step < first] + logged
    return found


def _one_table(key: str, logged: list[Attachment], secrets: Secrets, run: Run) -> Attachment:
    """Neither tracker can page through a table by step, so the step becomes a column."""
    rows: list[dict[str, object]] = []
    for one in logged:
        table = json.loads(one.read())
        columns = [f"{name}_" if name == _STEP_COLUMN else secrets.key(name) for name in table["columns"]]
        for cells in table["data"]:
            rows.append({_STEP_COLUMN: one.step, **dict(zip(columns, secrets.row(key, columns, cells), strict=False))})
    if (more := len(rows) - limits.TABLE_ROWS) > 0:
        run.warnings.append(f"left out {counted(more, 'row')} of {key}: past the budget of {limits.TABLE_ROWS:,} rows")
        del rows[limits.TABLE_ROWS :]
        logged = [one for one in logged if one.step == rows[-1][_STEP_COLUMN]][:1]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    data = [[row.get(name) for name in columns] for row in rows]
    return Attachment.table(key, columns, data, logged[-1].step, logged[-1].time)


def _within_budget(media: list[Attachment], run: Run) -> list[Attachment]:
    counts, sizes = Counter[str](), Counter[str]()
    kept, left = [], defaultdict(list)
    for one in media:
        counts[one.kind] += 1
        sizes[one.kind] += one.size
        if counts[one.kind] <= limits.MEDIA_ITEMS and sizes[one.kind] <= limits.MEDIA_BYTES:
            kept.append(one)
        else:
            left[one.kind].append(one)
    budget = f"{limits.MEDIA_ITEMS:,} or {size_text(limits.MEDIA_BYTES)}"
    for kind, rest in left.items():
        keys = listed(list(dict.fromkeys(one.key for one in rest)), 3)
        run.warnings.append(
            f"left out {counted(len(rest), kind)} of {keys}, from step {rest[0].step}: past the budget of {budget}"
        )
    return kept
