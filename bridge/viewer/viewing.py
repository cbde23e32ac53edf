"""Keeps a database in the user's cache in step with some folders, and has MLflow's UI show it."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import sys
import threading
import time
import webbrowser
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from bridge.commands.options import Options
from bridge.commands.results import CHANGES, Report, SyncResult
from bridge.commands.terminal import Terminal
from bridge.errors import UsageError
from bridge.scan.walk import resolved
from bridge.sinks.mlflow import library, uris
from bridge.support import cache
from bridge.support.child import Child, ChildError
from bridge.support.digests import digest
from bridge.support.versions import installed
from bridge.syncing.engine import watch
from bridge.syncing.sortable import FIGURE_GLOBS
from bridge.viewer import server

_INTERVAL_SECONDS = 2
_KEEP_SECONDS = 30 * 86400


def view(options: Options, terminal: Terminal) -> None:
    """Until it is interrupted."""
    if not installed("mlflow"):
        raise UsageError(f"this needs MLflow's UI, from the extra `ui`. To install it: {uris.install_command()}")
    uri = uris.sqlite_uri(_home_of(options) / "mlflow.db")
    # An options file may have the last two for its cron job.
    own = {"tracking_uri": uri, "watch": True, "interval": _INTERVAL_SECONDS, "dry_run": False, "shard": (0, 1)}
    own["drop"] = FIGURE_GLOBS  # MLflow would put a bar chart of each above the curves
    with contextlib.closing(Child(server.environment(uri))) as child:
        loading, is_shown = ThreadPoolExecutor(1).submit(child.call, server.load), False
        with terminal.progress() as progress:
            passes = watch(options.updated(own), progress)
            report = next(passes)
        while True:
            report.directions, report.announcements = [], []
            if not is_shown and (experiment := _experiment_in(report)):
                is_shown, link = True, uris.charts_link(_serve(child, loading, options.port), experiment)
                report.directions = [f"See the charts: {link}", "They follow the folder until you press Ctrl-C."]
                _open_in_a_browser(link)
            for run in report:
                run.url = None  # it names MLflow's default port, and not this server's
            terminal.watched(report)
            began, report = time.monotonic(), next(passes)
            if not any(run.action in CHANGES for run in report):
                # Resting as long as the pass took keeps a large tree to half a core.
                time.sleep(max(time.monotonic() - began - _INTERVAL_SECONDS, 0))


def _home_of(options: Options) -> Path:
    """The database's folder. Each choice of runs and keys has its own, since a tracker remembers those, and so has
    each version of MLflow, since the schemas differ.
    """
    choice = (
        options.exclude,
        options.pattern,
        options.since,
        [(one.glob, one.values, one.run) for one in options.tables],
    )
    paths = sorted(map(resolved, options.paths))
    home = cache.folder() / "ui" / digest(paths, options.digest_of_shaping(), repr(choice), library.version())
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        home.touch()
        for other in home.parent.iterdir():
            if other.stat().st_mtime < time.time() - _KEEP_SECONDS:
                shutil.rmtree(other, ignore_errors=True)
    except OSError as error:
        raise UsageError(
            f"cannot write in {home} ({error.strerror}); set RUNBRIDGE_CACHE_DIR to another folder"
        ) from None
    return home


def _experiment_in(report: Report[SyncResult]) -> str | None:
    return next((found[1] for run in report if (found := re.search(r"/experiments/(\d+)/", run.url or ""))), None)


def _serve(child: Child, loading: Future[None], port: int) -> str:
    """Not before the database is there: a tab from last time may ask at once, and MLflow would make one itself."""
    try:
        loading.result()
        return f"http://{server.HOST}:{child.call(server.listen, port)}"
    except (ChildError, RuntimeError) as error:
        raise UsageError(f"MLflow's UI did not start ({error})") from None


def _open_in_a_browser(link: str) -> None:
    """Without a screen, Python would start a text browser in this terminal."""
    if sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
