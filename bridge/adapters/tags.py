"""The tags and versions that many frameworks' settings give."""

from __future__ import annotations

from typing import Any

from bridge.model import Param, Tag


def comparison_tags(params: dict[str, Param], **candidates: tuple[str, ...]) -> dict[str, Tag]:
    """For each tag, the first of its candidate params that names something."""
    tags: dict[str, Tag] = {}
    for tag, keys in candidates.items():
        value = next((params[key] for key in keys if params.get(key) and isinstance(params[key], str | list)), None)
        if value:
            tags[tag] = value if isinstance(value, str) else ",".join(map(str, value))
    return tags


def batch_size_tag(size: int | None) -> dict[str, Tag]:
    return {"global_batch_size": size} if size else {}


def software(package: str, version: Any) -> dict[str, str]:
    """For `Facts.software`. Empty where a file has anything but text for the version."""
    return {package: version} if isinstance(version, str) else {}
