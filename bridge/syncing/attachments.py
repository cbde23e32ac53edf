"""Which of a run's attachments the tracker lacks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from bridge.errors import FileStoreError
from bridge.identity.state import State
from bridge.identity.tracker_run import TrackerRun
from bridge.model import Attachment
from bridge.model.attachment import BY_STEP
from bridge.sinks.base import Lack
from bridge.support.digests import digest, short
from bridge.support.words import counted, listed

# A state has no room for a digest of each file. So files are hashed into buckets, with one digest each, and only a
# bucket that has changed is read back.
_BUCKETS, _DIGITS = 8, 6


class AttachmentDiff:
    def __init__(self, attachments: Sequence[Attachment], tracker: TrackerRun, trust_digests: bool) -> None:
        kinds, state = tracker.limits.attachments, tracker.stored_state
        self._tracker, self._state = tracker, state
        self._unwanted = Counter(one.kind for one in attachments if one.kind not in kinds)
        self.wanted = [one for one in attachments if one.kind in kinds]
        self._empty = [one.key for one in self.wanted if not one.size and not tracker.limits.empty_files]
        self.wanted = [one for one in self.wanted if one.size or tracker.limits.empty_files]
        self._media = [one for one in self.wanted if one.kind in BY_STEP]
        self._buckets: list[list[Attachment]] = [[] for _ in range(_BUCKETS)]
        for one in self.wanted:
            if one.kind not in BY_STEP:
                self._buckets[int(short(one.key), 16) % _BUCKETS].append(one)

        self.trouble: str | None = None
        """Why the tracker's files cannot be read."""
        self.lacks: dict[str, Lack]
        """How each attachment is lacking, by its id."""
        if trust_digests and state and not state.pending:
            self.lacks = self._lacking_by_digests(state)
        else:
            self.lacks = self._ask(self.wanted, thorough=not trust_digests)

    def _ask(self, doubtful: list[Attachment], thorough: bool = False) -> dict[str, Lack]:
        tracker = self._tracker
        if not doubtful or not tracker.id:
            return {one.id: "missing" for one in doubtful}
        try:
            return tracker.sink.lacking_attachments(tracker.run, doubtful, thorough)
        except FileStoreError as error:
            self.trouble = str(error)
            return {}

    def _lacking_by_digests(self, state: State) -> dict[str, Lack]:
        sent = self._media_sent(state)
        new, are_absent = self._media[sent or 0 :], sent is not None and not state.more_media
        lacks = self._ask(self._changed_buckets(state) + ([] if are_absent else new))
        return lacks | {one.id: "missing" for one in new if are_absent}

    def _media_sent(self, state: State) -> int | None:
        """How many of the run's media were sent. None where they do not begin with those that were."""
        number = state.media[0] if state.media else 0
        return number if self._first_media(number) == state.media else None

    def _first_media(self, number: int) -> tuple[int, str] | None:
        return (number, short([one.id for one in self._media[:number]])) if number else None

    def _changed_buckets(self, state: State) -> list[Attachment]:
        stored = (state.attached[at : at + _DIGITS] for at in range(0, _BUCKETS * _DIGITS, _DIGITS))
        pairs = zip(self._buckets, stored, strict=True)
        return [one for bucket, sent in pairs if _digest_of(bucket) != sent for one in bucket]

    @property
    def were_sent(self) -> bool:
        state = self._state
        if state is None or state.pending:
            return False
        return self._media_sent(state) == len(self._media) and not self._changed_buckets(state)

    def lacking(self, only_missing: bool) -> list[Attachment]:
        """With `only_missing`, a table or a file that the tracker has in another version stays."""
        ids = {name for name, how in self.lacks.items() if how != "changed" or not only_missing}
        return [one for one in self.wanted if one.id in ids] if ids and not self.trouble else []

    def record_in(self, after: State, says_less: bool) -> None:
        """Sets the digests for when all that is lacking has arrived. Those of a kind that the run lacks stay."""
        state = self._state
        if self._media and state and (says_less or state.pending or self._media_sent(state) is None):
            after.more_media |= bool(self.lacks) or not says_less
        if says_less or self.trouble:
            return
        after.media = self._first_media(len(self._media)) or after.media
        after.attached = "".join(map(_digest_of, self._buckets)) if any(self._buckets) else after.attached

    def notes(self) -> list[str]:
        empty = [f"left out {listed(self._empty, 3)}, as this tracker has no empty files"] if self._empty else []
        return empty + [
            f"left out {counted(number, kind)}, as this tracker has none" for kind, number in self._unwanted.items()
        ]


def _digest_of(bucket: list[Attachment]) -> str:
    return digest(sorted(one.id for one in bucket), length=_DIGITS)
