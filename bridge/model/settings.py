"""Which params define a training, and when two values of a param are the same."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping

from bridge.model.run import Param

_CIRCUMSTANCE = re.compile(
    r"(^|[._/])(dirs?|dirpath|paths?|folder|root|host|hostname|node_ip|port|pid|rank|resume|resume_\w+"
    r"|overwrite_output_dir|ignore_data_skip|run_name|ckpt|\w*_version)$",
    re.IGNORECASE,
)
_SETTING_AFTER_ALL = re.compile(r"(?<!local)(?<!machine)(?<!node)(?<!global)_rank$")  # lora_rank and its like
_ABSOLUTE_PATH = re.compile(r"/|~/|\.\.?/|[A-Za-z]:[\\/]")
_NUMBER = re.compile(r"-?\d+(\.\d*)?([eE][-+]?\d+)?")


def settings_of(params: Mapping[str, Param]) -> dict[str, Param]:
    """The params without paths, hosts and resume options."""
    return {
        key: value
        for key, value in params.items()
        if (not _CIRCUMSTANCE.search(key) or _SETTING_AFTER_ALL.search(key))
        and not (isinstance(value, str) and _ABSOLUTE_PATH.match(value))
    }


def param_text(value: Param) -> str:
    """A param as a tracker without types shows it."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value)


def canonical(value: Param) -> str:
    """One spelling for a value, whether it comes typed or as text, as 3 or as 3.0."""
    if isinstance(value, list):
        return "[" + ",".join(map(canonical, value)) + "]"
    text = param_text(value)
    if text.startswith("["):
        try:
            return canonical(json.loads(text))
        except (ValueError, RecursionError):
            return text
    # W&B keeps an integer beyond 64 bits as a float.
    if len(text) < 40 and _NUMBER.fullmatch(text) and not (text.lstrip("-").isdigit() and abs(int(text)) < 2**63):
        number = float(text)
        return str(int(number)) if math.isfinite(number) and number.is_integer() else repr(number)
    return {"NaN": "nan", "Infinity": "inf", "-Infinity": "-inf"}.get(text, text)


def differing(left: Mapping[str, Param], right: Mapping[str, Param]) -> list[str]:
    """A key that only one side has is no difference: a partial copy lacks files."""
    return sorted(key for key in left.keys() & right.keys() if canonical(left[key]) != canonical(right[key]))
