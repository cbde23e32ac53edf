"""Lightning: `hparams.yaml` with `metrics.csv` or an event file, in `version_N`, and its checkpoints."""

from __future__ import annotations

import re

from bridge.adapters import Adapter, Claim, Refusal, Role
from bridge.formats import trainer
from bridge.formats.checkpoints.torch_saves import arrays_in
from bridge.formats.events.decoder import Events
from bridge.formats.folders import above_checkpoints, in_any_checkpoint, in_trainer_folder, step_in
from bridge.formats.framework import EventFiles, Framework, SettingsFile, Table, with_step_key
from bridge.formats.spellings import LIGHTNING_NAMES, LIGHTNING_STEP_KEY, software
from bridge.model import Facts, Series, Sharding
from bridge.parsing import pickles
from bridge.parsing.files import File, Folder
from bridge.parsing.flatten import flatten
from bridge.parsing.inert import fields_of

HPARAMS = "hparams.yaml"
_VERSION, _SHARDED_META = "pytorch-lightning_version", "meta.pt"


class Checkpoint(Adapter):
    """A `.ckpt` file, or `meta.pt` in a folder of that name. No key of either says anything of devices."""

    patterns = ("*.ckpt", _SHARDED_META)

    def recognise(self, file: File) -> Claim | Refusal | None:
        if _VERSION.encode() not in file.head():
            return None
        if file.name == _SHARDED_META:
            return in_any_checkpoint(file, Role.SETTINGS, proves_checkpoint=True)
        return Claim(above_checkpoints(file.folder).path, Role.WEIGHTS, file.path, step_in(file.stem))

    def read(self, file: File) -> Facts:
        saved = fields_of(pickles.load_without_weights(file))
        arrays = arrays_in(saved.get("state_dict")) + arrays_in(saved.get("optimizer_states"), "optimizer")
        settings, version = fields_of(saved.get("hyper_parameters")), saved.get(_VERSION)
        return Facts(
            format="lightning",
            live_names=LIGHTNING_NAMES,
            derived_params=flatten(settings) if settings else {},
            software=software("lightning", version),
            sharding=Sharding(arrays=arrays) if arrays else None,
            makes_run="loops" in saved and bool(saved.get("optimizer_states")),  # else it is a model to start from
        )


def _is_its_folder(folder: Folder) -> bool:
    return HPARAMS in folder.names or bool(re.fullmatch(r"version_\d+", folder.name))


def _without_placeholder(series: Series) -> Series:
    """Lightning logs `hp_metric` as -1 at step 0. Real values may follow under the same name."""
    return series.take((series.steps != 0) | (series.values != -1)) if series.key == "hp_metric" else series


def _adapt(facts: Facts, events: Events) -> Facts:
    facts.series = list(filter(len, map(_without_placeholder, facts.series)))
    return with_step_key(facts, lambda series: LIGHTNING_STEP_KEY)


def _wrote(file: File, events: Events) -> bool:
    return _is_its_folder(file.folder) or any(series.key == "hp_metric" for series in events.scalars)


FRAMEWORK = Framework(
    table=Table(
        "lightning",
        fits=lambda file, columns: file.name == "metrics.csv" and _is_its_folder(file.folder) and "step" in columns,
        names=("metrics.csv",),
        place=lambda file: in_trainer_folder(file) if _is_its_folder(file.folder) else None,
        steps=("step",),
        chart=lambda series: series.but(step_key=LIGHTNING_STEP_KEY),
    ),
    settings=SettingsFile(
        fits=lambda file, settings: file.name == HPARAMS,
        makes_run=True,
        read=lambda file, settings: trainer.plain_facts("lightning", settings).model_copy(
            update={"live_names": LIGHTNING_NAMES}
        ),
        place=lambda file: Claim(file.folder.path, Role.JOB) if file.name == HPARAMS else None,
    ),
    events=EventFiles(_wrote, _adapt),
    job_files=(HPARAMS,),
)
