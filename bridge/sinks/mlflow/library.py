"""The installed MLflow: whether it will do, and what has been tested with it."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.util import find_spec

from bridge.errors import TerminalError
from bridge.support.versions import installed, minor

TESTED_REVISIONS = {
    "acf3f17fdcc7": ("2.9", "2.10", "2.11", "2.12"),
    "5b0e9adcef9c": ("2.13", "2.14"),
    "4465047574b1": ("2.15", "2.16"),
    "f5a4f2784254": ("2.17",),
    "0584bdc529eb": ("2.18", "2.19", "2.20", "2.21", "2.22"),
    "bda7b8c39065": ("3.0", "3.1"),
    "770bee3ae1dd": ("3.2",),
    "1a0cddfcaa16": ("3.3",),
    "71994744cf8e": ("3.4",),
    "bf29a5ff90ea": ("3.5", "3.6", "3.7"),
    "1bd49d398cd23": ("3.8",),
    "d3e4f5a6b7c8": ("3.9",),
    "1b5f0d9ad7c1": ("3.10",),
    "c3d6457b6d8a": ("3.11",),
    "7d34483879f0": ("3.12",),
    "da6fb0208061": ("3.13",),
    "b7e4c1a90f23": ("3.14",),
    "6f8d9c3b2a1e": ("3.15",),
    "b7e2c1a4d9f3": ("3.16",),
    "dc11669786a5": ("3.17",),
    "f4a9b2c7d1e6": ("3.18",),
    "a8f7c2d654e9": ("3.19",),
}
"""A database's schema revision, and the releases that make it. `python -m tests.versions` tests each."""
RELEASES = [release for releases in TESTED_REVISIONS.values() for release in releases]

_patching = threading.Lock()


@cache
def version() -> str:
    found = installed("mlflow-skinny") or installed("mlflow")
    if found is None or minor(found) < minor(RELEASES[0]):
        has = f"{found} is installed" if found else "it is not installed"
        raise TerminalError(f"this needs MLflow {RELEASES[0]} or later, and {has}")
    return found


def check_importable() -> None:
    """Up to 2.15, MLflow needs `pkg_resources` without saying so, and setuptools has dropped that."""
    if minor(version()) >= (2, 16) or find_spec("pkg_resources"):
        return
    try:
        import_module("mlflow")
    except ModuleNotFoundError as error:
        if error.name != "pkg_resources":
            raise
        raise TerminalError(
            f"MLflow {version()} needs pkg_resources: pip install 'setuptools<80', or upgrade MLflow"
        ) from None


def is_tested() -> bool:
    """Whether its private parts are known to be as runbridge uses them."""
    return minor(version()) <= minor(RELEASES[-1])


def allows_colons() -> bool:
    return minor(version()) >= (2, 16)


def has_logged_models() -> bool:
    return minor(version()) >= (3, 0)


def overlay_warning() -> str | None:
    """Up to 2.14, `mlflow` does not require `mlflow-skinny`, so an installer may write one over the other."""
    full, skinny = installed("mlflow"), installed("mlflow-skinny")
    if not full or not skinny or full == skinny:
        return None
    return (
        f"mlflow {full} and mlflow-skinny {skinny} share their files, which can break your own logging. "
        f"To mend that: pip uninstall -y mlflow mlflow-skinny && pip install mlflow=={full} mlflow-skinny=={full}"
    )


def quieten() -> None:
    """It logs each migration, and the traceback of each error that it raises anyway."""
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)


def fit_to_sqlalchemy() -> None:
    """Up to 3.8, MLflow imports a pool that it does not use, and that SQLAlchemy 2.1 has dropped."""
    if minor(version()) < (3, 9):
        from sqlalchemy import pool

        vars(pool).setdefault("FallbackAsyncAdaptedQueuePool", pool.AsyncAdaptedQueuePool)


@contextlib.contextmanager
def without_mlruns() -> Iterator[None]:
    """Up to 3.8, opening a database makes `./mlruns`, and MLflow's own file store fails on finding that empty.

    Removing it afterwards would not do: the current directory may be read-only, or a training's that logs meanwhile.
    """
    if minor(version()) >= (3, 9):
        yield
        return
    from mlflow.store.tracking import sqlalchemy_store

    names = vars(sqlalchemy_store)
    with _patching:
        mkdir, names["mkdir"] = names["mkdir"], lambda _: None
        try:
            yield
        finally:
            names["mkdir"] = mkdir
