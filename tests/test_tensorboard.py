import struct

import pytest

import bridge
from tests.events import START, framed, purge, scalar, tensor, write_events
from tests.helpers import FIXTURES, copy_fixture, expected, history, points, read_one


def curve(steps, scale=1.0, tag="loss", offset=0):
    return [scalar(tag, step, scale * step, START + offset + step) for step in steps]


def test_every_scalar_encoding(tmp_path):
    write_events(
        tmp_path,
        [
            scalar("simple", 0, 0.0),
            tensor("packed", 1, dtype=1, float_val=[0.5]),
            tensor("double", 1, dtype=2, double_val=[0.1]),
            tensor("raw", 1, dtype=1, tensor_content=struct.pack("<f", 0.25)),
            tensor("raw", 2, plugin=None, dtype=1, tensor_content=struct.pack("<f", 0.75)),
            tensor("whole", 1, dtype=9, int64_val=[7]),
            tensor("half", 1, dtype=19, half_val=[0x3C00]),
            tensor("picture", 1, "images", dtype=1, float_val=[1.0]),
        ],
    )
    assert history(read_one(tmp_path)) == {
        "simple": [(0, 0.0)],
        "packed": [(1, 0.5)],
        "double": [(1, 0.1)],
        "raw": [(1, 0.25), (2, 0.75)],
        "whole": [(1, 7.0)],
        "half": [(1, 1.0)],
    }


def test_nothing_is_sampled_and_times_are_the_trainings(tmp_path):
    write_events(tmp_path, curve(range(1, 25_001)))
    run = read_one(tmp_path)
    assert (len(run.metrics["loss"]), run.started, run.ended) == (25_000, START, START + 25_000)


@pytest.mark.slow
def test_a_cut_tail_is_no_fault(tmp_path):
    path = write_events(tmp_path, curve([1]))
    before, record = path.read_bytes(), framed(scalar("loss", 2, 2.0))
    for cut in range(len(record) + 1):
        path.write_bytes(before + record[:cut])
        run = read_one(tmp_path)
        assert (len(run.metrics["loss"]), run.warnings) == (1 + (cut == len(record)), [])


def test_zero_bytes_after_valid_records_are_a_warning_until_they_are_overwritten(tmp_path):
    path = write_events(tmp_path, curve([1, 2]))
    valid = path.read_bytes()
    path.write_bytes(valid + bytes(100))
    run = read_one(tmp_path)
    assert (len(run.metrics["loss"]), f"damaged header of an entry at byte {len(valid)}" in run.warnings[0]) == (
        2,
        True,
    )
    path.write_bytes(valid + framed(scalar("loss", 3, 3.0)))
    assert (len(read_one(tmp_path).metrics["loss"]), read_one(tmp_path).warnings) == (3, [])


def test_a_later_attempt_replaces_the_steps_that_it_trains_over(tmp_path):
    write_events(tmp_path, curve(range(10, 151, 10)) + curve([50, 140], tag="val") + curve([1, 2, 3], tag="by_epoch"))
    write_events(tmp_path, curve([100, 110], 2, offset=999) + curve([3], 2, "by_epoch", 999), START + 999)
    run = read_one(tmp_path)
    assert points(run, "loss")[-3:] == [(90, 90), (100, 200), (110, 220)]
    assert (points(run, "val"), points(run, "by_epoch")) == ([(50, 50)], [(1, 1), (2, 2), (3, 6)])
    assert run.abandoned["loss"].steps.tolist() == [100, 110, 120, 130, 140, 150]


@pytest.mark.parametrize("same_file", [True, False])
def test_a_purge_marker(tmp_path, same_file):
    first, second = curve([1, 2, 3, 4]), [purge(2), *curve([3], 2, offset=9)]
    write_events(tmp_path, first + second * same_file)
    if not same_file:
        write_events(tmp_path, second, START + 9)
    assert points(read_one(tmp_path), "loss") == [(1, 1), (3, 6)]


def test_consecutive_files_are_one_run(tmp_path):
    for piece in range(4):
        write_events(tmp_path, curve(range(10 * piece + 1, 10 * piece + 11)), START + 10 * piece)
    assert points(read_one(tmp_path), "loss") == [(step, step) for step in range(1, 41)]


def test_train_and_validation_folders_are_one_run(tmp_path):
    write_events(tmp_path / "fit/train", curve([1, 2]))
    write_events(tmp_path / "fit/validation", curve([1, 2], 2))
    assert history(read_one(tmp_path)) == {"train/loss": [(1, 1), (2, 2)], "validation/loss": [(1, 2), (2, 4)]}


def test_a_tree_of_experiments(tmp_path):
    write_events(tmp_path / "logs/a", curve([1]))
    write_events(tmp_path / "logs/b/seed1", curve([1]))
    assert [run.name for run in bridge.read(tmp_path / "logs")] == ["a", "b/seed1"]


def test_dated_folders_of_a_plain_writer_are_separate_runs(tmp_path):
    write_events(tmp_path / "runs/Jan01_00-00-00_h", curve([1, 2]))
    write_events(tmp_path / "runs/Jan02_00-00-00_h", curve([1, 2], 2, offset=99), START + 99)
    assert [points(run, "loss")[-1] for run in bridge.read(tmp_path)] == [(2, 2), (2, 4)]


@pytest.mark.parametrize("logger", ["csv", "tensorboard"])
def test_lightning_fixture(logger):
    run, truth = read_one(FIXTURES / "lightning" / logger), expected("lightning")
    assert run.metrics.keys() == truth["metrics"].keys()
    for key, pairs in truth["metrics"].items():
        assert [value for pair in points(run, key) for value in pair] == pytest.approx(
            [value for pair in dict.fromkeys(map(tuple, pairs)) for value in pair]
        )
    schedule = {f"schedule.{key}": value for key, value in truth["hparams"].pop("schedule").items()}
    assert run.params == truth["hparams"] | schedule


def test_hparams_come_from_the_plugin_where_there_is_no_yaml(tmp_path):
    folder = copy_fixture("lightning/tensorboard/version_0", tmp_path / "run")
    (folder / "hparams.yaml").unlink()
    params = read_one(folder).params
    assert (params["lr"], params["activation"], params["schedule/warmup"]) == (0.01, "relu", 10)


def test_a_record_past_the_limit_is_named_and_the_others_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr("bridge.parsing.limits.EVENT_RECORD_BYTES", 1000)
    write_events(tmp_path, [scalar("loss", 1, 0.5), scalar("x" * 2000, 2, 1), scalar("loss", 3, 0.25)])
    run = read_one(tmp_path)
    assert points(run, "loss") == [(1, 0.5), (3, 0.25)]
    assert "on an entry's size" in run.warnings[0]
