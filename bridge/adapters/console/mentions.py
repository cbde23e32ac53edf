"""What any job may mention in passing: where it writes to, and a secret."""

from __future__ import annotations

import re

from bridge.adapters.console.grammar import Found, Grammar, rule
from bridge.model.redaction import is_secret

_MOST_OUTPUTS, _MOST_SECRETS = 20, 200
_PATH = r"[^\s'\"`,;()\[\]{}]{1,400}"
_OUTPUT_SETTING = (
    r"(?<![a-z])(?:(?:output|out|save|log|logging|tensorboard|tb|checkpoint|ckpt|work|run|exp|results?)[-_ ]?"
    r"(?:dir|directory|folder|path)|dump[-_]folder|(?:--|  )save)[\"']?(?: \.{3,60})?(?: ?[=:] ?| )"
)
_WRITING = r"\b(?:[Ss]av|[Ww]rit|[Ll]ogg)(?:ed|ing|ten)\b[^/]{0,80}? (?:to|at|in|into):? "
_SETTING = re.compile(r"(?<![\w.-])([\w.-]{3,80})[\"']?(?: \.{3,60} | ?[=:] ?| )[\"']?([^\s\"',;]{8,500})")


class Mentions(Grammar):
    @rule(
        ("dir", "folder", "_path", "save", "saving", "writ", "logged", "logging to"),
        rf"(?:{_OUTPUT_SETTING}|{_WRITING})[\"'`]?({_PATH})",
    )
    def output(self, found: Found) -> None:
        outputs, path = self.log.job.info.outputs, found[1].rstrip(".")
        is_a_path = "/" in path or ("dir" in found[0] and path[:1].isalpha() and path not in ("None", "null"))
        if is_a_path and len(outputs) < _MOST_OUTPUTS and path not in outputs:
            outputs.append(path)

    @rule(("token=", "token ", "token:", "_key", "-key", "secret", "passw"), r"")
    def secret(self, found: Found) -> None:
        """A job script may echo its environment, and an error may repeat a value from it without its name."""
        if len(self.log.secrets) < _MOST_SECRETS and not self.log.job.rows:
            named = _SETTING.findall(found.string)
            self.log.secrets.update(
                value for name, value in named if ("_" in name or "-" in name) and is_secret(name, value)
            )
