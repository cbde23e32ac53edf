"""A file travels byte for byte, is a log or settings with masks, or stays behind with a warning."""

import bz2
import gzip
import hashlib
import json
import lzma
import os
import pickle
import tracemalloc
from pathlib import Path
from random import Random
from urllib.parse import urlsplit

import pytest
import yaml

import bridge
from bridge.parsing import limits
from bridge.parsing.documents import tomllib
from bridge.testing.training import Training
from tests import stores
from tests.helpers import age, mlflow_runs, read_one, write
from tests.planting import tarred, zipped

KEY = "3f9a1c7e5b2d4086a9e1c3b5d7f90246813579bd"
SCRIPT = f'import os\nos.environ["WANDB_API_KEY"] = "{KEY}"\n'.encode()
WEIGHTS = Random(0).randbytes(200_000)


def store_with(top, files, **fields):
    artifacts = stores.mlflow_run(top / "mlruns", 1, {"loss": stores.curve(5)}, **fields) / "artifacts"
    for name, content in files.items():
        write(artifacts / name, content)
    age(top)
    return artifacts


def carried(top, **options):
    run = read_one(top, **options)
    return {one.path or one.key: one.read() for one in run.attachments}, run


WHOLE = {
    "model/MLmodel": b"flavors: {}\n",
    "model/tokenizer.json": json.dumps({"vocab": {"password": 4800, "token": 3, 'key="': 7}}, indent=2).encode(),
    "model/vocab.yml": b"the: 1\npassword: 4800\n",
    "model/code/infer.py": b"def next_word(logits, password=None):\n    next_token = logits.argmax(-1)\n",
    "model/code/__init__.py": b"",
    "model/code/__pycache__/infer.pyc": b"\xa7\r\r\n\0\0",
    "model/conda.yaml": b"author: ada@lab.example.org\r\ntoken: bpe5000\r\n",
    "model/weights.pt": zipped("data/0", WEIGHTS),
    "model/tokens.txt": b"<blk> 0\nsecret 1\n",
    "model/words.pkl": pickle.dumps(["the", "password", "house", "token", "of"]),
    "ner.tsv": b"a\tO\npassword\tO\nArea51\tLOC\n",
    "ner.json": b'{"rows": [{"token": "Washington", "label": "LOC"}]}',
    "notes.txt": "Flew to Washington; ask ada@lab.example.org".encode("utf-16"),
    "config.yaml": b"# caf\xe9\nauthor: ada@lab.example.org\ntoken: char\npwd: /home/me\n",
    "torn.gz": gzip.compress(WEIGHTS)[:5000],
}


def test_a_stores_own_files_arrive_byte_for_byte(tmp_path, database):
    table = b'{"columns": ["a"],\n "data": [[{"nested": 1.50}]]}'
    tags = {"mlflow.loggedArtifacts": json.dumps([{"path": "table.json", "type": "table"}])}
    store_with(tmp_path, WHOLE | {"table.json": table}, tags=tags)
    (result,) = bridge.sync(tmp_path, tracking_uri=database)
    assert (result.warnings, result.notes) == ([], [])
    (run,) = mlflow_runs(database, "vision").values()
    top = Path(urlsplit(run.info.artifact_uri).path)
    arrived = {path.relative_to(top).as_posix(): path.read_bytes() for path in top.rglob("*") if path.is_file()}
    assert arrived == WHOLE | {"table.json": table}
    assert "table.json" in run.data.tags["mlflow.loggedArtifacts"]


CREDENTIALS = {
    ".env": f"OPENAI={KEY}\n",
    "deploy/.env.production": "OPENAI=short\n",
    ".netrc": "machine api.wandb.ai\n  login user\n  password short\n",
    "secrets.yaml": "openai: short\n",
    "credentials.json": '{"openai": "short"}',
    "secrets/hub.txt": "short",
    "client_secret_123.json": "{}",
    ".ssh/id_ed25519": "short",
    ".git/config": "[core]",
}


@pytest.mark.parametrize("name", CREDENTIALS)
def test_one_rule_keeps_credentials_behind(tmp_path, name):
    why = "its name says that it holds credentials"
    store_with(tmp_path / "store", {name: CREDENTIALS[name], "all.zip": zipped(name, CREDENTIALS[name])})
    files, run = carried(tmp_path / "store")
    assert files == {}
    assert sorted(run.warnings) == sorted(
        [f"left out {name}: {why}", f"left out all.zip: it is an archive with {name}: {why}"]
    )
    write(Training(tmp_path / "out").train(2).folder / name, CREDENTIALS[name])
    for glob in ("auto", "*"):
        assert name not in carried(tmp_path / "out", files=glob)[0]


WITH_A_SECRET = {
    "train.py": SCRIPT,
    "nb.ipynb": json.dumps({"cells": [{"source": [SCRIPT.decode()]}]}).encode(),
    "kaggle_key.txt": KEY.encode(),
    "my_keys.yaml": f"openai: {KEY}".encode(),
    "model/conda.yaml": b"pip: ['--index-url https://me:hunter2@host/simple']",
    "args.pkl": pickle.dumps({"token": KEY}),
    "code.zip": zipped("src/train.py", SCRIPT),
    "code.tar": tarred("train.py", SCRIPT, "w"),
    "code.tar.xz": tarred("inner.zip", zipped("train.py", SCRIPT), "w:xz"),
    "train.py.gz": gzip.compress(SCRIPT),
    "train.py.bz2": bz2.compress(SCRIPT),
    "train.py.xz": lzma.compress(SCRIPT),
    "late.bin": bytes((4 << 20) - 20) + SCRIPT,
}


@pytest.mark.parametrize("name", WITH_A_SECRET)
@pytest.mark.slow
def test_any_other_file_with_a_secret_stays_behind_and_verify_says_so_too(tracker, name):
    store_with(tracker.folder, {name: WITH_A_SECRET[name], "model/MLmodel": "flavors: {}"})
    for report in (tracker.sync(), tracker.sync(), tracker.verify()):
        (warning,) = report[0].warnings
        assert warning.startswith(f"left out {name}: ")
        assert warning.endswith("it holds a secret")
    assert list(carried(tracker.folder)[0]) == ["model/MLmodel"]


def test_a_large_file_is_looked_at_again_for_a_secret_that_a_larger_one_names(tmp_path):
    store_with(tmp_path, {"bare.txt": f"{KEY}\n", "train.py": SCRIPT})
    assert carried(tmp_path)[1].warnings == ["left out bare.txt, train.py: it holds a secret"]


def test_an_archive_that_cannot_be_checked_stays_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1 << 20)
    nested = b"text"
    for _ in range(limits.ARCHIVE_DEPTH + 1):
        nested = gzip.compress(nested)
    artifacts = store_with(tmp_path, {"bomb.gz": gzip.compress(bytes(20 << 20)), "nested.gz": nested})
    write(artifacts / "code.tar.zst", b"\x28\xb5\x2f\xfd" + WEIGHTS)
    age(tmp_path)
    assert carried(tmp_path)[1].warnings == [
        "left out bomb.gz: it unpacks to too much to be checked for secrets",
        "left out code.tar.zst: it is packed in a way that cannot be checked for secrets; use zip or tar.gz",
        "left out nested.gz: past the limit of 4 on archives within archives",
    ]


@pytest.mark.parametrize(
    ("name", "text", "load", "expected"),
    [
        ("config.json", '{"password": 1234, "lr": 1}', json.loads, {"password": "[redacted]", "lr": 1}),
        ("args.json", f'{{"cmd": "a token: {KEY}, b"}}', json.loads, {"cmd": "a token: [redacted], b"}),
        (
            "a.yaml",
            f"api_key: {KEY}  # mine\nb: [{KEY}, 2]",
            yaml.safe_load,
            {"api_key": "[redacted]", "b": ["[redacted]", 2]},
        ),
        ("a.yaml", f"key: {KEY}\nurl: {KEY}@host", yaml.safe_load, {"key": "REDACTED", "url": "REDACTED@host"}),
        ("a.yaml", "password: >\n  correct horse\nlr: 1", yaml.safe_load, {"password": "[redacted]\n", "lr": 1}),
        (
            "a.toml",
            f'[db]\npassword = 123456\nkey = "{KEY}"',
            tomllib.loads,
            {"db": {"password": "[redacted]", "key": "[redacted]"}},
        ),
    ],
)
def test_settings_with_a_secret_stay_valid_and_get_a_note(tmp_path, name, text, load, expected):
    store_with(tmp_path, {name: text})
    files, run = carried(tmp_path)
    assert load(files[name].decode()) == expected
    assert (run.notes, run.warnings) == ([f"masked what is private in {name}"], [])


def test_an_empty_file_goes_along_only_where_a_glob_names_it(tmp_path):
    Training(tmp_path).train(3)
    age(write(tmp_path / "README.md", ""))
    assert [carried(tmp_path, files=files)[0].get("README.md") for files in ("*.md", "auto")] == [b"", None]


def test_a_link_to_the_folders_credentials_stays_behind(tmp_path):
    folder = Training(tmp_path).train(2).folder
    os.symlink(write(folder / ".env", "OPENAI=short\n"), folder / "setup.log")
    files, run = carried(folder, files="auto")
    assert files == {}
    assert run.warnings == ["--files left out setup.log: its name says that it holds credentials"]


def test_the_tail_of_a_log_does_not_begin_within_a_private_key(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LOG_TAIL_BYTES", 200)
    key = f"-----BEGIN PRIVATE KEY-----\n{f'{KEY}{chr(10)}' * 20}-----END PRIVATE KEY-----\n"
    write(Training(tmp_path).train(2).folder / "train.log", f"start\n{key}done\n")
    assert carried(tmp_path, files="auto")[0] == {"train.log": b"[...]\n[redacted]\ndone\n"}


@pytest.mark.parametrize("to", ["database", "server", "standin"])
@pytest.mark.parametrize("is_fresh", [False, True], ids=["at rest", "fresh"])
@pytest.mark.slow
def test_a_large_file_is_streamed(tmp_path, request, monkeypatch, unique, to, is_fresh):
    monkeypatch.setattr(limits, "NAMED_FILES", limits.Budget(1, 1, 1))
    size = (120 if to != "standin" and not is_fresh else 10) << 20
    model = store_with(tmp_path, {"model/model.pt": WEIGHTS, "model/__init__.py": ""}) / "model/model.pt"
    os.truncate(model, size)
    age(tmp_path, 0 if is_fresh else 3600)
    place = request.getfixturevalue(to)
    options = {"to": "wandb"} if to == "standin" else {"tracking_uri": place, "experiment": unique}
    bridge.verify(tmp_path, **options)  # so that the libraries are loaded
    tracemalloc.start()
    reports = bridge.sync(tmp_path, **options), bridge.verify(tmp_path, **options)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [(report.ok, report[0].warnings) for report in reports] == [(True, [])] * 2, reports[0].runs
    assert peak < 60 << 20
    if to == "standin":
        assert reports[0][0].notes == ["left out model/__init__.py, as this tracker has no empty files"]
        assert list(place.runs()[0]["files"]).count("files/model/model.pt") == 1
    else:
        from mlflow import MlflowClient

        copy = MlflowClient(place).download_artifacts(reports[0][0].run_id, "model/model.pt", str(Path.cwd()))
        assert hashlib.md5(Path(copy).read_bytes()).digest() == hashlib.md5(model.read_bytes()).digest()


def test_files_in_a_bucket_are_screened_and_streamed_alike(tmp_path, database, s3):
    large = WEIGHTS * 50
    store_with(tmp_path, {"model.bin": large, "clean.zip": zipped("a", WEIGHTS), "code.zip": zipped("a.py", SCRIPT)})
    s3[0].put(str(tmp_path / "mlruns"), "bucket/mlruns", recursive=True)
    (result,) = bridge.sync("s3://bucket/mlruns", tracking_uri=database)
    assert result.warnings == ["left out code.zip: it is an archive with a.py: it holds a secret"]
    (run,) = mlflow_runs(database, "vision").values()
    top = Path(urlsplit(run.info.artifact_uri).path)
    assert sorted(os.listdir(top)) == ["clean.zip", "model.bin"]
    assert (top / "model.bin").read_bytes() == large
