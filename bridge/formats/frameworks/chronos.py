"""The `training_info.json` that Chronos writes when training ends."""

from __future__ import annotations

from typing import Any

from bridge.adapters import Adapter, Claim, Role
from bridge.errors import FormatError
from bridge.formats import trainer
from bridge.formats.folders import in_trainer_folder
from bridge.formats.spellings import comparison_tags, positive
from bridge.model import Facts, Hardware
from bridge.parsing import jsons
from bridge.parsing.files import File
from bridge.parsing.flatten import flatten
from bridge.parsing.inert import fields_of


class Chronos(Adapter):
    patterns = ("*.json", "*.txt")

    def claim(self, file: File) -> Claim | None:
        return in_trainer_folder(file, Role.JOB) if file.name == "training_info.json" else None

    def recognise(self, file: File) -> Claim | None:
        head = jsons.head(file)
        known = head.startswith("{") and '"training_config"' in head and '"job_info"' in head
        return Claim(file.path, Role.JOB) if known else None

    def read(self, file: File) -> Facts:
        info = jsons.load_object(file)
        config, job = info.get("training_config"), fields_of(info.get("job_info"))
        if not isinstance(config, dict):
            raise FormatError("not Chronos's training info: it has no `training_config` object")
        params, hardware = flatten(config), _hardware(job)
        tags = comparison_tags(params, base_model=("model_id",), dataset=("training_data_paths",))
        return Facts(
            format="chronos",
            rank=2,
            params=params,
            tags=tags | trainer.batch_size_tag_of(params, hardware.world_size),
            hardware=hardware,
            software={
                key.removesuffix("_version"): value.split()[0]
                for key, value in job.items()
                if key.endswith("_version") and isinstance(value, str) and value.strip()
            },
            finished=True,
        )


def _hardware(job: dict[str, Any]) -> Hardware:
    cuda = job.get("cuda_available")
    names = dict.fromkeys(map(str, fields_of(job.get("device_names")).values()))
    # Each entry is [free, total].
    totals = {positive(entry[-1]) for entry in fields_of(job.get("mem_info")).values() if type(entry) is list and entry}
    return Hardware(
        accelerator="gpu" if cuda is True else "cpu" if cuda is False else None,
        gpu_name=", ".join(names) or None,
        gpu_count=positive(job.get("device_count")),
        gpu_memory_bytes=totals.pop() if len(totals) == 1 else None,
        world_size=positive(job.get("world_size")),
    )
