"""A launch is one start of a job. It may write several logs: output and errors, or one for each rank or node."""

from __future__ import annotations

import re

from bridge.parsing import hints
from bridge.parsing.files import File

_STREAM = re.compile(r"(?i)(?<![a-z])(std)?(out(put)?|err(or)?)(?![a-z])|(?<=\.)[oe](?=\d+$)|\.(log|txt)$")
_PROCESS = re.compile(r"(?i)[-_.]?(?<![a-z])(?:(?:global|local)?rank|node|worker|host)[-_=]?\d+")
_JOB_NUMBER = re.compile(r"\d{3,12}")


def launch_of(file: File) -> tuple[str, str]:
    """A key that all the logs of one launch share. A cluster may keep the errors in a folder of their own."""
    # Without other ranks beside it, `rank8` is more likely a LoRA rank.
    may_drop_rank = hints.rank_in(file.name) is None or hints.without_rank(file.name, file.folder.names) != file.name
    name = _STREAM.sub("", _PROCESS.sub("", file.name) if may_drop_rank else file.name)
    has_folder_per_stream = not hints.words(_STREAM.sub("", file.folder.name)) and _JOB_NUMBER.search(name)
    return file.folder.parent.path if has_folder_per_stream else file.folder.path, " ".join(hints.words(name))


def launch_order(file: File) -> tuple[int, float]:
    """By job number first: those rise, and unlike file dates they survive a copy."""
    numbers = _JOB_NUMBER.findall(file.name) or re.findall(r"\d{1,12}", hints.job_id_in(file.name) or "")
    is_from_a_scheduler = hints.job_id_in(file.name) or (file.suffix in (".out", ".err") and len(numbers) == 1)
    return int(numbers[0]) if numbers and is_from_a_scheduler else 0, file.modified
