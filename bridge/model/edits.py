"""What `--param`, `--drop`, `--rename` and `--names` change in a run. They never affect a run's identity."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from bridge.model.series import Series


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

    def without_live_names(self) -> Edits:
        return replace(self, live_names=False)


NO_EDITS = Edits()
