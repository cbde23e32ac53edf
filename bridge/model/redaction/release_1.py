"""How release 1 masked secrets. FROZEN: run ids and locations derive from its results. Nothing is sent through it."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise

from bridge.model.redaction.judging import MASK
from bridge.model.run import Param
from bridge.support.words import non_finite_text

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
# `--hub_token X`, `api_key=X` and `"password": "X"` inside a saved command line, a URL or a repr.
_ASSIGNED_NAME = re.compile(r"""(?<![\w.-])(?:--([\w.-]{3,80})(?:\s+|=)|([\w.-]{3,80})["']?\s*[=:]\s*)""")
_ASSIGNED_VALUE = re.compile(r""""[^"]*"|'[^']*'|[^\s,;&)}\]"']+""")
_NOT_A_VALUE = re.compile(r"None|null|[Tt]rue|[Ff]alse|--.*|\[redacted|''|\"\"")
_UNSENDABLE = re.compile("[\0\ud800-\udfff]")


def without_password(url: str) -> str:
    return _URL_PASSWORD.sub(rf"\1{MASK}", url)


@lru_cache(maxsize=8192)
def _is_secret_name(key: str) -> bool:
    for position, segment in enumerate(reversed(key.split("."))):
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", segment).lower()) or [""]
        is_last, is_a_place = position == 0, words[-1] in ("path", "file", "dir")
        if _SECRET_WORDS.intersection(words) and not is_a_place:
            return True
        if words[-1] == "token" and not _VOCABULARY.intersection(words):
            return is_last or key.rpartition(".")[2].isdigit()
        kinds = {first for first, second in pairwise(words) if second in ("key", "keys")}
        if kinds & _KEY_KINDS or (is_last and _SHORT_SECRET_NAME.fullmatch("_".join(words))):
            return not is_a_place
    return False


@lru_cache(maxsize=8192)
def _masked_by_shape(text: str) -> str:
    return without_password(_SECRET_SHAPES.sub(MASK, _UNSENDABLE.sub("\ufffd", text)))


def _is_secret(key: str, value: Param) -> bool:
    if isinstance(value, str):
        return bool(value) and _is_secret_name(key) and not _SPECIAL_TOKEN.fullmatch(value)
    return type(value) is int and bool(re.search(r"pass(word|wd)$", key, re.IGNORECASE))


def _telling_name(key: str, params: Mapping[str, Param]) -> str:
    name = params.get(f"{key.removesuffix('value')}name") if key.endswith(".value") else None
    return name if isinstance(name, str) else key


class ReleasedMasks:
    def __init__(self, params: Mapping[str, Param]) -> None:
        found = {
            str(one)
            for key, value in params.items()
            for one in (value if isinstance(value, list) else [value])
            if _is_secret(_telling_name(key, params), one)
        }
        self._known = sorted((secret for secret in found if len(secret) >= 8), key=len, reverse=True)

    def key(self, key: str) -> str:
        return self._text(key) if any(secret in key for secret in self._known) else _masked_by_shape(key)

    def params(self, params: Mapping[str, Param]) -> dict[str, Param]:
        return {self.key(key): self._value(_telling_name(key, params), value) for key, value in params.items()}

    def _text(self, text: str) -> str:
        for secret in self._known:
            text = text.replace(secret, MASK)
        text, pieces, done = _masked_by_shape.__wrapped__(text), [], 0
        for name in _ASSIGNED_NAME.finditer(text):
            is_secret_setting = name.start() >= done and _is_secret_name(name[1] or name[2])
            value = _ASSIGNED_VALUE.match(text, name.end()) if is_secret_setting else None
            if value and not _NOT_A_VALUE.fullmatch(value[0]):
                pieces += [text[done : value.start()], MASK]
                done = value.end()
        return "".join([*pieces, text[done:]])

    def _value(self, key: str, value: Param) -> Param:
        if isinstance(value, list):
            flags = (one if isinstance(one, str) and re.fullmatch(r"--[\w.-]+", one) else key for one in value)
            return [self._value(name, one) for name, one in zip([key, *flags], value, strict=False)]
        if _is_secret(key, value):
            return MASK
        if isinstance(value, float) and not math.isfinite(value):
            return non_finite_text(value)
        return self._text(value) if isinstance(value, str) else value
