"""Which runs the files of `runbridge run` make: alone, start after start, and beside the command's own files."""

import itertools
import os
import time
from types import SimpleNamespace

import pynvml
import pytest

import bridge
from bridge.callbacks import machine
from bridge.callbacks.surroundings import note_outputs
from bridge.formats.console.command import CommandRecord
from bridge.model.redaction import Secrets
from bridge.parsing.assignments import arguments_in
from bridge.running import console_file
from bridge.running.keeper import Outcome
from tests.helpers import SECRET, points, read_one, write, write_lines

LIVE = "live"


def rows(steps, scale=1):
    return [f"step {step} loss {scale / step:.4f}\n" for step in steps]


def table(steps, scale=1):
    return [{"step": step, "loss": scale / step} for step in steps]


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Writes one start, in which each thing takes a second. It prints texts, and saves pairs of a path and rows."""
    now = itertools.count(int(time.time()) - 500)
    monkeypatch.setattr(console_file, "time", SimpleNamespace(time=lambda: next(now)))

    def started(*events, status=0, stopped_by=None, outputs=(), secrets=(), **fields):
        for _ in range(3):
            next(now)
        record = CommandRecord(framework="command", started=next(now), **fields)
        file = console_file.ConsoleFile(tmp_path / "job", record, 0, Secrets(secrets))
        file.add_sample({"system/load": 1})
        for event in events:
            if isinstance(event, str):
                file.add("stdout", event.encode())
            elif isinstance(event[1], str):
                file.add(event[0], event[1].encode())
            else:
                os.utime(write_lines(tmp_path / event[0], event[1]), (next(now),) * 2)
        file.add_sample({"system/load": 2})
        note_outputs(file.path, [tmp_path / one for one in outputs])
        if status != LIVE:
            record.ended, record.finished, record.exit = next(now), not status, Outcome(status, stopped_by).exit
            file.end()
        for path in file.path.parent.glob(f"{file.path.stem}.*"):
            os.utime(path, (next(now),) * 2)
        return file.path

    return started


def ends(path):
    return [(run.status, len(run.history.get("loss", ()))) for run in bridge.read(path)]


class TestTheEnd:
    TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 5\n'
    TIME_LIMIT = "slurmstepd: error: *** JOB 1 ON n CANCELLED AT 2026-03-01T10:00:05 DUE TO TIME LIMIT ***\n"

    @pytest.mark.parametrize(
        ("last", "status", "stopped_by", "right"),
        [
            ("", 0, None, ("finished", None, None)),
            (TRACEBACK, 0, None, ("finished", None, None)),
            ("", LIVE, None, ("running", None, None)),
            ("", 3, None, ("failed", "exception", "exit status 3")),
            (TRACEBACK, 1, None, ("failed", "exception", "KeyError: 5")),
            ("", -11, None, ("failed", "exception", "SIGSEGV")),
            ("", 137, None, ("killed", "interrupted", "SIGKILL")),
            ("", 0, 15, ("killed", "interrupted", "SIGTERM")),
            (TRACEBACK, 1, 15, ("killed", "interrupted", "SIGTERM")),
            (TIME_LIMIT, -15, 15, ("killed", "time_limit", "CANCELLED AT 2026-03-01T10:00:05 DUE TO TIME LIMIT")),
        ],
    )
    def test_is_the_commands(self, start, tmp_path, last, status, stopped_by, right):
        start(*rows(range(1, 6)), last or "bye\n", status=status, stopped_by=stopped_by)
        run = read_one(tmp_path)
        assert (run.status, run.tags.get("exit.reason"), run.tags.get("exit.message")) == right

    def test_an_error_after_the_last_planned_step_is_a_failure(self, start, tmp_path):
        start(*(f"step {step}/5 loss {1 / step}\n" for step in range(1, 6)), self.TRACEBACK, status=1)
        assert ends(tmp_path) == [("failed", 5)]

    def test_a_command_without_rows_is_a_run_once_it_has_ended(self, start, tmp_path):
        start("loading\n", status=LIVE)
        with pytest.raises(bridge.UsageError, match="no run found"):
            bridge.read(tmp_path)
        start("loading\n")
        assert ends(tmp_path) == [("finished", 0)]


class TestStartAfterStart:
    def test_a_resume_is_the_same_run_and_counts_its_samples_on(self, start, tmp_path):
        start(*rows(range(1, 9)), status=-9)
        start(*rows(range(7, 12), 0.99))
        run = read_one(tmp_path)
        assert (ends(tmp_path), run.tags["restarts.causes"]) == ([("finished", 11)], "interrupted")
        assert points(run, "system/load") == [(0, 1), (1, 2), (2, 1), (3, 2)]

    @pytest.mark.parametrize("scale", [1, 2])
    def test_a_rerun_is_another(self, start, tmp_path, scale):
        start(*rows(range(1, 9)))
        start(*rows(range(1, 7), scale), status=1)
        assert ends(tmp_path) == [("finished", 8), ("failed", 6)]
        assert [points(run, "system/load") for run in bridge.read(tmp_path)] == [[(0, 1), (1, 2)]] * 2

    def test_a_requeue_that_dies_before_its_first_row_is_an_attempt(self, start, tmp_path):
        job = {"tags": {"slurm.job_id": "7"}}
        start(*rows(range(1, 9)), status=-15, **job)
        start("loading\n", status=-9, is_requeued=True, **job)
        assert (ends(tmp_path), read_one(tmp_path).tags["exit.message"]) == ([("killed", 8)], "SIGKILL")
        start(*rows(range(9, 14)), is_requeued=True, **job)
        assert ends(tmp_path) == [("finished", 13)]

    @pytest.mark.parametrize(("status", "more"), [(LIVE, []), (1, [("failed", 0)])])
    def test_a_start_that_has_not_touched_a_run_leaves_it_alone(self, start, tmp_path, status, more):
        start(("job/metrics.jsonl", table(range(1, 6))))
        start("no module named torch\n", status=status)
        assert ends(tmp_path) == [("finished", 5), *more]

    def test_each_start_has_the_folder_that_it_wrote(self, start, tmp_path):
        for number, status in enumerate([1, 0, -9], 1):
            start((f"job/v{number}/metrics.jsonl", table(range(1, 4 + number), number)), status=status)
        assert ends(tmp_path) == [("failed", 4), ("finished", 5), ("killed", 6)]

    def test_a_silent_resume_in_one_folder(self, start, tmp_path):
        start(("job/metrics.jsonl", table(range(1, 6))), status=-9)
        start(("job/metrics.jsonl", table(range(1, 9))))
        assert ends(tmp_path) == [("finished", 8)]


class TestBesideItsOwnFiles:
    def test_an_output_elsewhere_is_found_from_the_folder(self, start, tmp_path):
        start(
            *rows(range(1, 6)), ("far/away/res/metrics.jsonl", table(range(1, 6))), outputs=["far/away/res"], status=2
        )
        assert ends(tmp_path) == ends(tmp_path / "job") == [("failed", 5)]
        assert read_one(tmp_path / "job").path == str(tmp_path / "far/away/res")

    def test_a_log_that_the_script_keeps_itself(self, start, tmp_path):
        console = start("starting\n", status=1)
        os.utime(write(tmp_path / "job/train.log", "".join(rows(range(1, 9)))), (console.stat().st_mtime - 3,) * 2)
        assert ends(tmp_path) == [("failed", 8)]

    @pytest.mark.parametrize("saves", [[], [("job/metrics.jsonl", table(range(1, 9)))]])
    def test_the_schedulers_log_of_the_same_job(self, start, tmp_path, saves):
        start(*rows(range(1, 9)), *saves, status=-9)
        write(tmp_path / "slurm-7.out", "".join(rows(range(1, 9))))
        assert ends(tmp_path) == [("killed", 8)]

    @pytest.mark.parametrize("saves", [False, True])
    def test_one_command_trains_two_models(self, start, tmp_path, saves):
        first, second = [("job/a/metrics.jsonl", table(range(1, 9)))], [("job/b/metrics.jsonl", table(range(1, 7), 3))]
        start(*rows(range(1, 9)), *first * saves, *rows(range(1, 7), 3), *second * saves, status=1, tags={"a": "b"})
        assert ends(tmp_path) == [("finished", 8), ("failed", 6)]
        assert [(run.tags["a"], points(run, "system/load")[0][1]) for run in bridge.read(tmp_path)] == [
            ("b", 1),
            ("b", 2),
        ]


class TestTheConsole:
    def lines(self, path):
        return [line[25:] for line in path.read_bytes().decode().replace("\r", "\n").splitlines()]

    def test_two_streams_never_share_a_line(self, start):
        console = start("step 1 lo", ("stderr", "\r10%|"), "ss 0.5\r", "\nbye", ("stderr", "\r20%|\n"))
        assert self.lines(console) == ["", "step 1 loss 0.5", "10%|", "20%|", "bye"]

    def test_a_secret_that_comes_in_two_pieces_is_masked(self, start):
        assert self.lines(start(f"a {SECRET[:9]}", f"{SECRET[9:]} b\n", secrets=[SECRET])) == ["a [redacted] b"]

    @pytest.mark.parametrize(("status", "last"), [(0, 6), (-9, 5)])
    def test_a_last_line_without_its_break_counts_only_after_a_success(self, start, tmp_path, status, last):
        start(*rows(range(1, 6)), "step 6 loss 0.1", status=status)
        assert points(read_one(tmp_path), "loss")[-1][0] == last

    def test_a_frame_has_the_time_at_which_it_was_drawn(self, start, tmp_path):
        frames = [f"\r{step}0%|##| {step}/10 [00:01<00:01, 1.00it/s, loss={1 / step:.3f}]" for step in range(1, 10)]
        start(*frames)
        run = read_one(tmp_path)
        assert (run.metrics["loss"].times - run.started).tolist() == list(range(2, 11))

    @pytest.mark.parametrize(("streams", "steps"), [(1, [10, 20, 30]), (2, [1, 2, 3])])
    def test_a_bar_gives_a_rows_step_only_if_both_came_by_one_stream(self, start, tmp_path, streams, steps):
        bar = "\r {0}%|#| {0}/100 [00:10<01:00,  1.00s/it]"
        logged = [f"{bar.format(n)}\r{' ' * 30}\r{{'loss': {9 / n}, 'epoch': {n / 100}}}\n" for n in (10, 20, 30)]
        start(*logged, streams=streams)
        assert read_one(tmp_path).metrics["loss"].steps.tolist() == steps

    def test_the_times_that_a_container_puts_before_lines(self, tmp_path):
        write(
            tmp_path / "pod.log",
            "".join(f"2026-03-01T00:00:0{n}.250000000Z step {n} loss {1 / n}\n" for n in range(1, 6)),
        )
        assert (read_one(tmp_path).metrics["loss"].times - 1772323200).tolist() == [1.25, 2.25, 3.25, 4.25, 5.25]

    def test_a_record_from_a_newer_release_is_refused(self, start, tmp_path):
        start(*rows(range(1, 6)), format=99)
        assert "from a newer runbridge" in read_one(tmp_path).error

    def test_a_record_without_its_console_is_named(self, start, tmp_path):
        start(*rows(range(1, 6)))
        start(*rows(range(1, 6), 2)).unlink()
        assert bridge.read(tmp_path).warnings == [
            f"{tmp_path}/job/console-2.runbridge: it belongs beside console-2.log"
        ]


def test_the_options_of_a_command_line():
    words = [
        "train.py",
        "--lr",
        "1e-3",
        "--batch-size=8",
        "--amp",
        "--shift",
        "-1",
        "+model.depth=4",
        "-v",
        "--x",
        "--",
    ]
    assert arguments_in(words) == {"lr": 0.001, "batch_size": 8, "amp": True, "shift": -1, "model.depth": 4, "x": True}


@pytest.mark.parametrize(("visible", "count"), [(None, 4), ("2,3", 2), ("", None)])
def test_the_gpus_in_sight(monkeypatch, visible, count):
    answers = {
        "Init": None,
        "Shutdown": None,
        "DeviceGetCount": 4,
        "DeviceGetHandleByIndex": 0,
        "DeviceGetName": "H100",
    }
    answers |= {"DeviceGetMemoryInfo": SimpleNamespace(total=80), "SystemGetDriverVersion": "570.1"}
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", lambda *_, answer=answer: answer)
    monkeypatch.setattr(os, "environ", {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    found = machine.gpus_in_sight()
    assert (found.gpu_count, found.gpu_name) == (count, count and "H100")
