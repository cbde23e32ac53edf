"""What a run is called where it recorded no name."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Iterator

from bridge.adapters import Role
from bridge.model import Run
from bridge.parsing import hints
from bridge.parsing.file_names import start_number
from bridge.parsing.files import parent_of, upwards
from bridge.scan.roots import Root

_GENERIC = re.compile(
    r"(out|outputs?|output_dir|results?|runs?|logs?|saves?|models?|checkpoints?|ckpts?|default|final|best|ema|tmp"
    r"|sft|dpo|grpo|ppo|lora|full|train|eval|test|fit|detect|segment|experiment|seed|fold|trial|version|job"
    r"|csv|tensorboard|lightning_logs|multirun|v)?[-_ ]?[\d_-]*|exp",
    re.IGNORECASE,
)
_PACKED = re.compile(r"\.(gz|bz2|xz)$")
_MOST_PARTS = 4


def _names(root: Root, shares_its_folder: bool, shares_its_stem: bool) -> Iterator[str]:
    """The root's possible names, ever longer. Even the first goes up past generic folder names, such as `logs`."""
    parts = _parts(parent_of(root.path) if root.is_file else root.path)
    if root.is_file and (start := start_number(root.entries[0].file.name, root.entries[0].file.folder.names)):
        return (name + f" ({start})" * (start > 1) for name in _joined(parts, 1))
    # A log that has its folder's settings is that folder's only training.
    is_alone = any(
        entry.claim.role is not Role.HISTORY
        and entry.file.folder.path == root.folder
        and not hints.own_words(entry.file.stem)
        for entry in root.entries
    )
    is_one_of_several_logs = shares_its_folder and root.entries[0].claim.role is Role.CONSOLE
    named_by_file = root.is_file and (is_one_of_several_logs or not is_alone)
    if named_by_file:
        parts.insert(0, posixpath.basename(root.path if shares_its_stem else _without_suffix(root.path)))
    return _joined(parts, 1 + named_by_file)


def _without_suffix(path: str) -> str:
    return posixpath.splitext(_PACKED.sub("", path))[0]


def name_of_folder(folder: str) -> str:
    return next(_joined(_parts(folder), 1))


def _parts(folder: str) -> list[str]:
    return [posixpath.basename(path) for path in upwards(folder) if posixpath.basename(path)] or ["run"]


def _joined(parts: list[str], length: int) -> Iterator[str]:
    while length < min(len(parts), _MOST_PARTS) and _GENERIC.fullmatch(parts[length - 1]):
        length += 1
    return ("/".join(reversed(parts[:number])) for number in range(length, len(parts) + 1))


def name_roots(roots: list[Root]) -> None:
    """Names differ, by as many parent folders as that takes."""
    in_folder = Counter(root.folder for root in roots)
    stems = Counter(_without_suffix(root.path) for root in roots if root.is_file)
    longer = {root: _names(root, in_folder[root.folder] > 1, stems[_without_suffix(root.path)] > 1) for root in roots}
    alike = roots
    while alike:
        names = {root: name for root in alike if (name := next(longer[root], None))}
        for root, name in names.items():
            root.name = name
        counts = Counter(root.name for root in roots)
        alike = [root for root in roots if counts[root.name] > 1] if names else []


class RecordedNames:
    """Jobs in several folders may record one name, which shows only as they are read. The first keeps it as it is."""

    def __init__(self) -> None:
        self._holders: dict[str, str] = {}

    def own(self, name: str, root: Root) -> str:
        """The result is not redacted."""
        holder = self._holders.setdefault(name, root.path)
        return name if holder == root.path else f"{name} ({root.name})"


def tell_apart(runs: list[Run], labels: list[str | None]) -> None:
    """Gives runs that share a root and a name a suffix: their label where that is unique, else a number."""
    names, pairs = Counter(run.name for run in runs), Counter(zip((run.name for run in runs), labels, strict=True))
    for number, (run, label) in enumerate(zip(runs, labels, strict=True), 1):
        if names[run.name] > 1:
            run.name = f"{run.name} ({label if label and pairs[run.name, label] == 1 else number})"
