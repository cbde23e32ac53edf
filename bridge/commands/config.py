"""Reads `runbridge.toml`, and puts what the user gave directly on top of it."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from bridge.commands.options import Command, Options, PathTable
from bridge.errors import UsageError
from bridge.model.redaction import redacted_text
from bridge.parsing.documents import tomllib
from bridge.parsing.files import is_url, upwards
from bridge.parsing.text import decode
from bridge.scan.claims import CONFIG_NAME
from bridge.scan.globs import plain_beginnings
from bridge.scan.walk import resolved
from bridge.support.words import cause_of

_TABLES, _GLOB, _RUN = "path", "glob", "run"


def from_python(command: Command, paths: object, given: Mapping[str, Any], callback: bool = False) -> Options:
    """Without the file's options yet."""
    for name in sorted(given):
        flag = Options.flags().get(name)
        if not flag or command not in flag.only or not (flag.callbacks if callback else flag.python):
            raise TypeError(f"unexpected option {name!r}")
    return Options.parse(command, paths, **given)


def file_for(given: Options) -> tuple[Path | None, tuple[str, ...]]:
    """The options file, or a warning why the one that is there is not obeyed: a folder may be anyone's."""
    if given.config or not os.path.isfile(CONFIG_NAME):
        return given.config and given.config.expanduser().absolute(), ()
    path = Path(CONFIG_NAME).absolute()
    if set(upwards(path.parent.as_posix())).isdisjoint(map(resolved, given.paths)):
        return path, ()
    not_obeyed = f"{path} lies within PATH, so it is not obeyed; if it is yours, add --config {CONFIG_NAME}"
    if given.command == "inspect":
        return None, (not_obeyed,)
    raise UsageError(f"{not_obeyed}. To go on without it, and send what it may exclude, add --config {os.devnull}")


def configured(given: Options, is_a_terminal: bool) -> Options:
    path, warnings = file_for(given)
    options = from_file(path, given, is_a_terminal) if path else given
    names = tuple(filter(None, (given.experiment, given.project)))
    return options.model_copy(update={"warnings": warnings, "spelt_out": names})


def from_file(path: Path, given: Options, is_a_terminal: bool) -> Options:
    document, flags, direct = _load(path), Options.flags(), given.given()
    tables = document.pop(_TABLES, [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UsageError(f"{path}: write each table as [[{_TABLES}]], with two brackets")

    def usable(values: dict[str, Any]) -> dict[str, Any]:
        here = (name for name in values if given.command in flags[name].only and (is_a_terminal or flags[name].python))
        return _but_overruled({name: values[name] for name in here}, direct, given.overruled)

    options = Options.parse(given.command, given.paths).updated(usable(_valid(document, str(path), in_a_table=False)))
    if (
        not given.config
        and "tracking_uri" not in direct
        and _is_another_server(options.tracking_uri, os.environ.get("MLFLOW_TRACKING_URI"))
    ):
        options = options.updated({"without_login": True})
    parts = []
    for number, table in enumerate(tables, 1):
        where = f"{path}, [[{_TABLES}]] number {number}"
        glob, values = table.get(_GLOB), usable(_valid(_without(table, _GLOB, _RUN), where, in_a_table=True))
        if not isinstance(glob, str) or not glob:
            raise UsageError(f'{where}: it needs a `{_GLOB}`, such as {_GLOB} = "vision/*"')
        if (run := table.get(_RUN)) not in (None, "one", "each"):
            raise UsageError(f'{where}: `{_RUN}` is "one" or "each"')
        folder = resolved(path.parent)
        parts.append(PathTable(glob, folder, values, _links(glob, folder, given.paths), run))
    return options.updated(direct).model_copy(update={"config": path, "tables": tuple(parts)})


def _is_another_server(in_the_file: str | None, in_the_environment: str | None) -> bool:
    if not in_the_file or not in_the_environment:
        return False
    ours, theirs = (
        re.sub(r"(?<=//)[^/]*@", "", uri).lower().split("/")[:3] for uri in (in_the_file, in_the_environment)
    )
    return ours != theirs


def _links(glob: str, folder: str, paths: Iterable[Any]) -> tuple[tuple[str, str], ...]:
    written = [path for path, _ in plain_beginnings(glob, folder)]
    written += [os.path.abspath(os.path.expanduser(path)) for path in map(os.fspath, paths) if not is_url(path)]
    return tuple((resolved(path), path) for path in dict.fromkeys(written) if resolved(path) != path)


def _without(values: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in keys}


def _but_overruled(values: dict[str, Any], direct: Mapping[str, Any], overruled: Collection[str]) -> dict[str, Any]:
    kept = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            named = (one.removeprefix(f"{name}.") for one in overruled if one.startswith(f"{name}."))
            kept[name] = _without(value, *direct.get(name, ()), *named)
        elif Options.flags()[name].adds_up or not (name in direct or name in overruled):
            kept[name] = value
    return kept


def _load(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(decode(path.read_bytes()))
    except OSError as error:
        raise UsageError(f"{path}: cannot be read ({cause_of(error)})") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: not valid TOML ({error})") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{path}: not valid TOML (a value is too long, or nested too deeply)") from None


def _valid(values: Mapping[str, Any], where: str, in_a_table: bool) -> dict[str, Any]:
    flags = Options.flags()
    for name, value in values.items():
        if name not in flags or flags[name].help is None:
            raise UsageError(f"{where}: unknown key `{name}`{_suggestion(name)}")
        if not flags[name].in_files:
            raise UsageError(f"{where}: `{name}` cannot be set in a file; give {Options.spelled(name)}")
        if in_a_table and not flags[name].by_path:
            raise UsageError(f"{where}: `{name}` is one for the whole tree; put it above the first table")
        try:
            Options.parse("sync", ".", **{name: value})
        except UsageError as error:
            cause = str(error).removeprefix(Options.spelled(name))
            raise UsageError(redacted_text(f"{where}: `{name}`{cause}")) from None
    return Options.parse("sync", ".", **values).given()


def _suggestion(wrong: str) -> str:
    offered = [name for name, flag in Options.flags().items() if flag.in_files]
    names = {name: name for name in (*offered, _TABLES, _GLOB, _RUN)} | {
        Options.spelled(name)[2:]: name for name in offered
    }
    close = get_close_matches(wrong.lower().lstrip("-"), names, n=1)
    if close and names[close[0]] != wrong:
        return f"; did you mean `{names[close[0]]}`?"
    return f"; it belongs in a [[{_TABLES}]] table" if wrong in (_GLOB, _RUN) else "; docs/commands.md lists the keys"
