"""What any job may mention in passing: where it writes to."""

from __future__ import annotations

from bridge.adapters.console.grammar import Found, Grammar, rule

_MOST_OUTPUTS = 20
_PATH = r"[^\s'\"`,;()\[\]{}]{1,400}"
_OUTPUT_SETTING = (
    r"(?<![a-z])(?:(?:output|out|save|log|logging|tensorboard|tb|checkpoint|ckpt|work|run|exp|results?)[-_ ]?"
    r"(?:dir|directory|folder|path)|dump[-_]folder|(?:--|  )save)[\"']?(?: \.{3,60})?(?: ?[=:] ?| )"
)
_WRITING = r"\b(?:[Ss]av|[Ww]rit|[Ll]ogg)(?:ed|ing|ten)\b[^/]{0,80}? (?:to|at|in|into):? "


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
