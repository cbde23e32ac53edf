"""What the real SDKs left on disk arrives on both trackers as their scripts logged it."""

import json
import math
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import bridge
from bridge.model.points import count
from bridge.model.settings import canonical
from bridge.parsing.flatten import flatten
from bridge.testing.faults import FaultySink
from tests.effort import long_but, some
from tests.helpers import SECRET, age, call, latest_values, mlflow_points, mlflow_runs, points, spawn, write
from tests.stores import RECORDED

CASES = sorted(path.name for path in RECORDED.iterdir() if path.is_dir())
PRIVATE = (SECRET, "researcher@example.org", "GPU-0000000")


def answers(case):
    return json.loads((RECORDED / f"{case}.expected.json").read_text())


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def copy_of(case, folder):
    age(shutil.copytree(RECORDED / case, folder), 3 * 86400)
    return folder


def comparable(pairs):
    """MLflow stores an infinity as the largest float."""
    clipped = ((step, float(value)) for step, value, *_ in pairs)
    return [(step, "nan" if math.isnan(value) else max(min(value, 1e308), -1e308)) for step, value in clipped]


def curves_of(truth):
    """By the step that the script declared, else by `_step`."""
    if "segments" in truth:
        values = {
            key: [one[1] for part in truth["segments"] for one in part["metrics"][key]]
            for key in ("loss", "global_step")
        }
        return {key: list(enumerate(own)) for key, own in values.items()}
    curves = truth["metrics"] | truth.get("on_own_axis", {})
    curves |= {key: sorted(curves[key] + more) for key, more in truth.get("axis_copied_by_the_sdk", {}).items()}
    curves |= {key: [(100, value)] for key, value in flatten(truth.get("summary_set", {})).items()}
    return {key: list(dict.fromkeys(map(tuple, own)))[: truth.get("rows_on_disk")] for key, own in curves.items()}


def sync_as_a_user(capsys, tmp_path, case, *where):
    """Twice, and once more from a copy. Returns the answers."""
    folder, copy = copy_of(case, tmp_path / "here"), copy_of(case, tmp_path / "there")
    before, said = contents(folder), ""
    for command, path, action in (
        ("sync", folder, "created"),
        ("verify", folder, None),
        ("sync", folder, "unchanged"),
        ("sync", copy, "unchanged"),
        ("verify", copy, None),
    ):
        ran = call(capsys, command, path, *where, "--json", "--files", "auto")
        assert (ran.status, {run.get("action") for run in ran.runs}) == (0, {action}), ran.out
        assert [warning for run in ran.runs for warning in run["warnings"] if not warning.startswith("renamed")] == []
        said += ran.out + ran.err
    assert contents(folder) == before
    assert_private(said.encode(), *filter(None, contents(Path(os.environ["RUNBRIDGE_CACHE_DIR"])).values()))
    return answers(case)


def assert_private(*stored):
    assert stored
    assert [word for word in PRIVATE for data in stored if word.encode() in data] == []


def shown_params(config):
    """As far as they hold no secret."""
    params = {key: value for key, value in flatten(config).items() if key != "hub_token"}
    return {key: value for key, value in params.items() if SECRET not in str(value) and value != math.inf}


@pytest.mark.parametrize("case", CASES)
def test_a_case_arrives_on_mlflow(case, tmp_path, capsys, database, to):
    from mlflow import MlflowClient

    truth, client = sync_as_a_user(capsys, tmp_path, case, *to), MlflowClient(database)
    assert_private(*filter(None, contents(Path(database.removeprefix("sqlite:///")).parent).values()))
    first = truth.get("segments", [truth])[-1]
    runs = mlflow_runs(database, first.get("project", "vision"))
    if "experiments" in truth:
        check_stored_runs_on_mlflow(truth, runs, client)
        return
    (run,) = runs.values()
    assert (run.info.run_name, run.info.status) == (first["name"] or truth["id"], truth["status"].upper())
    assert run.data.tags["recorded.id"] == truth["id"]
    for key, expected in curves_of(truth).items():
        name = "acc_1 ___" if key == "acc@1 (%)" else key
        assert comparable(mlflow_points(database, run.info.run_id, name)) == comparable(expected), key
    for key, value in shown_params(first["config"]).items():
        assert canonical(run.data.params[key]) == canonical(value)
    if "media" in truth:
        tags = run.data.tags
        assert [tags[f"recorded.{key}"] for key in ("group", "job_type", "tags")] == [
            truth["group"],
            truth["job_type"],
            ",".join(truth["tags"]),
        ]
        assert (tags["mlflow.note.content"], tags["mlflow.user"]) == (truth["notes"], "researcher")
        assert tags["mlflow.source.name"].endswith("train.py")
        assert tags.get("hardware.gpu.name") == (truth["synthetic"]["gpu"] or {}).get("name")
        assert tags.get("slurm.job_id") == ("4242" if case == "wandb-0.32" else None)
        listed = {name: client.list_artifacts(run.info.run_id, name) for name in ("images", "tables", "files")}
        assert {name: len(found) for name, found in listed.items()} == {"images": 18, "tables": 1, "files": 2}
        used = mlflow_points(database, run.info.run_id, "system/gpu_0_memory_usage_megabytes")
        assert used == [(sample, 42949.67296) for sample in range(3)]


def check_stored_runs_on_mlflow(truth, runs, client):
    living = [one for one in truth["runs"] if not one["deleted"]]
    assert runs.keys() == {one["name"] for one in living}
    ids = {one["id"]: runs[one["name"]].info.run_id for one in living}
    for one in living:
        run, run_id = runs[one["name"]], ids[one["id"]]
        assert (run.info.status, run.info.start_time) == (one["status"].replace("RUNNING", "KILLED"), one["start_ms"])
        assert run.data.tags.get("mlflow.parentRunId") == ids.get(one["parent"])
        assert run.data.params == {key: value.replace(SECRET, "[redacted]") for key, value in one["params"].items()}
        assert {
            key: value.replace(SECRET, "[redacted]") for key, value in one["tags"].items()
        }.items() <= run.data.tags.items()
        assert run.data.tags["experiment.team"] == "perception"
        assert latest_values(run).keys() == one["metrics"].keys()
        for key, expected in one["metrics"].items():
            stored = sorted(client.get_metric_history(run_id, key), key=lambda point: (point.step, point.timestamp))
            assert comparable((point.step, point.value) for point in stored) == comparable(expected)
            assert [point.timestamp for point in stored] == [point[2] for point in expected]
        if "notes" in one:
            assert run.data.tags["mlflow.note.content"] == one["notes"]
            assert json.loads(run.data.tags["mlflow.loggedArtifacts"]) == [
                {"path": one["table"]["path"], "type": "table"}
            ]
            folder = Path(client.download_artifacts(run_id, ""))
            assert json.loads((folder / one["table"]["path"]).read_text())["data"] == one["table"]["data"]
            assert all((folder / name).is_file() for name in one["files"])
            assert len(list(folder.glob("images/val~sample+step+*+timestamp+*"))) == 2 * len(one["images"])
            assert len(list(folder.glob("models/net/MLmodel"))) == len(one.get("logged_models", ()))
            (used,) = client.get_run(run_id).inputs.dataset_inputs
            assert [{"name": used.dataset.name, "digest": used.dataset.digest, "context": used.tags[0].value}] == one[
                "datasets"
            ]


def test_a_store_arrives_on_a_server(tmp_path, capsys, server, unique):
    from mlflow import MlflowClient

    truth = sync_as_a_user(
        capsys, tmp_path, "mlruns-2.16", "--to", "mlflow", "--tracking-uri", server, "--experiment", unique
    )
    check_stored_runs_on_mlflow(truth, mlflow_runs(server, unique), MlflowClient(server))


@pytest.mark.parametrize("case", ["wandb-0.32", "hf-with-wandb", "mlruns-3.18"])
@pytest.mark.parametrize("for_good", [True, False], ids=["killed", "reply lost"])
@pytest.mark.slow
def test_an_interruption_at_any_call_doubles_and_loses_nothing(tmp_path, tracker, case, for_good):
    copy_of(case, tmp_path / "job")
    whole = FaultySink(tracker.sink)
    runs = len(tracker.sync(through=whole))
    for call_number in some(range(1, whole.calls.total() + 1), 8):
        tracker.renew()
        tracker.sync(through=FaultySink(tracker.sink, "*", call_number, "midway", for_good), jobs=1)
        assert len(tracker.actions()) == len(tracker.runs()) == runs
        tracker.assert_settled()


def on_wandb(run, key, step_key):
    rows = [row for row in run["history"] if key in row and step_key in row]
    return comparable(sorted(((row[step_key], row[key]) for row in rows), key=lambda point: point[0]))


@pytest.mark.parametrize("case", long_but(["wandb-0.32", "hf-with-wandb", "mlruns-3.18"], CASES))
def test_a_case_arrives_on_wandb(case, tmp_path, capsys, standin):
    truth, runs = sync_as_a_user(capsys, tmp_path, case, "--to", "wandb"), standin.runs()
    assert_private(json.dumps(runs).encode())
    first = truth.get("segments", [truth])[-1]
    assert {run["project"] for run in runs} == {first.get("project", "vision")}
    if "experiments" in truth:
        check_stored_runs_on_wandb(truth, {run["displayName"]: run for run in runs})
        return
    (run,) = runs
    assert (run["displayName"], run["config"]["runbridge.status"]) == (first["name"] or truth["id"], truth["status"])
    assert shown_params(first["config"]).items() <= run["config"].items()
    for key, expected in curves_of(truth).items():
        if key in flatten(truth.get("summary_set", {})) or key.startswith(("train_", "total_")):
            assert run["summary"][key] == expected[0][1]
        elif case == "hf-with-wandb":
            name = key.replace("eval_", "eval/") if key.startswith("eval_") else f"train/{key}"
            assert on_wandb(run, name, "train/global_step") == comparable(expected), key
        else:
            step_key = "epoch" if key in truth.get("on_own_axis", ()) else "step"
            assert on_wandb(run, key, step_key) == comparable(expected), key
    if "media" in truth:
        assert [run[key] for key in ("group", "jobType", "tags", "notes")] == [
            truth[key] for key in ("group", "job_type", "tags", "notes")
        ]
        cells = [
            (key, row["step"], cell) for row in run["history"] for key, cell in row.items() if isinstance(cell, dict)
        ]
        for one in truth["media"]:
            found = [cell for key, step, cell in cells if key.startswith(one["key"]) and step == one["step"]]
            assert len(found) == one.get("count", 1), one
            assert "counts" not in one or (found[0]["values"], found[0]["bins"]) == (one["counts"], one["edges"])
        assert "files/notes.txt" in run["files"]


def check_stored_runs_on_wandb(truth, runs):
    living = {one["id"]: one for one in truth["runs"] if not one["deleted"]}
    assert runs.keys() == {one["name"] for one in living.values()}
    for one in living.values():
        run = runs[one["name"]]
        assert run.get("group") == (one["parent"] and living[one["parent"]]["name"])
        assert shown_params(one["params"] | one["tags"]).items() <= run["config"].items()
        for key, expected in one["metrics"].items():
            chart = key.replace("system/", "machine/")
            assert on_wandb(run, chart, "step" if chart == key else "machine/sample") == comparable(expected)
    assert runs["baseline"]["notes"] == "The **first** run."
    assert {"files/notes.txt", "files/plots/confusion.png"} <= runs["baseline"]["files"].keys()


@pytest.mark.slow
def test_reading_loads_neither_library():
    script = "import sys, bridge; assert bridge.read(sys.argv[1]).ok; assert not {'wandb', 'mlflow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script, RECORDED], check=True)


@pytest.mark.slow
def test_a_run_that_was_migrated_is_not_sent_again(tmp_path, capsys):
    folder, uri = copy_of("mlflow-db-3.18", tmp_path / "old"), f"sqlite:///{tmp_path}/new.db"
    shutil.copy(folder / "mlflow.db", tmp_path / "new.db")
    subprocess.run([sys.executable, "-m", "mlflow", "db", "upgrade", uri], check=True, capture_output=True)
    with sqlite3.connect(tmp_path / "new.db") as db:
        db.execute("UPDATE runs SET lifecycle_stage = 'deleted' WHERE name = 'diverged'")
    for where in ((), ("--experiment", "another")):
        ran = call(capsys, "sync", folder, "--to", "mlflow", "--tracking-uri", uri, "--json", *where)
        assert (ran.status, {run["action"] for run in ran.runs}) == (0, {"skipped"})
        assert sorted("own id" in run["warnings"][0] for run in ran.runs) == [False] + [True] * 5
    assert len(mlflow_runs(uri, "vision")) == 5


def test_a_run_that_wandb_has_under_its_own_id_is_not_sent_again(tmp_path, capsys, standin):
    folder = copy_of("wandb-0.32-failed", tmp_path / "job")
    sent = [sys.executable, "-m", "wandb", "sync", "--entity", "standin", *folder.glob("wandb/offline-*")]
    subprocess.run(sent, check=True, capture_output=True)
    (run,) = call(capsys, "sync", folder, "--to", "wandb", "--json").runs
    assert (run["action"], run["run_id"], len(standin.runs())) == ("skipped", "fail0032", 1)
    assert call(capsys, "verify", folder, "--to", "wandb").status == 0


def test_the_default_database_is_not_its_own_source_nor_a_second_source_of_its_runs(tmp_path, standin):
    copy_of("wandb-0.32-failed", tmp_path / "lab")
    age(write(tmp_path / "lab/mine/metrics.csv", "step,loss\n1,0.5\n2,0.25\n").parent)
    for to, action in (("mlflow", "created"), ("mlflow", "unchanged"), ("wandb", "created")):
        ran = spawn("sync", ".", "--to", to, "--json", cwd=tmp_path / "lab")
        assert (ran.status, [run["action"] for run in ran.runs]) == (0, [action] * 2)
    assert "where the runs are sent" in spawn("sync", "mlflow.db", "--to", "mlflow", cwd=tmp_path / "lab").err
    # The database alone has the same two trainings.
    ran = spawn("sync", "mlflow.db", "--to", "wandb", "--json", cwd=tmp_path / "lab")
    assert (ran.status, len(ran.runs), [run["points_sent"] for run in ran.runs]) == (0, 2, [0, 0])
    assert len(standin.runs()) == 2


def test_public_stores_give_their_answers(shared, tmp_path):
    """RUNBRIDGE_MIRRORS names a folder with a clone of each repository. The answers count some of a folder's runs."""
    mirrors = os.environ.get("RUNBRIDGE_MIRRORS") or pytest.skip("RUNBRIDGE_MIRRORS is not set")
    for name, case in json.loads((shared / "cases/public-recorded.json").read_text()).items():
        git, truth = ["git", "--git-dir", Path(mirrors, case["repository"].replace("/", "+"), "repo")], case["expected"]
        for line in subprocess.check_output([*git, "ls-tree", "-rz", case["commit"], case["subpath"] or "."]).split(
            b"\0"
        )[:-1]:
            mode, _, blob, path = line.decode().split(None, 3)
            shown = subprocess.run([*git, "cat-file", "blob", blob], capture_output=True)
            if mode != "120000" and not shown.returncode:  # a clone may lack its largest files
                write(tmp_path / name / path, shown.stdout)
        age(tmp_path / name)
        report = bridge.read(tmp_path / name / case["subpath"])
        assert report.ok, name
        assert len(report) >= truth["runs"], name
        assert sum(count(run.history.values()) for run in report) >= truth["min_points"], name
        for key, step, value in truth["spots"]:
            assert any((step, value) in points(run, key) for run in report if key in run.metrics), (name, key)
        assert any(truth["params"].items() <= run.params.items() for run in report), name
        assert truth["gpu"] in {run.hardware.gpu_name for run in report}, name
