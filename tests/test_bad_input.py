"""Damaged, hostile and oversized files."""

import contextlib
import io
import json
import os
import pickle
import random
import re
import resource
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import bridge
from bridge.adapters import registry
from bridge.parsing import limits, pickles
from bridge.parsing.flatten import flatten
from bridge.parsing.records import masked_crc
from bridge.scan.discovery import discover
from tests.effort import FUZZ_ROUNDS
from tests.events import framed, scalar, write_events
from tests.helpers import (
    FIXTURES,
    call,
    copy_fixture,
    history,
    losses,
    read_one,
    spawn,
    write,
    write_state,
)
from tests.saving import TRAINER_TABLE, notebook, printing, raising, showing

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 3771\n"
RUN_FILES = {
    "trainer_state.json": "hf-finished/trainer_state.json",
    "context/io.json": "fiddle/context/io.json",
    "1/default/_sharding": "orbax-mesh/100/state/_sharding",
    "model.safetensors": "hf-finished/model.safetensors",
}
DAMAGE = {
    "empty": (lambda data: b"", "empty"),
    "cut": (lambda data: data[:200], "cut short"),
    "wrong shape": (lambda data: b"[1, 2, 3, 4, 5]", "expected|not a"),
    "lfs": (lambda data: LFS_POINTER, "git lfs pull"),
}


@pytest.mark.parametrize("name", RUN_FILES)
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_folder_with_only_a_damaged_file_fails_and_stops_no_other(tmp_path, capsys, name, damage):
    spoil, cause = DAMAGE[damage]
    path = write(tmp_path / "bad" / name, spoil((FIXTURES / RUN_FILES[name]).read_bytes()))
    write_state(tmp_path / "good", losses([1]))
    ran = call(capsys, "inspect", tmp_path, "--json")
    is_a_warning = (name, damage) == ("model.safetensors", "lfs")  # as of a base model in a clone
    wanted = (0, ["finished"]) if is_a_warning else (1, [None, "finished"])
    assert (ran.status, [run["status"] for run in ran.runs]) == wanted
    (line,) = ran.err.splitlines()
    assert re.fullmatch(f"{'warning' if is_a_warning else 'error'}: {path}: .*({cause}).*", line)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_beside_readable_ones_is_a_warning(tmp_path, capsys, damage):
    folder = copy_fixture("hf-finished", tmp_path / "run")
    for path in (folder / "checkpoint-60/training_args.bin", folder / "trainer_state.json"):
        write(path, DAMAGE[damage][0](path.read_bytes()))
    ran = call(capsys, "inspect", folder, "--json")
    (run,) = ran.runs
    assert (ran.status, run["metrics"]["loss"]["points"], run["params"]["seed"] is not None) == (0, 12, True)
    assert "training_args.bin" in str(run["warnings"])
    assert call(capsys, "inspect", folder, "--strict").status == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("case", ["hf-finished", "fiddle", "orbax-mesh", "lightning/csv"])
@pytest.mark.slow
def test_encodings_and_line_ends_change_nothing(tmp_path, case, encoding):
    folder = copy_fixture(case, tmp_path / "run")
    clean = read_one(folder)
    for path in folder.rglob("*"):
        if path.suffix in (".json", ".yaml", ".csv") or path.name.startswith("_") or path.match("metrics/metrics"):
            path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    run = read_one(folder)
    assert (history(run), run.params, run.tags, run.warnings) == (history(clean), clean.params, clean.tags, [])


def test_links_pipes_and_loops_neither_hang_nor_double(tmp_path):
    write_state(tmp_path / "runs/a/checkpoint-1", losses([1]))
    write_state(tmp_path / "outside", losses([1]))
    write_state(tmp_path / "scratch/b", losses([1], 2))
    links = {"a/loop": "..", "a/self": "self", "up": "..", "latest": "a", "broken": "nowhere", "b": "../scratch/b"}
    for link, target in links.items():
        (tmp_path / "runs" / link).symlink_to(target)
    os.mkfifo(tmp_path / "runs/a/trainer_log.jsonl")
    assert [run.name for run in bridge.read(tmp_path / "runs")] == ["a", "b"]


def test_an_unreadable_folder_is_a_warning(tmp_path, monkeypatch):
    write_state(tmp_path / "a", losses([1]))
    write_state(tmp_path / "b", losses([1]))
    scandir = os.scandir

    def refusing(path):  # permissions do not bind root, which CI is
        if path.endswith("/a"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    report = bridge.read(tmp_path)
    assert ([run.name for run in report], report.warnings) == (
        ["b"],
        [f"{tmp_path}/a: cannot be listed (Permission denied)"],
    )


class Trap:
    def __init__(self, marker):
        self.marker = str(marker)

    def __reduce__(self):
        return os.mkdir, (self.marker,)


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_is_read_as_data(tmp_path, protocol):
    tree = {"trap": Trap(tmp_path / "ran"), "n": [1, -2.5, 2**70, None, True], "t": ("a", "\u00e9"), "s": {2, 1}}
    assert flatten(pickles.load(pickle.dumps(tree, protocol), 10_000)) == {
        "trap": str(tmp_path / "ran"),
        "n": [1, -2.5, 2**70, None, True],
        "t": ["a", "\u00e9"],
        "s": ["1", "2"],
    }
    assert not (tmp_path / "ran").exists()


def test_files_that_name_a_function_run_nothing(tmp_path):
    marker, folder = tmp_path / "ran", tmp_path / "version_0"
    write(
        folder / "hparams.yaml",
        f"lr: 0.1\nx: !!python/object/apply:os.mkdir ['{marker}']\nm: !!python/module:this ''\n",
    )
    write(folder / "training_args.bin", pickle.dumps({"seed": 1, "y": Trap(marker)}))
    write(
        folder / "io.json",
        graph({"a": [("Key(key=__import__('this'))", {"type": "pyref", "module": "this", "name": "s"})]}),
    )
    params = read_one(folder).params
    assert (params["lr"], params["seed"], params["m"]) == (0.1, 1, "this")
    assert not marker.exists()
    assert "this" not in sys.modules


def graph(nodes):
    kind = {"type": "pyref", "module": "builtins", "name": "dict"}
    objects = {key: {"type": kind, "items": items, "metadata": None} for key, items in nodes.items()}
    return {"root": {"type": "ref", "key": next(iter(nodes))}, "objects": objects}


def linked(levels, width):
    nodes = {
        str(n): [(f"Key(key='k{k}')", {"type": "ref", "key": str(n + 1)}) for k in range(width)] for n in range(levels)
    }
    return graph(nodes | {str(levels): [("Key(key='x')", {"type": "leaf", "value": 1})]})


def test_a_cycle_is_named_and_not_followed(tmp_path):
    write(tmp_path / "io.json", graph({"a": [("Key(key='me')", {"type": "ref", "key": "a"})]}))
    assert read_one(tmp_path).params == {"me": "<cycle>"}


def laughs(pattern):
    return "l0: &l0 {x: 1}\n" + "".join(f"l{n + 1}: &l{n + 1} {pattern.format(f'*l{n}')}\n" for n in range(40))


def zip_bomb():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file, file.open("a/data.pkl", "w") as member:
        for _ in range(64):
            member.write(bytes(limits.MIB))
    return archive.getvalue()


def shared_pickle():
    tree = [1]
    for _ in range(40):
        tree = [tree, tree]
    return pickle.dumps({"tree": tree})


def long_record():
    length = struct.pack("<Q", 1 << 40)
    return framed(scalar("loss", 1, 1.0)) + length + struct.pack("<I", masked_crc(length))


PAST_A_LIMIT = {
    "shared fiddle nodes": ("io.json", lambda: linked(40, 2), "flattened params"),
    "deep fiddle graph": ("io.json", lambda: linked(5000, 1), "nesting"),
    "yaml aliases": ("hparams.yaml", lambda: laughs("[{0}, {0}]"), "shared nodes"),
    "yaml merges": ("hparams.yaml", lambda: laughs("{{<<: [{0}, {0}]}}"), "shared nodes"),
    "deep yaml": ("hparams.yaml", lambda: "- " * 200_000, "nesting"),
    "deep json": ("trainer_state.json", lambda: '{"a":' * 200_000, "nesting"),
    "many params": ("config.json", lambda: {str(n): n for n in range(limits.PARAMS + 1)}, "flattened params"),
    "shared text": ("hparams.yaml", lambda: f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 5000}]", "params' size"),
    "many keys": ("log_history.json", lambda: [{"step": 1} | {str(n): 1.0 for n in range(30_000)}], "metric keys"),
    "zip bomb": ("training_args.bin", zip_bomb, "unpacked size"),
    "shared pickle nodes": ("training_args.bin", shared_pickle, "flattened params"),
    "large log": ("trainer_state.json", limits.LOG_BYTES, "1,024 MiB"),
    "large settings": ("config.json", limits.SETTINGS_BYTES, "32 MiB"),
    "large yaml": ("hparams.yaml", limits.YAML_BYTES, "2 MiB"),
    "large pickle": ("training_args.bin", limits.ARGUMENTS_PICKLE_BYTES, "4 MiB"),
    "large metadata": ("_sharding", limits.METADATA_BYTES, "256 MiB"),
    "large header": ("model.safetensors", lambda: struct.pack("<Q", 1 << 40) + b"{}", "100 MiB"),
    "large record": ("events.out.tfevents.1.h", long_record, "256 MiB"),
    "large step": ("events.out.tfevents.1.h", lambda: framed(scalar("loss", 1 << 60, 1.0, 1.0)), "a step"),
    "many devices": (
        "_sharding",
        lambda: {"YQ==": json.dumps({"sharding_type": "PositionalSharding", "shape": [10**6, 10**6]})},
        "devices",
    ),
}


@pytest.mark.slow
def test_input_past_each_limit_is_refused_under_a_memory_cap(tmp_path):
    for case, (name, content, _) in PAST_A_LIMIT.items():
        write(tmp_path / case / "training_info.json", {"training_config": {}})
        write(tmp_path / case / "metrics.csv", "")
        path = write(tmp_path / case / name, content() if callable(content) else "")
        if not callable(content):
            os.truncate(path, content + 1)

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    ran = spawn(
        "inspect", tmp_path, "--json", "--jobs", "1", preexec_fn=cap, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    )
    said = {Path(run["path"]).name: " ".join(run["warnings"]) for run in ran.runs}
    for case, (name, _, limit) in PAST_A_LIMIT.items():
        assert re.search(f"{name}: [^:]*:? ?past the limit of .*?(?={limit})", said[case]), (case, said[case])


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(len(data) or 1)
        match rng.randrange(4):
            case 0:
                data[at : at + 1] = bytes([rng.randrange(256)])
            case 1:
                del data[at : at + rng.choice([1, 8, len(data)])]
            case 2:
                data[at:at] = data[rng.randrange(len(data) or 1) :][:20]
            case 3:
                data[at:at] = rng.choice([b"[", b"{", b'"', b",", b"\n", b"-", b"e999", b"9" * 400, b"&a ", b"!!int "])
    return bytes(data)


ODD_VALUES = [None, True, -1, 0, 1.5, 10**400, float("nan"), float("inf"), "", "x", [], [[]], [None], {}, {"a": {}}]


def reshaped(value, rng):
    """Valid JSON in which one value has another type."""
    if isinstance(value, str) and value.startswith("{") and rng.random() < 0.9:
        return json.dumps(reshaped(json.loads(value), rng))
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(ODD_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = reshaped(value[key], rng)
    return value


def fuzz_samples():
    names = ["hf-finished/trainer_state.json", "hf-finished/config.json", "hf-finished/eval_results.json"]
    names += ["hf-finished/training_args.bin", "hf-finished/model.safetensors", "fiddle/context/io.json"]
    names += [f"orbax-mesh/100/{name}" for name in ("state/_sharding", "state/_METADATA", "_CHECKPOINT_METADATA")]
    names += ["orbax-mesh/100/metrics/metrics", "safetensors-sharded/model.safetensors.index.json"]
    names += [
        "lightning/csv/version_0/hparams.yaml",
        "lightning/csv/version_0/metrics.csv",
        "torch-dcp/step-100/.metadata",
    ]
    samples = {name: (FIXTURES / name).read_bytes() for name in names}
    with zipfile.ZipFile(FIXTURES / "hf-finished/training_args.bin") as archive:
        samples["bare/training_args.bin"] = archive.read(archive.namelist()[0])
    job = {"device_names": {"0": "T4"}, "mem_info": {"0": [1, 2]}, "world_size": 1, "torch_version": "2"}
    rows = [{"step": step, "loss": 0.5, "epoch": 1, "split": "train", "timestamp": 1.7e9} for step in (1, 2, 1)]
    record = {"framework": "lightning", "started": 1.7e9, "rows": [{"step": 1, "time": 1.7e9, "values": {"loss": 1}}]}
    documents = {"a/training_info.json": {"training_config": {"lr": 1}, "job_info": job}, "a/runbridge.json": record}
    samples |= {name: json.dumps(document).encode() for name, document in documents.items()}
    trained = printing("".join(f"Epoch {epoch}: loss {1 / epoch:.4f}\n" for epoch in range(1, 9)))
    samples["a/train.ipynb"] = notebook([trained, raising("KeyboardInterrupt")], showing(TRAINER_TABLE)).encode()
    return samples | {"a/log_history.json": json.dumps(rows).encode(), "a/metrics.json": json.dumps(rows).encode()}


def assert_clear(folder):
    """Each file either reads or raises FormatError, and the whole folder never hits an unexpected error."""
    for root in discover([folder]).roots:
        for entry in root.entries:
            with contextlib.suppress(bridge.FormatError):
                registry.installed().adapters[entry.adapter].read(entry.file)
    with contextlib.suppress(bridge.UsageError):
        assert not any("could not be read" in (run.error or "") for run in bridge.read(folder))


@pytest.mark.parametrize(("name", "data"), fuzz_samples().items(), ids=fuzz_samples())
@pytest.mark.slow
def test_fuzzing_gives_clear_errors_only(tmp_path, name, data):
    rng = random.Random(name)
    write(tmp_path / name.partition("/")[0] / ".hydra/config.yaml", "{}")
    for round_ in range(FUZZ_ROUNDS):
        as_json = data[:1] in b"{[" and round_ % 2
        write(tmp_path / name, json.dumps(reshaped(json.loads(data), rng)) if as_json else mutated(data, rng))
        assert_clear(tmp_path)


@pytest.mark.slow
def test_fuzzing_events_behind_valid_checksums(tmp_path):
    from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader

    rng = random.Random(0)
    for source in FIXTURES.glob("[hl]*[dg]/*/*/events.out.*.0"):
        records = list(RawEventFileLoader(str(source)).Load())[:8]
        for _ in range(FUZZ_ROUNDS):
            path = write_events(
                tmp_path, [mutated(record, rng) if rng.random() < 0.3 else record for record in records]
            )
            assert_clear(tmp_path)
            write(path, mutated(path.read_bytes(), rng))
            assert_clear(tmp_path)


def test_a_tree_of_any_depth_is_named_and_hides_no_run(tmp_path):
    write(tmp_path / "good/log.csv", "step,loss\n1,0.5\n2,0.4\n")
    subprocess.run(["mkdir", "-p", deep := tmp_path / ("d/" * 1100)], check=True)
    try:
        (deep / "log.csv").write_text("step,loss\n1,0.6\n2,0.4\n")
        report = bridge.read(tmp_path)
    finally:
        subprocess.run(["rm", "-rf", tmp_path / "d"], check=True)  # pytest's own clean-up recurses
    assert [run.name for run in report] == ["good"]
    assert report.warnings == [f"{tmp_path}{'/d' * 101}: it is past the limit of 100 on nested folders"]
