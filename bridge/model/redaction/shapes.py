"""Finds in a text what is secret or personal by its shape alone, whatever it is called."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from bridge.model.redaction.judging import Certainty, Kind, certainty_of, is_placeholder, is_plain, is_random, kind_of


class Finding(NamedTuple):
    start: int
    end: int
    certainty: Certainty


# How each kind of key begins, and how it goes on.
_ISSUED = {
    "hf_": r"[A-Za-z0-9]{20,}",
    "sk-|nvapi-": r"[\w-]{20,}",
    "api_org_|gh[pousr]_|github_pat_|wandb_v1_": r"\w{20,}",
    "sk_live_|sk_test_|rk_live_|rk_test_": r"\w{16,}",
    "glpat-": r"[\w-]{16,}",
    "xox[abeprs]-": r"[\w-]{10,}",
    "AKIA|ASIA": r"[A-Z0-9]{16}",
    "AIza": r"[\w-]{30,45}(?![\w+/-])",
    r"ya29\.": r"[\w.-]{20,}",
    "dapi": r"[0-9a-f]{32}",
    "local-": r"[0-9a-f]{40}",
    "eyJ": r"[\w-]{8,2000}\.eyJ[\w-]{8,}\.[\w-]*",
}
_START_OF_A_KEY = re.compile("|".join(_ISSUED))
_ISSUED_KEY = re.compile(
    "(?<![A-Za-z0-9])(?:" + "|".join(f"(?:{start}){rest}" for start, rest in _ISSUED.items()) + ")", re.ASCII
)
_WORD_OF_A_NAME = re.compile(r"([a-z]{1,15}|[A-Z]{1,6})?([A-Z][a-z]{2,14}){0,6}[A-Z]{0,3}(\d{1,14}[a-z]{0,2})?")
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:(?!-----BEGIN)[\s\S]){0,65536}?-----END [A-Z0-9 ]{0,40}-----"
    r"|(?:[\s\S]{0,200}?[A-Za-z0-9+/=]{20,}(?![^\s\\\"']))+)"  # or cut short: the lines that end in base64
)
_IN_A_URL = r"""[^/\s"'<>]"""
_USER = r"""[^/\s"'<>:@]"""
# Each has a text that it needs, for a quick look, and the secret as its group.
_BY_PLACE = [
    (cue, re.compile(pattern), kind)
    for cue, pattern, kind in (
        ("://", rf"://{_USER}{{0,200}}:({_IN_A_URL}{{1,500}})@", Kind.PASSWORD),
        ("://", rf"https?://({_USER}{{1,500}})(?::|:x-oauth-basic)?@", Kind.CREDENTIAL),
        ("://", rf"https?://({_USER}{{20,500}}):{_IN_A_URL}{{0,500}}@", Kind.CREDENTIAL),
        ("Bearer ", r"Bearer ([\w.~+/=-]{8,})", Kind.TOKEN),
        (": Basic ", r": Basic ([\w+/=]{8,})", Kind.TOKEN),
        (": Token ", r": Token ([\w.~+/=-]{8,})", Kind.TOKEN),
        ("hooks.slack", r"hooks\.slack\.com/services/([\w/]+)", Kind.CREDENTIAL),
        ("/webhooks/", r"/api/webhooks/([\w/-]+)", Kind.CREDENTIAL),
        ("sig=", r"""[?&]sig=([^&\s"'\\]+)""", Kind.CREDENTIAL),
        ("Signature=", r"""Signature=([^&\s"'\\]+)""", Kind.CREDENTIAL),
        ("curl ", r"""curl [^\n]{0,500}?(?<= )(?:-u ?|--user[ =])["']?[^\s:]{1,200}:([^\s"']+)""", Kind.PASSWORD),
        (" -p", r"""(?:(?:login|sshpass)(?: \S+){0,6}? -p |mysql\w*(?: \S+){0,8}? -p)["']?([^\s"']+)""", Kind.PASSWORD),
    )
]


def by_shape(text: str) -> Iterator[Finding]:
    yield from _issued_keys(text)
    for found in _PRIVATE_KEY.finditer(text):
        if re.search(r"[A-Za-z0-9+/]{20}", found[0]):  # code that handles keys has the two lines alone
            yield Finding(*found.span(), Certainty.SURE)
    for cue, pattern, kind in _BY_PLACE:
        for found in pattern.finditer(text) if cue in text else ():
            if certainty := certainty_of(kind, found[1]):
                is_an_example = is_plain(found[1]) and kind_of(found[1])  # as in `user:password@host`
                yield Finding(*found.span(1), Certainty.MAYBE if is_an_example else certainty)


def _issued_keys(text: str) -> Iterator[Finding]:
    """Looking for their beginnings first is several times as quick."""
    at = 0
    while start := _START_OF_A_KEY.search(text, at):
        found = _ISSUED_KEY.match(text, start.start())
        at = found.end() if found else start.start() + 1
        if found and (certainty := _certainty_of_key(found[0], is_in_a_path=text.endswith("/", 0, found.start()))):
            yield Finding(found.start(), found.end(), certainty)


def _certainty_of_key(key: str, is_in_a_path: bool) -> Certainty:
    """The folder `sk-learn-baseline-experiment-01` and the class `hf_AutoModelForCausalLM` only begin like keys."""
    if is_placeholder(key):
        return Certainty.NO
    start, *pieces = re.split("[-_]", key)
    is_wordy = pieces and all(map(_WORD_OF_A_NAME.fullmatch, pieces)) and not is_random(key)
    if not is_wordy or any(map(kind_of, pieces)):
        return Certainty.SURE
    has_several_words = len({word.lower() for word in re.findall("[A-Za-z]{3,}", " ".join(pieces))}) > 1
    return Certainty.NO if start == "sk" and is_in_a_path and has_several_words else Certainty.MAYBE


# `git@host.org:repo` and `user:password@host.org` are no addresses, and `model@best.ckpt` is a file.
_EMAIL = re.compile(
    r"(?<![\w.+\]-])(?<!://)(?!git@)[\w.+-]{1,64}@(?:[A-Za-z0-9-]{1,63}\.){1,8}"
    r"(?!(?:pth?|ckpt|bin|safetensors|png|jpe?g|json|csv|txt|ya?ml|py|log|npy|npz|pkl|wav)\b)[a-z]{2,24}(?![\w-]|:\w)"
)
_GPU_SERIAL = re.compile(r"\b(?:GPU|MIG)-[0-9a-f]{8}(?:-[0-9a-f]{4,12})*")


def personal_data(text: str) -> Iterator[Finding]:
    """E-mail addresses and GPUs' serial numbers."""
    for found in (*(_EMAIL.finditer(text) if "@" in text else ()), *_GPU_SERIAL.finditer(text)):
        yield Finding(found.start(), found.end(), Certainty.MAYBE)
