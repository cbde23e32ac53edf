"""The options as the Python API takes them, for editors and type checkers. `options.py` says what each means."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, Literal, TypedDict

Texts = str | Iterable[str]
Duration = str | float | timedelta


class _Shaping(TypedDict, total=False):
    config: str | os.PathLike[str] | None
    name: str | None
    tags: Mapping[str, object] | Texts | None
    drop: Texts | None
    rename: Mapping[str, str] | Texts | None
    names: Literal["runbridge", "live"] | None
    group: str | None
    files: Texts | None
    no_media: bool


class _Params(TypedDict, total=False):
    params: Mapping[str, Any] | Texts | None


class _Choosing(TypedDict, total=False):
    root: str | None
    include: Texts | None
    exclude: Texts | None
    pattern: Texts | None
    since: Duration | None
    skip_empty: bool
    stale_after: Duration | None
    jobs: int | None
    shard: str | None
    scheduler: str | None
    strict: bool


class _Where(TypedDict, total=False):
    tracking_uri: str | None
    experiment: str | None
    project: str | None
    entity: str | None


class ReadKeywords(_Shaping, _Params, _Choosing, total=False):
    explain: bool


class UndoKeywords(_Shaping, _Params, _Choosing, _Where, total=False):
    dry_run: bool
    yes: bool


class StatusKeywords(_Shaping, _Params, _Choosing, _Where, total=False):
    keep_ids: bool


class VerifyKeywords(StatusKeywords, total=False):
    run_id: str | None


class SyncKeywords(VerifyKeywords, UndoKeywords, total=False):
    force: bool


class _Recording(_Shaping, _Where, total=False):
    keep_ids: bool


class CallbackKeywords(_Recording, _Params, total=False):
    """Besides the callbacks' own arguments."""


class RecordKeywords(_Recording, total=False):
    sync_on_save: bool
    timeout: Duration
    parent: str | os.PathLike[str] | None
