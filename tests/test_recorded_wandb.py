"""W&B's run folders: their log, steps, end, resumes and secrets."""

import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import uuid

import fsspec
import pytest

import bridge
from bridge.formats.recorded.wandb.framing import Records
from bridge.testing import media
from tests import services
from tests.effort import FUZZ_ROUNDS
from tests.helpers import SECRET, command, history, points, read_one, write, write_lines
from tests.stores import (
    BEGAN,
    BLOCK,
    RECORDED,
    axis,
    curve,
    ending,
    framed,
    opening,
    printed,
    record,
    row,
    rows,
    summary,
    wandb_run,
)

LOSSES = curve(12)


def run_of(tmp_path, *records, **options):
    wandb_run(tmp_path, [opening(), *records])
    return read_one(tmp_path, **options)


def stored(tracker, result, key="loss", step_key="step"):
    series = tracker.sink.read_points(tracker.run(result.run_id), {key: step_key})[key]
    return list(zip(series.steps.tolist(), series.values.tolist(), strict=True))


@pytest.mark.slow
def test_a_log_cut_anywhere_gives_its_first_rows_and_no_warning(tmp_path):
    values = curve(900)
    data = framed([opening(), printed("x" * (2 * BLOCK)), *rows(values), ending()])
    log = wandb_run(tmp_path, []) / "run-abcd1234.wandb"
    ends = [
        *range(8, 120),
        *(block * BLOCK + near for block in (1, 2, 3) for near in range(-9, 10)),
        *range(len(data) - 120, len(data)),
    ]
    counts = []
    for size in ends:
        run = read_one(write(log, data[:size]).parent)
        found = points(run, "loss") if run.metrics else []
        assert (found, run.warnings, run.status) == (list(enumerate(values))[: len(found)], [], "running")
        counts.append(len(found))
    assert counts == sorted(counts)
    assert counts[-1] == 900


def test_damage_costs_the_rest_of_its_block_and_is_named(tmp_path):
    values = curve(2000)
    data = bytearray(framed([opening(), *rows(values), ending()]))
    data[BLOCK + 5000] ^= 1
    write(wandb_run(tmp_path, []) / "run-abcd1234.wandb", bytes(data) + bytes(5000))
    run = read_one(tmp_path)
    assert set(points(run, "loss")) < set(enumerate(values))
    assert (1600 < len(run.metrics["loss"]) < 1800, run.status) == (True, "finished")
    assert [warning.partition(", the first")[0] for warning in run.warnings] == [
        "run-abcd1234.wandb: left out the rest of 1 damaged block"
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"something else entirely", "does not begin like a W&B log"),
        (b":W&B\xe1\xbe\x01 and more", "version 1"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_a_file_that_is_no_log_fails_its_run_alone(tmp_path, content, cause):
    wandb_run(tmp_path, [opening(), *rows(LOSSES)])
    log = write(wandb_run(tmp_path, [], "other") / "run-other.wandb", content)
    good, bad = bridge.read(tmp_path)
    assert good.error is None
    assert bad.error.startswith(f"{log}: ")
    assert cause in bad.error


def mutated(chance, data):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 3, 10])):
        at = chance.randrange(len(data) + 1)
        pieces = [
            b"",
            chance.randbytes(1),
            chance.randbytes(4),
            b"\xff" * 10,
            b"NaN",
            b"[",
            b'"',
            b"-",
            b"9" * 25,
            b"{}",
            b"e999",
        ]
        piece = chance.choice(pieces)
        data[at : at + chance.choice([len(piece), len(piece), chance.randrange(6)])] = piece
    return bytes(data)


def payloads_of(log):
    return list(Records().completed_by(log.read_bytes()))


def assert_clear(folder, log):
    for run in bridge.read(folder, files="auto"):
        assert run.error is None or (run.error.startswith(f"{log}: ") and "could not be read" not in run.error)
        assert all(one.read() is not None for one in run.attachments)


@pytest.mark.parametrize("case", ["wandb-0.32", "wandb-0.16", "hf-with-wandb"])
@pytest.mark.slow
def test_fuzzed_logs_give_clear_errors_only(tmp_path, case):
    """Half of the damage lies under valid checksums, so that it reaches the records."""
    (log,) = shutil.copytree(RECORDED / case / "wandb", tmp_path / "wandb").rglob("*.wandb")
    chance, original, payloads = random.Random(case), log.read_bytes(), payloads_of(log)
    for number in range(FUZZ_ROUNDS):
        changed = [mutated(chance, one) if chance.random() < 0.15 else one for one in payloads]
        log.write_bytes(framed(changed) if number % 2 else mutated(chance, original))
        assert_clear(tmp_path, log)


ODD = [
    None,
    True,
    -1,
    1.5,
    1e308,
    10**400,
    float("nan"),
    "",
    "a",
    [],
    [[]],
    [None, {}],
    ["a", 1],
    {},
    {"a": {"_type": 1}},
]


@pytest.mark.slow
def test_values_of_any_kind_in_any_field_give_clear_errors_only(tmp_path):
    chance = random.Random(14)
    kinds = ["image-file", "images/separated", "images", "histogram", "table-file", "audio", "other"]
    fields = ["path", "filenames", "values", "bins", "packedBins", "format", "audio"]

    def odd(keys):
        cell = {"_type": chance.choice(kinds), **{name: chance.choice(ODD) for name in chance.sample(fields, 4)}}
        return {key: chance.choice([*ODD, cell, cell, 2, 3]) for key in chance.sample(keys, 3)}

    for _ in range(FUZZ_ROUNDS):
        keys = ["_step", "_timestamp", "epoch", "loss", "step", "", "system/x"]
        records = [opening(config=odd(keys)), axis(chance.choice(["*", "loss"]), chance.choice(keys))]
        records += [*(row(step, odd(keys)) for step in range(4)), summary(odd(keys)), ending(chance.randrange(-3, 3))]
        folder = wandb_run(tmp_path, records)
        names = ["args", "slurm", "git", "gpu", "gpu_count", "gpu_nvidia", "startedAt", "exitcode", "program", "python"]
        write(folder / "files/wandb-metadata.json", odd(names) | odd(names))
        write(folder / "files/wandb-summary.json", odd(keys))
        assert_clear(tmp_path, folder / "run-abcd1234.wandb")


@pytest.mark.parametrize(
    "way",
    [
        "../../../../outside.png",
        "{top}/outside.png",
        "media/link.png",
        "media/dir/outside.png",
        "..\\..\\..\\..\\outside.png",
    ],
)
def test_a_path_in_a_record_never_leads_out_of_the_runs_folder(tmp_path, way):
    outside, path = write(tmp_path / "outside.png", media.png(1)), way.format(top=tmp_path)
    cells = {"one": {"_type": "image-file", "path": path}, "many": {"_type": "images/separated", "filenames": [path]}}
    cells |= {"table": {"_type": "table-file", "path": path}, "inside": {"_type": "image-file", "path": "media/in.png"}}
    folder = wandb_run(tmp_path / "job", [opening(), row(0, cells), record(files={"files": [{"path": path}]})])
    write(folder / "files/media/in.png", media.png(2))
    (folder / "files/media/link.png").symlink_to(outside)
    (folder / "files/saved.png").symlink_to(outside)
    (folder / "files/media/dir").symlink_to(tmp_path)
    report = bridge.read(tmp_path / "job", files="*")
    assert {one.read() for one in report[0].attachments} == {media.png(2)}
    assert report[0].notes == ["left out what was logged under many, one, table: the folder has no file of it"]
    assert [one.reason for one in report.ignored] == ["it is a link out of the tracker's folder"] * 3


@pytest.mark.parametrize(
    ("epochs", "steps"),
    [([1, 2, 3], [1, 2, 3]), ([1.0, None, 5.0], [1, 1, 5]), ([0.5, 1, 1.5], [0, 1, 2]), ([None, 1, 2], [0, 1, 2])],
    ids=["whole", "carried on", "fractions", "not there yet"],
)
def test_a_declared_axis_is_used_where_it_gives_each_row_a_whole_step(tmp_path, epochs, steps):
    logged = [
        {"val/acc": value} | ({} if epoch is None else {"epoch": epoch})
        for value, epoch in zip(LOSSES, epochs, strict=False)
    ]
    assert run_of(tmp_path, axis("val/*", "epoch"), *rows(logged)).metrics["val/acc"].steps.tolist() == steps


def test_an_axis_for_everything_is_no_curve_and_a_name_outranks_a_glob(tmp_path):
    logged = [
        {"loss": value, "acc": value, "global_step": 10 * at, "epoch": at // 2} for at, value in enumerate(LOSSES[:3])
    ]
    run = run_of(
        tmp_path,
        axis("global_step", ""),
        axis("*", "global_step"),
        axis("acc", "epoch"),
        *rows(logged),
        summary({"test": 0.5}),
    )
    steps = {key: series.steps.tolist() for key, series in run.metrics.items()}
    assert steps == {"loss": [0, 10, 20], "acc": [0, 0, 1], "epoch": [0, 10, 20], "test": [20]}


def test_results_are_what_only_the_summary_has(tmp_path):
    results = {"loss": LOSSES[-1], "acc": {"max": 0.9}, "test": {"f1": 0.7}, "verdict": "good", "_runtime": 4}
    run = run_of(tmp_path, *rows([{"loss": one, "acc": 0.9} for one in LOSSES]), ending(), summary(results))
    assert {key: points(run, key) for key, series in run.metrics.items() if series.summary} == {"test.f1": [(11, 0.7)]}
    assert {key: value for key, value in run.tags.items() if key.startswith("summary")} == {
        "summary.acc.max": 0.9,
        "summary.verdict": "good",
    }


TRACEBACK = [
    "Traceback (most recent call last):\n",
    '  File "train.py"\n',
    "torch.OutOfMemory",
    "Error: CUDA out of memory\n",
]


@pytest.mark.parametrize(
    ("last", "status", "reason"),
    [
        ([ending()], "finished", None),
        ([], "running", None),
        ([record(exit={"not_complete": True})], "running", None),
        ([ending(1), ending()], "failed", "exception"),
        ([*map(printed, TRACEBACK), ending(1)], "failed", "out_of_memory"),
        ([*map(printed, TRACEBACK), ending()], "finished", None),
        ([ending(255)], "killed", "interrupted"),
        ([record(preempting={}), ending(1)], "killed", "preempted"),
    ],
)
def test_the_end(tmp_path, last, status, reason):
    run = run_of(tmp_path, *rows(LOSSES), *last)
    assert (run.status, run.tags.get("exit.reason")) == (status, reason)


def resume(folder, records, project="vision"):
    return wandb_run(folder, [opening(project=project, began=BEGAN + 100), *records], start=100)


@pytest.mark.parametrize(
    ("first_step", "expected"),
    [(0, [0, 1, 2, 3, 4, 5]), (4, [0, 1, 2, 3, 4, 5]), (50, [0, 1, 2, 3, 50, 51]), (2, [0, 1, 2, 3])],
    ids=["offline", "online", "own steps", "trained over"],
)
def test_a_resumed_id_is_one_run(tmp_path, first_step, expected):
    wandb_run(tmp_path / "node1", [opening(), *rows(LOSSES[:4]), ending(1)])
    resume(tmp_path / "node2", [*(row(first_step + at, {"loss": 7 + at}, BEGAN + 100) for at in range(2)), ending()])
    run = read_one(tmp_path)
    assert points(run, "loss") == list(zip(expected, [*LOSSES[: len(expected) - 2], 7, 8], strict=True))
    assert (run.status, run.tags["restarts"], bool(run.abandoned)) == ("finished", 1, first_step == 2)


def test_one_id_in_two_projects_is_two_runs_and_a_copy_is_none(tmp_path, tracker):
    first = wandb_run(tmp_path, [opening(), *rows(LOSSES)])
    write(tmp_path / "wandb/latest-run/run-abcd1234.wandb", framed([opening(), *rows(LOSSES[:5])]))
    shutil.copytree(first, tmp_path / "backup/wandb" / first.name)
    resume(tmp_path, rows(LOSSES[:3], BEGAN + 100), project="speech")
    assert [(result.action, result.points_sent) for result in tracker.sync()] == [("created", 12), ("created", 3)]
    tracker.assert_settled()


def test_each_folder_of_a_resume_may_be_synced_alone_and_the_first_may_go(tmp_path, tracker):
    first = wandb_run(tmp_path, [opening(), *rows(LOSSES[:4]), ending(1)])
    tracker.one(first)
    later = resume(tmp_path, rows(LOSSES[4:6], BEGAN + 100))
    assert tracker.one(later / "run-abcd1234.wandb").points_sent == 2
    shutil.rmtree(first)
    resume(tmp_path, rows(LOSSES[4:9], BEGAN + 100))
    assert tracker.one().points_sent == 3
    shutil.rmtree(later)
    wandb_run(tmp_path, [opening(began=BEGAN + 200), *rows(LOSSES[9:], BEGAN + 200), ending()], start=200)
    assert stored(tracker, tracker.one()) == list(enumerate(LOSSES))
    assert [run.status for run in tracker.runs()] == ["finished"]
    tracker.assert_settled()


def test_a_growing_run_is_followed_with_its_later_name_notes_and_results(tmp_path, tracker):
    records = [opening(), *rows(LOSSES[:3]), summary({"size": 5})]
    wandb_run(tmp_path, records)
    assert (tracker.one().points_sent, tracker.runs()[0].name, tracker.runs()[0].status) == (4, "abcd1234", "running")
    records += [
        *rows(LOSSES)[3:],
        opening(display_name="better", notes="Tried *more*."),
        ending(),
        summary({"size": 5}),
    ]
    wandb_run(tmp_path, records)
    assert tracker.one().points_sent == 9
    (run,) = tracker.runs()
    assert (run.name, run.description, run.status) == ("better", "Tried *more*.", "finished")
    shutil.move(tmp_path / "wandb", tmp_path / "elsewhere")
    tracker.assert_settled()


def test_runs_with_one_seed_and_one_name_stay_two_and_a_deleted_one_stays_deleted(tmp_path, tracker):
    for run_id in ("aaaa1111", "bbbb2222"):
        wandb_run(tmp_path, [opening(run_id, display_name="baseline"), *rows(LOSSES), ending()], run_id)
        tracker.sync()
    assert [run.name for run in tracker.runs()] == ["baseline"] * 2
    tracker.sink.delete(tracker.runs()[0])
    shutil.move(tmp_path / "wandb", tmp_path / "moved")
    shutil.rmtree(os.environ["RUNBRIDGE_CACHE_DIR"])
    assert tracker.actions() == ["skipped", "unchanged"]
    assert tracker.actions(force=True) == ["created", "unchanged"]
    tracker.assert_settled()


def test_a_folder_without_its_log_gives_its_results_and_is_the_same_run_once_that_arrives(tmp_path, tracker):
    files = tmp_path / "wandb/offline-run-20231114_000000-abcd1234/files"
    write(files / "config.yaml", "wandb_version: 1\nlr:\n  desc: null\n  value: 0.1\n_wandb:\n  value: {e: 1}\n")
    write(files / "wandb-summary.json", {"test": 0.5, "_step": 11})
    run = read_one(tmp_path)
    assert (run.params, history(run), run.status) == ({"lr": 0.1}, {"test": [(11, 0.5)]}, "finished")
    assert "lacks its history" in run.notes[0]
    first = bridge.sync(tmp_path, tracker.sink)[0]
    wandb_run(tmp_path, [opening(), *rows(LOSSES), ending()])
    later = bridge.sync(tmp_path, tracker.sink)[0]
    assert (later.action, later.run_id, later.points_sent) == ("updated", first.run_id, 12)


def test_a_folder_without_its_log_says_how_to_get_the_printed_rows(tmp_path):
    files = tmp_path / "wandb/offline-run-20231114_000000-abcd1234/files"
    write(files / "wandb-summary.json", {"test": 0.5, "_step": 11})
    console = write(files / "output.log", "".join(f"Epoch {n}: loss {1 / 2**n:.5f}\n" for n in range(1, 6)))
    assert "give output.log as PATH" in read_one(tmp_path).notes[1]
    assert history(read_one(console)) == {"loss": [(n, 1 / 2**n) for n in range(1, 6)]}


def test_a_folder_from_before_the_log(tmp_path):
    folder = tmp_path / "wandb/dryrun-20191220_140406-old12345"
    write_lines(
        folder / "wandb-history.jsonl",
        [{"loss": one, "_step": at, "_timestamp": BEGAN + at} for at, one in enumerate([2.5, "NaN"])],
    )
    write_lines(
        folder / "wandb-events.jsonl",
        [{"system.memory": 78.5, "system.network": {"sent": 2e6}, "_wandb": True, "_timestamp": BEGAN}],
    )
    write(folder / "wandb-metadata.json", {"project": "old", "exitcode": 1, "gpu": "Tesla K80", "gpu_count": 1})
    write(folder / "model-best.h5", "weights")
    run = read_one(tmp_path)
    assert str(history(run)) == "{'loss': [(0, 2.5), (1, nan)]}"
    assert [
        points(run, f"system/{key}") for key in ("system_memory_usage_percentage", "network_transmit_megabytes")
    ] == [[(0, 78.5)], [(0, 2.0)]]
    assert (run.status, run.tags["recorded.in"], run.hardware.gpu_name) == ("failed", "old", "Tesla K80")
    assert [one.key for one in run.attachments] == ["model-best.h5"]


def test_secrets_and_personal_data_in_their_new_places(tmp_path):
    other, email, serial = "another-secret-of-ours", "ada@lab.example.org", "GPU-5c8f1a2b-1111-2222-3333-444455556666"
    environment = {
        "args": ["--api-key", SECRET, "--lr", "0.1"],
        "slurm": {"jwt": other, "job_id": "7", "job_account": "x"},
    }
    environment |= {"email": email, "username": email, "git": {"remote_url": "git@git.example:lab/vision.git"}}
    table = {"columns": ["who", "cell"], "data": [[email, {"said": other}]]}
    records = [
        opening(
            config={"notify": email, "start": "net@best.ckpt", "db": "pg://me:hunter2@db.example/x"},
            notes=f"ask {email}",
            tags=[SECRET],
        ),
        record(environment=environment),
    ]
    records += [
        printed(f"on {serial} with {SECRET[:9]}"),
        printed(f"{SECRET[9:]} and {other}\n"),
        summary({"said": other}),
    ]
    folder = wandb_run(tmp_path, [*records, row(0, {"t": {"_type": "table-file", "path": "media/t.json"}})])
    write(folder / "files/media/t.json", table)
    write(folder / "files/hf_token.txt", "known-only-by-the-name")
    write(folder / "files/notes.md", f"{email} has {other}")
    write(folder / f"files/{SECRET}.png", "a picture")
    run = read_one(tmp_path, files="auto")
    everything = repr([run, run.recording, *(one.read() for one in run.attachments)])
    assert [word for word in (SECRET, other, email, serial, "known-only") if word in everything] == []
    assert sorted(one.key for one in run.attachments) == ["[redacted].png", "output.log", "t"]
    assert (run.params["start"], run.tags["git.remote"]) == ("net@best.ckpt", "git@git.example:lab/vision.git")
    assert run.params["db"] == "pg://me:[redacted]@db.example/x"
    assert run.tags["recorded.arguments"] == "--api-key [redacted] --lr 0.1"
    assert [key for key in run.tags if key.startswith("slurm")] == ["slurm.job_id"]


def test_a_project_is_the_default_and_the_user_has_the_last_word(tmp_path, database, monkeypatch):
    from mlflow import MlflowClient

    wandb_run(tmp_path, [opening(), *rows(LOSSES)])
    for options in ({}, {"experiment": "runbridge"}, {"experiment": "named"}):
        assert bridge.sync(tmp_path, tracking_uri=database, **options)[0].action == "created"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "from-outside")
    assert bridge.sync(tmp_path, tracking_uri=database)[0].action == "unchanged"
    wandb_run(tmp_path, [opening("other123"), *rows(LOSSES[::-1])], "other123")
    assert bridge.sync(tmp_path, tracking_uri=database)[1].experiment == "from-outside"
    names = {one.name for one in MlflowClient(database).search_experiments()}
    assert names == {"Default", "vision", "runbridge", "named", "from-outside"}


@pytest.mark.parametrize("case", ["wandb-0.32", "hf-with-wandb", "mlruns-3.18", "mlflow-db-3.18"])
def test_a_bucket_gives_what_a_disk_does(case):
    top = f"memory://{uuid.uuid4().hex}/lab"
    fsspec.filesystem("memory").put(str(RECORDED / case), top, recursive=True)

    def seen(path):
        runs = bridge.read(path, stale_after="never")
        return [
            (run.name, run.status, run.params, repr(history(run)), [one.id for one in run.attachments]) for run in runs
        ]

    assert seen(top) == seen(RECORDED / case)


LOG_WHEN_TOLD = """
import sys, wandb
with wandb.init(project="live", mode="offline", dir=sys.argv[1]) as run:
    for number in map(int, sys.stdin):
        for _ in range(number):
            run.log({"loss": 1 / (run.step + 1)})
"""


@pytest.mark.slow
def test_watch_follows_an_offline_run_of_the_real_sdk(tmp_path, database):
    def sent():
        with sqlite3.connect(database.removeprefix("sqlite:///")) as db:
            steps = [step for (step,) in db.execute("SELECT step FROM metrics WHERE key = 'loss' ORDER BY step")]
            return steps, [status for (status,) in db.execute("SELECT status FROM runs")]

    watching = command("sync", tmp_path, "--to", "mlflow", "--tracking-uri", database, "--watch", "--interval", "0.2")
    with (
        services.running([sys.executable, "-c", LOG_WHEN_TOLD, tmp_path], stdin=subprocess.PIPE, text=True) as training,
        services.running(watching) as watcher,
    ):
        for reached in (100, 600):
            print(500, file=training.stdin, flush=True)
            services.wait_until(lambda reached=reached: len(sent()[0]) > reached)
            assert sent()[1] == ["RUNNING"]
        training.stdin.close()
        services.wait_until(lambda: sent()[1] == ["FINISHED"])
        watcher.send_signal(signal.SIGTERM)
        assert watcher.wait(30) == 0
    assert sent()[0] == list(range(1000))


def test_one_start_may_be_excluded(tmp_path):
    wandb_run(tmp_path, [opening(), *rows(LOSSES[:4]), ending(1)])
    later = resume(tmp_path, rows(LOSSES[4:], BEGAN + 100))
    assert len(read_one(tmp_path, exclude=later.name).metrics["loss"]) == 4


def test_a_saved_file_that_is_named_like_a_secret_stays_behind_whatever_the_glob(tmp_path):
    folder = wandb_run(tmp_path, [opening(), *rows(LOSSES)])
    write(folder / "files/hf_token.txt", "known-only-by-the-name")
    write(folder / "files/notes.txt", "a note")
    run = read_one(tmp_path, files="*")
    assert [one.key for one in run.attachments] == ["notes.txt"]
    assert run.warnings == ["left out hf_token.txt: its name says that it holds credentials"]
