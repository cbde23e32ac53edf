"""The Adapter protocol."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Protocol

from bridge.model import Facts
from bridge.parsing.files import File


class Role(str, Enum):
    """What a file means for a run, which also decides whether it is read."""

    HISTORY = "history"
    """Metrics or progress. Makes a run. Every such file is read."""
    JOB = "job"
    """Makes a run even without metrics. Of one name in several checkpoints, the newest readable file is read."""
    WEIGHTS = "weights"
    """Like JOB, but joins a run that lies just above it."""
    SETTINGS = "settings"
    """Only adds to a run."""
    CONSOLE = "console"
    """What a job printed. Gives a run only what its other files lack, and makes one only of a training."""


@dataclass(frozen=True, slots=True)
class Claim:
    """Where a file belongs, such as `Claim(root=file.folder.path)`."""

    root: str
    """The run's folder; for a file that is a run of its own, the file."""
    role: Role = Role.HISTORY
    checkpoint: str | None = None
    """The folder of the checkpoint that the file is part of."""
    step: int | None = None
    """That checkpoint's step."""
    within: str | None = None
    """A folder above `root` that holds the whole run. Every other file that is claimed for `root` goes there too."""


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a file that looks like this format is turned down. Unless another adapter claims it, it is ignored."""

    reason: str
    lost: bool = False
    """It seems to hold data that no other file has, so leaving it out is a warning."""
    routine: bool = False
    """It is read along with another file, so only `--explain` lists it."""


class Adapter(Protocol):
    """Reads one format. Subclass it and register the class under the entry point `runbridge.adapters`.

    It says which run a file belongs to, and what the file holds. runbridge merges files, handles resumes and redacts.
    A simple adapter needs only `patterns`, `claim` and `read`.
    """

    patterns: tuple[str, ...]
    """Globs for the names of the files to be asked about, such as `("*.steplog",)`."""
    needs_a_run: bool = False
    """Only `recognise` is asked, and only about files near a run that no other adapter takes."""
    is_last_resort: bool = False
    """`recognise` is asked only after every other adapter's."""
    reads_any_name: bool = False
    """`recognise` is also asked about files whose names fit no adapter's patterns."""
    reads_beginnings: bool = False
    """`read` may be given just the beginning of a file, for a cheap look at which run it belongs to."""
    names_predecessors: bool = False
    """`read` may give `Facts.continues`, so a file is read before its run's root is settled."""

    def claim(self, file: File) -> Claim | Refusal | None:
        """Decides by the file's name and the names around it, without opening it."""
        return None

    def recognise(self, file: File) -> Claim | Refusal | None:
        """Decides by `file.head()`. Asked only about files that no adapter claims by name."""
        return None

    def read(self, file: File) -> Facts:
        """What the file holds. Use `file.read()` or `file.open()`, and not its path, since it may be remote.

        Raise FormatError with the cause for a damaged file, or CutShortError for one that ends too early. runbridge
        adds the file's name. Let an OSError pass.

        While `file.may_grow`, hold back a last row without a line break, and set `Facts.growing`. It may end in the
        middle of a number, and taking that back may cost the run its id. Later, read it and set `Facts.open_step`.
        """
        ...

    def covers(self, newer: File, older: File) -> bool:
        """Whether a cheap look shows that a snapshot holds all of an older one, which then is not parsed."""
        return False
