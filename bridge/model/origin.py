"""What a run's id derives from, on a tracker that lets the sender choose it.

W&B cannot list deleted runs, and only refuses their ids. So for one that no ledger knows, the same id keeps it away.

An id is 20 hex digits of a SHA-256 over the root's path, the first points, the settings and a counter. For a run of
another tracker without an output folder, it is over that tracker, its id there, its W&B project and a counter.
"""

from __future__ import annotations

import re

from bridge.model.points import coarse, first_step
from bridge.model.redaction import Secrets
from bridge.model.run import Origin, Run
from bridge.model.settings import canonical
from bridge.support.digests import digest, short

# Stored ids depend on these, so they are not shared with `settings.py`, whose patterns may change.
_CIRCUMSTANCE = re.compile(
    r"(^|[._/])(dirs?|dirpath|paths?|folder|root|host|hostname|node_ip|port|pid|rank|resume|resume_\w+"
    r"|overwrite_output_dir|ignore_data_skip|run_name|ckpt|\w*_version)$",
    re.IGNORECASE,
)
_SETTING_AFTER_ALL = re.compile(r"(?<!local)(?<!machine)(?<!node)(?<!global)_rank$")
_ABSOLUTE_PATH = re.compile(r"/|~/|\.\.?/|[A-Za-z]:[\\/]")


def origin_of(run: Run) -> Origin:
    """`run` is not redacted yet."""
    masks = Secrets()
    masks.learn_from_params(run.params)
    params = masks.params(run.params)
    settings = {
        key: canonical(value)
        for key, value in params.items()
        if (not _CIRCUMSTANCE.search(key) or _SETTING_AFTER_ALL.search(key))
        and not (isinstance(value, str) and _ABSOLUTE_PATH.match(value))
    }
    if not run.metrics:
        arrays = [(masks.key(array.name), array.splits) for array in run.sharding.arrays] if run.sharding else []
        started = None if run.times_estimated else run.started
        return Origin(settings=short(settings), facts=digest(params, run.hardware.tags(), arrays, started))
    history = [series for series in run.metrics.values() if not series.summary] or list(run.metrics.values())
    start = first_step(history)
    firsts = {masks.key(one.key): float(coarse(one.values[:1])[0]) for one in history if one.steps[0] == start}
    return Origin(
        first_step=first_step(run.metrics.values()), first_points=sorted(firsts.items()), settings=short(settings)
    )


def run_key(path: str, origin: Origin, counter: int) -> str:
    """The same on every machine. `counter` tells apart runs that are otherwise alike."""
    return digest(path, origin.first_step, origin.first_points, origin.settings, counter, length=20)
