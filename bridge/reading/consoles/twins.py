"""The files that one start of a job writes side by side: its output and its errors, or one for each rank or node."""

from __future__ import annotations

import re

from bridge.parsing import hints
from bridge.parsing.files import File

_STREAM = re.compile(r"(?i)(?<![a-z])(std)?(out(put)?|err(or)?)(?![a-z])|(?<=\.)[oe](?=\d+$)|\.(log|txt)$")
_PROCESS = re.compile(r"(?i)[-_.]?(?<![a-z])(?:(?:global|local)?rank|node|worker|host)[-_=]?\d+")
_JOB_NUMBER = re.compile(r"\d{3,12}")


def launch_of(file: File) -> tuple[str, str]:
    """The same for twins. A cluster may keep errors in a folder of their own."""
    # `rank8` alone is an adapter's.
    is_a_ranks = hints.rank_in(file.name) is None or hints.without_rank(file.name, file.folder.names) != file.name
    name = _STREAM.sub("", _PROCESS.sub("", file.name) if is_a_ranks else file.name)
    is_by_stream = not hints.words(_STREAM.sub("", file.folder.name)) and _JOB_NUMBER.search(name)
    return file.folder.parent.path if is_by_stream else file.folder.path, " ".join(hints.words(name))


def launch_order(file: File) -> tuple[int, float]:
    """A scheduler's numbers rise, and outlive a copy, which file dates do not."""
    numbers = _JOB_NUMBER.findall(file.name) or re.findall(r"\d{1,12}", hints.job_id_in(file.name) or "")
    is_a_schedulers = hints.job_id_in(file.name) or (file.suffix in (".out", ".err") and len(numbers) == 1)
    return int(numbers[0]) if numbers and is_a_schedulers else 0, file.modified
