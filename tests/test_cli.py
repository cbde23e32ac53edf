import contextlib
import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import bridge
from bridge.testing.training import Training
from tests import services
from tests.helpers import (
    FIXTURES,
    age,
    call,
    command,
    copy_fixture,
    latest_values,
    losses,
    mlflow_points,
    mlflow_runs,
    spawn,
    write,
    write_state,
)

COMMON = {"name", "path", "status", "warnings", "notes", "error"}


def test_json_has_the_documented_fields(tmp_path, capsys, to):
    write_state(tmp_path, [{"step": 1, "loss": 1.0}, {"step": 2, "loss": float("nan")}])
    (inspected,), (synced,), (verified,) = (
        call(capsys, *words, tmp_path, "--json").runs for words in (["inspect"], ["sync", *to], ["verify", *to])
    )
    assert inspected.keys() == COMMON | {"params", "tags", "metrics", "started", "ended", "duration"}
    assert inspected["metrics"] == {
        "loss": {"points": 2, "first_step": 1, "last_step": 2, "last_value": "NaN", "best": 1.0, "best_step": 1}
    }
    assert synced.keys() == COMMON | {
        "to",
        "action",
        "run_id",
        "url",
        "experiment",
        "points_sent",
        "points_taken_back",
        "replaces",
    }
    assert verified.keys() == COMMON | {"to", "run_id", "differences"}
    assert (synced["points_sent"], verified["run_id"], verified["differences"]) == (2, synced["run_id"], [])


def test_inspect_shows_a_run_at_a_glance(capsys):
    out = call(capsys, "inspect", FIXTURES / "orbax-mesh", FIXTURES / "fiddle").out
    for text in (
        "orbax-mesh  finished  orbax",
        "100 to 300",
        "1.375  1.25      200  \u2588\u2581\u2582",
        "8 x gpu",
        "mesh data=2,fsdp=2",
    ):
        assert text in out
    assert " \n" not in out


def test_text_from_files_stays_text_on_the_terminal(tmp_path, capsys):
    Training(tmp_path, run_name="[red]x\x1b[2J").train(1, {"[/oops]\x07": 1.0})
    out = call(capsys, "inspect", tmp_path).out
    assert ("[red]x\\x1b[2J" in out, "[/oops]\\x07" in out, "\x1b" in out) == (True, True, False)


def imported_by(*words):
    done = subprocess.run([sys.executable, "-Ximporttime", *words], capture_output=True, text=True, check=True)
    return {line.split()[-1] for line in done.stderr.splitlines()}


@pytest.mark.slow
def test_a_command_imports_only_what_it_needs(tmp_path, database):
    assert not imported_by("-c", "import runbridge") & {"numpy", "pydantic", "click"}
    assert not imported_by("-c", "from runbridge import record") & {
        "rich",
        "bridge.syncing",
        "bridge.formats.frameworks",
    }
    assert imported_by(*command("--help")[1:]) & {"bridge.cli", "numpy", "rich"} == {"bridge.cli"}
    heavy = {"mlflow", "wandb", "sqlalchemy", "tensorboard", "torch"}
    assert not imported_by(*command("inspect", FIXTURES / "hf-finished")[1:]) & heavy

    for name in ("hf-finished", "lightning"):
        shutil.copytree(FIXTURES / name, tmp_path / "lab/runs" / name)
    age(tmp_path / "lab")
    sync = command("sync", tmp_path / "lab/runs", "--to", "mlflow", "--tracking-uri", database)[1:]
    readers = {"bridge.formats.framework", "google.protobuf"}
    assert imported_by(*sync) & (heavy | readers) == readers
    assert not imported_by(*sync) & (heavy | readers)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sync", "."], "give --to mlflow or --to wandb"),
        (["sync", ".", "--to", "comet"], "unknown tracker 'comet'"),
        (["sync", "nowhere", "--to", "mlflow"], "nowhere: No such file or directory"),
        (["sync", ".", "--to", "mlflow"], "no run found in ."),
        (["inspect", ".", "--tag", "x"], "KEY=VALUE"),
        (["inspect", ".", "--tag", "runbridge.state=x"], "runbridge's own"),
        (["inspect", ".", "--since", "soon"], "--since takes a duration"),
        (["inspect", ".", "--shard", "2/2"], "K from 0"),
        (["inspect", ".", "--jobs", "0"], "--jobs"),
        (["inspect", "nope://x"], "nope"),
        (["sync", FIXTURES / "lightning", "--to", "mlflow", "--run-id", "x"], "--run-id needs one run"),
    ],
)
def test_wrong_usage(capsys, arguments, message):
    ran = call(capsys, *arguments)
    assert (ran.status, message in ran.err, list(Path().glob("mlflow*"))) == (2, True, [])


def test_the_api_refuses_an_unknown_option():
    with pytest.raises(TypeError, match="dry_run"):
        bridge.read(".", dry_run=True)


def test_one_bad_run_and_a_missing_path_stop_no_other(tmp_path, capsys, to, database):
    for name in "ac":
        Training(tmp_path / name).train(2)
    write(tmp_path / "b/trainer_state.json", "{not json")
    ran = call(capsys, "sync", tmp_path, "nowhere", *to, "--quiet")
    assert (ran.status, ran.out, mlflow_runs(database).keys()) == (1, "", {"a", "c"})
    bad, missing = ran.err.splitlines()
    assert ("b/trainer_state.json: not valid JSON" in bad, "nowhere: No such file" in missing) == (True, True)


@pytest.mark.slow
def test_the_default_database_is_made_on_first_use_and_announced_even_when_quiet(tmp_path, capsys):
    Training(tmp_path).train(2)
    assert call(capsys, "sync", tmp_path, "--to", "mlflow", "--dry-run", "--json").runs[0]["action"] == "created"
    assert call(capsys, "verify", tmp_path, "--to", "mlflow").status == 1
    assert list(Path().iterdir()) == []
    first, second = (spawn("sync", tmp_path, "--to", "mlflow", "--quiet") for _ in range(2))
    assert (first, second) == ((0, "", f"Made a new MLflow database: {Path.cwd()}/mlflow.db\n"), (0, "", ""))
    out = call(capsys, "sync", tmp_path, "--to", "mlflow").out
    assert f"mlflow ui --backend-store-uri sqlite:///{Path.cwd()}/mlflow.db" in out
    assert "/#/experiments/1/runs?workflowType=machine_learning" in out


def test_naming_options(tmp_path, capsys, to, database):
    for folder in ("vision/a", "vision/b", "speech/a", "speech/old"):
        Training(tmp_path / folder, seed=len(folder)).train(2)
    naming = ["--experiment", "team-{1}", "--name", "{2}!", "--tag", "where={1}/{2}", "--exclude", "*/old"]
    assert call(capsys, "sync", tmp_path, *to, *naming).status == 0
    assert mlflow_runs(database, "team-speech").keys() == {"a!"}
    assert mlflow_runs(database, "team-vision")["b!"].data.tags["where"] == "vision/b"
    ran = call(capsys, "sync", tmp_path / "vision", *to, *naming)
    assert (ran.status, "{2} in '{2}!' needs a run that lies 2 folder(s) below PATH" in ran.err) == (1, True)


def test_since_and_skip_empty(tmp_path, capsys):
    Training(tmp_path / "new").train(1)
    Training(tmp_path / "old").train(1).fall_silent(40 * 86400)
    write(tmp_path / "bare/.hydra/config.yaml", "lr: 1")

    def statuses(*options):
        return {run["name"]: run["status"] for run in call(capsys, "inspect", tmp_path, "--json", *options).runs}

    assert statuses() == {"bare": "finished", "new": "running", "old": "killed"}
    assert statuses("--since", "30d", "--skip-empty") == {"new": "running"}
    assert call(capsys, "inspect", tmp_path / "old", "--since", "1h").status == 0


def test_a_half_written_file_is_no_alarm_for_cron_until_it_stays_so(tmp_path, capsys, to, database):
    path = write_state(tmp_path / "a", losses([1, 2]))
    whole = path.read_bytes()
    write(path, whole[:50])
    assert call(capsys, "sync", tmp_path, *to, "--quiet", "--strict") == (0, "", "")
    age(tmp_path)
    assert call(capsys, "sync", tmp_path, *to, "--quiet").status == 1
    write(path, whole)
    assert call(capsys, "sync", tmp_path, *to, "--quiet") == (0, "", "")
    assert latest_values(mlflow_runs(database)["a"]) == {"loss": 0.5}


def test_a_number_cut_at_the_end_of_a_growing_table_is_not_sent(tmp_path, capsys, to, database):
    for text in ("step,loss\n1,0.5\n2,0.2", "step,loss\n1,0.5\n2,0.25\n"):
        write(tmp_path / "a/metrics.csv", text)
        assert call(capsys, "sync", tmp_path, *to, "--quiet") == (0, "", "")
    assert mlflow_points(database, mlflow_runs(database)["a"].info.run_id, "loss") == [(1, 0.5), (2, 0.25)]


def test_it_needs_no_home_cache_or_current_directory_and_writes_nothing_in_a_run(tmp_path, to, standin):
    folder = copy_fixture("orbax-mesh", tmp_path / "run")
    before = {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}
    env = os.environ | {"RUNBRIDGE_CACHE_DIR": "/proc/none", "HOME": "/proc/none", "LC_ALL": "C"}
    assert spawn("sync", folder, *to, "--to", "wandb", "--quiet", cwd="/proc", env=env) == (0, "", "")
    assert {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]} == before


def test_a_damaged_cache_changes_nothing(tmp_path, capsys, to):
    Training(tmp_path).train(2)
    call(capsys, "sync", tmp_path, *to)
    write(Path(os.environ["RUNBRIDGE_CACHE_DIR"]) / "cache-1.sqlite", "rubbish" * 100)
    assert call(capsys, "sync", tmp_path, *to, "--json").runs[0]["action"] == "unchanged"


def test_progress_shows_on_a_terminal(tmp_path, to):
    Training(tmp_path).train(2)
    screen, terminal = pty.openpty()
    shown = b""
    with subprocess.Popen(command("sync", tmp_path, *to), stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal)
        with contextlib.suppress(OSError):  # the end of a terminal's output
            while chunk := os.read(screen, 4096):
                shown += chunk
    assert b"4 points sent" in shown


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_watch_follows_a_run_through_an_outage_and_stops_cleanly(tmp_path, standin, stop):
    env, said = os.environ | {"RUNBRIDGE_RETRY_SECONDS": "1"}, tmp_path / "said"
    watching = command("sync", tmp_path / "runs", "--to", "wandb", "--watch", "--interval", "0.2")

    def rows():
        return [row["train/global_step"] for run in standin.runs() for row in run["history"]]

    def hear_interrupts():  # a shell's background job ignores them
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with (
        open(said, "w") as log,
        services.running(watching, stdout=log, stderr=log, env=env, preexec_fn=hear_interrupts) as process,
    ):
        services.wait_until(lambda: "No such file" in said.read_text())
        training = Training(tmp_path / "runs/a").train(2)
        services.wait_until(lambda: "1 created" in said.read_text())
        standin.faults({"match": "*", "status": 500, "times": -1})
        training.train(2)
        services.wait_until(lambda: "error" in said.read_text())
        standin.faults()
        services.wait_until(lambda: rows() == [1, 2, 3, 4])
        process.send_signal(stop)
        assert process.wait(30) == 0
    assert "Traceback" not in said.read_text()


def test_a_standing_failure_is_said_once_a_day_and_fails_each_time(tmp_path, capsys, to, monkeypatch):
    def errors():
        ran = call(capsys, "sync", tmp_path, *to, "--quiet")
        assert ran.status == 1
        return ran.err.count("error: ")

    age(write(tmp_path / "a/trainer_state.json", "{]").parent)
    assert [errors(), errors()] == [1, 0]
    age(write(tmp_path / "b/trainer_state.json", "{]").parent)
    assert [errors(), errors()] == [1, 0]
    monkeypatch.setattr("bridge.syncing.journal._DAY_SECONDS", 0)
    assert errors() == 2
