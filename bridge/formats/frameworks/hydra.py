"""Hydra: the `.hydra` folder of a job."""

from __future__ import annotations

import re

from bridge.adapters import Claim, Refusal, Role
from bridge.formats import trainer
from bridge.formats.framework import Document, Framework, SettingsFile
from bridge.formats.spellings import software
from bridge.model import Facts
from bridge.parsing.files import File, Folder
from bridge.parsing.inert import fields_of

_FOLDER, _MULTIRUN = ".hydra", "multirun.yaml"
_DEEPEST_JOB = 6


def _place(file: File) -> Claim | Refusal | None:
    if file.folder.name != _FOLDER:
        return None
    role = {"config.yaml": Role.JOB, "hydra.yaml": Role.SETTINGS}.get(file.name)
    return Claim(file.folder.parent.path, role) if role else None


def _settings(file: File, settings: Document) -> Facts:
    if file.name != "hydra.yaml":
        return trainer.plain_facts("hydra", settings)
    hydra = fields_of(settings.get("hydra"))
    version = fields_of(hydra.get("runtime")).get("version")
    return Facts(format="hydra", software=software("hydra", version), search=_multirun(file.folder.parent, hydra))


def _multirun(job: Folder, hydra: Document) -> str | None:
    """Only the jobs of a multirun have a number. `sweep.subdir` says how far below its folder they lie."""
    if type(fields_of(hydra.get("job")).get("num")) is not int:
        return None
    subdir = re.sub(r"\$\{[^}]*\}", "x", str(fields_of(hydra.get("sweep")).get("subdir"))).strip("/")
    above = [job.parent]
    while len(above) < _DEEPEST_JOB:
        above.append(above[-1].parent)
    marked = (folder for folder in above if _MULTIRUN in folder.names)  # a value in the name may hold a slash
    return next(marked, above[min(subdir.count("/"), _DEEPEST_JOB - 1)]).path


FRAMEWORK = Framework(
    settings=SettingsFile(lambda file, settings: file.folder.name == _FOLDER, _settings, _place, makes_run=True),
    job_files=(_FOLDER,),
    other_files=(_MULTIRUN, "overrides.yaml"),
)
