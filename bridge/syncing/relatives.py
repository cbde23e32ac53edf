"""What one run says of others, once a pass has written all: its link to its parent, and its group's ranking.

Each run carries what this needs in tags of runbridge's own, which a listing has. So no folder is read for it, and it
comes out the same in whichever order, and from whichever machine, the runs are synced.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from bridge.identity.state import state_of
from bridge.model import Run
from bridge.model.findings import DEVICE_HOURS_TAG, PARENT_RUN_TAG
from bridge.model.own_tags import (
    ANCESTOR_ID_TAG,
    ANCESTOR_TAG,
    FORMAT_TAG,
    PATH_TAG,
    RETIRED_TAG,
    STANDING_TAG,
    STATE_TAG,
    SUPERSEDED_TAG,
    UNFINISHED_TAG,
)
from bridge.model.settings import settings_of
from bridge.pages.best import best_of, scored_metrics
from bridge.pages.ranking import Member
from bridge.parsing import hints
from bridge.parsing.cells import number
from bridge.parsing.files import upwards
from bridge.sinks import RemoteRun
from bridge.support.digests import short

RELATING_TAGS = frozenset(
    {ANCESTOR_TAG, ANCESTOR_ID_TAG, STANDING_TAG, PATH_TAG, STATE_TAG, FORMAT_TAG} | {RETIRED_TAG, SUPERSEDED_TAG}
)
_RECORDED, _EXACT = "recorded:", "exact:"
_DEEPEST_CHECKPOINT, _KEY_CHARS = 3, 250


def relatives_tags(run: Run, group_key: str | None) -> dict[str, str]:
    """`run` is as it is shown. `group_key` is set where its group has a parent run."""
    tags = {}
    if ancestor := run.ancestor:
        path = _EXACT * ancestor.is_on_disk + ancestor.path
        tags[ANCESTOR_TAG] = _RECORDED + ancestor.recorded_key if ancestor.recorded_key else path
    if group_key:
        series = next((one for one in scored_metrics(run) if len(one.key) <= _KEY_CHARS), None)
        best = series and best_of(series, run)
        settings = settings_of(run.params)
        unseeded = {key: value for key, value in settings.items() if "seed" not in hints.words(key)}
        alike = short(unseeded) if len(unseeded) < len(settings) else None
        diverged = run.divergence and run.divergence.step
        hours = number(run.tags.get(DEVICE_HOURS_TAG))
        standing = short(group_key), series and series.key, best and best.value, diverged, alike, hours
        tags[STANDING_TAG] = json.dumps(standing)
    return tags


def _stands(run: RemoteRun) -> bool:
    return not run.deleted and STATE_TAG in run.tags and run.tags.keys().isdisjoint((RETIRED_TAG, UNFINISHED_TAG))


def members_by_group(runs: Iterable[RemoteRun]) -> dict[str, list[Member]]:
    """By the short digest of the group's key."""
    groups = defaultdict(list)
    for run in runs:
        if STANDING_TAG in run.tags and _stands(run) and SUPERSEDED_TAG not in run.tags:
            group, *standing = json.loads(run.tags[STANDING_TAG])[: len(Member._fields)]
            groups[group].append(Member(run.name or run.id, *standing))
    return groups


def unlinked(runs: Iterable[RemoteRun]) -> list[RemoteRun]:
    """The runs that name a parent, and have no link to it, or one to a run that has been replaced."""
    every = {run.id: run for run in runs}

    def is_linked(run: RemoteRun) -> bool:
        named, _, run_id = str(run.tags.get(ANCESTOR_ID_TAG, "")).partition(" ")
        return named == short(run.tags[ANCESTOR_TAG]) and not (run_id in every and RETIRED_TAG in every[run_id].tags)

    return [run for run in every.values() if ANCESTOR_TAG in run.tags and _stands(run) and not is_linked(run)]


def links(children: list[RemoteRun], runs: Iterable[RemoteRun]) -> Iterator[tuple[RemoteRun, dict[str, str]]]:
    """Each child whose parent is among `runs`, with the tags that link it."""
    by_place: dict[str, list[RemoteRun]] = defaultdict(list)
    wants_an_id = any(str(child.tags[ANCESTOR_TAG]).startswith(_RECORDED) for child in children)
    for run in filter(_stands, runs):
        path, state = str(run.tags.get(PATH_TAG, "")), wants_an_id and state_of(run)
        for place in (path, _ending(path), *(_RECORDED + key for key in (state.recorded if state else ()))):
            by_place[place].append(run)
    for child in children:
        named = str(child.tags[ANCESTOR_TAG])
        if (parent := _parent_among(by_place, named)) and parent.id != child.id:
            yield child, {PARENT_RUN_TAG: parent.id, ANCESTOR_ID_TAG: f"{short(named)} {parent.id}"}


def _ending(path: str) -> str:
    return "*/" + "/".join(path.split("/")[-2:])


def _parent_among(by_place: dict[str, list[RemoteRun]], named: str) -> RemoteRun | None:
    """A path from another machine has other folders at its start. Where several runs suit it, none is taken."""
    places = list(islice(upwards(named.removeprefix(_EXACT)), _DEEPEST_CHECKPOINT))
    places += [] if named.startswith(_EXACT) else [_ending(named)]
    found = next((by_place[place] for place in places if place in by_place), [])
    current = [run for run in found if SUPERSEDED_TAG not in run.tags]
    return current[0] if len(current) == 1 else None
