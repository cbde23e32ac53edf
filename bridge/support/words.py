"""Words for sizes, durations, counts, lists and errors, to use in messages."""

import math
from collections.abc import Sequence


def size_text(size: int | None) -> str:
    if size is None:
        return "unknown"
    power = min(max(size.bit_length() - 1, 0) // 10, 5)
    return f"{size} B" if power == 0 else f"{min(size, 1 << 100) / 1024**power:.1f} {' KMGTP'[power]}iB"


def duration_text(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.2g} s"
    return f"{minutes} min" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def non_finite_text(value: float) -> str:
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def cause_of(error: BaseException) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
