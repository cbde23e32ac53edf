"""How each folder of cases is read. A test holds every change of a reader against what is stored here.

python -m tests.readings    stores them anew; `git diff` then shows what has changed
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import bridge
from bridge.model.points import count
from bridge.support.digests import short

TESTS = Path(__file__).parent
STORED = TESTS / "stored" / "readings"
OURS = ("cases/*/*/", "fixtures/*/", "cluster/*/", "recorded/*/")
OUTSIDE = ("corpus/*/*/", "samples/runs/*/", "cases/more-reports/*/")
LONG_AGO = 1_790_000_000


def folders(top, globs):
    return {
        path.relative_to(top).as_posix(): path for glob in globs for path in sorted(top.glob(glob)) if path.is_dir()
    }


def reading_of(folder):
    """One line for each run. The files' dates are those of a checkout, so all get the same."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch, "all", folder.name), symlinks=True)
        for path in copy.rglob("*"):
            os.utime(path, (LONG_AGO, LONG_AGO), follow_symlinks=False)
        try:
            return [_line(run, copy) for run in bridge.read(copy)]
        except bridge.UsageError:
            return []


def _line(run, top):
    history = list(run.metrics.values())
    return (
        f"{os.path.relpath(run.path, top)} as {run.name}: {run.status or 'error'}, {'+'.join(run.formats)}, "
        f"{len(history)} keys, {count(history)} points ({_exact_digest(history)}), "
        f"{count(run.abandoned.values())} abandoned, {run.tags.get('restarts', 0)} restarts, "
        f"{len(run.params)} params ({short(sorted(run.params))}), {len(run.attachments)} attachments, "
        f"{len(run.warnings)} warnings"
    )


def _exact_digest(history):
    return short(sorted((series.key, series.steps.tolist(), repr(series.values.tolist())) for series in history))


def stored(name):
    return json.loads((STORED / f"{name}.json").read_text())


def store(name, top, globs):
    readings = {case: reading_of(folder) for case, folder in folders(top, globs).items()}
    STORED.mkdir(exist_ok=True)
    (STORED / f"{name}.json").write_text(json.dumps(readings, indent=1) + "\n")


if __name__ == "__main__":
    store("ours", TESTS, OURS)
    if corpus := os.environ.get("RUNBRIDGE_CORPUS"):
        store("corpus", Path(corpus), OUTSIDE)
