"""`mlflow server`, of any release, with the faults and limits that stand between it and a client."""

import json
import math

import pytest
import requests
import responses

import bridge
from bridge.testing.training import Training
from tests import services
from tests.helpers import SECRET, call, mlflow_points, mlflow_runs, write
from tests.proxy import RateLimit, refusal

pytestmark = pytest.mark.any_server


@pytest.mark.slow
def test_an_unreachable_server_is_one_message_for_all_runs(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("RUNBRIDGE_RETRY_SECONDS", "1")
    for seed in range(30):
        Training(tmp_path / str(seed), seed).train(1)
    uri = f"http://me:{SECRET}@127.0.0.1:{services.free_port()}"
    ran = call(capsys, "sync", tmp_path, "--to", "mlflow", "--tracking-uri", uri, "--quiet")
    shown = uri.replace(SECRET, "[redacted]")
    assert ran == (1, "", f"error: 30 runs: mlflow ({shown}): cannot be reached (Connection refused)\n")


def test_a_login_is_sent_and_a_refused_one_is_not_retried(tmp_path, proxy, monkeypatch):
    Training(tmp_path).train(1)
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "opensesame")
    proxy.rule = lambda _: refusal(401)
    (result,) = bridge.sync(tmp_path)
    assert "the login was refused (HTTP 401)" in result.error
    assert [request.headers["Authorization"] for request in proxy.seen] == ["Bearer opensesame"]


def test_a_login_page_is_not_taken_for_a_server(tmp_path, proxy):
    proxy.rule = lambda _: (200, {}, b"<html>Sign in</html>")
    assert "not MLflow's" in bridge.sync(Training(tmp_path).train(1).folder)[0].error


def test_batches_are_full_and_growth_sends_only_what_is_new(tmp_path, proxy):
    training = Training(tmp_path).train(2500)
    bridge.sync(tmp_path)
    figures = 1  # summary/best_loss
    sizes = [len(body["metrics"]) for body in proxy.bodies("runs/log-batch") if body["metrics"]]
    assert sizes == [1000] * 5 + [figures]
    proxy.seen.clear()
    training.train(5)
    bridge.sync(tmp_path)
    sent = [point["key"] for body in proxy.bodies("runs/log-batch") for point in body["metrics"]]
    assert len([key for key in sent if key != "summary/best_loss"]) == 10
    assert not proxy.bodies("metrics/get-history")


def test_a_server_that_takes_smaller_batches(tmp_path, proxy, server):
    training = Training(tmp_path).train(500)
    proxy.rule = lambda request: len(request.body.get("metrics", ())) > 200 and refusal(400, "obscure")
    assert mlflow_points(server, bridge.sync(tmp_path)[0].run_id, "loss") == training.losses


@pytest.mark.parametrize("limit", [6000, 500])
def test_a_long_param_is_cut_visibly_also_for_a_server_with_a_lower_limit(tmp_path, proxy, server, unique, limit):
    Training(tmp_path / "a", note="x" * 7000).train(2)
    message = f"Param value '{'x' * 600}' had length 6000, which exceeded length limit of {limit}"
    proxy.rule = lambda request: (
        any(len(one["value"]) > limit for one in request.body.get("params", ())) and refusal(400, message)
    )
    (result,) = bridge.sync(tmp_path)
    data = mlflow_runs(server, unique)["a"].data
    assert (len(data.params["note"]), "[cut" in data.params["note"], data.params["seed"]) == (limit, True, "0")
    assert result.warnings == [f"cut note to {limit:,} characters; params.json has the whole value"]
    assert bridge.verify(tmp_path).ok


@pytest.mark.parametrize("lost", ["runs/create", "runs/log-batch"])
def test_a_lost_reply_makes_no_second_run_and_replays_no_point(tmp_path, proxy, server, unique, lost):
    training = Training(tmp_path / "a").train(5, {"odd": math.nan})
    pending = [True]

    def lose_one_reply(request):
        if request.endpoint == lost and request.body.get("metrics") != [] and pending:
            proxy.forward(request)
            return pending.pop() and refusal(503, **{"Retry-After": "0"})
        return None

    proxy.rule = lose_one_reply
    (result,) = bridge.sync(tmp_path)
    assert (result.action, result.points_sent, pending) == ("created", 15, [])
    assert sum(len(body["metrics"]) for body in proxy.bodies("runs/log-batch")) == 15
    assert mlflow_points(server, mlflow_runs(server, unique)["a"].info.run_id, "loss") == training.losses


def test_a_server_that_dies_midway_is_not_waited_for_once_per_run(tmp_path, proxy, monkeypatch):
    monkeypatch.setenv("RUNBRIDGE_RETRY_SECONDS", "1")
    for seed in range(40):
        Training(tmp_path / f"{seed:02}", seed).train(1)
    proxy.rule = lambda _: len(proxy.bodies("runs/create")) > 2 and refusal(503)
    report = bridge.sync(tmp_path, jobs=1)
    assert [result.action for result in report] == ["created"] * 2 + ["failed"] * 38
    assert len(proxy.seen) < 40


def test_a_run_that_the_server_cannot_take_stops_no_other(tmp_path, proxy, monkeypatch):
    monkeypatch.setenv("RUNBRIDGE_RETRY_SECONDS", "0")
    for seed, name in enumerate("abc"):
        Training(tmp_path / name, seed).train(1)
    proxy.rule = lambda request: request.body.get("run_name") == "b" and refusal(500)
    assert [result.action for result in bridge.sync(tmp_path, jobs=1)] == ["created", "failed", "created"]


def test_a_rival_from_another_machine_makes_this_one_withdraw(tmp_path, proxy, server, unique):
    training = Training(tmp_path / "a").train(3)
    rivals = []

    def create_a_rival_first(request):
        if request.endpoint == "runs/create" and not rivals:
            rivals.append(json.loads(proxy.forward(request)[2])["run"]["info"]["run_id"])

    proxy.rule = create_a_rival_first
    (result,) = bridge.sync(tmp_path)
    assert [result.run_id] == rivals == [run.info.run_id for run in mlflow_runs(server, unique).values()]
    assert mlflow_points(server, result.run_id, "loss") == training.losses


def test_an_unchanged_tree_costs_no_parse_and_no_request_per_run(tmp_path, proxy, monkeypatch):
    for seed in range(5):
        Training(tmp_path / str(seed), seed).train(1)
    write(tmp_path / "0/unknown.json", {})
    bridge.sync(tmp_path)
    proxy.seen.clear()
    monkeypatch.setattr(bridge.File, "open", lambda file: pytest.fail(f"opened {file.path}"))
    assert [result.action for result in bridge.sync(tmp_path)] == ["unchanged"] * 5
    assert [request.endpoint for request in proxy.seen] == ["experiments/get-by-name", "runs/search"]


def test_one_502_at_any_request_of_a_run_with_files(tmp_path, proxy, server, unique, monkeypatch):
    monkeypatch.setenv("RUNBRIDGE_RETRY_SECONDS", "0")
    training = Training(tmp_path / "a", max_steps=5).train(5).add_weights()
    bridge.sync(tmp_path, experiment=f"{unique}-counted")
    for number in range(1, len(proxy.seen) + 1):
        proxy.seen.clear()
        proxy.rule = lambda _, number=number: len(proxy.seen) == number and refusal(502)
        where = {"experiment": f"{unique}-{number}"}
        assert not bridge.sync(tmp_path, **where).ok, proxy.seen[number - 1].endpoint
        (result,) = bridge.sync(tmp_path, **where)
        assert (result.error, result.warnings) == (None, []), proxy.seen[number - 1].endpoint
        assert mlflow_runs(server, where["experiment"])["a"].info.status == "FINISHED"
        assert mlflow_points(server, result.run_id, "loss") == training.losses
        assert bridge.verify(tmp_path, **where).ok


def test_a_rate_limit_slows_a_read_back_and_does_not_start_it_over(tmp_path, proxy, server, monkeypatch):
    training = Training(tmp_path / "a").train(3, {f"key_{number}": 1.0 for number in range(38)})
    monkeypatch.setenv("RUNBRIDGE_RETRY_SECONDS", "0")
    proxy.rule = lambda request: bool(request.body.get("metrics")) and refusal(502)
    assert not bridge.sync(tmp_path).ok

    monkeypatch.setenv("RUNBRIDGE_RETRY_SECONDS", "0.5")
    limit = RateLimit(10, seconds=2)
    proxy.rule = lambda _: (wait := limit.wait()) and refusal(429, **{"Retry-After": str(wait)})
    proxy.seen.clear()
    (result,) = bridge.sync(tmp_path)
    assert (result.error, result.points_sent) == (None, 120)
    assert mlflow_points(server, result.run_id, "loss") == training.losses
    assert len(proxy.seen) - limit.refused < 50
    assert 0 < limit.refused < 25


def test_a_rate_limit_that_never_ends_is_named(tmp_path, proxy):
    proxy.rule = lambda _: refusal(429, "slow down", **{"Retry-After": "86400"})
    (result,) = bridge.sync(Training(tmp_path).train(1).folder)
    assert "the rate limit is reached (HTTP 429: slow down), and lasts over 600 s" in result.error


def test_keys_with_a_colon_where_the_server_may_refuse_them(tmp_path, proxy, server, unique):
    training = Training(tmp_path / "a", **{"iou:threshold": 0.5}).train(2, {"mAP_0.5:0.95": 0.25})
    assert bridge.sync(tmp_path).ok
    training.train(1, {"mAP_0.5:0.95": 0.5})
    (result,) = bridge.sync(tmp_path)
    name = "mAP_0.5_0.95" if requests.get(f"{server}/version").text.startswith("2.9.") else "mAP_0.5:0.95"
    assert mlflow_runs(server, unique)["a"].data.metrics.keys() == {"loss", "epoch", name}
    assert mlflow_points(server, result.run_id, name) == [(1, 0.25), (2, 0.25), (3, 0.5)]
    assert bridge.verify(tmp_path).ok


def test_a_413_splits_params_and_points(tmp_path, proxy, server, unique):
    texts = {f"text_{number}": "x" * 3000 for number in range(40)}
    training = Training(tmp_path / "a", **texts).train(400)
    proxy.rule = lambda request: len(request.content) > 20_000 and (413, {}, b"<html>Request Entity Too Large</html>")
    (result,) = bridge.sync(tmp_path)
    assert (result.error, result.warnings) == (None, [])
    assert mlflow_runs(server, unique)["a"].data.params.items() >= texts.items()
    assert mlflow_points(server, result.run_id, "loss") == training.losses


def test_a_refusal_that_teaches_nothing_is_the_runs_error(tmp_path, proxy):
    proxy.rule = lambda request: bool(request.body.get("metrics")) and refusal(400, "the moon is full")
    assert bridge.sync(Training(tmp_path).train(600).folder)[0].error.endswith("HTTP 400: the moon is full")


def test_a_server_that_ignores_filters(tmp_path, proxy, server, unique):
    def drop_the_filter(request):
        request.body.pop("filter", None)

    proxy.rule = drop_the_filter
    for seed, name in enumerate("abc"):
        Training(tmp_path / name, seed).train(3)
        assert [result.action for result in bridge.sync(tmp_path)] == ["unchanged"] * seed + ["created"]
    assert ["runbridge.superseded_by" in run.data.tags for run in mlflow_runs(server, unique).values()] == [False] * 3


def test_a_history_that_comes_back_short_is_not_sent_again(tmp_path, proxy, monkeypatch):
    def shorten(request):
        if request.endpoint != "metrics/get-history":
            return None
        return 200, {}, json.dumps({"metrics": json.loads(proxy.forward(request)[2])["metrics"][:2]}).encode()

    monkeypatch.setenv("RUNBRIDGE_RETRY_SECONDS", "0")
    bridge.sync(Training(tmp_path).train(5).folder)
    proxy.rule = shorten
    proxy.seen.clear()
    assert "comes back without its latest step, 5" in bridge.sync(tmp_path, force=True)[0].error
    assert proxy.bodies("runs/log-batch") == []


@responses.activate
def test_a_redirect_names_its_target(tmp_path):
    old, new = "http://127.0.0.1:9", "http://127.0.0.1:10"
    found = {"experiment": {"experiment_id": "1", "name": "runbridge"}}
    for method, endpoint, reply in (
        ("GET", "experiments/get-by-name", {"json": found}),
        ("POST", "runs/search", {"status": 405}),
    ):
        path = f"/api/2.0/mlflow/{endpoint}"
        responses.add(method, old + path, status=301, headers={"Location": new + path})
        responses.get(new + path, **reply)
    (result,) = bridge.sync(Training(tmp_path).train(1).folder, tracking_uri=old)
    assert result.error.endswith(f"it redirects to {new} (HTTP 301); if that is the server, give it as --tracking-uri")


def test_sigv4_without_its_package(tmp_path, proxy, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_AWS_SIGV4", "true")
    (result,) = bridge.sync(Training(tmp_path).train(1).folder)
    assert result.error.endswith("is not installed: pip install requests-auth-aws-sigv4 boto3")
