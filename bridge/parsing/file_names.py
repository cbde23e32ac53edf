"""What a file's name says before it is opened: that it cannot hold a training's data, or that it may well."""

from __future__ import annotations

import re
from collections.abc import Container

PACKED = (".gz", ".bz2", ".xz", ".zip", ".tar", ".tgz")
COMMAND_CONSOLE = re.compile(r"console-(?P<number>\d{1,9})(?:\.rank(?P<rank>\d{1,9}))?\.log")
COMMAND_RECORD, COMMAND_OUTPUTS = ".runbridge", ".outputs"
"""`runbridge run` writes a console for each start and rank, and beside it files with these suffixes."""

_MEDIA = "jpg jpeg png gif bmp tif tiff webp svg ico ppm pgm eps wav mp3 flac ogg mid mp4 avi mov mkv webm ttf woff"
_CODE = "py pyi pyx pyc sh bash slurm sbatch ps1 bat c h cc cpp cu hpp java go rs m r jl lua js ts tsx jsx css sql"
_DOCUMENTS = "md rst tex bib pdf html htm xml doc docx pptx odt iml lock patch diff"
_BINARIES = "bin ckpt h5 hdf5 keras onnx pb tflite gguf index arrow tfrecord so dll exe o a class jar whl"
_BEING_WRITTEN = "tmp temp part partial swp crdownload"
_NEVER = frozenset(f"{_MEDIA} {_CODE} {_DOCUMENTS} {_BINARIES} {_BEING_WRITTEN}".split())
_PROMISING = re.compile(r"loss|acc(?!o|e)|reward|hist|metric|log|curve|train|result|progress|stats|score|out")
_INNER_SUFFIX = re.compile(r"\.(?:log|out|csv|jsonl)\.md$")


def may_hold_training_data(name: str) -> bool:
    """False for pictures, sound, code, documents, weights, hidden files and those that are still being copied."""
    stem, _, suffix = name.lower().rpartition(".")
    if stem and suffix in _NEVER:
        return suffix == "md" and bool(_INNER_SUFFIX.search(name))
    return not name.startswith(".") and not name.endswith("~")


def is_promising(name: str) -> bool:
    return bool(_PROMISING.search(name.lower()))


def start_number(name: str, beside: Container[str]) -> int | None:
    """The N of a `console-N.log` that `runbridge run` wrote; None for any other file."""
    found = COMMAND_CONSOLE.fullmatch(name)
    return int(found["number"]) if found and name.removesuffix(".log") + COMMAND_RECORD in beside else None
