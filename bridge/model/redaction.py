"""Removes secrets from a run, once, before anything is printed, cached or sent."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

from bridge.model.ending import MESSAGE_CHARS, MESSAGE_TAG
from bridge.model.run import Param, Run
from bridge.model.series import Series

MASK = "[redacted]"

_SECRET_WORDS = {"password", "passwd", "passphrase", "pwd", "secret", "secrets", "credential", "credentials"}
_SECRET_WORDS |= {"apikey", "authorization", "cookie", "webhook", "authtoken", "accesstoken"}
# A `key` is a secret only after one of these words.
_KEY_KINDS = {"api", "access", "private", "auth", "license", "account", "signing", "encryption", "subscription", "app"}
_KEY_KINDS |= {"wandb", "openai", "anthropic", "comet", "hf", "aws", "ssh", "client", "master", "service"}
# A `token` is a secret unless one of these words goes with it.
_VOCABULARY = {"eos", "bos", "pad", "unk", "sep", "cls", "mask", "start", "end", "stop", "image", "video", "audio"}
_VOCABULARY |= {"special", "eot", "eod", "sos", "blank", "placeholder", "per", "class", "prefix", "suffix", "delimiter"}
_SHORT_SECRET_NAME = re.compile(r"((db|smtp|redis|proxy|user|admin)_)?pass|([a-z]+_)?(pat|auth)")
_SPECIAL_TOKEN = re.compile(r"<[^<>]{1,30}>|\[[A-Z_]{1,20}\]")

_SECRET_SHAPES = re.compile(
    r"(?<![A-Za-z0-9])(hf_[A-Za-z0-9]{20,}|api_org_\w{20,}|sk-[\w-]{20,}|[sr]k_(live|test)_\w{16,}|gh[pousr]_\w{20,}"
    r"|github_pat_\w{20,}|glpat-[\w-]{16,}|xox[abeprs]-[\w-]{10,}|(AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}"
    r"|ya29\.[\w.-]{20,}|dapi[0-9a-f]{32}|wandb_v1_\w{20,}|local-[0-9a-f]{40}|nvapi-[\w-]{20,}"
    r"|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*)"
    r"|-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----[^-]*(-----END [A-Z ]{0,30}-----)?"
    r"|(?:(?<=Bearer )|(?<=: Basic )|(?<=: Token ))[\w.~+/=-]{8,}"
    r"|(?<=hooks\.slack\.com/services/)[\w/]+|(?<=/api/webhooks/)[\w/-]+"
    r"|(?<=[?&]sig=)[^&\s]+|(?<=Signature=)[^&\s]+"
)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,200}:)[^/\s]{1,500}(?=@)")
_URL_TOKEN = re.compile(r"(https?://)(?:[^/\s:@]{1,500}(?=(:|:x-oauth-basic)?@)|[^/\s:@]{20,500}(?=:[^/\s]{0,500}@))")
_PLAIN_WORD = re.compile(r"([a-z]{1,15}|[A-Z]{1,6})?([A-Z][a-z]{2,14}){0,4}(\d{1,14}[a-z]{0,2})?")
# `--hub_token X`, `api_key=X` and `"password": "X"` inside a saved command line, a URL or a repr.
_ASSIGNED_NAME = re.compile(r"""(?<![\w.-])(?:--([\w.-]{3,80})(?:\s+|=)|([\w.-]{3,80})["']?\s*[=:]\s*)""")
_ASSIGNED_VALUE = re.compile(r""""[^"]*"|'[^']*'|[^\s,;&)}\]"']+""")
# Hydra names a job's folder after its overrides: `lr=0.1,api_key=X`.
_SETTING_IN_PATH = re.compile(r"(?<![\w.-])([\w.-]{3,80})=([^/,;&\s]+)")
_NOT_A_VALUE = re.compile(r"None|null|[Tt]rue|[Ff]alse|--.*|\[redacted|''|\"\"")
_ERROR_MESSAGE = re.compile(r"(?:(?<=Error: )|(?<=Exception: )|(?<= credentials: ))[A-Za-z][a-z]* [a-z]+ ")
_UNSENDABLE = re.compile("[\0\ud800-\udfff]")


@lru_cache(maxsize=8192)
def is_secret_name(key: str, as_released: bool = False) -> bool:
    """Judges the parts of a dotted key from the last to the first."""
    if not as_released:
        key = key.removesuffix(".value")
    for position, segment in enumerate(reversed(key.split("."))):
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", segment).lower()) or [""]
        is_last, is_a_place = position == 0, words[-1] in ("path", "file", "dir")
        if _SECRET_WORDS.intersection(words) and not is_a_place:
            return True
        if words[-1] == "token" and not _VOCABULARY.intersection(words):
            is_the_token = is_last or key.rpartition(".")[2].isdigit()  # `token.0` is an element of a list
            if is_the_token or as_released:
                return is_the_token
        kinds = {first for first, second in pairwise(words) if second in ("key", "keys")}
        if kinds & _KEY_KINDS or (is_last and _SHORT_SECRET_NAME.fullmatch("_".join(words))):
            return not is_a_place
    return False


def _only_looks_like_a_key(found: re.Match[str], in_name: bool) -> bool:
    """The folder `sk-learn-baseline-experiment-01` starts like a key, but a key is random."""
    start, *pieces = re.split("[-_]", found[0])
    words = {word.lower() for word in re.findall("[A-Za-z]{3,}", " ".join(pieces))}
    is_wordy = len(words) > 1 and all(map(_PLAIN_WORD.fullmatch, pieces))
    names_a_secret = words & {*_SECRET_WORDS, "key", "token"}
    is_a_name = in_name or found.string[: found.start()].endswith("/")
    return start == "sk" and is_wordy and is_a_name and not names_a_secret


def without_password(url: str) -> str:
    return _URL_PASSWORD.sub(rf"\1{MASK}", url)


@lru_cache(maxsize=8192)
def _masked_by_shape(text: str, as_released: bool, in_name: bool = True) -> str:
    """Masks what looks like a secret, whatever it is called, and replaces characters that a tracker cannot store."""
    text = _UNSENDABLE.sub("\ufffd", text)
    if as_released:
        return without_password(_SECRET_SHAPES.sub(MASK, text))
    text = _SECRET_SHAPES.sub(lambda found: found[0] if _only_looks_like_a_key(found, in_name) else MASK, text)
    return without_password(_URL_TOKEN.sub(rf"\1{MASK}", text))


def is_secret(key: str, value: Any, as_released: bool = False) -> bool:
    if isinstance(value, str):
        return bool(value) and is_secret_name(key, as_released) and not _SPECIAL_TOKEN.fullmatch(value)
    # A number is a secret only as a password: `max_token` and `use_auth_token` are settings.
    return type(value) is int and bool(re.search(r"pass(word|wd)$", key, re.IGNORECASE))


def _without_secret_value(setting: re.Match[str]) -> str:
    name, value = setting.groups()
    return f"{name}={MASK}" if is_secret_name(name) and not _NOT_A_VALUE.fullmatch(value) else setting[0]


def _telling_name(key: str, params: Mapping[str, Param]) -> str:
    """The name to judge a param by: its key, or `API_KEY` for the value in `{name: API_KEY, value: ...}`."""
    name = params.get(f"{key.removesuffix('value')}name") if key.endswith(".value") else None
    return name if isinstance(name, str) else key


def secret_values(params: Mapping[str, Param], as_released: bool = False) -> set[str]:
    return {
        str(one)
        for key, value in params.items()
        for one in (value if isinstance(value, list) else [value])
        if is_secret(_telling_name(key, params), one, as_released)
    }


def non_finite_text(value: float) -> str:
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


class Redactor:
    """Knows the values that are secrets by their name in `params`, and removes them wherever else they stand."""

    def __init__(
        self, params: Mapping[str, Param] | None = None, as_released: bool = False, known: Iterable[str] = ()
    ) -> None:
        """With `as_released` it follows the rules of release 1, as run ids must. Mind that when you change a rule."""
        self._as_released = as_released
        found = secret_values(params or {}, as_released).union(known)
        self._known = sorted((secret for secret in found if len(secret) >= 8), key=len, reverse=True)

    def knowing(self, more: Iterable[str]) -> Redactor:
        return type(self)(as_released=self._as_released, known=[*self._known, *more])

    def without_known(self, text: str) -> str:
        """Without the secrets that are known from `params` or by their shape."""
        for secret in self._known:
            text = text.replace(secret, MASK)
        # Skips the cache, as such texts are long and seldom repeat.
        return _masked_by_shape.__wrapped__(text, self._as_released, in_name=False)

    def text(self, text: str) -> str:
        """Also masks the value that is assigned to a secret's name, as in `api_key=X`."""
        text = self.without_known(text)
        pieces, done = [], 0
        for name in _ASSIGNED_NAME.finditer(text):
            is_secret_setting = name.start() >= done and is_secret_name(name[1] or name[2], self._as_released)
            value = _ASSIGNED_VALUE.match(text, name.end()) if is_secret_setting else None
            # "NoCredentialsError: Unable to locate credentials" assigns nothing.
            is_prose = value and not self._as_released and _ERROR_MESSAGE.match(text, name.end())
            if value and not is_prose and not _NOT_A_VALUE.fullmatch(value[0]):
                pieces += [text[done : value.start()], MASK]
                done = value.end()
        return "".join([*pieces, text[done:]])

    def key(self, key: str) -> str:
        """Unlike `text`, it looks for no assignments: in `loss_per_token:mean`, `mean` is no secret."""
        has_known_secret = any(secret in key for secret in self._known)
        return self.text(key) if has_known_secret else _masked_by_shape(key, self._as_released)

    def path(self, path: str) -> str:
        """Keeps every `/`, so that the folder can be found again with a wildcard for each mask."""
        for secret in self._known:
            path = path.replace(secret, re.sub("[^/]+", MASK, secret))
        return _SETTING_IN_PATH.sub(_without_secret_value, _masked_by_shape(path, self._as_released))

    def keys(self, keys: Iterable[str]) -> dict[str, str]:
        """The redacted name for each key. Two keys that differ only in a secret get different names."""
        names = {key: self.key(key) for key in keys}
        if self._as_released:
            return names
        used = {key for key, name in names.items() if key == name}
        for key in sorted(names.keys() - used):
            while names[key] in used:
                names[key] += "_"
            used.add(names[key])
        return names

    def params(self, params: Mapping[str, Param]) -> dict[str, Param]:
        return {name: self._value(_telling_name(key, params), params[key]) for key, name in self.keys(params).items()}

    def _value(self, key: str, value: Param) -> Param:
        if isinstance(value, list):
            # In a saved argv, a flag names the word after it.
            flags = (one if isinstance(one, str) and re.fullmatch(r"--[\w.-]+", one) else key for one in value)
            return [self._value(name, one) for name, one in zip([key, *flags], value, strict=False)]
        if is_secret(key, value, self._as_released):
            return MASK
        if isinstance(value, float) and not math.isfinite(value):
            return non_finite_text(value)
        return self.text(value) if isinstance(value, str) else value

    def row(self, table: str, columns: Sequence[str], cells: Sequence[Param]) -> list[Param]:
        """A cell may be named by its column, by the cell before it, or by the table if it is the only one."""
        before = [table if len(cells) == 1 else "", *(str(cell).strip(" *`") for cell in cells)]
        names = (name if re.fullmatch(r"[\w./-]{3,80}", name) else "" for name in before)
        return [
            self._value(name, self._value(column, cell))
            for name, column, cell in zip(names, columns, cells, strict=False)
        ]

    def history(self, history: Mapping[str, Series]) -> dict[str, Series]:
        names = self.keys(history).items()
        return {name: history[key].but(key=name, chart_key=self.key(history[key].chart_key)) for key, name in names}


redacted_text, redacted_path = Redactor().text, Redactor().path


def redacted_params(params: Mapping[str, Param]) -> dict[str, Param]:
    return Redactor(params).params(params)


def redact(run: Run, redactor: Redactor | None = None) -> Run:
    redactor = redactor or Redactor(run.params)
    run.params, run.tags, run.logged_under = map(redactor.params, (run.params, run.tags, run.logged_under))
    if MESSAGE_TAG in run.tags:
        # It is cut after redaction, as a secret that is cut in two would not be recognised.
        run.tags[MESSAGE_TAG] = str(run.tags[MESSAGE_TAG])[:MESSAGE_CHARS]
    run.metrics, run.abandoned, run.misread = map(redactor.history, (run.metrics, run.abandoned, run.misread))
    for former in run.former:
        former.metrics, former.abandoned = map(redactor.history, (former.metrics, former.abandoned))
    run.trial = run.trial and redactor.text(run.trial)
    run.name = redactor.text(f"/{run.name}")[1:]  # with the slash, it is judged as a folder's name
    run.path = redactor.path(run.path)
    run.best_checkpoint = run.best_checkpoint and redactor.path(run.best_checkpoint)
    run.group = run.group and replace(run.group, name=redactor.path(run.group.name))
    run.error, run.checkpoint = (text and redactor.text(text) for text in (run.error, run.checkpoint))
    for messages in (run.warnings, run.half_written, run.notes):
        messages[:] = map(redactor.text, messages)
    run.files = {redactor.path(path): redactor.text(gave) for path, gave in run.files.items()}
    for array in run.sharding.arrays if run.sharding else ():
        array.name = redactor.key(array.name)
    return run
