"""What `--param`, `--drop`, `--rename` and `--names` change in a run. Which run it is, is decided without them."""

from __future__ import annotations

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

    def drops(self, *names: str) -> bool:
        return any(fnmatchcase(name, glob) for name in names for glob in self.drop)

    def new_name(self, series: Series) -> str | None:
        """A metric may be named as `inspect` shows it, or as its chart on W&B is."""
        name = self.rename.get(series.key) or self.rename.get(series.chart_key)
        return None if name == series.key == series.chart_key else name

    def kept_metrics(self, run: Run) -> dict[str, Series]:
        return {key: series for key, series in run.metrics.items() if not self.drops(key, series.chart_key)}

    def to_send(self, run: Run, can_nest: bool) -> Run:
        """Its metrics keep their keys, as the tracker's name for each depends on what it holds already."""
        if self == NO_EDITS:
            return run
        params, derived = self._edited(run.params, run, can_nest), run.derived_params
        given = self._edited({key: value for key, value in run.params.items() if key not in derived}, run, can_nest)
        changes = {"params": params, "derived_params": sorted(params.keys() - given.keys())}
        return run.model_copy(update={"metrics": self.kept_metrics(run), **changes})

    def to_show(self, run: Run) -> Run:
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

    def _edited(self, params: Mapping[str, Any], run: Run, can_nest: bool) -> dict[str, Any]:
        moves = self._param_moves(run)
        kept = {key: value for key, value in params.items() if not self.drops(key) and key not in moves}
        if self.live_names and run.live_names:
            more = {
                key: value
                for key, value in run.live_names.more.items()
                if key not in run.params and not self.drops(key)
            }
            kept = run.live_names.params_of(more | kept, run.tags, can_nest)
            kept = {key: value for key, value in kept.items() if not self.drops(key)}
        moved = {new: params[old] for old, new in moves.items() if old in params}
        return dict(sorted((kept | moved | dict(self.params)).items()))

    def _param_moves(self, run: Run) -> dict[str, str]:
        """The renames that lose no param."""
        staying = {key for key in run.params if not self.drops(key)}
        moves = {old: new for old, new in self.rename.items() if old in staying and old != new}
        while blocked := [
            old for old, new in moves.items() if new in staying - moves.keys() or list(moves.values()).count(new) > 1
        ]:
            moves = {old: new for old, new in moves.items() if old not in blocked}
        return moves

    def chosen_params(self, run: Run) -> set[str]:
        """The names under which a tracker gets another value than the files have under them."""
        return {*self.params, *self._param_moves(run).values()}

    def warnings(self, run: Run) -> list[str]:
        moves = self._param_moves(run)
        return [
            f"the param {old} keeps its name, as another is called {new}"
            for old, new in self.rename.items()
            if old in run.params and old != new and old not in moves and not self.drops(old)
        ]

    def digest_of_effect(self, run: Run) -> str:
        """Empty where they change no name of this run."""
        if self == NO_EDITS:
            return ""
        kept = self.kept_metrics(run)
        effect = [
            sorted(run.metrics.keys() - kept.keys()),
            {key: name for key, series in kept.items() if (name := self.new_name(series))},
            sorted(filter(self.drops, run.params)),
            self._param_moves(run),
            sorted(self.params),
            self.live_names and bool(run.live_names),
        ]
        return short(effect) if any(effect) else ""


NO_EDITS = Edits()
