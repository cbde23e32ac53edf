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
from bridge.support.words import counted

# A state has no room for each file's digest. With one for each share of them, a change has one share read back.
_SHARES, _DIGITS = 8, 6


class AttachmentDiff:
    def __init__(self, attachments: Sequence[Attachment], tracker: TrackerRun, trust_digests: bool) -> None:
        kinds, state = tracker.limits.attachments, tracker.stored_state
        self._tracker, self._state = tracker, state
        self._unwanted = Counter(one.kind for one in attachments if one.kind not in kinds)
        self.wanted = [one for one in attachments if one.kind in kinds]
        self._media = [one for one in self.wanted if one.kind in BY_STEP]
        self._shares: list[list[Attachment]] = [[] for _ in range(_SHARES)]
        for one in self.wanted:
            if one.kind not in BY_STEP:
                self._shares[int(short(one.key), 16) % _SHARES].append(one)

        self.trouble: str | None = None
        """Why the tracker's files cannot be read."""
        self.lacks: dict[str, Lack]
        """By id."""
        if trust_digests and state and not state.pending:
            self.lacks = self._beyond(state)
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

    def _beyond(self, state: State) -> dict[str, Lack]:
        sent = self._media_sent(state)
        new, are_absent = self._media[sent or 0 :], sent is not None and not state.more_media
        lacks = self._ask(self._changed_shares(state) + ([] if are_absent else new))
        return lacks | {one.id: "missing" for one in new if are_absent}

    def _media_sent(self, state: State) -> int | None:
        """None where the run's media do not begin with those that were sent."""
        number = state.media[0] if state.media else 0
        return number if self._first_media(number) == state.media else None

    def _first_media(self, number: int) -> tuple[int, str] | None:
        return (number, short([one.id for one in self._media[:number]])) if number else None

    def _changed_shares(self, state: State) -> list[Attachment]:
        stored = (state.attached[at : at + _DIGITS] for at in range(0, _SHARES * _DIGITS, _DIGITS))
        pairs = zip(self._shares, stored, strict=True)
        return [one for share, sent in pairs if _digest_of(share) != sent for one in share]

    @property
    def were_sent(self) -> bool:
        state = self._state
        if state is None or state.pending:
            return False
        return self._media_sent(state) == len(self._media) and not self._changed_shares(state)

    def lacking(self, only_missing: bool) -> list[Attachment]:
        """With `only_missing`, a table or a file that the tracker has in another version stays."""
        ids = {name for name, how in self.lacks.items() if how != "changed" or not only_missing}
        return [one for one in self.wanted if one.id in ids] if ids and not self.trouble else []

    def record_in(self, after: State, says_less: bool) -> None:
        """For when all that is lacking has arrived. What this sync does not have, it leaves as it is."""
        state = self._state
        if self._media and state and (says_less or state.pending or self._media_sent(state) is None):
            after.more_media |= bool(self.lacks) or not says_less
        if says_less or self.trouble:
            return
        after.media = self._first_media(len(self._media)) or after.media
        after.attached = "".join(map(_digest_of, self._shares)) if any(self._shares) else after.attached

    def notes(self) -> list[str]:
        return [
            f"left out {counted(number, kind)}, as this tracker has none" for kind, number in self._unwanted.items()
        ]


def _digest_of(share: list[Attachment]) -> str:
    return digest(sorted(one.id for one in share), length=_DIGITS)
