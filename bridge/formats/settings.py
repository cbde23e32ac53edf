"""Files of settings and final scores: those that are known by name, and those of any name that lie near a run."""

from __future__ import annotations

import fnmatch
import re

from bridge.adapters import Adapter, Claim, Refusal, Role
from bridge.errors import FormatError
from bridge.formats import frameworks
from bridge.formats.folders import in_any_checkpoint
from bridge.formats.framework import Document, Placer, SettingsFile
from bridge.formats.settings_or_scores import contents, is_settings
from bridge.model import Facts
from bridge.model.redaction.judging import holds_credentials
from bridge.parsing import documents, hints, jsons, limits, yamls
from bridge.parsing.files import File
from bridge.parsing.flatten import flatten
from bridge.parsing.text import decode

FORMAT = "settings"
_PLAIN_NAMES = re.compile(r"(args|params|hparams|hyperparameters)\.(json|ya?ml)|config\.ya?ml")
_MARKERS = re.compile("|".join(one.marker for one in frameworks.SETTINGS if one.marker), re.MULTILINE)
_PLACERS: list[Placer] = [one.place for one in frameworks.SETTINGS if one.place]
_PROJECT_FILES = (".*", "package*.json", "environment.y*ml", "*compose*.y*ml", "pyproject.toml", "setup.cfg", "tox.ini")
_NOT_OURS = re.compile("|".join(map(fnmatch.translate, _PROJECT_FILES + frameworks.OTHER_FILES)))
_BELOW_A_FRAMEWORKS_OWN = -2


class Settings(Adapter):
    patterns = ("*.yaml", "*.yml", "*.json")

    def claim(self, file: File) -> Claim | Refusal | None:
        for place in _PLACERS:
            if placed := place(file):
                return placed
        return in_any_checkpoint(file, Role.SETTINGS) if _PLAIN_NAMES.fullmatch(file.name) else None

    def recognise(self, file: File) -> Claim | None:
        return Claim(file.folder.path, Role.SETTINGS) if _MARKERS.search(decode(file.head())) else None

    def read(self, file: File) -> Facts:
        settings = jsons.load_object(file) if file.suffix == ".json" else yamls.load_mapping(file)
        known = framework_of(file, settings)
        facts = known.read(file, settings) if known else Facts(format=FORMAT, params=flatten(settings), makes_run=False)
        facts.makes_run &= bool(known and known.makes_run)
        return facts


def framework_of(file: File, settings: Document) -> SettingsFile | None:
    return next((one for one in frameworks.SETTINGS if one.fits(file, settings)), None)


class Sidecars(Adapter):
    """Settings and final scores under any name. They only add to a run, so only files near one are opened."""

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
