"""The folders that a training says it writes to. They are compared by digest, so that the cache holds no path."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from itertools import islice

from bridge.model import Param
from bridge.model.job import Job
from bridge.parsing import hints
from bridge.parsing.files import parent_of, upwards
from bridge.recorded import names_in_path
from bridge.support.digests import short

_DEEPEST_OUTPUT = 4
_OUTPUT = frozenset(
    {"out", "output", "save", "log", "logs", "logging", "logdir", "work", "tb", "tensorboard", "run", "exp"}
)
_FOLDER = frozenset({"dir", "directory", "folder", "path", "logdir"})


def path_digest(path: str) -> str | None:
    """A digest of the path's last two names, which stay the same when the tree is copied elsewhere."""
    names = names_in_path(path)
    return short(names[-2:]) if len(names) > 1 else None


def outputs_in(params: Mapping[str, Param]) -> list[str]:
    """The values of params such as `output_dir`."""
    return [
        value
        for key, value in params.items()
        if hints.has(key, _OUTPUT) and hints.has(key, _FOLDER) and isinstance(value, str)
    ]


def job_outputs(job: Job, folder: str) -> dict[str, list[str]]:
    """`Opening.outputs` and `Opening.named` for a job whose log lies in `folder`.

    A path may be a checkpoint's, so the folders above it count too, the nearest first.
    A relative path starts at the submit directory, which is the log's folder or the one above.
    """
    paths = [posixpath.normpath(path) for path in job.outputs]
    found: list[str | None] = []
    for level in range(_DEEPEST_OUTPUT):
        for path in (above for named in paths for above in islice(upwards(named), level, level + 1)):
            places = [] if path.startswith(("/", ".")) else [f"{start}/{path}" for start in (folder, parent_of(folder))]
            found += [*map(short, places), path_digest(path)]
    return {"outputs": list(filter(None, dict.fromkeys(found))), "named": [short(path) for path in paths]}
