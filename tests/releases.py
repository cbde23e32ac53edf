"""Earlier releases, for tests of what they left behind: the real ones from git history, and what they once wrote.

python -m tests.releases    # lets the real ones write tests/stored/release-*.json.xz again, as for a new test
"""

import base64
import contextlib
import dataclasses
import functools
import json
import lzma
import os
import pickle
import subprocess
import sys

import pytest

from bridge import RemoteRun, Series
from bridge.identity.state import this_machine
from bridge.model import Attachment
from bridge.testing.memory import _Stored
from tests.helpers import PROJECT, Ran

RELEASES = {1: "4487937", 2: "5456eca"}
IS_STORING = bool(os.environ.get("RUNBRIDGE_STORE_RELEASES"))
_MACHINE = "<this machine>"

# Syncs into a MemorySink that travels as a pickle, which is a hundred times quicker than a process for each sync.
_SERVE = """
import pickle, sys, bridge
while request := pickle.load(sys.stdin.buffer):
    path, sink, options = request
    try:
        report = bridge.sync(path, sink, **options)
    except bridge.UsageError:  # it finds no run
        report = []
    for stored in sink._runs.values():
        fields = ("kind", "key", "step", "time", "path")
        stored.attachments = [
            {name: getattr(one, name) for name in fields} | {"content": one.read()}
            for one in getattr(stored, "attachments", [])
        ]
    pickle.dump((sink, [result.model_dump() for result in report]), sys.stdout.buffer)
    sys.stdout.flush()
"""


def _install(source, target):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", target, source], check=True, capture_output=True)
    return target


def _attachment(kind, key, step, time, path, content):
    return dataclasses.replace(Attachment.of(kind, key, content, step, time), path=path)


class Release:
    """Installed into a folder of its own, with its own entry points, beside today's libraries."""

    def __init__(self, number, folder):
        self.number, commit = number, RELEASES[number]
        archive = subprocess.run(["git", "-C", PROJECT, "archive", commit], capture_output=True)
        if archive.returncode:
            assert not os.environ.get("CI"), f"CI needs the commit {commit}"
            pytest.skip(f"this checkout lacks the commit {commit}")
        self.source = folder / "source"
        self.source.mkdir()
        subprocess.run(["tar", "-x", "-C", self.source], input=archive.stdout, check=True)
        self.package = _install(self.source, folder / "package")
        self.plugin = _install(self.source / "examples/plugin", folder / "plugin")
        self._server = None

    def _env(self):
        return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (self.package, self.plugin)))}

    def python(self, *arguments):
        done = subprocess.run([sys.executable, *map(str, arguments)], env=self._env(), capture_output=True, text=True)
        return Ran(done.returncode, done.stdout, done.stderr)

    def command(self, *arguments):
        return self.python("-m", "bridge", *arguments)

    def sync(self, tracker, path=None, **options):
        """Like `Harness.sync`, for a MemorySink. Returns the results as `--json` has them."""
        if self._server is None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._server = subprocess.Popen([sys.executable, "-c", _SERVE], env=self._env(), cwd=self.package, **pipes)
        pickle.dump((path or tracker.folder, tracker.sink, tracker.where | options), self._server.stdin)
        self._server.stdin.flush()
        sink, results = pickle.load(self._server.stdout)
        for stored in sink._runs.values():
            stored.attachments = [_attachment(**one) for one in stored.attachments]
        tracker.sink._runs = sink._runs
        return results

    def close(self):
        if self._server:
            with contextlib.closing(self._server.stdin), contextlib.closing(self._server.stdout):
                self._server.kill()
                self._server.wait()


def _file_of(number):
    return PROJECT / f"tests/stored/release-{number}.json.xz"


@functools.cache
def _written_by(number):
    """For each test, what the tracker held after each of the release's syncs."""
    return {} if IS_STORING else json.loads(lzma.decompress(_file_of(number).read_bytes()))


class StoredRelease:
    """Leaves a MemorySink as the release once did in this very test. With the `real` one, that syncs."""

    def __init__(self, number, test, real=None):
        self.number, self._test, self._real, self._syncs = number, test, real, 0

    def sync(self, tracker, path=None, **options):
        if self._real:
            results = self._real.sync(tracker, path, **options)
            runs = [_as_json(stored) for stored in tracker.sink._runs.values()]
            text = json.dumps({"runs": runs, "results": results}).replace(this_machine(), _MACHINE)
            if IS_STORING:
                _written_by(self.number).setdefault(self._test, []).append(text)
            return results
        assert self._test in _written_by(self.number), "run `python -m tests.releases`"
        held = json.loads(_written_by(self.number)[self._test][self._syncs].replace(_MACHINE, this_machine()))
        self._syncs += 1
        tracker.sink._runs = {(tracker.collection, run["run"]["id"]): _from_json(run, tracker) for run in held["runs"]}
        return held["results"]


def _as_json(stored):
    def text(content):
        return base64.b64encode(content).decode()

    run = {name: value for name, value in vars(stored.run).items() if name not in ("collection", "metric_keys", "url")}
    return {
        "run": run,
        "points": {
            key: [one.steps.tolist(), one.values.tolist(), one.times.tolist()] for key, one in stored.points.items()
        },
        "files": {name: content.decode() for name, content in stored.files.items()},
        "attachments": [
            [one.kind, one.key, one.step, one.time, one.path, text(one.read())] for one in stored.attachments
        ],
    }


def _from_json(held, tracker):
    run = RemoteRun(**held["run"], collection=tracker.collection, metric_keys=frozenset(held["points"]))
    if tracker.sink.limits.tags_are_params:
        run.params = run.tags
    return _Stored(
        run,
        {key: Series.of(key, *columns) for key, columns in held["points"].items()},
        {name: text.encode() for name, text in held["files"].items()},
        [_attachment(*fields, base64.b64decode(content)) for *fields, content in held["attachments"]],
    )


def store_what_was_written():
    for number in RELEASES:
        _file_of(number).write_bytes(lzma.compress(json.dumps(_written_by(number), sort_keys=True).encode()))


if __name__ == "__main__":
    command = [sys.executable, "-m", "pytest", "-q", "-m", "stored_release", "--ignore", "tests/training"]
    sys.exit(subprocess.call(command, cwd=PROJECT, env=os.environ | {"RUNBRIDGE_STORE_RELEASES": "1"}))
