"""Release 1 itself, taken from git history, for tests of what it left behind."""

import contextlib
import os
import pickle
import subprocess
import sys

import pytest

from tests.helpers import PROJECT, Ran

RELEASE_1 = "4487937"

# Syncs into a MemorySink that travels as a pickle, which is a hundred times quicker than a process for each sync.
_SERVE = """
import pickle, sys, bridge
while request := pickle.load(sys.stdin.buffer):
    path, sink, options = request
    try:
        report = bridge.sync(path, sink, **options)
    except bridge.UsageError:  # it finds no run
        report = []
    pickle.dump((sink, [result.model_dump() for result in report]), sys.stdout.buffer)
    sys.stdout.flush()
"""


def _install(source, target):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", target, source], check=True, capture_output=True)
    return target


class Release:
    """Installed into a folder of its own, with its own entry points, beside today's libraries."""

    def __init__(self, commit, folder):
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
            self._server = subprocess.Popen([sys.executable, "-c", _SERVE], env=self._env(), **pipes)
        pickle.dump((path or tracker.folder, tracker.sink, tracker.where | options), self._server.stdin)
        self._server.stdin.flush()
        sink, results = pickle.load(self._server.stdout)
        for stored in sink._runs.values():
            vars(stored).setdefault("attachments", [])  # a field that its MemorySink lacks
        tracker.sink.__dict__.update(sink.__dict__)
        return results

    def close(self):
        if self._server:
            with contextlib.closing(self._server.stdin), contextlib.closing(self._server.stdout):
                self._server.kill()
                self._server.wait()
