"""The few fields of W&B's records that matter here. Their numbers have stayed the same since wandb 0.10."""

from __future__ import annotations

from functools import cache
from typing import Any

from bridge.parsing.protobufs import message_classes

# Text is declared as bytes, so that invalid UTF-8 does not fail a whole record.
_MESSAGES = {
    "Record": {
        2: "bytes history",
        3: "bytes summary",
        4: "Output output",
        5: "Changes config",
        7: "Stats stats",
        8: "Artifact artifact",
        11: "Telemetry telemetry",
        12: "Metric metric",
        13: "Output output_raw",
        17: "Run run",
        18: "Exit exit",
        23: "bytes preempting",
        26: "bytes environment",  # wandb 0.16.5 and 0.16.6 have something else under this number
    },
    "Item": {1: "bytes key", 2: "*bytes nested_key", 16: "bytes value_json"},
    "HistoryItem": {
        1: "bytes key",
        2: "*bytes nested_key",
        5: "sint64 integer",
        6: "double number",
        8: "bytes json",
        16: "bytes value_json",
    },
    "Time": {1: "int64 seconds", 2: "int32 nanos"},
    "History": {1: "*HistoryItem items", 2: "Step step"},
    # History again, but with its items declared as one message. Protobuf merges them into lists, which is quicker.
    "FlatHistory": {1: "Items items"},
    "Items": {1: "*bytes keys", 2: "*bytes nested_keys", 16: "*bytes values"},
    "Step": {1: "int64 number"},
    "Changes": {1: "*Item updates", 2: "*Item removals"},
    "Output": {3: "bytes text"},
    "Stats": {2: "Time time", 3: "*Item items"},
    "Artifact": {5: "bytes name"},
    "Telemetry": {5: "bytes wandb", 6: "bytes transformers"},
    "Metric": {1: "bytes name", 2: "bytes glob", 4: "bytes step_metric"},
    "Git": {1: "bytes remote", 2: "bytes commit"},
    "Run": {
        1: "bytes id",
        3: "bytes project",
        4: "Changes config",
        6: "bytes group",
        7: "bytes job_type",
        8: "bytes name",
        9: "bytes notes",
        10: "*bytes tags",
        12: "bytes sweep",
        13: "bytes host",
        17: "Time started",
        21: "Git git",
        23: "Fork fork",
    },
    "Fork": {1: "bytes id", 2: "double step"},
    "Exit": {1: "int32 code", 2: "int32 runtime", 3: "bool not_complete", 4: "int64 milliseconds"},
    # Named as in wandb-metadata.json, which has the same facts for an older SDK.
    "Environment": {
        2: "bytes python",
        5: "*bytes args",
        6: "bytes program",
        9: "Git git",
        12: "bytes host",
        13: "bytes username",
        18: "bytes gpu",
        19: "uint32 gpu_count",
        24: "*Gpu gpu_nvidia",
        25: "bytes cudaVersion",
        27: "*Pair slurm",
    },
    "Gpu": {2: "uint64 memoryTotal"},
    "Pair": {1: "bytes key", 2: "bytes value"},
}


@cache
def messages() -> dict[str, Any]:
    return message_classes("runbridge_wandb", _MESSAGES)
