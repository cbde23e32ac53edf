"""Azure ML and Databricks as `hosted.py` models them, known by their URI or met behind a proxy."""

import shutil
from pathlib import Path

import pytest
import requests

import bridge
from bridge.sinks.mlflow.services import service_at
from bridge.testing.training import Training
from tests import hosted, services, stores
from tests.effort import long_but
from tests.helpers import PROJECT, mlflow_points, mlflow_runs, spawn
from tests.proxy import refusal


@pytest.fixture(params=["azure", "azure unannounced", "databricks", "databricks unannounced"])
def service(request, proxy, tmp_path_factory, monkeypatch):
    if request.param == "azure":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.url + hosted.AZURE_PATH)
    if request.param == "databricks":
        login = {"HOST": proxy.url, "TOKEN": "dummy", "AUTH_TYPE": "pat"}
        for name, value in login.items():
            monkeypatch.setenv(f"DATABRICKS_{name}", value)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    is_azure, dbfs = "azure" in request.param, request.param == "databricks" and tmp_path_factory.mktemp("dbfs")
    proxy.rule = hosted.Azure(proxy) if is_azure else hosted.Databricks(proxy, dbfs)
    proxy.rule.is_known = "unannounced" not in request.param
    proxy.rule.folder, proxy.rule.most_params = ("", 200) if is_azure else ("/Shared/", 1600)
    return proxy.rule


def params_file(server, run_id):
    return requests.get(f"{server}/get-artifact", {"run_id": run_id, "path": "params.json"}).json()


def test_the_examples_sync_grow_and_verify(tmp_path, service, server, unique):
    shutil.copytree(PROJECT / "examples/output", tmp_path / "examples")
    training = Training(tmp_path / "long").train(400)
    first = spawn("sync", tmp_path, "--to", "mlflow", "--json")
    assert (first.status, [run["action"] for run in first.runs]) == (0, ["created"] * 5), first.err
    training.train(200)
    shutil.rmtree(Path("cache"))
    assert [(result.action, result.points_sent) for result in bridge.sync(tmp_path)] == [("unchanged", 0)] * 4 + [
        ("updated", 400)
    ]
    assert bridge.verify(tmp_path).ok
    runs = mlflow_runs(server, service.folder + unique)
    assert (len(runs), mlflow_points(server, runs["long"].info.run_id, "loss")) == (5, training.losses)
    if service.is_known:
        assert [status for status, *_ in service.refusals if status != 429] == []
    if service.folder:
        info = runs["long"].info
        assert first.runs[-1]["url"] == f"{service.proxy.url}/ml/experiments/{info.experiment_id}/runs/{info.run_id}"


def test_params_that_do_not_fit_go_into_the_file(tmp_path, service, server, unique):
    many = {f"part_{number}": {"size": number} for number in range(service.most_params + 9)}
    training = Training(tmp_path / "a", **many).train(3)
    (result,) = bridge.sync(tmp_path)
    (warning,) = result.warnings
    assert warning.startswith("the tracker has no room for 13 params (part_")
    params = mlflow_runs(server, service.folder + unique)["a"].data.params
    assert (len(params), params["learning_rate"]) == (service.most_params, "0.001")
    assert params_file(server, result.run_id) == bridge.read(tmp_path)[0].params

    service.refusals.clear()
    training.train(1)
    assert [(one.points_sent, one.warnings) for one in bridge.sync(tmp_path)] == [(2, [warning])]
    assert [one.action for one in bridge.sync(tmp_path, force=True)] == ["unchanged"]
    assert bridge.verify(tmp_path).ok
    assert [status for status, *_ in service.refusals if status != 429] == []


@pytest.mark.parametrize("service", ["azure", "azure unannounced"], indirect=True)
def test_tags_and_renamed_keys_beyond_azures_fifty(tmp_path, service, server, unique):
    recalls = {f"recall@{number}": 0.5 for number in range(70)}
    tags = {f"tag_{number:02}": "x" for number in range(60)} | {"long": "x" * 2000, "k" * 120: "x"}
    training = Training(tmp_path / "a").train(2, recalls).add_weights()
    (first,) = bridge.sync(tmp_path, tags=tags)
    assert first.error is None
    training.arguments["learning_rate"] = 0.5
    training.train(1, recalls)
    assert [(result.error, result.points_sent) for result in bridge.sync(tmp_path, tags=tags)] == [(None, 72)]
    training.move(tmp_path / "moved")
    assert [(result.error, result.run_id) for result in bridge.sync(tmp_path, tags=tags)] == [(None, first.run_id)]

    data, file = mlflow_runs(server, unique)["a"].data, params_file(server, first.run_id)
    assert (len(data.metrics), data.tags["runbridge.status"], file["learning_rate"]) == (72, "running", 0.5)
    assert {key for key in tags if key.startswith("tag")} <= data.tags.keys() | file["runbridge.tags"].keys()
    assert file["runbridge.tags"]["long"] == tags["long"]
    assert bridge.verify(tmp_path, tags=tags).ok


@pytest.mark.parametrize(
    "message",
    ["Too many params: the limit is 40", "QUOTA_EXCEEDED: 53 parameters exceed the maximum of 40 for a run"],
)
def test_a_number_of_params_is_learnt_from_other_words(tmp_path, proxy, server, unique, message):
    Training(tmp_path / "a", **{f"p{number}": "x" * 100 for number in range(49)}).train(1)
    proxy.rule = lambda request: len(request.body.get("params", ())) > 40 and refusal(400, message)
    assert bridge.sync(tmp_path)[0].warnings[0].startswith("the tracker has no room for 13 params")
    assert len(mlflow_runs(server, unique)["a"].data.params) == 40


@pytest.mark.parametrize(
    ("uri", "name"),
    [
        ("azureml://westeurope.api.azureml.ms" + hosted.AZURE_PATH, "Azure ML"),
        ("databricks://profile", "Databricks"),
        ("https://adb-1.2.azuredatabricks.net/", "Databricks"),
        ("https://dbc-1.cloud.databricks.com", "Databricks"),
        ("https://databricks.example.org", "MLflow"),
    ],
)
def test_a_service_is_known_by_its_uri(uri, name):
    assert service_at(uri).name == name


def test_links_name_the_workspace(tmp_path, proxy, monkeypatch):
    monkeypatch.setenv("MLFLOW_WORKSPACE", "team a")
    report = bridge.sync(Training(tmp_path).train(1).folder)
    assert [link.rpartition("&")[2] for link in (report[0].url, *report.directions)] == ["workspace=team+a"] * 2


def test_a_second_user_is_told_the_servers_reason(tmp_path, guarded_server, unique, monkeypatch):
    bridge.sync(Training(tmp_path / "a").train(1).folder, tracking_uri=guarded_server, experiment=unique)
    login = {"username": unique, "password": "another-dummy-password"}
    requests.post(f"{guarded_server}/api/2.0/mlflow/users/create", json=login, auth=services.ADMIN).raise_for_status()
    for name, value in login.items():
        monkeypatch.setenv(f"MLFLOW_TRACKING_{name.upper()}", value)
    folder = Training(tmp_path / "b", seed=1).train(1).folder
    (result,) = bridge.sync(folder, tracking_uri=guarded_server, experiment=unique)
    assert f"access to the experiment '{unique}' was denied (HTTP 403: Permission denied)" in result.error
    assert bridge.sync(folder, tracking_uri=guarded_server, experiment=f"{unique}-mine").ok


@pytest.mark.parametrize("way", long_but(["directly"], ["directly", "through a server"]))
def test_keys_that_mariadb_takes_for_one(tmp_path, mariadb, unique, way):
    def check(uri):
        at_once = Training(tmp_path / "runs/a", LR=1, lr=2).train(2, {"Loss": 9.0})
        later = Training(tmp_path / "runs/b", seed=1).train(2)
        for _ in range(2):
            for training in (later, at_once):  # each by a sync of its own, which has learnt nothing yet
                (result,) = bridge.sync(training.folder, tracking_uri=uri, tags={"Team": "x", "team": "y"})
                assert result.error is None
                training.train(1, {"Loss": 9.0})
        for training in (later, at_once):
            (result,) = bridge.sync(training.folder, tracking_uri=uri, tags={"Team": "x", "team": "y"})
            data = mlflow_runs(uri)[training.folder.name].data
            histories = [
                mlflow_points(uri, result.run_id, key) for key in data.metrics if key.lower().startswith("loss")
            ]
            assert sorted(histories) == sorted(
                [training.losses, [(row["step"], 9.0) for row in training.rows if "Loss" in row]]
            )
            assert bridge.verify(training.folder, tracking_uri=uri, tags={"Team": "x", "team": "y"}).ok

    database = mariadb(f"db{unique}")
    if way == "directly":
        check(database)
    else:
        with services.mlflow_server(tmp_path, database) as url:
            check(url)


@pytest.mark.parametrize("service", ["databricks", "databricks unannounced"], indirect=True)
def test_on_databricks_new_runs_go_into_the_users_own_folder(tmp_path, service, server, unique, monkeypatch):
    """A recorded run's own experiment is no choice of the user's either."""
    stores.mlflow_run(tmp_path / "mlruns", 1, {"loss": stores.curve(3)}, experiment=unique)
    assert bridge.sync(tmp_path).ok  # with the experiment named, as an earlier release did without
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    stores.mlflow_run(tmp_path / "mlruns", 2, {"loss": stores.curve(3, 2)}, experiment=unique)
    Training(tmp_path / "plain").train(2)
    assert [result.error and result.error.rpartition("; ")[2] for result in bridge.sync(tmp_path)] == [
        None,
        *["give --experiment /Users/<you>/<name>"] * 2,
    ]
    service.user = f"{unique}@example.org"
    assert [result.action for result in bridge.sync(tmp_path)] == ["unchanged", "created", "created"]
    shutil.rmtree("cache")
    assert [result.action for result in bridge.sync(tmp_path)] == ["unchanged"] * 3
    places = f"/Shared/{unique}", f"/Users/{service.user}/{unique}", f"/Users/{service.user}/runbridge"
    assert [list(mlflow_runs(server, place)) for place in places] == [["run-1"], ["run-2"], ["plain"]]


def test_a_refused_host_name_is_not_taken_for_missing_rights(tmp_path, proxy):
    from mlflow.server.security_utils import INVALID_HOST_MSG

    proxy.rule = lambda request: (403, {}, INVALID_HOST_MSG.encode())
    assert bridge.sync(Training(tmp_path).train(1).folder)[0].error.endswith("with this one in --allowed-hosts")
