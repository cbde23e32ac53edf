"""How a framework's own logger names the params that runbridge has under dotted names.

The Trainer's logger also sends the defaults that `config.json` leaves out, and those that Transformers 4 and 5 share
are added. A run without runbridge's callback still lacks what no file has: `_name_or_path` unless a file names the base
model, the further defaults of Transformers 4, and the base model's settings beside a LoRA adapter. Where the model and
the arguments have a setting of one name, the model's keeps its prefix.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class LiveNames:
    prefixes: Mapping[str, str] = field(default_factory=dict)
    """For each of runbridge's prefixes, the logger's."""
    from_tags: Mapping[str, str] = field(default_factory=dict)
    """The params that runbridge has as tags, each with its tag."""
    more: Mapping[str, Any] = field(default_factory=dict)
    """Params that only the logger has. The run's own take precedence."""
    omitted: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
    """From a run's params, the defaults that the logger sends and that the framework's files leave out."""
    separator: str | None = None
    """Joins a nested name's parts for a tracker that cannot nest. Without it, the params stay nested in dicts."""

    def beyond(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The params that the logger has, and the run lacks."""
        omitted = self.omitted(params) if self.omitted else {}
        return {key: value for key, value in {**omitted, **self.more}.items() if key not in params}

    def params_of(self, params: Mapping[str, Any], tags: Mapping[str, Any], can_nest: bool) -> dict[str, Any]:
        taken = {key.partition(".")[0] for key in params}
        named = {self._prefixed(key, taken): value for key, value in params.items()}
        named = {name: tags[tag] for name, tag in self.from_tags.items() if tag in tags} | named
        if self.separator and not can_nest:
            return {key.replace(".", self.separator): value for key, value in named.items()}
        return _nested(named)

    def _prefixed(self, key: str, taken: set[str]) -> str:
        """The key with the logger's prefix, unless it would then collide with another param."""
        for old, new in self.prefixes.items():
            if key.startswith(old) and (name := new + key[len(old) :]).partition(".")[0] not in taken:
                return name
        return key


def _nested(params: Mapping[str, Any]) -> dict[str, Any]:
    """Turns dotted keys into nested dicts. `a.b` stays dotted where there is also a plain `a`."""
    tree: dict[str, Any] = {key: value for key, value in params.items() if "." not in key}
    groups: dict[str, dict[str, Any]] = {}
    for key, value in params.items():
        head, dot, rest = key.partition(".")
        if dot and head and head not in tree:
            groups.setdefault(head, {})[rest] = value
        else:
            tree[key] = value
    return tree | {head: _nested(members) for head, members in groups.items()}
