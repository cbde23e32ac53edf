"""Settings and final scores under any name. They only add to a run, so only files near one are opened."""

from __future__ import annotations

import fnmatch
import re

from bridge.adapters import frameworks
from bridge.adapters.base import Adapter, Claim, Refusal, Role
from bridge.adapters.settings import FORMAT, framework_of
from bridge.adapters.sidecar_contents import contents, is_settings
from bridge.errors import FormatError
from bridge.model import Facts
from bridge.model.redaction.judging import holds_credentials
from bridge.parsing import documents, hints, limits
from bridge.parsing.files import File
from bridge.parsing.flatten import flatten
from bridge.parsing.text import decode

_PROJECT_FILES = (".*", "package*.json", "environment.y*ml", "*compose*.y*ml", "pyproject.toml", "setup.cfg", "tox.ini")
_NOT_OURS = re.compile("|".join(map(fnmatch.translate, _PROJECT_FILES + frameworks.OTHER_FILES)))
_BELOW_A_FRAMEWORKS_OWN = -2


class Sidecars(Adapter):
    patterns = tuple(f"*{suffix}" for suffix in documents.SUFFIXES)
    needs_a_run = True

    def recognise(self, file: File) -> Claim | Refusal | None:
        named = hints.has(file.stem, hints.SETTINGS | hints.SCORES)
        if _NOT_OURS.match(file.name) or file.size > limits.YAML_BYTES or (file.suffix == ".txt" and not named):
            return None
        if holds_credentials(file.name):
            return Refusal("its name says that it holds secrets")
        try:
            facts = _facts(file)
        except FormatError as error:
            return Refusal(str(error), lost=not file.fresh) if hints.has(file.stem, hints.SETTINGS) else None
        return Claim(file.folder.path, Role.SETTINGS) if facts.params or facts.scores else None

    def read(self, file: File) -> Facts:
        facts = _facts(file)
        if facts.scores and file.suffix != ".json" and file.may_grow and not decode(file.read()).endswith("\n"):
            facts.scores, facts.growing = [], True  # the last number may lack digits
        return facts


def _facts(file: File) -> Facts:
    document = documents.load(file)
    if known := framework_of(file, document):
        facts = known.read(file, document)
    elif is_settings(file, document):
        facts = Facts(format=FORMAT, params=flatten(document), rank=_BELOW_A_FRAMEWORKS_OWN)
    else:
        facts = contents(file, document).model_copy(update={"rank": _BELOW_A_FRAMEWORKS_OWN})
    facts.part = file.stem
    return facts
