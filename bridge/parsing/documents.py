"""Loads a file of settings, in whichever language its suffix names."""

from __future__ import annotations

import sys
from typing import Any

from bridge.errors import FormatError
from bridge.parsing import assignments, jsons, limits, yamls
from bridge.parsing.files import File
from bridge.parsing.text import decode

if sys.version_info >= (3, 11):
    import tomllib as tomllib
else:
    import tomli as tomllib

SUFFIXES = (".json", ".yaml", ".yml", ".toml", ".txt", ".ini", ".cfg", ".gin")


def load(file: File) -> dict[Any, Any]:
    if file.suffix == ".json":
        return jsons.load_object(file)
    if file.suffix in (".yaml", ".yml"):
        return yamls.load_mapping(file)
    text = decode(file.read(limits.YAML_BYTES))
    try:
        return tomllib.loads(text) if file.suffix == ".toml" else assignments.settings_in(text)
    except (ValueError, RecursionError):
        raise FormatError("not valid TOML") from None
