"""The params and tags that a tracker has no room for. The file `params.json` takes them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bridge.model import Param, Run
from bridge.model.own_tags import FORMER_PATHS_TAG, IDENTITY_TAGS, REPLACES_TAG, SUPERSEDED_TAG, UNFINISHED_TAG
from bridge.sinks import Limits
from bridge.sinks.names import cut
from bridge.support.words import counted, listed

PARAMS_FILE = "params.json"
_TAGS_ENTRY = "runbridge.tags"
_ALWAYS_ROOM_FOR = {*IDENTITY_TAGS, FORMER_PATHS_TAG, SUPERSEDED_TAG} - {REPLACES_TAG, UNFINISHED_TAG}
_SPARE_TAGS = 11  # for those that a tracker or its sink sets, and those of a mend


def most_telling_first(keys: Sequence[str], params: Mapping[str, Param]) -> list[str]:
    """Params that are set come before empty ones, and a run's own before those of its parts."""
    return sorted(keys, key=lambda key: (params[key] in (None, "", []), key.count("."), key))


def room_for_params(limits: Limits, held: int) -> int | None:
    return None if limits.most_params is None else max(0, limits.most_params - held)


def room_for_tags(limits: Limits, held: set[str]) -> int | None:
    kept_free = len(_ALWAYS_ROOM_FOR) + _SPARE_TAGS
    return None if limits.most_tags is None else max(0, limits.most_tags - kept_free - len(held - _ALWAYS_ROOM_FOR))


@dataclass
class Overflow:
    run: Run
    limits: Limits
    params: list[str]
    """The keys that get no place on the tracker, or whose changed value gets none."""
    tags: dict[str, Param]

    def __post_init__(self) -> None:
        self.cut_params = _too_long(self.run.params, self.limits.param_chars)
        self.cut_tags = _too_long(self.run.tags, self.limits.tag_chars)

    def files(self) -> dict[str, bytes]:
        tags = self.tags | {key: self.run.tags[key] for key in self.cut_tags}
        if not (self.params or self.cut_params or tags):
            return {}
        content = self.run.params | ({_TAGS_ENTRY: tags} if tags else {})
        return {PARAMS_FILE: json.dumps(content, indent=1, ensure_ascii=False).encode()}

    def warnings(self) -> list[str]:
        limits = self.limits
        lengths = (self.cut_params, limits.param_chars), (self.cut_tags, limits.tag_chars)
        numbers = (self.params, "param"), (list(self.tags), "tag")
        return [
            *(
                f"cut {listed(keys)} to {limit:,} characters; {PARAMS_FILE} has the whole value"
                for keys, limit in lengths
                if keys
            ),
            *(
                f"the tracker has no room for {counted(len(keys), kind)} ({listed(keys)}); see {PARAMS_FILE}"
                for keys, kind in numbers
                if keys
            ),
        ]


def _too_long(values: Mapping[str, Param], limit: int | None) -> list[str]:
    return [key for key, value in values.items() if cut(value, limit) is not value]
