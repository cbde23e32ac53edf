"""Secrets are planted in every kind of input, and none gets out. Look-alikes are planted too, and stay as they are."""

import os
from pathlib import Path
from random import Random

import pytest

import bridge
from bridge.model.redaction import MASK, Secrets
from bridge.testing import MemorySink
from tests import planting
from tests.effort import FUZZ_ROUNDS
from tests.helpers import LIKE_MLFLOW, LIKE_WANDB, call


def all_bytes_in(*folders):
    files = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return b"".join(os.fsencode(path) + planting.unpacked(path.read_bytes()) for path in files)


def all_bytes_on(sink):
    stored = list(sink._runs.values())
    contents = [planting.unpacked(one.read()) for run in stored for one in run.attachments]
    return repr(stored).encode() + b"".join(contents)


def spellings_of(value):
    return [value.encode(), value.encode("utf-16-le")]


def test_in_any_text_a_secret_is_masked_and_learnt():
    for seed in range(FUZZ_ROUNDS * 100):
        one, secrets = planting.secret(Random(seed)), Secrets()
        secrets.learn_from_text(one.text)
        assert one.value not in Secrets().text(one.text), (seed, one)
        assert secrets.text(f"refused {one.value} twice") == f"refused {MASK} twice", (seed, one)


def test_in_any_text_a_look_alike_stays():
    for seed in range(FUZZ_ROUNDS * 100):
        one = planting.look_alike(Random(seed))
        assert Secrets().text(one.text) == one.text, (seed, one)


@pytest.mark.parametrize("kind", planting.KINDS, ids=" ".join)
@pytest.mark.slow
def test_a_secret_reaches_no_tracker_output_or_cache(tmp_path, capsys, kind):
    for seed in range(max(FUZZ_ROUNDS // 10, 2)):
        one = planting.secret(Random(f"{kind} {seed}"))
        planting.plant(top := tmp_path / str(seed), kind, one)
        sink = MemorySink([LIKE_MLFLOW, LIKE_WANDB][seed % 2])
        options = {"files": "auto", "tags": {"from": "{1}"}, "experiment": "{1}", "project": "{1}"}
        reports = [command(top, sink, **options) for command in (bridge.sync, bridge.sync, bridge.verify)]
        shown = call(capsys, "inspect", top, "--files", "auto", "--explain", "--json", "--verbose")
        assert [[result.error for result in report] for report in reports] == [[None]] * 3
        assert [result.action for result in reports[1]] == ["unchanged"]
        assert reports[2].ok
        places = {
            "tracker": all_bytes_on(sink),
            "output": repr([[vars(report) for report in reports], shown]).encode(),
            "cache": all_bytes_in("cache"),
        }
        leaks = [place for place, data in places.items() if any(one in data for one in spellings_of(one.value))]
        assert leaks == [], (seed, one)


@pytest.mark.parametrize("kind", planting.KINDS, ids=" ".join)
@pytest.mark.slow
def test_a_look_alike_arrives_unchanged(tmp_path, kind):
    for seed in range(max(FUZZ_ROUNDS // 10, 2)):
        one = planting.look_alike(Random(f"{kind} {seed}"))
        folder = planting.plant(top := tmp_path / str(seed), kind, one)
        (run,) = bridge.read(top, files="auto")
        assert MASK not in run.model_dump_json(), (seed, one)
        assert (run.params["note"], run.warnings) == (f"was {one.value} once", []), (seed, one)
        sent = {file.key: file.read() for file in run.attachments if (folder / file.key).is_file()}
        assert sent == {name: (folder / name).read_bytes() for name in sent}, (seed, one)
        assert len(sent) >= 2


@pytest.mark.slow
def test_none_reaches_the_real_trackers(tmp_path, database, standin, capsys):
    planted = []
    for number, kind in enumerate(kind for kind in planting.KINDS if kind[0] != "wandb" or kind[1] == "launch"):
        planted.append(planting.secret(Random(number)))
        planting.plant(tmp_path / str(number), kind, planted[-1], number)
    words = tmp_path, "--to", "mlflow", "--to", "wandb", "--tracking-uri", database, "--files", "auto"
    ran = [call(capsys, command, *words) for command in ("sync", "sync", "verify")]
    assert [one.status for one in ran] == [0, 0, 0], ran
    runs = standin.runs()
    assert len(runs) == len(planted)
    everything = all_bytes_in("cache", Path(database.removeprefix("sqlite:///")).parent) + repr([ran, runs]).encode()
    assert [one for one in planted if any(spelt in everything for spelt in spellings_of(one.value))] == []
