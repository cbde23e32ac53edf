"""Which of a run's files the tracker lacks."""

from __future__ import annotations

from collections.abc import Mapping

from bridge.errors import FileStoreError
from bridge.identity.tracker_run import TrackerRun
from bridge.pages.sharding_files import REPORT_FILE
from bridge.support.digests import short
from bridge.support.properties import cached_property


class FileDiff:
    def __init__(self, wanted: dict[str, bytes], tracker: TrackerRun, trust_digests: bool) -> None:
        self.wanted, self._tracker, self._state = wanted, tracker, tracker.stored_state
        self._digests = {name: _digest(content) for name, content in wanted.items()}
        self.trouble: str | None = None
        """Why the tracker's files cannot be read."""
        self._stored = self._as_recorded() if trust_digests and self.were_sent else self._read_back()

    @cached_property
    def were_sent(self) -> bool:
        """Whether the state says that a sync has sent these very files, the page's style aside."""
        state = self._state
        return state is not None and not state.pending and state.files == _joint_digest(self._digests)

    def _as_recorded(self) -> dict[str, str]:
        page = self._tracker.state.page
        return {name: one for name, one in (self._digests | {REPORT_FILE: page}).items() if one}

    def _read_back(self) -> dict[str, str]:
        tracker = self._tracker
        try:
            found = {name: tracker.sink.read_file(tracker.run, name) for name in self.wanted if tracker.id}
        except FileStoreError as error:
            self.trouble, found = str(error), {}
        return {name: _digest(content) for name, content in found.items() if content is not None}

    def lacking(self, only_missing: bool, page_is_outdated: bool) -> dict[str, str]:
        """For each file to send, whether it is `missing` or `changed`."""
        if self.trouble:
            return {}
        stored, state = self._stored, self._state
        lacking = {
            name: "changed" if name in stored else "missing"
            for name, one in self._digests.items()
            if name not in stored or (stored[name] != one and not only_missing)
        }
        # The page shows the arrays and the tags. While those stand, a page in another release's style is as good.
        as_sent = state and not state.pending and state.page == stored.get(REPORT_FILE)
        only_the_page = [name for name in lacking if name.startswith("sharding")] == [REPORT_FILE]
        if as_sent and only_the_page and not page_is_outdated:
            del lacking[REPORT_FILE]
        return lacking

    def digests_after(self, sent: Mapping[str, bytes]) -> tuple[str, str]:
        """`State.files` and `State.page`, once those files have arrived."""
        held = self._stored | {name: self._digests[name] for name in sent}
        return _joint_digest(held), held.get(REPORT_FILE, "")


def _digest(content: bytes) -> str:
    return short(content.decode(errors="replace"))


def _joint_digest(digests: Mapping[str, str]) -> str:
    return short({name: one for name, one in digests.items() if name != REPORT_FILE})
