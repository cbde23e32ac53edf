"""What a file's name says before it is opened: that it cannot be a training's record, or that it may well be."""

from __future__ import annotations

import mimetypes
import re

_TEXTS = ("text/plain", "text/csv", "text/tab-separated-values", "application/json", "application/octet-stream")
_CODE = "c h cc cpp cu hpp java go rs m r jl lua ts tsx jsx pyi pyx bash slurm sbatch ps1 bat cmake mk sql proto"
_DOCUMENTS = "md rst tex bib docx pptx odt iml lock patch diff"
_BINARIES = "bin ckpt h5 hdf5 keras onnx pb tflite gguf index arrow tfrecord so dll o a class jar whl webp flac ogg mkv"
_BEING_WRITTEN = "tmp temp part partial swp crdownload"
_PROMISING = re.compile(r"loss|acc(?!o|e)|reward|hist|metric|log|curve|train|result|progress|stats|score|out")
_INNER_SUFFIX = re.compile(r"\.(?:log|out|csv|jsonl)\.(?:md|txt)$")
PACKED = (".gz", ".bz2", ".xz", ".zip", ".tar", ".tgz")

_NEVER = frozenset(
    {suffix[1:] for suffix, kind in mimetypes.MimeTypes().types_map[True].items() if kind not in _TEXTS}
    | {*_CODE.split(), *_DOCUMENTS.split(), *_BINARIES.split(), *_BEING_WRITTEN.split()}
) - {"zip", "tar", "gz", "xlsx", "yaml", "yml", "t"}


def may_be_a_record(name: str) -> bool:
    """False for pictures, sound, code, documents, weights, hidden files and those that are still being copied."""
    stem, _, suffix = name.lower().rpartition(".")
    if stem and suffix in _NEVER:
        return suffix == "md" and bool(_INNER_SUFFIX.search(name))
    return not name.startswith(".") and not name.endswith("~")


def is_promising(name: str) -> bool:
    return bool(_PROMISING.search(name.lower()))
