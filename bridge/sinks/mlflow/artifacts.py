"""A run's files, wherever its experiment keeps them."""

from __future__ import annotations

import contextlib
import os
import posixpath
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Protocol
from urllib.parse import urlsplit

from bridge.errors import FileStoreError, RateLimitedError
from bridge.model.attachment import Content
from bridge.model.redaction import redacted_text
from bridge.sinks.mlflow.failures import brief, missing_package, translated
from bridge.support.digests import md5_of_stream, short

Sizes = dict[str, int | None]
"""Of the files in one folder, by name."""

_NO_CREDENTIALS = ("NoCredentialsError", "DefaultCredentialsError")


@contextlib.contextmanager
def _store_errors(artifact_uri: str) -> Iterator[None]:
    """Each storage library has errors of its own, and has retried by itself."""
    store = f"the artifact store {redacted_text(artifact_uri.rsplit('/', 2)[0])}"
    try:
        with translated():
            yield
    except (FileStoreError, RateLimitedError):
        raise
    except ImportError as error:
        raise FileStoreError(missing_package(error, store)) from None
    except Exception as error:
        hint = "; give this machine credentials for it" if type(error).__name__ in _NO_CREDENTIALS else ""
        raise FileStoreError(f"{store} cannot be used ({redacted_text(brief(error))}){hint}") from None


def local_folder(artifact_uri: str) -> Path | None:
    uri = urlsplit(artifact_uri)
    if uri.scheme == "file" and not uri.netloc:
        from urllib.request import url2pathname  # slow to import

        return Path(url2pathname(uri.path))
    return None if uri.scheme else Path(artifact_uri)


def write_into(folder: Path, files: Mapping[str, Content], copy: Callable[..., Any] = shutil.copyfile) -> list[Path]:
    """Returns the files and folders that were not there before, the innermost first."""
    new = {path for name in files for path in (folder / name, *(folder / name).parents) if not path.exists()}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        # A kill must not leave half of a file. The draft's name is fixed, so that the next attempt clears it away.
        draft = (folder / name).with_name(f".runbridge-{short(name)}.part")
        try:
            copy(content, draft) if isinstance(content, Path) else draft.write_bytes(content)
            draft.replace(folder / name)
        finally:
            draft.unlink(missing_ok=True)
    return sorted(new, reverse=True)


class Files(Protocol):
    """One run's artifacts. Each method raises FileStoreError where their store is unusable."""

    def upload(self, files: Mapping[str, Content]) -> None: ...

    def sizes(self, folder: str) -> Sizes: ...

    def folders(self, folder: str) -> list[str]:
        """The names of those directly in it."""

    def fetch(self, name: str) -> bytes:
        """The file must exist."""

    def save(self, name: str, size: int, target: Path) -> None:
        """Like `fetch`, for a file of any `size`."""

    def md5(self, name: str, size: int) -> str:
        """Like `fetch`, for a file of any `size`."""


@dataclass
class LocalFiles:
    uri: str
    top: Path

    def upload(self, files: Mapping[str, Content]) -> None:
        with _store_errors(self.uri):
            write_into(self.top, files)

    def sizes(self, folder: str) -> Sizes:
        absent = contextlib.suppress(FileNotFoundError, NotADirectoryError)
        with _store_errors(self.uri), absent, os.scandir(self.top / folder) as entries:
            return {entry.name: entry.stat().st_size for entry in entries if entry.is_file()}
        return {}

    def folders(self, folder: str) -> list[str]:
        absent = contextlib.suppress(FileNotFoundError, NotADirectoryError)
        with _store_errors(self.uri), absent, os.scandir(self.top / folder) as entries:
            return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
        return []

    def save(self, name: str, size: int, target: Path) -> None:
        with _store_errors(self.uri):
            shutil.copyfile(self.top / name, target)

    def fetch(self, name: str) -> bytes:
        with _store_errors(self.uri):
            return (self.top / name).read_bytes()

    def md5(self, name: str, size: int) -> str:
        with _store_errors(self.uri), open(self.top / name, "rb") as stream:
            return md5_of_stream(stream)


@dataclass
class RemoteFiles:
    uri: str
    call: Callable[..., Any]
    """Calls a method by name, on MLflow's client or on an artifact repository. Both have the same ones."""

    def upload(self, files: Mapping[str, Content]) -> None:
        with _store_errors(self.uri), tempfile.TemporaryDirectory(prefix="runbridge-") as scratch:
            write_into(Path(scratch), files, os.symlink)
            for name in files:
                self.call("log_artifact", str(Path(scratch, name)), posixpath.dirname(name) or None)

    def sizes(self, folder: str) -> Sizes:
        with _store_errors(self.uri):
            entries = self.call("list_artifacts", folder or None)
            return {posixpath.basename(entry.path): entry.file_size for entry in entries if not entry.is_dir}

    def folders(self, folder: str) -> list[str]:
        with _store_errors(self.uri):
            return [posixpath.basename(one.path) for one in self.call("list_artifacts", folder or None) if one.is_dir]

    def save(self, name: str, size: int, target: Path) -> None:
        with self._downloaded(name) as stream, target.open("wb") as copy:
            shutil.copyfileobj(stream, copy)

    def fetch(self, name: str) -> bytes:
        with self._downloaded(name) as stream:
            return stream.read()

    def md5(self, name: str, size: int) -> str:
        with self._downloaded(name) as stream:
            return md5_of_stream(stream)

    @contextlib.contextmanager
    def _downloaded(self, name: str) -> Iterator[IO[bytes]]:
        with (
            _store_errors(self.uri),
            tempfile.TemporaryDirectory(prefix="runbridge-") as scratch,
            open(self.call("download_artifacts", name, scratch), "rb") as stream,
        ):
            yield stream
