"""Settings files that are known by name: those that mark a job's folder, and those that only add to a run."""

from __future__ import annotations

import re

from bridge.adapters import frameworks
from bridge.adapters.base import Adapter, Claim, Refusal, Role
from bridge.adapters.folders import in_any_checkpoint
from bridge.adapters.framework import Document, Placer, SettingsFile
from bridge.model import Facts
from bridge.parsing import jsons, yamls
from bridge.parsing.files import File
from bridge.parsing.flatten import flatten
from bridge.parsing.text import decode

FORMAT = "settings"
_PLAIN_NAMES = re.compile(r"(args|params|hparams|hyperparameters)\.(json|ya?ml)|config\.ya?ml")
_MARKERS = re.compile("|".join(one.marker for one in frameworks.SETTINGS if one.marker), re.MULTILINE)
_PLACERS: list[Placer] = [one.place for one in frameworks.SETTINGS if one.place]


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
