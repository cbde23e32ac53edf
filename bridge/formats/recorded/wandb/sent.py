"""Undoes what W&B's sink did to a run that runbridge itself sent there."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from bridge.formats.recorded.base import Copied, Loaded, as_a_copy
from bridge.model.own_tags import OWN_PREFIX, STATUS_TAG
from bridge.model.recording import COLLECTION_TAG, recorded_key
from bridge.model.run import MACHINE_PREFIX, SYSTEM_PREFIX

_NOT_CARRIED = (OWN_PREFIX, "runbridge_location")
# W&B has one config for params and tags.
_TAGS = (
    *("recorded.", "exit.", "compute.", "parent.", "health.", "hardware.", "software.", "sharding.", "performance."),
    *("parameters.", "restarts.", "git.", "slurm."),
)


def as_it_was_sent(loaded: Loaded, copy: Copied, config: Mapping[str, Any]) -> None:
    run = loaded.run
    assert run.recording
    carried = {key: value for key, value in run.params.items() if not key.startswith(_NOT_CARRIED)}
    run.params = {key: value for key, value in carried.items() if not f"{key}.".startswith(_TAGS)}
    run.tags = {key: value for key, value in carried.items() if key not in run.params}
    run.status = config.get(STATUS_TAG, run.status)
    for key in [key for key in run.metrics if key.startswith(MACHINE_PREFIX)]:
        name = SYSTEM_PREFIX + key.removeprefix(MACHINE_PREFIX)
        run.metrics[name] = run.metrics.pop(key).but(key=name)
    loaded.saved = {name.removeprefix("files/"): file for name, file in loaded.saved.items()}
    loaded.optional = {}  # the SDK's own copy of the config has the run's id under `key`, like a secret
    if copy.tracker and copy.id:
        run.recording.key = recorded_key(copy.tracker, copy.id, str(config.get(COLLECTION_TAG, "")))
    as_a_copy(loaded, copy, config)
