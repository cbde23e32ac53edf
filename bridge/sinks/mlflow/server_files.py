"""A run's files where a tracking server keeps them: behind its proxy, in its own folder, or in a bucket."""

from __future__ import annotations

import contextlib
import posixpath
import shutil
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, urlsplit

from bridge.errors import FileStoreError, TerminalError
from bridge.model.attachment import Content
from bridge.sinks.base import RemoteRun
from bridge.sinks.mlflow.api import Api, parsed
from bridge.sinks.mlflow.artifacts import Files, LocalFiles, RemoteFiles, Sizes, local_folder, write_into
from bridge.sinks.mlflow.failures import InternalError
from bridge.sinks.mlflow.rest import NAME_THE_FILE
from bridge.support.digests import md5_of_stream

_FILES_API = "/api/2.0/mlflow-artifacts/artifacts"
_SECOND_TRY_SECONDS = 0.5
_SLOWEST_BYTES_PER_SECOND = 2 << 20
"""The server is silent while it moves a file to or from its own store."""


def files_of(api: Api, run: RemoteRun) -> Files:
    uri = run.handle.artifact_uri
    parts = urlsplit(uri)
    if parts.scheme == "mlflow-artifacts" and not parts.netloc:
        return _ProxiedFiles(api, parts.path.strip("/"))
    if folder := local_folder(uri):
        return _SharedFiles(uri, folder, api, run.id)
    repository = cache(partial(_repository, uri, api.has_login))
    return RemoteFiles(uri, lambda method, *args: getattr(repository(), method)(*args))


@dataclass
class _FileBody:
    """A request's body that is read from disk, and read again where the request is repeated."""

    path: Path

    def __len__(self) -> int:
        return self.path.stat().st_size

    def __iter__(self) -> Iterator[bytes]:
        with self.path.open("rb") as stream:
            yield from iter(partial(stream.read, 1 << 20), b"")


@dataclass
class _ProxiedFiles:
    """The server stores them itself."""

    api: Api
    top: str

    def upload(self, files: Mapping[str, Content]) -> None:
        list(self.api.concurrently(lambda name: self._put(name, files[name]), files))

    def _put(self, name: str, content: Content) -> None:
        body = _FileBody(content) if isinstance(content, Path) else content
        self._request("PUT", self._url_path(name), data=body, more_seconds=len(body) / _SLOWEST_BYTES_PER_SECOND)

    def sizes(self, folder: str) -> Sizes:
        return _sizes(self._list(folder))

    def folders(self, folder: str) -> list[str]:
        return [posixpath.basename(one["path"]) for one in self._list(folder).get("files", []) if one.get("is_dir")]

    def _list(self, folder: str) -> dict[str, Any]:
        return parsed(self._request("GET", "", params={"path": f"{self.top}/{folder}".rstrip("/")}))

    def save(self, name: str, size: int, target: Path) -> None:
        def write(stream: IO[bytes]) -> bytes:
            with target.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
            return b""

        self._request("GET", self._url_path(name), consume=write, more_seconds=size / _SLOWEST_BYTES_PER_SECOND)

    def fetch(self, name: str) -> bytes:
        return self._request("GET", self._url_path(name))

    def md5(self, name: str, size: int) -> str:
        patience = size / _SLOWEST_BYTES_PER_SECOND
        return self._request("GET", self._url_path(name), consume=_md5_of, more_seconds=patience).decode()

    def _url_path(self, name: str) -> str:
        return f"/{quote(posixpath.join(self.top, name))}"

    def _request(self, method: str, path: str, **options: Any) -> bytes:
        try:
            with contextlib.suppress(InternalError):
                return self.api.request(method, _FILES_API + path, **options)
            time.sleep(_SECOND_TRY_SECONDS)
            return self.api.request(method, _FILES_API + path, **options)
        except (InternalError, TerminalError) as error:
            raise FileStoreError(
                f"the server's artifact store cannot be used ({error}); its log says what it lacks, such as boto3"
            ) from None


@dataclass
class _SharedFiles(LocalFiles):
    """The path is one on the server's machine. Only the server can tell whether it is the same folder here."""

    api: Api
    run_id: str

    def folders(self, folder: str) -> list[str]:
        """Asked only to copy all of a run's files, of which none may be missed."""
        listed = self.api.call("GET", "artifacts/list", run_id=self.run_id, path=folder or None).get("files", [])
        if not all((self.top / entry["path"]).exists() for entry in listed):
            raise FileStoreError(f"the server's own folder {self.top.parents[1]} cannot be read from here")
        return super().folders(folder)

    def upload(self, files: Mapping[str, Content]) -> None:
        folder, name = posixpath.split(next(iter(files)))
        new: list[Path] = []
        with contextlib.suppress(OSError):
            new = write_into(self.top, files)
            if name in _sizes(self.api.call("GET", "artifacts/list", run_id=self.run_id, path=folder or None)):
                return
        for path in new:
            with contextlib.suppress(OSError):  # a folder that holds anything else stays
                path.rmdir() if path.is_dir() else path.unlink()
        raise FileStoreError(
            f"the experiment keeps its files in the server's own folder {self.top.parents[1]}, which cannot be written "
            "from here; start the server with --serve-artifacts and no --default-artifact-root, and name a new "
            "experiment"
        )


def _md5_of(stream: IO[bytes]) -> bytes:
    return md5_of_stream(stream).encode()


def _sizes(listed: dict[str, Any]) -> Sizes:
    files = (entry for entry in listed.get("files", []) if not entry.get("is_dir"))
    return {posixpath.basename(one["path"]): int(one["file_size"]) if "file_size" in one else None for one in files}


def _repository(artifact_uri: str, has_login: bool) -> Any:
    """Not through the client, which from 3.0 also asks the server for logged models, and a 2.x server has none."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    if not has_login and artifact_uri.startswith(("http", "mlflow-artifacts")):
        raise FileStoreError(f"MLflow would send your login to the artifact store; {NAME_THE_FILE}")
    return get_artifact_repository(artifact_uri)
