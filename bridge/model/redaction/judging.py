"""Whether a value is a secret, by its name and by its looks, and whether a file holds credentials, by its name."""

from __future__ import annotations

import posixpath
import re
from enum import IntEnum
from functools import lru_cache
from itertools import pairwise

MASK = "[redacted]"


class Kind(IntEnum):
    """What a name says of its value. The stronger the name, the less the value has to look like a secret."""

    NONE = 0
    KEY = 1
    """Mostly the key of a table, so only a random value counts."""
    TOKEN = 2
    """Often a word of a vocabulary, so plain words do not count."""
    CREDENTIAL = 3
    """Any text counts."""
    PASSWORD = 4
    """A number counts too."""


class Certainty(IntEnum):
    NO = 0
    MAYBE = 1
    """It is masked where it stands, and has no further effect."""
    SURE = 2
    """It is masked in the whole run, and a file that cannot be edited stays behind."""


def _word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_PASSWORDS = _word_set("password passwords passwd passphrase pwd pgpassword")
_SECRETS = _word_set("secret secrets credential credentials creds")
_CREDENTIALS = _SECRETS | _word_set("apikey authorization cookie webhook authtoken accesstoken secretkey jwt")
_KEYS_AND_TOKENS = _word_set("key keys token tokens")
# After one of these, a key or a token is for logging in.
_LOGINS = _word_set(
    "api access private auth license account signing encryption subscription app client master service ssh bearer "
    "refresh hub hf wandb openai anthropic comet aws github"
)
_NO_LOGINS = _word_set(
    "eos bos pad unk sep cls mask start end stop image video audio special eot eod sos blank placeholder per class "
    "prefix suffix delimiter cache hash sort partition public pub rng prng random"
)
# A name that ends like this says where a secret is, or what it is like.
_ABOUT_A_SECRET = _word_set("path file dir name env var type length len size error exception")
_SHORT_PASSWORD_NAME = re.compile(r"(.+_)?(db|smtp|redis|proxy|user|admin)_(pass|pw)")
_SHORT_TOKEN_NAME = re.compile(r"pass|pw|([a-z]+_)?(pat|auth)")

NAME_CUE = re.compile(
    r"key(?!wo|bo)|token(?!iz|is|s)|(?:api|access|auth)_?tokens|secret|pass(?![aei])|pw|cred(?!it)|auth(?!ors?\b)"
    r"|cookie|webhook|jwt|login|pat(?![a-z])"
)
"""Every name that has a Kind contains this, in lower case."""


def may_name_a_secret(lowered: str) -> bool:
    """A quick look, before a long text is searched. A URL or a command may give a password without a name."""
    return (
        bool(NAME_CUE.search(lowered))
        or ("://" in lowered and "@" in lowered)
        or " -p" in lowered
        or "curl " in lowered
    )


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


@lru_cache(maxsize=8192)
def kind_of(name: str) -> Kind:
    """In a dotted name the last part decides, unless a section above it is secret as a whole."""
    if not NAME_CUE.search(name.lower()):
        return Kind.NONE
    parts = [words for part in name.removesuffix(".value").split(".") if (words := _words(part))]
    if not parts or parts[-1][-1] in _ABOUT_A_SECRET:
        return Kind.NONE
    *sections, last = parts
    kind = _kind_of_words(last)
    if any(_kind_of_words(section) >= Kind.CREDENTIAL for section in sections):
        return max(kind, Kind.CREDENTIAL)
    is_of_a_login = kind and sections and sections[-1][-1] in _LOGINS  # as in `wandb: {key: ...}`
    return max(kind, Kind.TOKEN) if is_of_a_login else kind


def _kind_of_words(words: list[str]) -> Kind:
    joined, last = "_".join(words), words[-1]
    if last in _ABOUT_A_SECRET:
        return Kind.NONE
    if _PASSWORDS.intersection(words) or _SHORT_PASSWORD_NAME.fullmatch(joined):
        return Kind.PASSWORD
    is_for_a_login = any(first in _LOGINS and second in _KEYS_AND_TOKENS for first, second in pairwise(words))
    if is_for_a_login or _CREDENTIALS.intersection(words):
        return Kind.CREDENTIAL
    if _NO_LOGINS.intersection(words):
        return Kind.NONE
    if last == "token" or _SHORT_TOKEN_NAME.fullmatch(joined):
        return Kind.TOKEN
    return Kind.KEY if last == "login" or last.endswith(("key", "keys", "token")) else Kind.NONE


_STANDS_FOR_A_VALUE = re.compile(
    r"(?i:none|null|nil|true|false|n/a|(?:your|insert|enter)[-_ ].*|.*[-_]here)|\W{0,7}|(\W)\1+"
    r"|\w{0,12}[-_]?(?:[xX*]{6,}|\.{3})"
    r"|--[a-z][a-z\d_.-]*(?:=.*)?|\[redacted\]?|\$\{.*|\$\(.*|\$[A-Z_]+|\{[^:]*\}"
    r"|%\(\w+\)s|%s|<[^<>]{1,60}>|\[[A-Z_]{1,20}\]",
    re.DOTALL,
)
_PATH = re.compile(
    r"(?:~|\.\.?|/[A-Z]?[a-z]{2,}\d?|(?:s3|gs|file):/)/.*|[A-Za-z]:\\.*"
    r"|/(?![A-Za-z0-9+/=]{19,}$)[\w./ @+=,-]*"  # base64 may begin with a slash too
    r"|[\w./-]+\.(?:json|ya?ml|txt|toml|ini|cfg|pem|key|env|csv|pt|pth|ckpt|bin|py)"
)
_NUMBER = re.compile(r"[-+]?\d+(?:\.\d*)?(?:e[-+]?\d+)?")
_HEX = re.compile(r"(?=.*[a-fA-F])[0-9a-fA-F-]{16,}")
_WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{4,}(?![a-z])")
_TYPED = re.compile(r"\d+|[A-Z]?[a-z]{1,9}|[A-Z]{1,9}")
_RANDOM_CHARS, _SHORTEST_KEY, _SHORTEST_NUMBER_AS_A_KEY = 12, 16, 10


def certainty_of(kind: Kind, value: str) -> Certainty:
    if not kind or is_placeholder(value) or _PATH.fullmatch(value):
        return Certainty.NO
    if kind is Kind.PASSWORD:
        return Certainty.SURE
    if _NUMBER.fullmatch(value):
        is_long = kind is Kind.CREDENTIAL and value.isdigit() and len(value) >= _SHORTEST_NUMBER_AS_A_KEY
        return Certainty.SURE if is_long else Certainty.NO
    if kind is Kind.CREDENTIAL:
        return Certainty.MAYBE if is_plain(value) else Certainty.SURE
    if "://" in value:  # a password in a URL is found by its place
        return Certainty.NO
    if len(value) >= (_SHORTEST_KEY if kind is Kind.KEY else 0) and (is_random(value) or _calls_itself_secret(value)):
        return Certainty.SURE
    return Certainty.NO if kind is Kind.KEY or is_plain(value) else Certainty.MAYBE


def is_placeholder(value: str) -> bool:
    """Also the name of a variable that holds the secret, as in `api_key: OPENAI_API_KEY`."""
    is_a_variable = re.fullmatch(r"[A-Z]+(?:_[A-Z]+)+", value) and kind_of(value)
    return bool(is_a_variable or _STANDS_FOR_A_VALUE.fullmatch(value))


def _calls_itself_secret(value: str) -> bool:
    """As `my-super-secret-key` does. With underscores alone, it is rather the name of one."""
    return "secret" in value.lower() and not re.search(r"[\s=]", value) and not re.fullmatch(r"[A-Za-z_.]+", value)


def is_plain(value: str) -> bool:
    """Whether it reads as a word, a few joined words or a phrase."""
    is_few_words = not re.search(r"\d", value) and len(re.findall(r"[^\W_]+", value)) <= 3
    return len(value) < 6 or ((is_few_words or " " in value) and not is_random(value))


def is_random(value: str) -> bool:
    """Whether it has a dozen characters that a machine drew, and no person would type."""
    return any(_HEX.fullmatch(word) or _random_chars(word) >= _RANDOM_CHARS for word in value[:200].split())


def _random_chars(word: str) -> int:
    pieces = re.findall(r"[A-Za-z0-9]{5,}", word)
    return sum(len(piece) for piece in pieces if not _TYPED.fullmatch(piece) and not _is_made_of_words(piece))


def _is_made_of_words(piece: str) -> bool:
    """As `resnet50` and `AutoModelForCausalLM` are."""
    letters_in_words = sum(len(word) for word in _WORD.findall(piece) if _can_be_spoken(word.lower()))
    scraps = [one for one in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", piece) if len(one) < 3 or one.isdigit()]
    is_long_and_mixed = len(piece) >= 20 and re.search(r"\d\D", piece)
    return letters_in_words >= 0.7 * len(piece.rstrip("0123456789")) and len(scraps) <= 2 and not is_long_and_mixed


def _can_be_spoken(word: str) -> bool:
    return 6 * len(re.findall("[aeiouy]", word)) >= len(word) and not re.search("[^aeiouy]{5}|q[^u]", word)


_CREDENTIAL_FILE = re.compile(
    r"\.env(\..*)?|.*\.env|\.envrc|[._]netrc|\.(pgpass|pypirc|npmrc|htpasswd|databrickscfg|s3cfg|boto)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|.*\.(key|token|secret|p12|pfx|jks|keystore|kdbx|ppk)"
)
_TEMPLATE = re.compile(r".*\.(example|sample|template)")
_CREDENTIAL_FOLDERS = _SECRETS | _word_set(".secrets .ssh .aws .gnupg .kube .docker .git")
_SMALL_DATA = _word_set(".txt .json .yaml .yml .toml .ini .cfg .conf .csv .pem .pkl .pickle") | {""}
_PRIVATE = _word_set("key keys token auth")


@lru_cache(maxsize=8192)
def holds_credentials(path: str) -> Certainty:
    """By a file's path below its run or archive. In a MAYBE file, such as `keys.json`, a random word is a secret."""
    *folders, name = path.split("/")
    if _CREDENTIAL_FOLDERS.intersection(map(str.lower, folders)):
        return Certainty.SURE
    if _CREDENTIAL_FILE.fullmatch(name.lower()):
        return Certainty.MAYBE if _TEMPLATE.fullmatch(name.lower()) else Certainty.SURE
    stem, suffix = posixpath.splitext(name)
    words = _words(stem)
    if words and suffix.lower() in _SMALL_DATA and (words == ["token"] or _kind_of_words(words) >= Kind.CREDENTIAL):
        return Certainty.SURE
    is_private = (_PRIVATE | _SECRETS | _PASSWORDS).intersection(words)
    return Certainty.MAYBE if is_private else Certainty.NO
