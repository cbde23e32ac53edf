"""A file that an adapter has claimed."""

from __future__ import annotations

import math
from typing import NamedTuple

from bridge.adapters import Adapter, Claim, registry
from bridge.parsing.files import File


class Entry(NamedTuple):
    adapter: str
    """Its name. `reader` is the adapter itself."""
    claim: Claim
    file: File

    @property
    def reader(self) -> Adapter:
        return registry.installed().adapters[self.adapter]

    @property
    def reads_beginnings(self) -> bool:
        """Whether its adapter can read just the start of the file. That is so for a log, but not for a snapshot."""
        return bool(getattr(self.reader, "reads_beginnings", False))

    @property
    def short_path(self) -> str:
        """The path below its root, for messages about its run."""
        is_its_own_root = self.claim.root == self.file.path
        return self.file.name if is_its_own_root else self.file.path.removeprefix(f"{self.claim.root}/")


def recency(entry: Entry) -> float:
    """A checkpoint without a number, such as `checkpoint-final`, is the latest."""
    return math.inf if entry.claim.step is None else entry.claim.step
