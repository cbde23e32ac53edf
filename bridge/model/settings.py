"""Which params define a training, and when two values of a param are the same."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping

from bridge.model.redaction import MASK
from bridge.model.run import Param

UNREAD_NUMPY = "<numpy data>"
_HIDDEN = (MASK, UNREAD_NUMPY, "\ufffd")

_OF_THE_LAUNCH = re.compile(
    r"(^|[._/])(host|hostname|node_ip|port|pid|(local|machine|node|global)_rank|resume|resume_\w+"
    r"|overwrite_output_dir|ignore_data_skip|run_name)$"
)
_PLACE = re.compile(r"(^|[._/]|data)(dirs?|dirpath|paths?|folder|root|ckpt)$")
_INPUT = re.compile(r"(?<![a-z])(model|data[a-z]*|config|tokenizer|train|weights)(?![a-z])")
_START_FROM = re.compile(r"(?<![a-z])(init|pretrained|teacher|base_model)(?![a-z])")
_OUTPUT = re.compile(r"(?<![a-z])(out|output|save|logs?|logging|cache|checkpoints?|ckpt|best|tmp|work)(?![a-z])")
_CHECKPOINT = re.compile(r".*(checkpoint|ckpt|step)[-_=]?\d+.*|last\.ckpt")
_GENERIC_FOLDER = re.compile(r"|final|best|last|latest|model|train|val|test|images|checkpoints?")
_ABSOLUTE_PATH = re.compile(r"/|~/|\.\.?/|[A-Za-z]:[\\/]")
_CHANGES_ON_RESUME = re.compile(r"epoch|iter|step|resum|load|restore|checkpoint|ckpt|start|name|date|time")
_NUMBER = re.compile(r"-?\d+(\.\d*)?([eE][-+]?\d+)?")


def settings_of(params: Mapping[str, Param]) -> dict[str, Param]:
    """The params that say what is trained, and not where or by which process. A requeue changes none of them."""
    return {key: value for key, value in params.items() if not _is_circumstance(key, value, params)}


def _is_circumstance(key: str, value: Param, params: Mapping[str, Param]) -> bool:
    """Whether the param says where or by which process the training ran. The path of an input is a setting."""
    parts = key.lower().split(".")
    if _OF_THE_LAUNCH.search(parts[-1]):
        return True
    if parts[-1] == "rank":  # a process's rank is below a world size beside it; a LoRA rank is a setting
        processes = params.get(f"{key[:-4]}world_size")
        return isinstance(value, int) and isinstance(processes, int) and value < processes
    if any(isinstance(one, int | float) for one in (value if isinstance(value, list) else [value])):
        return False  # `drop_path` is no path
    if parts[-1].endswith("_version"):  # a library's is a circumstance; a data set's is a setting
        return not _INPUT.search(parts[-1]) and str(value).count(".") > 1
    if _PLACE.search(parts[-1]) or (isinstance(value, str) and _ABSOLUTE_PATH.match(value)):
        name = ".".join(parts[-2:])
        return not _START_FROM.search(name) and (not _INPUT.search(name) or bool(_OUTPUT.search(name)))
    return False


def is_same_setting(left: Param, right: Param) -> bool:
    """Paths are compared by their ends, as each job may stage an input elsewhere. A hidden value equals any other."""
    texts = canonical(left), canonical(right)
    if texts[0] == texts[1] or any(hidden in text for hidden in _HIDDEN for text in texts):
        return True
    paths = [re.split(r"[\\/]", text.rstrip("\\/")) for text in texts]
    checkpoints = [bool(_CHECKPOINT.fullmatch(path[-1])) for path in paths]
    if checkpoints[0] != checkpoints[1]:  # a resume may load its checkpoint in place of the model
        return True
    return (checkpoints[0] or any(map(_ABSOLUTE_PATH.match, texts))) and _name_of_input(paths[0]) == _name_of_input(
        paths[1]
    )


def _name_of_input(path: list[str]) -> list[str]:
    """The end of a path, from the last folder that has a name of its own: `llama/final`."""
    parts = [part for part in path if not _CHECKPOINT.fullmatch(part)]
    named = [index for index, part in enumerate(parts) if not _GENERIC_FOLDER.fullmatch(part)]
    return parts[max(named, default=0) :]


def param_text(value: Param) -> str:
    """A param as a tracker without types shows it."""
    return json.dumps(value, ensure_ascii=False, sort_keys=True) if isinstance(value, list | dict) else str(value)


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
    """The keys whose values differ. A key that only one side has does not count, as a partial copy lacks files."""
    return sorted(key for key in left.keys() & right.keys() if not is_same_setting(left[key], right[key]))


def lasting(settings: Mapping[str, Param]) -> dict[str, Param]:
    """Those that a resume leaves as they are. It may train for longer, and has its own name and paths."""
    return {
        key: value
        for key, value in settings.items()
        if not _CHANGES_ON_RESUME.search(key.lower()) and "/" not in canonical(value)
    }
