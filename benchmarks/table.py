"""One row of the table in benchmarks/README.md."""

from __future__ import annotations

from typing import NamedTuple

from benchmarks.measure import Cost

HEADER = "| work | runbridge | compared with | result |\n|---|---|---|---|"


def _line(work: str, ours: str, theirs: str, result: str, targets: dict[str, bool]) -> str:
    """A missed target follows the row, where the table in the docs does not have it."""
    missed = "; ".join(target for target, is_met in targets.items() if not is_met)
    return f"| {' | '.join([work, ours, theirs, result])} |" + (missed and f"\nmissed: {missed}")


class Row(NamedTuple):
    work: str
    ours: Cost
    against: str
    theirs: float
    speedup: float | None = None
    """The target, as a least speed-up or as a greatest multiple of the other's time."""
    share: float | None = None
    megabytes: float | None = None

    def __str__(self) -> str:
        ratio, targets = self.ours.seconds / self.theirs, {}
        if self.speedup:
            targets[f"at least {self.speedup}"] = 1 / ratio >= self.speedup
        if self.share:
            targets[f"at most {self.share:.3g}"] = ratio <= self.share
        if self.megabytes:
            targets[f"{self.megabytes:.0f} MB"] = self.ours.megabytes <= self.megabytes
        result = f"{1 / ratio:.1f} times as fast" if self.speedup else f"{ratio:.2f} times the time"
        return _line(self.work, str(self.ours), f"{self.against}: {self.theirs:.2f} s", result, targets)


class Count(NamedTuple):
    """For a target that is no time."""

    work: str
    ours: Cost
    amount: float
    unit: str
    most: float

    def __str__(self) -> str:
        return _line(
            self.work,
            str(self.ours),
            "",
            f"{self.amount:.3g} {self.unit}",
            {f"at most {self.most}": self.amount <= self.most},
        )
