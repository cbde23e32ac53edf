"""Finds or makes what holds a group together on a tracker: a label, or one parent run."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from datetime import datetime, timezone

from bridge.errors import TransientError
from bridge.identity.listing import Listing
from bridge.identity.state import this_machine
from bridge.model import Group
from bridge.model.own_tags import GROUP_TAG, LOCATION_TAG, STATE_TAG
from bridge.pages.ranking import ranking
from bridge.sinks import NewRun, RemoteRun, Update
from bridge.sinks.base import OWN_TAG_CHARS
from bridge.sinks.names import cut
from bridge.support.digests import digest, short
from bridge.support.locks import locked, machine_lock_file
from bridge.syncing.relatives import members_by_group

_MAKER_TAG = "runbridge.made_on"
_ENDED_TAG = "runbridge.ended"
"""Also confirms a parent: it is set only once the parent is known to have no rival."""
_RANKED_TAG = "runbridge.ranked"
_GIVEN, _RECORDED = "g", "r"
_LABEL_CHARS = 120
_MAKERS_SECONDS = 5


def key_of(group: Group) -> str:
    return digest("search", group.folder) if group.folder else digest("group", group.name)


def mark_of(group: Group) -> str:
    """For `State.group`: a letter for whether the user gave the group or the files record it, then its digest."""
    return (_GIVEN if group.is_given else _RECORDED) + short(key_of(group))


def is_recorded(mark: str | None) -> bool:
    return bool(mark and mark.startswith(_RECORDED))


class Groups:
    """The groups of one experiment or project, during one pass."""

    def __init__(self, listing: Listing, check_stop: Callable[[], None]) -> None:
        self._listing, self._sink, self._check_stop = listing, listing.sink, check_stop
        self._parents: dict[str, RemoteRun] = {}
        self._ends: dict[str, float] = {}
        self._first_seen: dict[str, float] = {}
        self._lock = threading.Lock()

    def reference(self, group: Group, member: Update, moved_from: str | None) -> str:
        """For `Update.group`. `moved_from` is the member's parent, where the search's folder has moved."""
        if self._sink.limits.groups == "label":
            return str(cut(f"{group.name}-{group.folder[:6]}" if group.folder else group.name, _LABEL_CHARS))
        key = key_of(group)
        with self._lock:
            if key not in self._parents:
                listed = _confirmed(_parents_among(self._listing.listed_at(key), key))
                self._parents[key] = listed or self._look_up_or_make(group, member, moved_from)
        return self._parents[key].id

    def _look_up_or_make(self, group: Group, member: Update, moved_from: str | None) -> RemoteRun:
        key, is_alone = key_of(group), bool(self._sink.limits.lock_file)
        lock = locked(machine_lock_file(f"{self._sink.name}-groups"), self._check_stop)
        with contextlib.nullcontext() if is_alone else lock:
            found = self._search(key)
            if parent := _confirmed(found):
                return parent
            parent = self._left_behind(found) or self._moved(moved_from, key) or self._make(group, member)
            self._set_end(parent, member.ended)
            return parent

    def _search(self, key: str) -> list[RemoteRun]:
        return _parents_among(list(self._sink.find_runs(self._listing.collection, key)), key)

    def _left_behind(self, unconfirmed: list[RemoteRun]) -> RemoteRun | None:
        """An unconfirmed parent to take over. Another machine first gets a few seconds to confirm or withdraw it."""
        if not unconfirmed:
            return None
        parent = unconfirmed[0]
        waited = time.monotonic() - self._first_seen.setdefault(parent.id, time.monotonic())
        if parent.tags.get(_MAKER_TAG) != this_machine() and waited < _MAKERS_SECONDS:
            raise TransientError("another machine is creating the group's parent run", retry_after=1)
        return parent

    def _moved(self, parent_id: str | None, key: str) -> RemoteRun | None:
        parent = self._listing.by_id.get(parent_id or "")
        taken = {one.id for one in self._parents.values()}
        if parent is None or parent.deleted or GROUP_TAG not in parent.tags or parent.id in taken:
            return None
        self._sink.set_tags(parent, {LOCATION_TAG: key})
        return parent

    def _make(self, group: Group, member: Update) -> RemoteRun:
        key = key_of(group)
        tags = {LOCATION_TAG: key, GROUP_TAG: cut(group.name, OWN_TAG_CHARS), _MAKER_TAG: this_machine()}
        parent = self._sink.create(self._listing.collection, NewRun(key, group.name, member.started, tags, "runbridge"))
        if any(other.id != parent.id for other in self._search(key)):
            # Neither machine can tell which was first, so each that sees a rival withdraws.
            self._sink.set_tags(parent, dict.fromkeys(tags))
            self._sink.delete(parent)
            raise TransientError("another machine is creating the group's parent run")
        return parent

    def _set_end(self, parent: RemoteRun, ended: float) -> None:
        text = datetime.fromtimestamp(ended, timezone.utc).isoformat(timespec="seconds")
        if text > parent.tags.get(_ENDED_TAG, ""):
            self._sink.append(parent, Update("finished", ended, ended), lambda points: None)
            self._sink.set_tags(parent, {_ENDED_TAG: text})
            parent.tags[_ENDED_TAG] = text

    def member_reached(self, parent_id: str, ended: float) -> None:
        with self._lock:
            self._ends[parent_id] = max(ended, self._ends.get(parent_id, 0))

    def complete_parents(self, runs: list[RemoteRun]) -> None:
        """Moves each parent's end time to that of its last member, and ranks its members, which are among `runs`."""
        known = self._listing.by_id | {parent.id: parent for parent in self._parents.values()}
        for parent_id, ended in self._ends.items():
            if (parent := known.get(parent_id)) and GROUP_TAG in parent.tags and not parent.deleted:
                self._set_end(parent, ended)
        members, most_chars = members_by_group(runs), self._sink.limits.tag_chars or OWN_TAG_CHARS
        for parent in (one for one in known.values() if _ENDED_TAG in one.tags and not one.deleted):
            if text := ranking(members.get(short(parent.tags.get(LOCATION_TAG)), []), most_chars):
                self._describe(parent, text)

    def _describe(self, listed: RemoteRun, text: str) -> None:
        """A description that no sync has written is a person's, and stays. The tag has the digests of ours."""
        is_current = listed.tags.get(_RANKED_TAG) == short(text)
        if is_current or not (parent := self._sink.get_run(listed.collection, listed.id)):
            return
        ours = str(parent.tags.get(_RANKED_TAG, "")).split()
        if not parent.description or short(parent.description) in ours:
            ended = datetime.fromisoformat(parent.tags[_ENDED_TAG]).timestamp()
            self._sink.set_tags(parent, {_RANKED_TAG: f"{short(parent.description)} {short(text)}"})
            self._sink.append(parent, Update("finished", ended, ended, description=text), lambda points: None)
        self._sink.set_tags(parent, {_RANKED_TAG: short(text)})


def _parents_among(runs: list[RemoteRun], key: str) -> list[RemoteRun]:
    here = (run for run in runs if run.tags.get(LOCATION_TAG) == key and STATE_TAG not in run.tags)
    return sorted((run for run in here if not run.deleted), key=lambda run: run.id)


def _confirmed(parents: list[RemoteRun]) -> RemoteRun | None:
    return next((parent for parent in parents if _ENDED_TAG in parent.tags), None)
