import os
import shutil
import socket
from pathlib import Path

import pytest

import bridge
from bridge.testing.training import Training
from tests import events, services
from tests.effort import long_but
from tests.helpers import FIXTURES, expected, read_one, spawn, write


def curve(run, key="train/loss", step="train/global_step"):
    return [(row[step], row[key]) for row in run["history"] if key in row]


def test_a_trainers_run_looks_as_its_own_logger_makes_it(standin):
    assert bridge.sync(FIXTURES / "hf-finished", "wandb", project="p", entity="team").ok
    (run,), truth = standin.runs(), expected("hf-finished")["runs"][0]
    assert (run["entity"], run["project"], run["state"]) == ("team", "p", "finished")
    assert curve(run) == list(map(tuple, truth["metrics"]["loss"]))
    assert curve(run, "eval/runtime") == list(map(tuple, truth["metrics"]["eval_runtime"]))
    assert (run["summary"]["train_loss"], curve(run, "train_loss")) == (truth["results"]["train_loss"], [])
    assert (run["config"]["use_cpu"], run["config"]["report_to"], run["config"]["max_steps"]) == (
        True,
        ["tensorboard"],
        60,
    )
    assert run["history"][0]["_timestamp"] == pytest.approx(
        read_one(FIXTURES / "hf-finished").metrics["loss"].times[0], abs=0.01
    )
    definitions = run["internal"]["m"]
    axes = {one.get("1") or one["2"]: definitions[one["5"] - 1]["1"] for one in definitions if "5" in one}
    charted = {key for row in run["history"] for key in row if key[0] != "_"} - {"train/global_step"}
    # Up to 0.30, the SDK expands "*" by itself unless the server offers to.
    assert {axes.get(key, axes.get("*")) for key in charted} == {"train/global_step"}


def test_nothing_of_this_machine_or_a_surrounding_run_gets_in(tmp_path, standin, monkeypatch):
    surrounding = {"SWEEP_ID": "sweep", "RUN_ID": "outer", "NAME": "outer", "TAGS": "outer", "RUN_GROUP": "outer"}
    for name, value in (surrounding | {"NOTES": "outer", "SERVICE": "3-1-tcp-localhost-9", "PROJECT": "mine"}).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    write(Path("config-defaults.yaml"), "outer:\n  value: 1\n")
    Training(tmp_path / "a").train(2)
    assert spawn("sync", tmp_path, "--to", "wandb", "--exclude", "a-mark-in-the-command").status == 0
    (run,) = standin.runs()
    assert (run["project"], run["displayName"], run["events"], run["console"]) == ("mine", "a", [], [])
    assert run["files"].keys() == {"config.yaml", "wandb-summary.json"}
    assert (run["commit"] or None, run["host"] in (None, ""), run["host"] == socket.gethostname()) == (
        None,
        True,
        False,
    )
    assert not any(word in str(run) for word in ("outer", "a-mark-in-the-command", "__main__"))
    assert not list(Path().rglob("wandb")) + list(tmp_path.rglob("wandb"))


def test_series_keep_their_own_steps(tmp_path, standin):
    by_batch = [events.scalar("loss", step, 1.0, events.START + step) for step in range(1, 301)]
    by_epoch = [events.scalar("accuracy", epoch, 0.5, events.START + 100 * epoch) for epoch in (1, 2, 3)]
    path = events.write_events(tmp_path, by_batch + by_epoch)
    bridge.sync(tmp_path, "wandb")
    longer = events.write_events(tmp_path / "copy", [*by_batch, *by_epoch, events.scalar("loss", 301, 2.0)])
    longer.replace(path)
    assert bridge.sync(tmp_path, "wandb")[0].points_sent == 1
    (run,) = standin.runs()
    assert curve(run, "accuracy", "global_step") == [(1, 0.5), (2, 0.5), (3, 0.5)]
    assert [step for step, _ in curve(run, "loss", "global_step")] == list(range(1, 302))


FAULTS = [
    *({"match": "file_stream", "status": status} for status in (401, 413, 429, 500)),
    *({"match": match, "status": 0, "apply": True} for match in ("file_stream", "UpsertBucket")),
    {"match": "file_stream", "status": 401, "times": -1},
    {"match": "file_stream", "status": 500, "times": -1, "apply": True},
    {"match": "upload", "status": 413, "times": -1},
    {"match": "UpsertBucket", "status": 401, "after": 1, "times": -1},
    {"match": "UpsertBucket", "status": 500, "times": -1, "apply": True},
    {"match": "*", "status": 429, "after": 6, "times": -1},
]


@pytest.mark.parametrize(
    "fault",
    long_but([FAULTS[at] for at in (3, 4, 5, 8, 9)], FAULTS),
    ids=lambda fault: "-".join(map(str, fault.values())),
)
def test_success_means_that_all_arrived_and_the_next_sync_leaves_each_row_once(tmp_path, standin, monkeypatch, fault):
    def assert_whole():
        (run,) = standin.runs()
        assert (curve(run), run["state"], run["config"]["seed"]) == (training.losses, "finished", 0)
        assert "sharding/arrays.json" in run["files"]

    monkeypatch.setenv("RUNBRIDGE_RETRY_SECONDS", "0")
    training = Training(tmp_path, max_steps=50).train(50)
    shutil.copy(FIXTURES / "hf-finished/model.safetensors", tmp_path)
    standin.faults(fault)
    report = bridge.sync(tmp_path, "wandb")
    if report.ok:
        assert_whole()
    else:
        assert "unexpected" not in report[0].error
    standin.faults()
    assert bridge.sync(tmp_path, "wandb").ok
    assert_whole()


@pytest.mark.parametrize(
    ("variables", "fault", "message"),
    [
        ({"WANDB_MODE": "offline"}, None, "nothing could be confirmed"),
        ({"WANDB_MODE": "disabled"}, None, "nothing could be confirmed"),
        ({"WANDB_API_KEY": ""}, None, "set WANDB_API_KEY or run `wandb login`"),
        ({}, 401, "the API key was refused"),
        ({}, 429, "the rate limit is reached"),
        ({"WANDB_BASE_URL": f"http://127.0.0.1:{services.free_port()}"}, None, "cannot be reached"),
    ],
    ids=["offline", "disabled", "no key", "refused key", "rate limit", "dead server"],
)
def test_a_failure_is_clear_and_does_not_stop_the_other_tracker(tmp_path, standin, database, variables, fault, message):
    Training(tmp_path / "a").train(2)
    standin.faults(fault and {"match": "*", "status": fault, "times": -1})
    env = os.environ | {"RUNBRIDGE_RETRY_SECONDS": "1", "HOME": str(Path.cwd())} | variables
    ran = spawn("sync", tmp_path, "--to", "wandb", "--to", "mlflow", "--tracking-uri", database, "--json", env=env)
    assert (ran.status, [run["action"] for run in ran.runs]) == (1, ["failed", "created"])
    assert (message in ran.err, len(ran.err.splitlines())) == (True, 1), ran.err


def test_wandb_login_is_honoured(tmp_path, standin):
    home = Path.cwd()
    write(home / ".netrc", f"machine {standin.url.removeprefix('http://')}\n  login user\n  password {'y' * 40}\n")
    env = {name: value for name, value in os.environ.items() if name != "WANDB_API_KEY"} | {"HOME": str(home)}
    assert spawn("sync", Training(tmp_path).train(1).folder, "--to", "wandb", env=env).status == 0


@pytest.mark.slow
def test_a_deleted_id_that_answers_410(tmp_path, monkeypatch):
    from bridge.sinks.wandb import WandbSink
    from tests.helpers import opened

    with services.wandb_standin("--deleted-status", "410") as standin:
        monkeypatch.setenv("WANDB_BASE_URL", standin.url)
        (result,) = bridge.sync(Training(tmp_path).train(2).folder, "wandb")
        with opened(WandbSink(bridge.Destination())) as sink:
            sink.delete(sink.get_run("runbridge", result.run_id))
        assert [bridge.sync(tmp_path, "wandb", force=force)[0].action for force in (False, True)] == [
            "skipped",
            "created",
        ]


@pytest.mark.slow
def test_verify_catches_what_is_planted_and_force_mends_it(tmp_path, monkeypatch):
    import threading

    from tests.wandb_standin import Server

    with Server() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", server.backend.url)
        for seed, name in enumerate("abc"):
            Training(tmp_path / name, seed).train(5)
        a, b, c = (
            server.backend.runs["standin", "runbridge", result.run_id] for result in bridge.sync(tmp_path, "wandb")
        )
        del a.history[1]["train/loss"]
        b.history[2]["train/loss"] = 9
        c.deleted = True
        found = [result.differences for result in bridge.verify(tmp_path, "wandb")]
        assert [[line.partition(",")[0] for line in lines] for lines in found] == [
            ["loss: 1 point(s) missing"],
            ["loss: 1 point(s) changed"],
            ["the run is missing from the tracker (it was deleted)"],
        ]
        assert [result.points_sent for result in bridge.sync(tmp_path, "wandb", force=True)] == [1, 1, 10]
        assert bridge.verify(tmp_path, "wandb").ok
        assert a.summary["train/loss"] == a.history[4]["train/loss"]
        server.shutdown()


def test_a_wandb_that_is_too_old_says_so_and_mlflow_goes_on(tmp_path, database, monkeypatch):
    monkeypatch.setattr("bridge.sinks.wandb.library.installed", lambda _: "0.17.9")
    failed, created = bridge.sync(Training(tmp_path).train(1).folder, ["wandb", "mlflow"], tracking_uri=database)
    assert "this needs wandb 0.28 or later, and 0.17.9 is installed" in failed.error
    assert created.action == "created"


def test_a_wandb_that_is_newer_than_the_tests_works_and_is_named(tmp_path, standin, monkeypatch):
    metadata = "Metadata-Version: 2.1\nName: wandb\nVersion: 9.0.0\n"
    monkeypatch.syspath_prepend(write(Path("newer/wandb-9.0.0.dist-info/METADATA"), metadata).parents[1].absolute())
    report = bridge.sync(Training(tmp_path).train(2).folder, "wandb")
    assert (report.ok, report.directions[0]) == (True, "wandb 9.0.0 is newer than runbridge was tested with.")
    assert "summaryMetrics" in standin.last_upsert()  # the public way
    assert bridge.verify(tmp_path, "wandb").ok


def test_new_runs_go_to_the_team_that_wandb_init_chose(tmp_path, standin, monkeypatch):
    old = Training(tmp_path / "old").train(2)
    assert bridge.sync(tmp_path, "wandb").ok
    write(Path("wandb/settings"), "[default]\nentity = team\nproject = ours\nbase_url = http://127.0.0.1:9\n")
    old.move(tmp_path / "moved")
    new = Training(tmp_path / "new", seed=1).train(2)
    assert [result.action for result in bridge.sync(tmp_path, "wandb")] == ["updated", "created"]
    monkeypatch.chdir(tmp_path)  # as cron has another directory
    new.train(1)
    assert [result.action for result in bridge.sync(tmp_path, "wandb")] == ["unchanged", "updated"]
    places = {run["displayName"]: (run["entity"] == "team", run["project"]) for run in standin.runs()}
    assert places == {"old": (False, "runbridge"), "new": (True, "ours")}
