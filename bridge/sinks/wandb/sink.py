"""The Sink for W&B, which hands each call to a helper process.

The SDK reads its environment once, would join a surrounding sweep or run, and can block for days. A process of its own
gets a clean environment, and can be ended.
"""

from __future__ import annotations

import configparser
import contextlib
import os
import re
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from bridge.errors import KeyDeletedError, LimitLearntError, SinkError, TerminalError, TransientError
from bridge.model import Attachment, Series
from bridge.model.attachment import KINDS
from bridge.model.points import count
from bridge.model.redaction import redacted_text
from bridge.sinks.base import DEFAULT_COLLECTION, Destination, Handover, Lack, Limits, NewRun, RemoteRun, Sink, Update
from bridge.sinks.pace import rate_limit_seconds
from bridge.sinks.wandb import library, queries, sdk, succession, upload
from bridge.sinks.wandb.attachments import Wanted
from bridge.support.child import Child, ChildError
from bridge.support.words import listed

T = TypeVar("T")

# Who logs in, and where. Anything else that starts with WANDB_ describes another run.
_KEPT = ("API_KEY", "BASE_URL", "APP_URL", "ENTITY", "IDENTITY_TOKEN_FILE", "CREDENTIALS_FILE", "CONFIG_DIR")
_KEPT_FOR_NETWORK = ("INSECURE_DISABLE_SSL", "HTTP_PROXY", "HTTPS_PROXY", "_EXTRA_HTTP_HEADERS", "X_EXTRA_HTTP_HEADERS")
_RESERVED = ("", "_step", "_timestamp", "_runtime", "_wandb", "wandb_version", queries.LOCATION_KEY)
_CALL_SECONDS = 120
_LISTING_SECONDS = 3600


class WandbSink(Sink):
    name = "wandb"
    limits = Limits(
        param_chars=100_000,
        tag_chars=100_000,
        tags_are_params=True,
        chart_names=True,
        sorts_by_summary=True,
        key_is_id=True,
        knows_failed=True,
        attachments=KINDS,
        empty_files=False,  # its listing shows one like a file that is not there
        groups="label",
        replaces_runs=True,
        keeps_ledger=True,
    )

    def __init__(self, destination: Destination) -> None:
        self._entity = destination.entity or os.environ.get("WANDB_ENTITY") or None
        self._chosen_by_init = _chosen_by_init(is_entity_given=bool(self._entity))
        host = os.environ.get("WANDB_BASE_URL", "W&B").rstrip("/")
        self.address = redacted_text(f"{host}/{self._entity}" if self._entity else host)
        self._lock = threading.Lock()
        self._helper: Child | None = None
        self._callers: Counter[Child] = Counter()
        self._opened_by: dict[str, Child] = {}
        self._deleted: set[tuple[str, str]] = set()
        self._pages: dict[str, str] = {}
        """The URL of each project."""
        self._news: list[str] = []
        self._is_limited = False

    def collection(self, wanted: Destination) -> str:
        return _legal_name(wanted.project or os.environ.get("WANDB_PROJECT") or DEFAULT_COLLECTION)

    def place_for_new_runs(self, collection: str, is_named: bool) -> str:
        """A project of another entity than the login's own is `team/project`."""
        team, project = self._chosen_by_init
        project = project if project and not is_named and collection == DEFAULT_COLLECTION else collection
        return project if team in ("", self._entity) else f"{team}/{project}"

    def _place(self, collection: str) -> tuple[str, str]:
        team, _, project = collection.rpartition("/")
        return team or str(self._entity), project

    def legal_key(self, key: str) -> str:
        return f"{key}_" if key in _RESERVED else key

    def open(self) -> None:
        mode = os.environ.get("WANDB_MODE", "").lower()
        if mode in ("offline", "dryrun", "disabled"):
            raise TerminalError(
                f"WANDB_MODE={mode} is refused, since nothing could be confirmed as delivered; unset it"
            )
        is_tested = library.is_tested()
        self._entity = self._call(queries.log_in, self._entity)
        if not is_tested and (lacking := self._call(sdk.lacking_settings)):
            self._news.append(
                f"wandb {library.version()} lacks the option {listed(lacking)}, so a run may record this machine or "
                f"end too early. Upgrade runbridge, or install 'wandb=={library.RELEASES[-1]}.*'"
            )

    def _borrow_helper(self) -> Child:
        with self._lock:
            if self._helper is None:
                scratch = tempfile.mkdtemp(prefix="runbridge-wandb-")
                self._helper = Child(_environment(scratch), scratch)
            self._callers[self._helper] += 1
            return self._helper

    def _return_helper(self, helper: Child, spoiled: bool) -> None:
        """After a failure the SDK may hold a run's id for good, so later calls get a new helper."""
        with self._lock:
            if spoiled and helper is self._helper:
                self._helper = None
            self._callers[helper] -= 1
            if helper is not self._helper and self._callers[helper] <= 0:
                del self._callers[helper]
                helper.close()

    def _call(
        self, function: Callable[..., T], *args: Any, seconds: float = _CALL_SECONDS, on: Child | None = None
    ) -> T:
        helper, spoiled = on or self._borrow_helper(), False
        try:
            return helper.call(function, *args, timeout=seconds + rate_limit_seconds())
        except ChildError as error:
            spoiled = True
            raise TransientError(f"the W&B SDK failed: {error}") from None
        except SinkError as error:
            spoiled = function in (upload.create, upload.append, succession.carry_over) and not isinstance(
                error, KeyDeletedError
            )
            self._is_limited |= isinstance(error, LimitLearntError)
            raise
        finally:
            self._return_helper(helper, spoiled)

    def in_the_helper(self, query: Callable[..., T], *arguments: Any) -> T:
        """For a project that is read as a source."""
        return self._call(query, *arguments, seconds=_LISTING_SECONDS)

    def close(self) -> None:
        with self._lock:
            helpers, self._helper = list(self._callers), None
            self._callers.clear()
            self._opened_by.clear()
            self._deleted.clear()
        for helper in helpers:
            helper.close()

    def _path(self, run: RemoteRun) -> sdk.RunPath:
        return sdk.RunPath(*self._place(run.collection), run.id)

    def _noting_page(self, run: RemoteRun, collection: str) -> RemoteRun:
        run.collection, self._pages[collection] = collection, str(run.url).rpartition("/runs/")[0]
        return run

    def find_runs(
        self, collection: str, location: str | None = None, params: Sequence[str] = ()
    ) -> Iterable[RemoteRun]:
        found = self._call(queries.find_runs, *self._place(collection), location, params, seconds=_LISTING_SECONDS)
        return [self._noting_page(run, collection) for run in found]

    def find_elsewhere(self, collection: str, params: Sequence[str]) -> Iterable[RemoteRun]:
        return self._call(queries.find_elsewhere, *self._place(collection), params)

    def find_sent_elsewhere(self, collection: str) -> Iterable[RemoteRun]:
        found = self._call(queries.find_sent_elsewhere, *self._place(collection), seconds=_LISTING_SECONDS)
        team, slash, _ = collection.rpartition("/")
        return [replace(run, collection=f"{team}{slash}{run.collection}") for run in found]

    def get_run(self, collection: str, run_id: str) -> RemoteRun | None:
        run = self._call(queries.get_run, sdk.RunPath(*self._place(collection), run_id))
        return run and self._noting_page(run, collection)

    def read_points(self, run: RemoteRun, step_keys: Mapping[str, str]) -> dict[str, Series]:
        return self._call(queries.read_points, self._path(run), dict(step_keys), seconds=_LISTING_SECONDS)

    def read_file(self, run: RemoteRun, name: str) -> bytes | None:
        return self._call(queries.read_file, self._path(run), name)

    def file_names(self, run: RemoteRun) -> list[str]:
        return self._call(queries.file_names, self._path(run))

    def lacking_attachments(self, run: RemoteRun, attachments: Sequence[Attachment], thorough: bool) -> dict[str, Lack]:
        wanted = list(map(Wanted.of, attachments))
        return self._call(queries.lacking_attachments, self._path(run), wanted, seconds=_LISTING_SECONDS)

    def create(self, collection: str, new: NewRun) -> RemoteRun:
        if (collection, new.key) in self._deleted:
            raise KeyDeletedError(f"the run {new.key} was deleted")
        # The run stays open in this helper until `append`, which saves a resume.
        helper = self._borrow_helper()
        with self._lock:
            self._callers[helper] += 1  # `_call` returns the helper once here, and once in `append`
        try:
            path = sdk.RunPath(*self._place(collection), new.key)
            run = self._call(upload.create, path, new, self._is_limited, on=helper)
        except BaseException as error:
            if isinstance(error, KeyDeletedError):
                self._deleted.add((collection, new.key))
            self._return_helper(helper, spoiled=False)
            raise
        self._opened_by[run.id] = helper
        return self._noting_page(run, collection)

    def append(self, run: RemoteRun, update: Update, progress: Callable[[int], None]) -> None:
        points = count(update.series)
        seconds = 2 * _CALL_SECONDS + upload.workload(update) / 200
        helper = self._opened_by.pop(run.id, None)
        self._call(upload.append, self._path(run), update, self._is_limited, seconds=seconds, on=helper)
        progress(points)

    def set_tags(self, run: RemoteRun, tags: Mapping[str, str | None]) -> None:
        self._call(queries.set_config, self._path(run), dict(tags))

    def why_irreplaceable(self, run: RemoteRun) -> str | None:
        return self._call(succession.obstacle, self._path(run))

    def carry_over(self, handover: Handover) -> None:
        paths, what = map(self._path, (handover.old, handover.new)), (dict(handover.curves), handover.with_own)
        self._call(succession.carry_over, *paths, *what, self._is_limited, seconds=_LISTING_SECONDS)

    def retire(self, old: RemoteRun, new: RemoteRun, tags: Mapping[str, str], description: str) -> None:
        self._call(succession.retire, self._path(old), dict(tags), description)

    def delete(self, run: RemoteRun) -> None:
        self._call(queries.delete, self._path(run))

    def delete_collection(self, collection: str) -> None:
        """For `bridge.testing.account`, to remove the project that it has made."""
        self._call(queries.delete_project, *self._place(collection))

    def directions(self, collection: str) -> list[str]:
        if collection not in self._pages:
            return []
        untested = (
            [] if library.is_tested() else [f"wandb {library.version()} is newer than runbridge was tested with."]
        )
        return [*untested, f"See the runs: {self._pages[collection]}"]

    def announcements(self) -> list[str]:
        news, self._news = self._news, []
        return news


def _legal_name(name: str) -> str:
    return re.sub(r"[/\\#?%:]", "-", name)


def _chosen_by_init(is_entity_given: bool) -> tuple[str, str]:
    """The team and project that `wandb init` wrote down here. The file's server is not taken: it would get the key."""
    top, settings = Path(os.environ.get("WANDB_DIR") or "."), configparser.ConfigParser(interpolation=None)
    with contextlib.suppress(configparser.Error, UnicodeError):  # as the SDK does
        settings.read(top / (".wandb" if os.path.exists(top / ".wandb") else "wandb") / "settings")
    team, project = (_legal_name(settings.get("default", name, fallback="")) for name in ("entity", "project"))
    return "" if is_entity_given else team, project


def _environment(scratch: str) -> dict[str, str]:
    kept = {f"WANDB_{name}" for name in (*_KEPT, *_KEPT_FOR_NETWORK)}
    env = {
        name: value for name, value in os.environ.items() if name in kept or not name.lstrip("_").startswith("WANDB_")
    }
    folders = dict.fromkeys(("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_ARTIFACT_DIR"), scratch)
    return env | folders | {"WANDB_ERROR_REPORTING": "false", "WANDB_X_DISABLE_STATS": "true", "WANDB_SILENT": "true"}
