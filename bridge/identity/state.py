"""What runbridge stores on a tracker's run in order to know it again.

Format 2 lacks EDITS_TAG. Format 1 has only STATE_TAG, of up to 5,000 characters, with a count for each key and a digest
for each file. Both are read as they are, and become format 3 with the run's next change. They have no checksum, so a
point that equals no row of the files is taken back only if the run has just as many points as its state says.

In format 3 neither tag has over 1,000 characters. Where one would, the sample and the oldest locations and settings
give way.
"""

from __future__ import annotations

import itertools
import json
import socket
from collections.abc import Collection, Iterator, Mapping
from enum import Enum
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bridge.adapters.registry import reader_digest
from bridge.errors import TerminalError
from bridge.model import Param, Precision, Status
from bridge.model.edits import Edits
from bridge.model.own_tags import (
    EDITS_TAG,
    FORMAT_TAG,
    FORMER_PATHS_TAG,
    RESENDING_TAG,
    RETIRED_TAG,
    SENT_TAG,
    STATE_TAG,
    UNFINISHED_TAG,
    WRITER_PREFIX,
)
from bridge.model.points import coarse
from bridge.model.series import EXACT
from bridge.model.settings import canonical
from bridge.sinks import RemoteRun
from bridge.sinks.base import OWN_TAG_CHARS
from bridge.support.digests import digest, short
from bridge.support.versions import numbers_of, own_version

FORMAT = "3"
_PAGE_IN_FORMAT_1 = "sharding/report.html"
_SENT_FIELDS = {"derived", "tags", "further", "name", "recorded_name", "files", "page", "limits"}
_SENT_FIELDS |= {"media", "more_media", "attached", "described", "group", "lineage", "above"}
_DERIVED_CHARS = 300
_TAG_DIGITS = 6
_MOST_READERS = 4
_TAGS_IN_SENT, _TAGS_IN_EACH_FURTHER, _MOST_FURTHER = 42, OWN_TAG_CHARS // _TAG_DIGITS, 6


class State(BaseModel):
    """Two tags of bounded length. Unknown fields are kept.

    All that makes a point arrive once is in STATE_TAG, and so changes as a whole. SENT_TAG has what was sent besides
    points; were it out of date, a tag or a file would be sent once more.
    """

    model_config = ConfigDict(extra="allow", ser_json_inf_nan="strings")

    key: str
    created: float
    """When the sync that created the run began."""
    machine: str
    locations: list[str]
    """Digests of the roots that held the run, the current one last."""
    recorded: list[str] = []
    """Each `Recording.key`, where a tracker had the run."""
    pending: bool = False
    """A write has begun and is not known to have ended, so what the run holds must be read back."""
    adopted: bool = False
    """The framework's own logger writes to this run too."""

    settings: list[str] = []
    """Digests of the settings that the run has had, the current one last."""
    facts: str = ""
    """`Origin.facts`."""
    sample: list[tuple[str, int, float, bool]] = []
    """A few keys' first and last points: the key's digest, the step, the value, and whether it is the first."""
    first_logged: dict[str, tuple[int, float]] = {}
    precision: Precision = EXACT

    history: str = ""
    """A digest of the points that were sent."""
    ends: list[tuple[int, int]] = []
    """`DiskRun.ends`: where the points that `history` covers end."""
    counts: dict[str, int] = Field(default={}, exclude=True)
    """What format 1 has in place of `ends`: the number of points for each key's digest. It is never written."""
    points: int = 0
    edits: str = ""
    """`digest_of_effect` of the run's edits. Under other edits, `history` does not say what the tracker holds."""
    extras_until: int | None = None
    """Up to this step, the tracker may hold or have taken back points that `history` does not cover."""
    own: tuple[int, int] | None = None
    """`points.checksum` of the curves and of the totals that syncs have sent, as the tracker holds them."""
    taken_back: int = 0
    """How many entries of the file of taken-back points have been carried out."""
    due: int = 0
    """How many points its further entries name. They are still on the run."""
    version: str = ""
    readers: list[str] = []
    """The version that last read the files, and digests of the readers so far, the current one last."""

    first_step: int | None = None
    last_step: int | None = None
    reach: int = 0
    """`DiskRun.reach`."""
    saved_step: int | None = None
    open_step: int | None = None
    """The step of a row that had no line break yet, so that its last number may have been cut."""
    ended: float | None = None
    """None where the files have no times."""
    detail: int = 0
    """`DiskRun.detail`."""
    status: Status = "running"
    anchor: list[tuple[int, float]] = []
    """Steps and times between which other times are estimated."""

    derived: list[str] = []
    """Digests of the params that were sent as resolved, or as the user chose. Ask with `is_among`."""
    tags: list[str] = []
    """Digests of the tags as they were sent, so that a person's later edit is not undone. Ask with `is_among`."""
    further: int = 0
    """How many further tags hold those of `tags` for which SENT_TAG has no room."""
    name: str | None = None
    recorded_name: str | None = None
    """A digest of the name that the other tracker last had."""
    files: str = ""
    """One digest of all the files but the sharding page, which has its own."""
    page: str = ""
    limits: dict[str, int] = {}
    """The `Limits` that the run was fitted to, so that a sync which has met no refusal yet fits it alike."""
    media: tuple[int, str] | None = None
    """How many images and histograms were sent, and a digest of them."""
    more_media: bool = False
    """The tracker may hold some that `media` does not cover."""
    attached: str = ""
    """Digests of the attached tables and files."""
    described: list[str] = []
    """Digests of the descriptions that the run may have from a sync. Any other is a person's."""
    group: str | None = None
    """`groups.mark_of` the group that the run was put into."""
    lineage: str = ""
    above: str = ""
    """For a running run, `orphans.mark_of_folders_above` its root."""

    hashed_settings: str | None = None
    """Only in a ledger: a digest of each setting. The values in `sample` are digests there too."""

    def as_tags(self) -> dict[str, str]:
        tags, length = [one[:_TAG_DIGITS] for one in self.tags], _TAGS_IN_EACH_FURTHER
        rest = ["".join(tags[at : at + length]) for at in range(_TAGS_IN_SENT, len(tags), length)][:_MOST_FURTHER]
        kept = {"derived": _shortened(self.derived), "tags": tags[:_TAGS_IN_SENT], "further": len(rest)}
        sent = self.model_copy(update=kept)
        for state in self._ever_shorter():
            text = state.model_dump_json(exclude_defaults=True, exclude=_SENT_FIELDS)
            if len(text) <= OWN_TAG_CHARS:
                break
        sent_text = sent.model_dump_json(exclude_defaults=True, include=_SENT_FIELDS)
        further = {f"{SENT_TAG}_{number}": digests for number, digests in enumerate(rest, 2)}
        return further | {FORMAT_TAG: FORMAT, SENT_TAG: sent_text, STATE_TAG: text}

    def _ever_shorter(self) -> Iterator[State]:
        """Gives up the least needed first. Without them a sync reads back more, or knows less of a run's past."""
        state, sampled = self, list(dict.fromkeys(name for name, *_ in self.sample))
        steps: list[dict[str, Any]] = [
            {"sample": [point for point in self.sample if point[0] in sampled[:3]]},
            {"anchor": self.anchor[:1] + self.anchor[1:][-2:]},
            {"locations": self.locations[-6:], "settings": self.settings[-6:]},
            {"sample": [point for point in self.sample if point[0] in sampled[:2]]},
            {"locations": self.locations[-2:], "settings": self.settings[-2:], "readers": self.readers[-2:]},
            {"sample": [point for point in self.sample if point[0] in sampled[:1]]},
            {"ends": [], "history": "", "first_logged": dict(list(self.first_logged.items())[:1])},
            {"anchor": self.anchor[:1] + self.anchor[1:][-1:], "first_logged": {}},
        ]
        yield state
        for step in steps:
            yield (state := state.model_copy(update=step))


def _shortened(digests: list[str]) -> list[str]:
    """The more there are, the fewer digits each keeps."""
    options = (sorted({one[:digits] for one in digests}) for digits in range(8, 0, -1))
    return next(option for option in options if len(json.dumps(option)) <= _DERIVED_CHARS)


def is_among(digest: str, shortened: Collection[str]) -> bool:
    return digest.startswith(tuple(shortened))


def state_of(run: RemoteRun) -> State | None:
    """None for a run that is not runbridge's."""
    if STATE_TAG not in run.tags:
        return None
    if str(run.tags.get(FORMAT_TAG, FORMAT)) not in ("1", "2", FORMAT):
        raise TerminalError(f"the run {run.id} was sent by a newer runbridge; upgrade this one")
    try:
        fields = json.loads(run.tags.get(SENT_TAG, "{}")) | json.loads(run.tags[STATE_TAG])
        state = State.model_validate(_from_format_1(fields))
        rest = "".join(str(run.tags.get(f"{SENT_TAG}_{number + 2}", "")) for number in range(state.further))
        state.pending |= writes_overlapped(run)
        state.tags += [rest[at : at + _TAG_DIGITS] for at in range(0, len(rest), _TAG_DIGITS)]
        return state
    except (ValidationError, ValueError, TypeError):
        raise TerminalError(f"the tag {STATE_TAG} of the run {run.id} is damaged; remove it and use --run-id") from None


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has all in one tag, with a count for each key and a digest for each file."""
    if isinstance(files := fields.get("files"), dict):
        fields["page"] = files.pop(_PAGE_IN_FORMAT_1, "")
        fields["files"] = short(files)
    return {"points": sum(dict(fields.get("counts", {})).values())} | fields


def seal_of(run: RemoteRun) -> str:
    """Changes with every write by any sync, and when the run is deleted."""
    flags = [tag in run.tags for tag in (RETIRED_TAG, UNFINISHED_TAG, RESENDING_TAG)]
    return digest(run.tags.get(STATE_TAG), run.tags.get(SENT_TAG), run.deleted, flags, writes_overlapped(run))


def writers_of(run: RemoteRun) -> dict[str, str]:
    return {key: str(value) for key, value in run.tags.items() if key.startswith(WRITER_PREFIX)}


def writes_overlapped(run: RemoteRun) -> bool:
    """A machine that writes removes the marks of the others. So two marks show that they may have written at once."""
    return len(writers_of(run)) > 1


class Reader(Enum):
    """The code that read a run's files when its state was written, compared with today's."""

    SAME = "same"
    EARLIER = "earlier"
    LATER = "later"

    @classmethod
    def of(cls, state: State) -> Reader:
        if state.readers[-1:] == [reader_digest()]:
            return cls.SAME
        theirs, mine = numbers_of(state.version), numbers_of(own_version())
        # A plugin, or an install from git, changes the reader and not the version. Then who came later counts.
        return cls.LATER if theirs > mine or (theirs == mine and reader_digest() in state.readers) else cls.EARLIER


def note_this_reader(state: State) -> None:
    others = [one for one in state.readers if one != reader_digest()]
    state.version, state.readers = own_version(), [*others, reader_digest()][-_MOST_READERS:]


def value_digest(value: float) -> float:
    return float(int(short(float(coarse(np.array([value]))[0])), 16))


def settings_digests(settings: Mapping[str, Param]) -> dict[str, str]:
    return {digest(key, length=5): digest(canonical(value), length=3) for key, value in settings.items()}


def edits_of(run: RemoteRun) -> Edits:
    """The drops and renames that the run remembers."""
    try:
        wishes = [wish for key in _edits_tags_of(run) for wish in json.loads(run.tags[key])]
        rename = {str(old): str(new) for old, new in (wish for wish in wishes if not isinstance(wish, str))}
    except (ValueError, TypeError):
        raise TerminalError(f"the tag {EDITS_TAG} of the run {run.id} is damaged; remove it") from None
    return Edits(drop=tuple(wish for wish in wishes if isinstance(wish, str)), rename=rename)


def new_edits_tags(edits: Edits, run: RemoteRun) -> dict[str, str]:
    """Tags for what the run does not remember yet. Each is a JSON list: a text is a drop, and a pair a rename."""
    known, stored = edits_of(run), _edits_tags_of(run)
    wishes: list[Any] = [glob for glob in edits.drop if glob not in known.drop]
    wishes += [[old, new] for old, new in edits.rename.items() if old not in known.rename]
    names = (f"{EDITS_TAG}_{number}" if number > 1 else EDITS_TAG for number in itertools.count(1))
    tags = {name: json.loads(run.tags[name]) for name in stored[-1:]} if wishes else {}
    for wish in wishes:
        if not tags or len(json.dumps([*tags[name := list(tags)[-1]], wish])) > OWN_TAG_CHARS:
            tags[name := next(one for one in names if one not in stored)] = []
        tags[name].append(wish)
    return {name: json.dumps(listed) for name, listed in tags.items()}


def _edits_tags_of(run: RemoteRun) -> list[str]:
    return sorted((key for key in run.tags if key.startswith(EDITS_TAG)), key=lambda key: (len(key), key))


def former_paths(run: RemoteRun) -> list[str]:
    try:
        return [str(path) for path in json.loads(str(run.tags.get(FORMER_PATHS_TAG, "[]")))]
    except (ValueError, TypeError):
        return []


def this_machine() -> str:
    return short(socket.gethostname())
