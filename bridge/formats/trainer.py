"""The Hugging Face Trainer's conventions, which its state, its event files and the tools on top of it share."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from bridge.formats.spellings import accelerator, comparison_tags, positive, software
from bridge.model import Facts, Hardware, Param, Series, Sharding, Tag
from bridge.model.live_names import LiveNames
from bridge.parsing.cells import whole
from bridge.parsing.flatten import flatten
from bridge.parsing.frames import Frame
from bridge.parsing.inert import fields_of

STEP_KEY = "train/global_step"
TOTALS = frozenset({"train_runtime", "train_samples_per_second", "train_steps_per_second", "train_loss", "total_flos"})
PROGRESS = frozenset({"total_steps", "percentage", "elapsed_time", "remaining_time"})
"""What the tools on top of the Trainer add to each row of their logs."""
_MODEL_DEFAULTS = {
    "return_dict": True,
    "output_hidden_states": False,
    "output_attentions": False,
    "is_encoder_decoder": False,
    "chunk_size_feed_forward": 0,
    "problem_type": None,
    "id2label": {"0": "LABEL_0", "1": "LABEL_1"},
    "label2id": {"LABEL_0": 0, "LABEL_1": 1},
}
"""Of every model in Transformers 4 and 5. `config.json` lacks such a setting only where it has this value."""
_NOT_ARGUMENTS = frozenset({"distributed_state", "deepspeed_plugin", "hf_deepspeed_config"})
_STATE_FIELDS = ("num_processes", "distributed_type", "device")
_MASKED = re.compile(r"<[A-Z_]*TOKEN>")  # what the Trainer writes for any `*_token`, set or not


def _omitted_defaults(params: Mapping[str, Any]) -> dict[str, Param]:
    if not str(params.get("model.transformers_version")).startswith(("4.", "5.")):
        return {}
    saved = {key.split(".")[1] for key in params if key.startswith("model.")}
    return flatten({name: value for name, value in _MODEL_DEFAULTS.items() if name not in saved}, "model")


LIVE_NAMES = LiveNames(
    prefixes={"model.": "", "peft.": "peft_config.default."},
    from_tags={"model/num_parameters": "parameters.total", "_name_or_path": "base_model"},
    omitted=_omitted_defaults,
)


def is_masked(value: Any) -> bool:
    return isinstance(value, str) and bool(_MASKED.fullmatch(value))


def chart_key(key: str) -> str:
    split, _, rest = key.partition("_")
    return f"{split}/{rest}" if split in ("eval", "test") and rest else f"train/{key}"


def logged_key(tag: str) -> str:
    """Undoes `chart_key`, which the Trainer also applies to TensorBoard's tags."""
    split, _, rest = tag.partition("/")
    if rest and split in ("eval", "test"):
        return f"{split}_{rest}"
    return rest if rest and split == "train" else tag


def charted(series: Series) -> Series:
    """Names a series as the Trainer's W&B callback does, which keeps the closing totals out of the charts."""
    total = series.key in TOTALS
    return series.but(chart_key=series.key if total else chart_key(series.key), step_key=STEP_KEY, summary=total)


def has_closing_row(history: list[Series]) -> bool:
    """Whether training ended after the last logged loss."""
    last = {series.key: series.steps[-1] for series in history if len(series)}
    return "train_runtime" in last and bool(last["train_runtime"] >= last.get("loss", 0))


def logged_before(history: list[Series], arguments: dict[str, Param]) -> int | None:
    """The step of the loss before the first one here; None where the history begins at the beginning."""
    steps = next((series.steps for series in history if series.key == "loss"), None)
    if steps is None:
        return None
    interval = positive(arguments.get("logging_steps")) if arguments.get("logging_strategy") != "epoch" else None
    interval = interval or (int(steps[1] - steps[0]) if len(steps) > 1 else None)
    return int(steps[0]) - interval if interval and steps[0] >= 2 * interval else None


def ends_with_closing_row(rows: Frame) -> bool:
    return bool(rows.has("train_runtime")[rows.has("loss", "train_runtime")][-1:].any())


def runtime(history: list[Series]) -> float | None:
    return next((float(series.values[-1]) for series in history if series.key == "train_runtime"), None)


def argument_facts(arguments: dict[Any, Any], format: str, rank: int) -> Facts:
    """From the attributes of a `TrainingArguments`, or a tool's settings with the same names."""
    params = flatten(
        {
            key: value
            for key, value in arguments.items()
            if key not in _NOT_ARGUMENTS and not (isinstance(key, str) and key.startswith("_")) and not is_masked(value)
        }
    )
    resolved = fields_of(fields_of(arguments.get("deepspeed_plugin")).get("hf_ds_config")).get("config")
    if isinstance(resolved, dict):
        params = flatten(resolved, "deepspeed") | params
    state = flatten({key: fields_of(arguments.get("distributed_state")).get(key) for key in _STATE_FIELDS})
    processes, per_process = positive(state.get("num_processes")), positive(arguments.get("_n_gpu")) or 1
    name, report_to = params.get("run_name"), params.get("report_to")
    return Facts(
        format=format,
        rank=rank,
        params=params,
        tags=_tags(params, processes and processes * per_process),
        hardware=Hardware(accelerator=accelerator(state.get("device")), world_size=processes),
        sharding=_sharding(params, state.get("distributed_type"), processes, per_process),
        name=name if isinstance(name, str) and name and name != params.get("output_dir") else None,
        live_names=LIVE_NAMES,
        logged_to=[str(tracker) for tracker in (report_to if isinstance(report_to, list) else [report_to]) if tracker],
        logged_under={"output_dir": str(params["output_dir"])} if "output_dir" in params else {},
    )


def plain_facts(format: str, settings: dict[Any, Any]) -> Facts:
    """From settings that may use the Trainer's names for the run, its model and its data."""
    params = flatten(settings)
    name = params.get("run_name")
    tags = comparison_tags(params, base_model=("model_name_or_path",), dataset=("dataset", "dataset_name"))
    return Facts(format=format, rank=1, params=params, tags=tags, name=name if isinstance(name, str) and name else None)


def batch_size_tag_of(params: dict[str, Param], devices: int | None) -> dict[str, Tag]:
    batch = positive(params.get("per_device_train_batch_size"))
    accumulation = positive(params.get("gradient_accumulation_steps"))
    return {"global_batch_size": batch * accumulation * devices} if batch and accumulation and devices else {}


def _tags(params: dict[str, Param], devices: int | None) -> dict[str, Tag]:
    named = comparison_tags(params, base_model=("model_name_or_path", "model"), dataset=("dataset", "dataset_name"))
    if any(key.startswith("parallelism_config.") for key in params):
        return named  # some of the devices share a batch
    return named | batch_size_tag_of(params, devices)


def _sharding(params: dict[str, Param], kind: Any, processes: int | None, per_process: int) -> Sharding | None:
    strategy = None
    if kind == "DEEPSPEED" or params.get("deepspeed") or any(key.startswith("deepspeed.") for key in params):
        strategy = "deepspeed"
    elif kind == "FSDP" or params.get("fsdp"):
        strategy = "fsdp"
    elif processes and processes * per_process > 1:
        strategy = "ddp" if processes > 1 else "dp"
    if strategy is None:
        return None
    return Sharding(
        strategy=strategy,
        devices=processes and processes * per_process,
        zero_stage=whole(params.get("deepspeed.zero_optimization.stage")),
        tensor_parallel=positive(params.get("parallelism_config.tp_size")),
        context_parallel=positive(params.get("parallelism_config.cp_size")),
    )


def model_facts(config: dict[str, Any], format: str) -> Facts:
    """From a model's config."""
    params = flatten(config, "model")
    return Facts(
        format=format,
        params=params,
        tags=comparison_tags(params, base_model=("model._name_or_path",)),
        software=software("transformers", config.get("transformers_version")),
    )
