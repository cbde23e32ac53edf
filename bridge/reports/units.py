"""Numbers for people."""


def size_text(size: int | None) -> str:
    if size is None:
        return "unknown"
    power = min(max(size.bit_length() - 1, 0) // 10, 5)
    return f"{size} B" if power == 0 else f"{min(size, 1 << 100) / 1024**power:.1f} {' KMGTP'[power]}iB"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
