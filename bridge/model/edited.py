"""A run as its `edits` have it sent or shown."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from bridge.model.edits import NO_EDITS
from bridge.model.run import Run
from bridge.model.series import Series
from bridge.support.digests import short


def kept_metrics(run: Run) -> dict[str, Series]:
    return {key: series for key, series in run.metrics.items() if not run.edits.drops(key, series.chart_key)}


def to_send(run: Run, can_nest: bool) -> Run:
    """Metrics are dropped but not yet renamed, as a new name depends on which names the tracker holds already."""
    if run.edits == NO_EDITS:
        return run
    params = _edited_params(run.params, run, can_nest)
    given = {key: value for key, value in run.params.items() if key not in run.derived_params}
    derived = sorted(params.keys() - _edited_params(given, run, can_nest).keys())
    return run.model_copy(update={"metrics": kept_metrics(run), "params": params, "derived_params": derived})


def to_show(run: Run) -> Run:
    """With the metrics renamed too, except where two would get the same name."""
    if run.edits == NO_EDITS:
        return run
    shown = to_send(run, can_nest=False)
    named = {key: run.edits.new_name(series) or key for key, series in shown.metrics.items()}
    wanted = list(named.values())
    named = {key: name if wanted.count(name) == 1 else key for key, name in named.items()}
    shown.metrics = {name: shown.metrics[key].but(key=name) for key, name in named.items()}
    return shown


def _edited_params(params: Mapping[str, Any], run: Run, can_nest: bool) -> dict[str, Any]:
    renames = _param_renames(run)
    kept = {key: value for key, value in params.items() if not run.edits.drops(key) and key not in renames}
    if run.edits.live_names and run.own_logger.live_names:
        more = {
            key: value
            for key, value in run.own_logger.live_names.beyond(run.params).items()
            if not run.edits.drops(key)
        }
        kept = run.own_logger.live_names.params_of(more | kept, run.tags, can_nest)
        kept = {key: value for key, value in kept.items() if not run.edits.drops(key)}
    renamed = {new: params[old] for old, new in renames.items() if old in params}
    return dict(sorted((kept | renamed | dict(run.edits.params)).items()))


def _param_renames(run: Run) -> dict[str, str]:
    """New names by old ones. A rename that would overwrite another param is left out."""
    staying = {key for key in run.params if not run.edits.drops(key)}
    renames = {old: new for old, new in run.edits.rename.items() if old in staying and old != new}
    while True:  # a param that keeps its name may block a further rename
        names = Counter(renames.get(key, key) for key in staying)
        possible = {old: new for old, new in renames.items() if names[new] == 1}
        if possible == renames:
            return renames
        renames = possible


def chosen_params(run: Run) -> set[str]:
    """The params whose values the user chose, with `--param` or by renaming another param to that name."""
    return {*run.edits.params, *_param_renames(run).values()}


def edit_warnings(run: Run) -> list[str]:
    renames = _param_renames(run)
    kept = [
        f"{old} is not renamed to {new}: the run has it as {run.edits.rename[old]}"
        for old, new in run.edits.overruled.items()
    ]
    return kept + [
        f"the param {old} keeps its name, as another is called {new}"
        for old, new in run.edits.rename.items()
        if old in run.params and old != new and old not in renames and not run.edits.drops(old)
    ]


def digest_of_effect(run: Run) -> str:
    """Empty where these edits change no name in this run."""
    if run.edits == NO_EDITS:
        return ""
    kept = kept_metrics(run)
    effect = [
        sorted(run.metrics.keys() - kept.keys()),
        {key: name for key, series in kept.items() if (name := run.edits.new_name(series))},
        sorted(filter(run.edits.drops, run.params)),
        _param_renames(run),
        sorted(run.edits.params),
        run.edits.live_names and bool(run.own_logger.live_names),
    ]
    return short(effect) if any(effect) else ""
