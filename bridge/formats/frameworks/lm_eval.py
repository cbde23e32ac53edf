"""lm-evaluation-harness: `<model>/results_<time>.json`."""

from __future__ import annotations

import re

from bridge.adapters import Claim, Role
from bridge.formats.framework import Document, Framework, SettingsFile
from bridge.model import Facts
from bridge.parsing.cells import number
from bridge.parsing.columns import to_columns
from bridge.parsing.files import File
from bridge.parsing.inert import fields_of


def _fits(file: File, document: Document) -> bool:
    return isinstance(document.get("results"), dict) and bool(document.keys() & {"versions", "n-shot"})


def _scores(file: File, document: Document) -> Facts:
    """A key is a metric and a filter, as in `acc,none`."""
    scores = {
        f"{task}/{key.removesuffix(',none').replace(',', '/')}": value
        for task, results in document["results"].items()
        for key, value in fields_of(results).items()
        if number(value) is not None and key != "sample_len"
    }
    return Facts(format="lm-eval", scores=to_columns([scores], [0]).series, evaluates=_model(document))


def _model(document: Document) -> str | None:
    """Its arguments are a dict, or a text such as `pretrained=gpt2,peft=runs/sft`."""
    given = fields_of(document.get("config")).get("model_args")
    arguments = dict(re.findall(r"(\w+)=([^,]+)", given)) if isinstance(given, str) else fields_of(given)
    named = (arguments.get("peft"), arguments.get("pretrained"), document.get("model_name"))
    return next((path for path in named if isinstance(path, str)), None)


def _place(file: File) -> Claim | None:
    """The harness makes a folder that is named after the model's path."""
    if not re.fullmatch(r"results_\d{4}-\d\d-\d\dT[\d.-]+\.json", file.name):
        return None
    return Claim(file.folder.parent.path, Role.SETTINGS)


FRAMEWORK = Framework(settings=SettingsFile(_fits, _scores, _place))
