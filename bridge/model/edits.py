"""What `--param`, `--drop`, `--rename` and `--names` change in a run. They never affect a run's identity."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from bridge.model.series import Series
from bridge.support.digests import short

if TYPE_CHECKING:
    from bridge.model.run import Run


@dataclass(frozen=True)
class Edits:
    params: Mapping[str, Any] = field(default_factory=dict)
    drop: tuple[str, ...] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    live_names: bool = False
    overruled: Mapping[str, str] = field(default_factory=dict)
    """Renames that were asked for, where the run remembers another."""

    def drops(self, *names: str) -> bool:
        return any(fnmatchcase(name, glob) for name in names for glob in self.drop)

    def on_top_of(self, earlier: Edits) -> Edits:
        """With the drops and renames of `earlier` too."""
        drop = tuple(dict.fromkeys(earlier.drop + self.drop))
        return replace(self, drop=drop, rename={**earlier.rename, **self.rename})

    def new_name(self, series: Series) -> str | None:
        """None unless it is renamed, either by the name that `inspect` shows or by that of its chart on W&B."""
        name = self.rename.get(series.key) or self.rename.get(series.chart_key)
        return None if name == series.key == series.chart_key else name

    def kept_metrics(self, run: Run) -> dict[str, Series]:
        return {key: series for key, series in run.metrics.items() if not self.drops(key, series.chart_key)}

    def to_send(self, run: Run, can_nest: bool) -> Run:
        """Metrics are dropped but not yet renamed, as a new name depends on which names the tracker holds already."""
        if self == NO_EDITS:
            return run
        params = self._edited_params(run.params, run, can_nest)
        given = {key: value for key, value in run.params.items() if key not in run.derived_params}
        derived = sorted(params.keys() - self._edited_params(given, run, can_nest).keys())
        return run.model_copy(update={"metrics": self.kept_metrics(run), "params": params, "derived_params": derived})

    def to_show(self, run: Run) -> Run:
        """With the metrics renamed too, except where two would get the same name."""
        if self == NO_EDITS:
            return run
        shown = self.to_send(run, can_nest=False)
        named = {key: self.new_name(series) or key for key, series in shown.metrics.items()}
        wanted = list(named.values())
        named = {key: name if wanted.count(name) == 1 else key for key, name in named.items()}
        shown.metrics = {name: shown.metrics[key].but(key=name) for key, name in named.items()}
        return shown

    def without_live_names(self) -> Edits:
        return replace(self, live_names=False)

    def _edited_params(self, params: Mapping[str, Any], run: Run, can_nest: bool) -> dict[str, Any]:
        renames = self._param_renames(run)
        kept = {key: value for key, value in params.items() if not self.drops(key) and key not in renames}
        if self.live_names and run.live_names:
            more = {key: value for key, value in run.live_names.beyond(run.params).items() if not self.drops(key)}
            kept = run.live_names.params_of(more | kept, run.tags, can_nest)
            kept = {key: value for key, value in kept.items() if not self.drops(key)}
        renamed = {new: params[old] for old, new in renames.items() if old in params}
        return dict(sorted((kept | renamed | dict(self.params)).items()))

    def _param_renames(self, run: Run) -> dict[str, str]:
        """New names by old ones. A rename that would overwrite another param is left out."""
        staying = {key for key in run.params if not self.drops(key)}
        renames = {old: new for old, new in self.rename.items() if old in staying and old != new}
        while True:  # a param that keeps its name may block a further rename
            names = Counter(renames.get(key, key) for key in staying)
            possible = {old: new for old, new in renames.items() if names[new] == 1}
            if possible == renames:
                return renames
            renames = possible

    def chosen_params(self, run: Run) -> set[str]:
        """The params whose values the user chose, with `--param` or by renaming another param to that name."""
        return {*self.params, *self._param_renames(run).values()}

    def warnings(self, run: Run) -> list[str]:
        renames = self._param_renames(run)
        kept = [
            f"{old} is not renamed to {new}: the run has it as {self.rename[old]}"
            for old, new in self.overruled.items()
        ]
        return kept + [
            f"the param {old} keeps its name, as another is called {new}"
            for old, new in self.rename.items()
            if old in run.params and old != new and old not in renames and not self.drops(old)
        ]

    def digest_of_effect(self, run: Run) -> str:
        """Empty where these edits change no name in this run."""
        if self == NO_EDITS:
            return ""
        kept = self.kept_metrics(run)
        effect = [
            sorted(run.metrics.keys() - kept.keys()),
            {key: name for key, series in kept.items() if (name := self.new_name(series))},
            sorted(filter(self.drops, run.params)),
            self._param_renames(run),
            sorted(self.params),
            self.live_names and bool(run.live_names),
        ]
        return short(effect) if any(effect) else ""


NO_EDITS = Edits()
