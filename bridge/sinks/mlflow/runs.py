"""MLflow's runs and experiments as every store returns them, and the filters that search for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bridge.model import Status
from bridge.model.findings import is_sortable_figure
from bridge.model.own_tags import OWN_PREFIX
from bridge.sinks.base import RemoteRun

PAGE_RUNS = 500
MOST_EXPERIMENTS = 1000
EXPERIMENTS_PER_SEARCH = 100
DESCRIPTION_TAG, PARENT_TAG = "mlflow.note.content", "mlflow.parentRunId"
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
"""Without it, MLflow's UI opens an experiment in its view for GenAI."""
_STATUSES: dict[str, Status] = {"RUNNING": "running", "FINISHED": "finished", "KILLED": "killed", "FAILED": "failed"}


Tagged = tuple[str, str | None] | None
"""What a search asks for: a tag with its value, a tag with any value, or nothing."""


class Links(NamedTuple):
    """What a run has used and made."""

    data_sets: list[dict[str, Any]]
    """As the REST API has them."""
    inputs: list[str]
    outputs: list[str]
    """The ids of logged models."""


class Experiment(NamedTuple):
    id: str
    name: str
    deleted: bool


class Handle(NamedTuple):
    """What this sink keeps in `RemoteRun.handle`."""

    experiment_id: str
    artifact_uri: str
    latest_steps: Mapping[str, int]
    """For each metric, where a server has said so."""


def remote_run(
    info: Mapping[str, Any],
    tags: Mapping[str, str],
    params: Mapping[str, str],
    metrics: Mapping[str, float],
    latest_steps: Mapping[str, int] | None = None,
) -> RemoteRun:
    """`metrics` has each key's latest value. `latest_steps` is given where a history is to be checked against it."""
    return RemoteRun(
        id=info["run_id"],
        collection="",
        deleted=info["lifecycle_stage"] == "deleted",
        name=info.get("run_name"),
        status=_STATUSES.get(info["status"]),
        tags=dict(tags),
        params=dict(params),
        metric_keys=frozenset(metrics),
        summary={key: value for key, value in metrics.items() if is_sortable_figure(key)},
        handle=Handle(str(info["experiment_id"]), info["artifact_uri"], latest_steps or {}),
        description=tags.get(DESCRIPTION_TAG),
        group=tags.get(PARENT_TAG),
    )


def slimmed(run: RemoteRun, params: Sequence[str]) -> RemoteRun:
    """A listing of thousands of runs keeps only what identifies them."""
    run.tags = {key: value for key, value in run.tags.items() if key.startswith(OWN_PREFIX)}
    run.params, run.metric_keys = {key: run.params[key] for key in params if key in run.params}, frozenset()
    run.summary, run.handle = {}, run.handle._replace(latest_steps={})
    return run


def tag_filter(tagged: Tagged) -> str:
    if tagged is None:
        return ""
    return f"tags.`{tagged[0]}` != ''" if tagged[1] is None else f"tags.`{tagged[0]}` = '{tagged[1]}'"


def param_filter(param: str) -> str:
    return f"params.`{param}` LIKE '%'"
