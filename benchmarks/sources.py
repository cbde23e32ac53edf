"""What it costs to copy from a server that is up, and to export."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator

from benchmarks.measure import Cost, baseline, database, make_runs, sync, timed, to_mlflow
from benchmarks.table import Count, Row
from tests import services
from tests.proxy import Proxy

_LEAVE_OUR_TAGS_OUT = """
import sqlite3, sys
with sqlite3.connect(sys.argv[1].removeprefix("sqlite:///")) as database:
    database.execute("DELETE FROM tags WHERE key LIKE 'runbridge.%'")
    for table in ("metrics", "latest_metrics"):
        database.execute(f"DELETE FROM {table} WHERE key LIKE 'summary/%'")
"""


def _as_if_logged_live(name: str, rows: int, runs: int) -> str:
    """A database that runbridge has filled, since that is quick, and that shows no trace of it."""
    timed("-m", "bridge", "sync", make_runs(name, rows, runs), *to_mlflow(uri := database(name)))
    timed("-c", _LEAVE_OUR_TAGS_OUT, uri)
    return uri


def live(scale: float) -> Iterator[Row | Count]:
    number = int(200 * scale)
    with services.mlflow_server(tempfile.mkdtemp(dir="."), _as_if_logged_live("live", 200, number), workers=4) as url:
        theirs = baseline("copy", url, database("live-baseline"))
        ours = sync(f"mlflow+{url}", *to_mlflow(database("live-copy")))
    work = f"{number:,} runs of 200 rows from `mlflow server` into SQLite"
    yield Row(work, ours, "`copy`", theirs.seconds, share=1 / 3)

    number, words = int(1000 * scale), ("-m", "bridge", "sync", *to_mlflow(database("many-copy")))
    with (
        services.mlflow_server(tempfile.mkdtemp(dir="."), _as_if_logged_live("many", 5, number), workers=4) as url,
        Proxy(url) as proxy,
    ):
        timed(*words, f"mlflow+{proxy.url}")
        proxy.seen.clear()
        again = timed(*words, f"mlflow+{proxy.url}")
        yield Count(f"{number:,} unchanged runs on that server", again, len(proxy.seen), "requests", most=10)


def export(scale: float) -> Iterator[Row]:
    rows = int(100_000 * scale)
    folder = make_runs("long", rows)

    def uncached(*words: str) -> Cost:
        return min(timed("-m", "bridge", *words, RUNBRIDGE_CACHE_DIR=tempfile.mkdtemp(dir=".")) for _ in range(3))

    reading = uncached("inspect", folder)
    for kind in ("parquet", "csv"):
        ours = uncached("export", folder, "--out", f"exported-{kind}", "--format", kind)
        yield Row(f"`export` of {rows * 10:,} points as {kind}", ours, "`inspect`", reading.seconds, share=1.5)
