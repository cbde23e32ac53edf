"""Learns a service's limits from its refusals, for where the URI does not tell them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from bridge.errors import SinkError
from bridge.sinks.base import OWN_TAG_CHARS
from bridge.sinks.mlflow.batching import Batch
from bridge.sinks.mlflow.failures import CollisionError, RefusedError, TooLargeError
from bridge.sinks.mlflow.services import AZURE, DATABRICKS, Service
from bridge.sinks.names import folded

_STATED_LIMIT = re.compile(r"(?:limit|maximum|max|quota|at most|more than|exceeds?)\D{0,40}?(\d[\d,]*)", re.IGNORECASE)
_ABOUT_LENGTH = re.compile(r"length|too long|characters|bytes", re.IGNORECASE)
_USUAL_CHARS = (5000, 1000, 500, 250)
_USUAL_BATCHES = (500, 200, 100, 50, 10)
_LEAST = {"key_chars": 60, "param_chars": 50, "tag_chars": OWN_TAG_CHARS, "most_params": 10, "most_tags": 30}


class Keys(NamedTuple):
    """All that the run would have, had nothing been refused."""

    metrics: Collection[str]
    params: Collection[str]
    tags: Collection[str]


def lesson(service: Service, error: SinkError, keys: Keys) -> Service | None:
    """The service with the limit that this failure reveals. None where it reveals none."""
    if isinstance(error, CollisionError):
        return None if service.limits.ignores_case else _case_is_ignored(service, keys)
    if not isinstance(error, RefusedError):
        return None
    text, batch = str(error), error.batch
    if "absolute path within the Databricks workspace" in text and not service.experiment_folder:
        return DATABRICKS
    if "azure-machine-learning-limits" in text and service.name != AZURE.name:
        return AZURE
    return (
        _stated_limit(service, text, batch, keys)
        or _colons_are_refused(service, text, batch)
        or (None if service.limits.ignores_case else _case_is_ignored(service, keys))
        or _smaller_batches(service, error)
        or _shorter_values(service, error)
        or _case_is_ignored(service, keys)  # learnt by another thread, after this one had planned
    )


def _longest(values: Mapping[str, str]) -> int:
    return max(map(len, values.values()), default=0)


def _keys_in(batch: Batch) -> set[str]:
    return {*(point[0] for point in batch.points), *batch.params, *batch.tags}


def _stated_limit(service: Service, text: str, batch: Batch, keys: Keys) -> Service | None:
    """A number in the message is the limit that the request goes beyond."""
    kinds = [("param", batch.params, keys.params), ("tag", batch.tags, keys.tags)]
    if re.search(r"(?<![a-z])tags?\b", text, re.IGNORECASE):  # "param" is in every error code, and tells nothing
        kinds.reverse()
    for stated in reversed(_STATED_LIMIT.findall(text)):  # a quoted value comes first
        limit = int(stated.replace(",", ""))
        if re.search(r"key|Key", text) and _LEAST["key_chars"] <= limit < max(map(len, _keys_in(batch)), default=0):
            return service.with_limits(key_chars=limit)
        for kind, sent, in_all in (one for one in kinds if one[1]):
            if _ABOUT_LENGTH.search(text) or len(in_all) <= limit:
                if _LEAST[f"{kind}_chars"] <= limit < _longest(sent):
                    return service.with_limits(**{f"{kind}_chars": limit})
            elif "batch" in text.lower():
                return replace(service, batch_pairs=limit) if 0 < limit < len(sent) else None
            elif limit >= _LEAST[f"most_{kind}s"]:
                return service.with_limits(**{f"most_{kind}s": limit})
    return None


def _colons_are_refused(service: Service, text: str, batch: Batch) -> Service | None:
    """MLflow before 2.16 refuses a colon in a key."""
    named = any(":" in key and key in text for key in _keys_in(batch))
    return replace(service, colons_in_keys=False) if named else None


def _case_is_ignored(service: Service, keys: Keys) -> Service | None:
    """A server on MySQL or MariaDB takes `loss` and `Loss` for one key."""
    alike = any(len(set(map(folded, names))) < len(names) for names in keys)
    return service.with_limits(ignores_case=True) if alike else None


def _smaller_batches(service: Service, error: RefusedError) -> Service | None:
    """Some services take smaller batches than MLflow's own, and do not say how small."""
    points, params, tags = error.batch
    if smaller := next((size for size in _USUAL_BATCHES if size < len(points)), None):
        return replace(service, batch_points=min(smaller, service.batch_points))
    if isinstance(error, TooLargeError) and len(params) + len(tags) > 1:
        size = sum(len(ascii(key + value)) for key, value in (*params.items(), *tags.items()))
        return replace(service, batch_bytes=min(size // 2, service.batch_bytes))
    return None


def _shorter_values(service: Service, error: RefusedError) -> Service | None:
    if isinstance(error, TooLargeError) or _ABOUT_LENGTH.search(str(error)):
        for name, sent in (("param_chars", error.batch.params), ("tag_chars", error.batch.tags)):
            if shorter := next((chars for chars in _USUAL_CHARS if _LEAST[name] <= chars < _longest(sent)), None):
                return service.with_limits(**{name: shorter})
    return None
