"""The pictures, histograms and tables in a run's rows, and the files that its script saved."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from bridge.errors import FormatError
from bridge.formats.recorded.base import Files, image_in, table_in
from bridge.model import Attachment
from bridge.parsing.cells import number

_SDKS_OWN = re.compile(
    r"wandb-(history\.jsonl|events\.jsonl|summary\.json|metadata\.json|job\.json)|config\.yaml|requirements\.txt"
    r"|conda-environment\.yaml|(upstream_)?diff(_\w+)?\.patch|output(_[\w.-]+)?\.log|(code|logs|media|artifact)/.*"
    r"|(.*/)?events\.out\.tfevents\..*|(wandb-)?debug\.log"
)


def saved_files(files: Files) -> Files:
    return {name: file for name, file in files.items() if not _SDKS_OWN.fullmatch(name)}


class LoggedMedia:
    def __init__(self) -> None:
        self.attachments: list[Attachment] = []
        self.as_files: Files = {}
        """Sounds, videos, pages and plots, which not every tracker can show."""
        self.absent: set[str] = set()
        """The keys whose files the folder lacks."""

    def add(self, key: str, value: dict[str, Any], files: Files, step: int, time: float) -> None:
        kind = value["_type"]
        if kind == "histogram" and (histogram := _histogram(value)):
            self.attachments.append(Attachment.of("histogram", key, histogram, step, time))
            return
        names = [name.replace("\\", "/") for name in _file_names(key, value, step)]
        if not names or not files.keys() >= set(names):
            self.absent.add(key)
        for position, name in enumerate(names):
            if name in files:
                own_key = f"{key}/{position}" if kind == "images/separated" else key
                try:
                    read = table_in if kind == "table-file" else image_in
                    self.attachments.append(read(files[name], own_key, step, time))
                except FormatError:
                    self.as_files[name] = files[name]


def _file_names(key: str, value: dict[str, Any], step: int) -> Iterator[str]:
    members = (member for listed in value.values() if isinstance(listed, list) for member in listed)
    names = value.get("filenames") or [one.get("path") for one in (value, *members) if isinstance(one, dict)]
    yield from (name for name in names if isinstance(name, str)) if isinstance(names, list) else ()
    if value["_type"] == "images":  # an old SDK joins a list of pictures into one
        yield f"media/images/{key}_{step}.{value.get('format', 'jpg')}"


def _histogram(value: dict[str, Any]) -> bytes | None:
    counts, edges, packed = value.get("values"), value.get("bins"), value.get("packedBins")
    if isinstance(counts, list) and isinstance(packed, dict):
        low, width = number(packed.get("min")), number(packed.get("size"))
        edges = None if low is None or width is None else [low + width * at for at in range(len(counts) + 1)]
    if not (isinstance(counts, list) and isinstance(edges, list)) or len(edges) != len(counts) + 1:
        return None
    columns = {"values": list(map(number, counts)), "bins": list(map(number, edges))}
    return None if None in columns["values"] + columns["bins"] else json.dumps(columns).encode()
