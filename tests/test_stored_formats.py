"""What a release stored must open in every later one. Never change a file in tests/stored; add one."""

import json

import fsspec
import pytest

import bridge
from bridge import NewRun, Series, Update
from bridge.formats.console.command import record_of
from bridge.formats.record_rows import Rows
from bridge.model import taken_back
from bridge.testing import MemorySink
from tests.helpers import FIXTURES, LIKE_MLFLOW, LIKE_WANDB, PROJECT, history, read_one, write

STORED = PROJECT / "tests/stored"
LIMITS = {"mlflow": LIKE_MLFLOW, "wandb": LIKE_WANDB}


def placed(case, folder="stored"):
    """At a location that is the same on every machine."""
    system = fsspec.filesystem("memory")
    if system.exists("/released"):
        system.rm("/released", recursive=True)
    system.put(str(FIXTURES / case), f"/released/{folder}", recursive=True)
    return f"memory://released/{folder}"


def tracker_with(stored):
    sink = MemorySink(LIMITS[stored["like"]])
    run = sink.create("runbridge", NewRun(stored["key"], "old", 0, stored["tags"], ""))
    series = [Series.of(key, *columns) for key, columns in stored["points"].items()]
    update = Update(stored["status"], 0, 0, series, params=stored["params"], summary=stored["summary"])
    sink.append(run, update, lambda _: None)
    return sink, run


@pytest.fixture(
    params=[run for file in sorted(STORED.glob("tags-*.json")) for run in json.loads(file.read_text())],
    ids=lambda run: f"{run['tags']['runbridge.format']} {run['case']} {run['like']}",
)
def stored(request):
    return request.param


@pytest.mark.parametrize("folder", ["stored", "moved"])
@pytest.mark.slow
def test_a_released_run_is_continued(stored, folder):
    sink, run = tracker_with(stored)
    (result,) = bridge.sync(placed(stored["case"], folder), sink)
    assert (result.error, result.run_id, result.points_sent) == (None, run.id, 0)


def test_a_released_run_that_was_deleted_stays_so(stored):
    sink, run = tracker_with(stored)
    sink.delete(run)
    assert bridge.sync(placed(stored["case"]), sink)[0].action == "skipped"


def test_tags_from_a_newer_release_are_refused_and_not_doubled(stored):
    sink, run = tracker_with(stored)
    sink.set_tags(run, {"runbridge.format": "4"})
    assert "newer runbridge" in bridge.sync(placed(stored["case"]), sink)[0].error
    assert len(sink.find_runs("runbridge")) == 1


def test_a_released_record(tmp_path):
    record = json.loads((STORED / "runbridge-1.json").read_text())
    write(tmp_path / "runbridge.json", record)
    run = read_one(tmp_path)
    assert history(run) == {"loss": [(5, 2.5), (10, float("inf"))]}
    assert (run.name, run.status, run.params["seed"], run.own_logger.destination) == (
        "tiny",
        "finished",
        1,
        {"experiment": "e"},
    )
    assert (run.tags["hardware.gpu.count"], run.ended, len(run.abandoned["loss"])) == (8, 1700000020, 1)
    write(tmp_path / "runbridge.json", record | {"format": 3})
    assert "newer runbridge" in read_one(tmp_path).error


def test_a_record_of_format_2():
    run = read_one(STORED / "runbridge-2", stale_after="never")
    assert history(run) == {"loss": [(1, 1.0), (2, 0.5), (3, 0.25), (4, float("inf"))]}
    assert (run.name, run.status, run.params, run.own_logger.destination) == (
        "tiny",
        "finished",
        {"lr": 0.1},
        {"experiment": "e"},
    )
    assert (len(run.abandoned["loss"]), run.metrics["system/cpu_utilization_percentage"].steps.tolist()) == (1, [0, 1])
    assert run.notes[-1] == "left out values that are not numbers, under note"


def test_a_newer_format_asks_for_an_upgrade_even_if_it_does_not_fit():
    with pytest.raises(bridge.FormatError, match="upgrade"):
        record_of({"format": 2, "framework": "new"})
    with pytest.raises(bridge.FileStoreError, match="upgrade"):
        taken_back.from_file(b'{"format": 2}')


@pytest.mark.parametrize("line", [b'{"step":2.5,"values":{"new":1}}', b'{"sample":"x","values":{}}'])
def test_a_row_without_a_whole_step_costs_only_itself(line):
    (rows := Rows()).feed(b'{"step":1,"values":{"loss":1}}\n' + line + b"\n")
    assert ([one.key for one in rows.logged.series()], rows.last_sample, rows.damaged) == (["loss"], -1, 1)
