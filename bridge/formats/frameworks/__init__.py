"""What runbridge knows of each framework. The `Framework`s are listed here; an `Adapter` is an entry point."""

from bridge.formats.frameworks import (
    accelerate,
    baselines,
    boosters,
    catboost,
    cleanrl,
    deepspeed,
    dvclive,
    fairseq,
    hydra,
    keras,
    lightning,
    llamafactory,
    lm_eval,
    maxtext,
    megatron,
    mmcv,
    mmengine,
    nanogpt,
    nemo,
    openpi,
    pax,
    ray_tune,
    rsl_rl,
    scikit_learn,
    sentence_transformers,
    stable_baselines3,
    swift,
    timm,
    torchtitan,
    transformers,
    ultralytics,
    yolov5,
)

# The first that fits a file reads it, so the loosest tests come last.
_MODULES = (
    *(ray_tune, hydra, transformers, mmengine, lightning, deepspeed, accelerate, ultralytics, swift, llamafactory),
    *(catboost, cleanrl, dvclive, lm_eval, mmcv, pax, rsl_rl, sentence_transformers, stable_baselines3),
    *(megatron, nemo, torchtitan, maxtext, openpi, nanogpt, fairseq, boosters, scikit_learn),
    *(baselines, timm, yolov5, keras),
)
ALL = [module.FRAMEWORK for module in _MODULES]
TABLES = [one.table for one in ALL if one.table]
SETTINGS = [one.settings for one in ALL if one.settings]
EVENTS = [one.events for one in ALL if one.events]
CONSOLES = [one.console for one in ALL if one.console]
GAUGES = {key: gauge for one in ALL for key, gauge in one.gauges.items()}
JOB_FILES = frozenset(name for one in ALL for name in one.job_files)
LOG_FOLDERS = frozenset(name for one in ALL for name in one.log_folders)
OTHER_FILES = tuple(name for one in ALL for name in one.other_files)
