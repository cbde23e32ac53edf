"""Whatever looks like part of a run is sent, or named with the reason why not. And no false alarms."""

import json
import os
import signal
import time
import uuid
from types import SimpleNamespace

import fsspec
import pytest

import bridge
from bridge.testing import MemorySink
from bridge.testing.training import Training
from tests import services
from tests.events import scalar, write_events
from tests.helpers import (
    FIXTURES,
    SECRET,
    age,
    call,
    command,
    copy_fixture,
    history,
    install_adapter,
    losses,
    mlflow_runs,
    read_one,
    write,
    write_lines,
    write_state,
)

LOG = "step,loss\n1,0.5\n2,0.25\n"
WANDB_RUN = "wandb/offline-run-20240101_120000-abc123"


@pytest.fixture
def memory(monkeypatch):
    """The arguments for a tracker in memory."""
    sink = MemorySink()
    monkeypatch.setattr("bridge.syncing.engine.load_sinks", lambda *_: [sink])
    return "--to", "memory"


def ignored(ran, folder):
    return {os.path.relpath(one["path"], folder): one["reason"] for one in json.loads(ran.out)["ignored"]}


@pytest.mark.parametrize(
    ("name", "content", "path", "reason"),
    [
        ("b/mine.csv", "step,water\n1,5\n2,6\n", "b/mine.csv", "no column names a loss or a score"),
        *(
            ("b/mine.csv", f"step,loss,{column}\n1,5,x\n2,6,y\n", "b/mine.csv", f"the column '{column}'")
            for column in ("id", "text", "image")
        ),
        ("good/mine.csv", "loss,width,depth\n0.5,1,2\n0.6,3,1\n", "good/mine.csv", "no step or epoch column"),
        ("b/progress.csv", "north,south\n1,5\n", "b/progress.csv", "looks like a log"),
        ("b/mine.jsonl", '[12:00][INFO] {"step": 1, "loss": 0.5}\n', "b/mine.jsonl", "looks like a log"),
        ("good/train.log.gz", b"\x1f\x8b\x08", "good/train.log.gz", "cut short"),
        ("b/samples.json", {"loss": [0.5, 0.25]}, "b/samples.json", "lists of losses"),
        (f"b/{WANDB_RUN}/files/metrics.csv", LOG, f"b/{WANDB_RUN}", "no run of W&B's"),
        ("mlruns/1/abc/metrics/loss", "1 0.5 1", "mlruns/1/abc/metrics", "in no run of it"),
    ],
)
@pytest.mark.slow
def test_data_beside_a_good_run_is_named_by_every_command(tmp_path, capsys, memory, name, content, path, reason):
    write(tmp_path / "good/metrics.csv", LOG)
    age(write(tmp_path / name, content).parent)
    for words in (["inspect"], ["sync", *memory], ["sync", *memory], ["verify", *memory]):
        ran = call(capsys, *words, tmp_path, "--json")
        assert (ran.status, len(ran.runs), list(ignored(ran, tmp_path))) == (0, 1, [path])
        assert reason in ignored(ran, tmp_path)[path]
        ran = call(capsys, *words, tmp_path, "--strict")
        assert ran.status == 1
        assert f"warning: {tmp_path / path}: " in ran.err
        assert "Ignored 1 path; `runbridge inspect --explain` says why." in ran.out


def test_a_bucket_is_accounted_for_like_a_disk(tmp_path):
    write(tmp_path / "good/metrics.csv", LOG)
    for name in (f"{WANDB_RUN}/files/metrics.csv", "mlruns/1/abc/metrics.csv", "old/a/metrics.csv", ".git/metrics.csv"):
        write(tmp_path / name, LOG)
    top = f"memory://{uuid.uuid4().hex}/lab"
    fsspec.filesystem("memory").put(str(tmp_path), top, recursive=True)
    report = bridge.read(top, exclude="old")
    assert ([run.name for run in report], [one.path for one in report.ignored]) == (
        ["good"],
        [f"{top}/mlruns/1/abc", f"{top}/{WANDB_RUN}"],
    )


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_a_log_with_a_thousand_long_keys_before_its_step_is_read(tmp_path, suffix):
    row = {f"{'layer_' * 8}{number}": 1.0 for number in range(1000)} | {"loss": 0.5, "step": 1}
    text = json.dumps(row) if suffix == "jsonl" else f"{','.join(row)}\n{','.join(map(str, row.values()))}"
    assert len(read_one(write(tmp_path / f"wide.{suffix}", text + "\n")).metrics) == 1001


def test_a_log_among_samples_is_read_and_the_samples_are_one_entry(tmp_path):
    write_lines(tmp_path / "metrics.json", losses([1, 2]))
    for number in range(1001):
        write(tmp_path / f"sample_{number:x}0.json", {})
    report = bridge.read(tmp_path, strict=True)
    assert (report.ok, len(report[0].metrics["loss"]), [one.path for one in report.ignored]) == (
        True,
        2,
        [str(tmp_path)],
    )
    assert "data set" in report.ignored[0].reason


def test_a_data_set_over_many_folders_is_one_entry_and_no_warning(tmp_path):
    write_state(tmp_path, losses([1]))
    for number in range(120):
        rows = [{"step": 1, "prompt": prompt, "loss": 1} for prompt in "abcd"]
        write_lines(tmp_path / f"data/{number}/samples.jsonl", rows)
    report = bridge.read(tmp_path)
    assert ([one.path for one in report.ignored], report.warnings) == ([str(tmp_path / "data")], [])


@pytest.mark.parametrize("name", ["run-20240101_120000-baseline", ".exp.v1.seed42"])
def test_a_folder_that_is_only_named_like_another_tools_is_read(tmp_path, name):
    write(tmp_path / name / "metrics.csv", LOG)
    assert read_one(tmp_path).name == name


def test_a_second_path_with_no_run_and_a_broken_link(tmp_path, capsys):
    write(tmp_path / "good/metrics.csv", LOG)
    (tmp_path / "good/trainer_state.json").symlink_to("nowhere")
    (tmp_path / "empty").mkdir()
    ran = call(capsys, "inspect", tmp_path / "good", tmp_path / "empty", "--json", "--strict")
    assert ran.status == 1
    assert ignored(ran, tmp_path) == {"empty": "no run was found here", "good/trainer_state.json": "the link is broken"}


def test_finding_no_run_says_what_was_turned_down(tmp_path, capsys):
    write(tmp_path / "mine.csv", "step,water\n1,5\n2,6\n")
    ran = call(capsys, "inspect", tmp_path, "--json")
    assert (ran.status, list(ignored(ran, tmp_path))) == (2, ["mine.csv"])
    assert "no column names a loss or a score; if it is a log, name it with --include" in ran.err


def test_notes_and_ignored_files_outlast_the_cache(tmp_path, capsys, memory):
    copy_fixture("orbax-mesh", tmp_path / "run")
    write(tmp_path / "idle/args.yaml", "lr: 1")
    first, second = (call(capsys, "sync", tmp_path, *memory, "--json") for _ in range(2))
    assert first.runs[0]["notes"] == second.runs[0]["notes"] == ["left out 400.orbax-checkpoint-tmp: not committed"]
    assert ignored(first, tmp_path) == ignored(second, tmp_path)
    assert "makes no run" in ignored(second, tmp_path)["idle/args.yaml"]


def test_explain_accounts_for_every_file(tmp_path, capsys):
    folder = copy_fixture("hf-finished", tmp_path / "run")
    write(folder / "train.log", "[2024-05-01 12:00:00] epoch 1 loss 0.5\n")
    write(folder / "old/metrics.csv", LOG)
    ran = call(capsys, "inspect", folder, "--explain", "--exclude", "old", "--json")
    files = {os.path.relpath(one["path"], folder): (one["run"], one["detail"]) for one in json.loads(ran.out)["files"]}
    on_disk = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    assert files.keys() == on_disk - {"old/metrics.csv"} | {"old"}
    assert files["checkpoint-60/model.safetensors"] == (ran.runs[0]["name"], "safetensors: 16 arrays")
    assert files["checkpoint-20/trainer_state.json"] == (None, "a later checkpoint holds the same history")
    assert files["old"] == (None, "it matches --exclude")
    out = call(capsys, "inspect", folder, "--explain").out
    assert "safetensors: 16 arrays" in out
    assert "console: nothing" in out


def test_an_adapter_gives_its_reason_for_turning_a_file_down(tmp_path, monkeypatch):
    class Picky(bridge.Adapter):
        patterns = ("*.picky", "*.csv")

        def recognise(self, file):
            return bridge.Refusal(f"version 3 is not supported, api_key={SECRET}", lost=True)

    install_adapter(monkeypatch, "picky", Picky)
    write(tmp_path / "metrics.csv", LOG)
    path = write(tmp_path / "a.picky", "3")
    report = bridge.read(tmp_path)
    assert report.warnings == [f"{path}: version 3 is not supported, api_key=[redacted]"]
    assert len(report[0].metrics["loss"]) == 2


@pytest.mark.parametrize("method", ["claim", "read"])
def test_an_adapters_bug_fails_its_run_and_verbose_shows_where(tmp_path, capsys, monkeypatch, method):
    class Buggy(bridge.Adapter):
        patterns = ("*.bug",)

        def claim(self, file):
            return bridge.Claim(file.folder.path)

    def crash(self, file):
        raise ValueError(f"password={SECRET}")

    setattr(Buggy, method, crash)
    install_adapter(monkeypatch, "buggy", Buggy)
    write(tmp_path / "a/x.bug", "")
    write(tmp_path / "b/metrics.csv", LOG)
    plain, verbose = (call(capsys, "inspect", tmp_path, "--json", *flags) for flags in ([], ["--verbose"]))
    assert (plain.status, [run["status"] for run in plain.runs]) == (1, [None, "finished"])
    assert (plain.err.count("Traceback"), verbose.err.count("Traceback"), verbose.out) == (0, 1, plain.out)
    assert "in crash" in verbose.err
    assert SECRET not in f"{plain} {verbose}"


def hole(path):
    data = path.read_bytes()
    write(path, data[:200] + bytes(40) + data[240:])


@pytest.mark.parametrize("fault", ["hole", "folder", "adapter"])
def test_quiet_prints_lost_data_once_for_as_long_as_it_is_lost(tmp_path, capsys, memory, monkeypatch, fault):
    def sync():
        ran = call(capsys, "sync", tmp_path, *memory, "--quiet")
        assert (ran.status, ran.out) == (0, "")
        return len(ran.err.splitlines())

    def refusing(path, scandir=os.scandir):  # permissions do not bind root, which CI is
        if path.endswith("/b"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    write(tmp_path / "b/metrics.csv", LOG)
    for _ in range(2):
        events = write_events(tmp_path / "a", [scalar("loss", step, 1.0) for step in range(1, 99)])
        assert sync() == 0
        with monkeypatch.context() as patch:
            hole(events) if fault == "hole" else None
            patch.setattr(os, "scandir", refusing) if fault == "folder" else None
            install_adapter(patch, "x", None) if fault == "adapter" else None
            assert [sync(), sync()] == [1, 0]


@pytest.mark.parametrize("flags", [[], ["--quiet"], ["--json"]])
@pytest.mark.slow
def test_watch_prints_new_damage_once_even_without_a_new_point(tmp_path, capsys, memory, monkeypatch, flags):
    log = write_lines(tmp_path / "metrics.jsonl", losses([1, 2]))
    lines = iter(["", "damage\n", "", json.dumps(losses([3])[0]) + "\n", "more damage\n", ""])

    def sleep(_):
        if (line := next(lines, None)) is None:
            raise KeyboardInterrupt
        write(log, log.read_text() + line)

    monkeypatch.setenv("RUNBRIDGE_CACHE_DIR", "/proc/none")
    monkeypatch.setattr("bridge.syncing.engine.time", SimpleNamespace(sleep=sleep, time=time.time))
    ran = call(capsys, "sync", tmp_path, *memory, "--watch", *flags)
    said = [line.rpartition(": ")[2] for line in ran.err.splitlines()]
    assert (ran.status, said) == (0, [f"left out {n} damaged line(s), the first at line 3" for n in (1, 2)])
    assert flags != ["--json"] or len(ran.out.splitlines()) == 4


def test_a_line_that_starts_with_a_bracket_is_no_json(tmp_path):
    write(tmp_path / "metrics.csv", LOG)
    write(tmp_path / "train.log", '[2024-05-01 12:00:00][INFO] {"step": 1, "loss": 0.5}\n' * 2)
    report = bridge.read(tmp_path, strict=True)
    assert (report.ok, [run.formats for run in report]) == (True, [["console", "table"]])


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ('step,loss,gpus\n1,0.5,"0,1"\n', {"loss": [(1, 0.5)]}),
        ('step,loss,gpus\n1,2.345,"0,1"\n2,2.345,"1,2"\n', {"loss": [(1, 2.345), (2, 2.345)]}),
        ('step,loss\n1.000,"0,5"\n', {"loss": [(1000, 0.5)]}),
        ("step;loss;gpus\n1;0.5;0,1\n2;0.25;0,1\n", {"loss": [(1, 0.5), (2, 0.25)]}),
        ("step;loss;torch\n1;0,5;2.1\n", {"loss": [(1, 0.5)], "torch": [(1, 2.1)]}),
        (
            "step,loss\n1,0.5\nstep,acc,loss\n2,0.75,0.25\n3,1,0\n",
            {"loss": [(1, 0.5), (2, 0.25), (3, 0)], "acc": [(2, 0.75), (3, 1)]},
        ),
    ],
)
def test_a_valid_table_is_not_blamed_on_decimal_commas(tmp_path, text, wanted):
    run = read_one(write(tmp_path / "mine.csv", text))
    assert (history(run), run.warnings) == (wanted, [])


@pytest.mark.parametrize("row", ["epoch,,", "epoch,nan,nan"])
def test_a_row_that_says_epoch_is_no_header(tmp_path, row):
    run = read_one(write(tmp_path / "mine.csv", f"kind,step,loss\nstep,1,0.9\n{row}\nstep,2,0.8\n"))
    assert history(run) == {"loss": [(1, 0.9), (2, 0.8)]}


def test_rows_that_are_too_long_get_no_hint_that_does_not_fit(tmp_path):
    error = read_one(write(tmp_path / "mine.csv", "step,loss\n1,0.5,0.1\n2,0.25,0.2\n")).error
    assert error.endswith("found 2 row(s) with more cells than the header, the first at line 2")


def test_another_style_or_wording_is_no_difference(tracker, monkeypatch):
    folder = copy_fixture("torch-dcp", tracker.folder / "run")
    with monkeypatch.context() as patch:
        patch.setattr("bridge.pages.sharding_files.sharding_page", lambda _: "<p>an older style</p>")
        run = tracker.run(tracker.one().run_id)
    tracker.sink.set_tags(run, {"runbridge.notes": "an older wording"})
    assert tracker.verify(folder).ok
    tracker.add(run.id, [], files={"sharding/report.html": b"damaged"})
    assert tracker.verify(folder)[0].differences == ["file sharding/report.html: changed"]


def test_verify_says_what_it_did_not_cover(tmp_path, capsys, memory):
    training = Training(tmp_path).train(2).train(2)
    call(capsys, "sync", tmp_path, *memory)
    training.keep_checkpoints(2)
    write(tmp_path / "mine.csv", "step,water\n1,5\n2,6\n")
    ran = call(capsys, "verify", tmp_path, *memory)
    assert ran.status == 0
    assert "not compared: the values of params, tags and files, as the folder is an older copy" in ran.out
    assert "Not covered: the data that the warnings name, times, run names" in ran.out


@pytest.mark.parametrize("interval", ["never", "9" * 30, "soon"])
def test_an_interval_that_cannot_be_slept(capsys, interval):
    ran = call(capsys, "sync", FIXTURES, "--to", "mlflow", "--watch", "--interval", interval)
    assert (ran.status, ran.err.startswith("error: --interval takes a duration")) == (2, True)


def test_watch_goes_on_with_stdout_on_a_full_disk(tmp_path, to, database):
    training, said = Training(tmp_path / "runs/a").train(2), tmp_path / "said"
    watching = command("sync", tmp_path / "runs", *to, "--watch", "--interval", "0.1")
    with (
        open("/dev/full", "w") as full,
        open(said, "w") as log,
        services.running(watching, stdout=full, stderr=log) as process,
    ):
        services.wait_until(said.read_text)
        training.train(1)
        services.wait_until(lambda: mlflow_runs(database)["a"].data.metrics["epoch"] == 0.3)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
    assert said.read_text() == "error: cannot write to stdout (No space left on device)\n"


@pytest.mark.parametrize(
    "method", ["open", "collection", "find_runs", "create", "directions", "announcements", "close"]
)
def test_whatever_a_sink_raises_ends_no_other_trackers_sync(tmp_path, method):
    write(tmp_path / "metrics.csv", LOG)
    broken, sound = MemorySink(), MemorySink()
    setattr(broken, method, lambda *_, **__: 1 / 0)
    harmless = method in ("directions", "announcements", "close")
    first, second = bridge.sync(tmp_path, [broken, sound])
    assert (first.action, second.action) == ("created" if harmless else "failed", "created")
    assert harmless or "unexpected ZeroDivisionError" in first.error


def test_a_sink_that_cannot_be_built_ends_no_other_trackers_sync(tmp_path, monkeypatch):
    write(tmp_path / "metrics.csv", LOG)
    monkeypatch.setattr("bridge.sinks.wandb.WandbSink.__init__", lambda *_: 1 / 0)
    first, second = bridge.sync(tmp_path, ["wandb", MemorySink()])
    assert (first.to, "ZeroDivisionError" in first.error, second.action) == ("wandb", True, "created")


def test_import_runbridge_gives_the_same_names():
    import bridge.testing
    import runbridge
    import runbridge.testing

    for ours, theirs in ((runbridge, bridge), (runbridge.testing, bridge.testing)):
        assert {name: getattr(ours, name) for name in ours.__all__} == {
            name: getattr(theirs, name) for name in theirs.__all__
        }


def test_a_file_that_fails_at_each_second_look_fails_its_run_once(tmp_path, monkeypatch):
    def fail(self, file):
        raise OSError(5, "Input/output error")

    write(tmp_path / "metrics.csv", LOG)
    path = write(tmp_path / "results.json", {"accuracy": 0.9})
    monkeypatch.setattr("bridge.formats.settings.Sidecars.recognise", fail)
    assert bridge.read(tmp_path)[0].error == f"{path}: cannot be read (Input/output error)"


def test_status_prints_warnings_and_can_be_strict(tmp_path, database, capsys):
    write(tmp_path / "runs/a/metrics.csv", f"{LOG}3,0.1,7,7\n4,0.1\n")
    words = tmp_path / "runs", "--to", "mlflow", "--tracking-uri", database
    call(capsys, "sync", *words)
    ran = call(capsys, "status", *words)
    assert "more cells than the header" in ran.err
    assert (ran.status, call(capsys, "status", *words, "--strict").status) == (0, 1)
