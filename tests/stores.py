"""Writes what W&B and MLflow leave on disk. A W&B record is encoded by the SDK's own classes."""

import json
import struct
import zlib

from tests.helpers import PROJECT, write

RECORDED = PROJECT / "tests" / "recorded"
BEGAN = 1_700_000_000
BLOCK = 32_768


def record(**fields):
    from wandb.proto.wandb_internal_pb2 import Record

    return Record(**fields).SerializeToString()


def _items(values, nested=True):
    return [
        {"value_json": json.dumps(value)} | ({"nested_key": [key]} if nested else {"key": key})
        for key, value in values.items()
    ]


def opening(run_id="abcd1234", project="vision", began=BEGAN, config=None, **fields):
    config = {"update": _items(config or {}, nested=False)}
    return record(
        run={"run_id": run_id, "project": project, "start_time": {"seconds": began}, "config": config, **fields}
    )


def row(step, values, began=BEGAN):
    return record(history={"item": _items({"_step": step, "_timestamp": began + 1 + step, **values})})


def rows(values, began=BEGAN, key="loss"):
    return [row(step, value if isinstance(value, dict) else {key: value}, began) for step, value in enumerate(values)]


def axis(pattern, step_metric):
    return record(metric={"glob_name" if "*" in pattern else "name": pattern, "step_metric": step_metric})


def summary(values, nested=False):
    return record(summary={"update": _items(values, nested)})


def printed(text):
    return record(output_raw={"line": text})


def ending(code=0):
    return record(exit={"exit_code": code})


def framed(records):
    data = bytearray(b":W&B\xe1\xbe\x00")
    for rest in records:
        is_first = True
        while is_first or rest:
            if (room := BLOCK - len(data) % BLOCK) < 7:
                data += bytes(room)
                room = BLOCK
            piece, rest = rest[: room - 7], rest[room - 7 :]
            kind = (2 if rest else 1) if is_first else (3 if rest else 4)
            data += struct.pack("<IHB", zlib.crc32(bytes([kind]) + piece), len(piece), kind) + piece
            is_first = False
    return bytes(data)


def wandb_run(folder, records, run_id="abcd1234", start=0):
    """Returns the run's folder."""
    return write(folder / f"wandb/offline-run-20231114_{start:06}-{run_id}/run-{run_id}.wandb", framed(records)).parent


def curve(number, scale=1.0):
    return [scale / (step + 1.37) for step in range(number)]


def mlflow_run(store, number, metrics=None, params=None, tags=None, experiment="vision", status=3, began=BEGAN, **meta):
    """`metrics` has each key's values from step 0 on, or the text of its file. Returns the run's folder."""
    run_id, began = f"{number:032x}", began * 1000
    shared = {"experiment_id": "'1'", "lifecycle_stage": "active"}
    write(store / "1/meta.yaml", _yaml(shared | {"name": experiment, "artifact_location": f"file://{store}/1"}))
    fields = {"run_id": f"'{run_id}'", "run_name": f"run-{number}", "status": status, "user_id": "researcher"}
    fields |= {"start_time": began, "end_time": began + 10**6 if status > 2 else "null"}
    folder = write(
        store / f"1/{run_id}/meta.yaml",
        _yaml(shared | fields | {"artifact_uri": f"file://{store}/1/{run_id}/artifacts"} | meta),
    ).parent
    for key, values in (metrics or {}).items():
        lines = (f"{began + 1000 * step} {value} {step}\n" for step, value in enumerate(values))
        write(folder / "metrics" / key, values if isinstance(values, str) else "".join(lines))
    for kind, pairs in (("params", params), ("tags", {"mlflow.runName": f"run-{number}"} | (tags or {}))):
        for key, value in (pairs or {}).items():
            write(folder / kind / key, str(value))
    return folder


def _yaml(fields):
    return "".join(f"{key}: {value}\n" for key, value in fields.items())
