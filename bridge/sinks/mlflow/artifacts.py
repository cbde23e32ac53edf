"""A run's files, wherever its experiment keeps them."""

from __future__ import annotations

import contextlib
import os
import posixpath
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from bridge.errors import FileStoreError, RateLimitedError
from bridge.model.redaction import redacted_text
from bridge.sinks.mlflow.failures import brief, missing_package, translated

Sizes = dict[str, int | None]
"""Of the files in one folder, by name."""

_NO_CREDENTIALS = ("NoCredentialsError", "DefaultCredentialsError")


@contextlib.contextmanager
def store_errors(artifact_uri: str) -> Iterator[None]:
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
        return Path(url2pathname(uri.path))
    return None if uri.scheme else Path(artifact_uri)


def write_into(folder: Path, files: Mapping[str, bytes]) -> list[Path]:
    """Returns the files and folders that were not there before, the innermost first."""
    new = {path for name in files for path in (folder / name, *(folder / name).parents) if not path.exists()}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return sorted(new, reverse=True)


def remove(paths: list[Path]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):  # a folder that holds anything else stays
            path.rmdir() if path.is_dir() else path.unlink()


def upload_with(log_artifact: Callable[[str, str | None], None], files: Mapping[str, bytes]) -> None:
    with tempfile.TemporaryDirectory(prefix="runbridge-") as folder:
        write_into(Path(folder), files)
        for name in files:
            log_artifact(str(Path(folder, name)), posixpath.dirname(name) or None)


def download_with(download: Callable[[str, str], str], name: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="runbridge-") as folder:
        return Path(download(name, folder)).read_bytes()


def sizes_in(folder: Path) -> Sizes:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        return {entry.name: entry.stat().st_size for entry in entries if entry.is_file()}
    return {}


def sizes_listed(entries: Iterable[Any]) -> Sizes:
    return {posixpath.basename(entry.path): entry.file_size for entry in entries if not entry.is_dir}
