"""`--param`, `--drop`, `--rename` and `--names`, also on runs that are synced already."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bridge
from bridge.testing.faults import FaultySink
from bridge.testing.training import Training
from tests.effort import effort
from tests.helpers import FIXTURES, SECRET, read_one, write, write_lines


def log(folder, steps, **settings):
    write(folder / "config.json", {"lr": 0.1, "wd": 0.01, "debug": {"level": 2}} | settings)
    rows = [{"step": step, "loss": 1 / step, "acc": step / 100, "noise/a": step + 0.5} for step in range(1, steps + 1)]
    return write_lines(folder / "metrics.jsonl", rows).parent


def held(tracker, result):
    run = tracker.run(result.run_id)
    params = {key: str(value) for key, value in run.params.items() if not key.startswith("runbridge")}
    return set(run.metric_keys), params


def curve(tracker, result, name):
    series = tracker.sink.read_points(tracker.run(result.run_id), {name: "step"})[name]
    return list(zip(series.steps.tolist(), series.values.tolist(), strict=True))


def test_a_first_sync_sends_what_they_say(tracker, tmp_path):
    options = {"drop": ["noise/*", "debug.*"], "rename": {"acc": "accuracy", "lr": "rate"}, "params": {"gpu": "a100"}}
    result = tracker.one(log(tmp_path, 3), **options)
    assert held(tracker, result) == ({"loss", "accuracy"}, {"rate": "0.1", "wd": "0.01", "gpu": "a100"})
    assert (result.warnings, result.points_sent) == ([], 6)
    tracker.assert_settled(**options)
    assert tracker.one(log(tmp_path, 5), **options).points_sent == 4
    shown = read_one(tmp_path, **options)
    assert (set(shown.metrics), shown.params) == ({"loss", "accuracy"}, {"gpu": "a100", "rate": 0.1, "wd": 0.01})


def test_what_was_sent_stays_and_is_named_once(tracker, tmp_path):
    first, options = tracker.one(log(tmp_path, 3)), {"drop": ["noise/*", "wd"], "rename": {"acc": "accuracy"}}
    second = tracker.one(**options)
    assert (second.run_id, second.points_sent) == (first.run_id, 3)
    assert second.warnings == [
        "2 metrics that other options sent can go only by `resend`: acc, noise/a",
        "1 param that other options sent can go only by `resend`: wd",
    ]
    assert tracker.one(log(tmp_path, 4), **options).warnings == []
    assert [len(curve(tracker, first, key)) for key in ("loss", "accuracy", "acc", "noise/a")] == [4, 4, 3, 3]


def test_a_run_remembers_its_drops_and_renames(tracker, tmp_path):
    tracker.one(log(tmp_path, 3), drop=["noise/*", "wd"], rename={"acc": "accuracy"})
    result = tracker.one(log(tmp_path, 5, customer="acme"), drop="customer")
    assert held(tracker, result) == ({"loss", "accuracy"}, {"lr": "0.1", "debug.level": "2"})
    assert (result.warnings, result.points_sent) == ([], 4)
    assert held(tracker, tracker.one(log(tmp_path, 6, customer="acme"))) == held(tracker, result)
    assert curve(tracker, result, "accuracy") == [(step, step / 100) for step in range(1, 7)]
    tracker.assert_settled()


def test_a_second_rename_of_a_key_is_refused_in_a_warning(tracker, tmp_path):
    tracker.one(log(tmp_path, 3), rename={"acc": "accuracy"})
    result = tracker.one(log(tmp_path, 4), rename={"acc": "top1"})
    assert result.warnings == ["acc is not renamed to top1: the run has it as accuracy"]
    assert held(tracker, result)[0] == {"loss", "accuracy", "noise/a"}


def test_a_run_remembers_any_number_of_drops_from_its_creation_on(tracker, tmp_path):
    dying = FaultySink(tracker.sink)
    dying.append = dying.set_tags = lambda *_: 1 / 0
    assert not tracker.sync(log(tmp_path, 3), dying, drop=[*(f"unused_{number}" for number in range(200)), "wd"]).ok
    result = tracker.one()
    assert "wd" not in held(tracker, result)[1]
    assert max(len(str(value)) for value in tracker.run(result.run_id).tags.values()) <= 1000


def test_a_recorded_trainings_wishes_hold_for_a_sync_that_does_not_give_them(tracker, tmp_path):
    with bridge.record(
        tmp_path, None, {"lr": 1, "customer": "acme"}, drop=["customer", "system/*"], rename={"a": "b"}
    ) as it:
        it.log({"a": 0.5})
    metrics, params = held(tracker, tracker.one())
    assert (metrics, params.keys() & {"lr", "customer"}) == ({"b"}, {"lr"})


def test_two_curves_never_share_a_name(tracker, tmp_path):
    tracker.one(log(tmp_path, 3))
    result = tracker.one(log(tmp_path, 4), rename={"acc": "loss", "loss": "acc", "lr": "wd"})
    assert curve(tracker, result, "loss") == [(step, 1 / step) for step in (1, 2, 3)]
    assert sum(warning.startswith("renamed the metric") for warning in result.warnings) == 2
    assert "the param lr keeps its name, as another is called wd" in result.warnings


def test_a_secret_param_is_redacted(tracker, tmp_path):
    result = tracker.one(log(tmp_path, 3), params={"api_key": SECRET})
    assert held(tracker, result)[1]["api_key"] == "[redacted]"


EDITS = st.fixed_dictionaries(
    {},
    optional={
        "drop": st.sampled_from(["loss", "*", "learning_rate", "epoch"]),
        "rename": st.sampled_from([{"loss": "a"}, {"loss": "epoch"}, {"epoch": "loss", "loss": "b"}, {"seed": "s"}]),
        "params": st.sampled_from([{"learning_rate": 7}, {"more": "x"}]),
        "names": st.just("live"),
    },
)


@pytest.mark.slow
@settings(max_examples=effort(12, 40))
@given(
    st.lists(st.tuples(EDITS, st.sets(st.sampled_from(["grow", "resume", "move", "settings"]))), min_size=2, max_size=4)
)
def test_no_change_of_them_makes_a_second_run(tracker, tmp_path_factory, rounds):
    tracker.renew()
    top = tmp_path_factory.mktemp("tree")
    training = Training(top / "0").train(4, live_log=True).train(2, save=False, live_log=True)
    run_id = tracker.one(top).run_id
    for number, (options, changes) in enumerate(rounds, 1):
        if "settings" in changes:
            training.arguments[f"more_{number}"] = 1
        if "resume" in changes:
            training.resume().train(3, live_log=True).train(2, save=False, live_log=True)
        if "grow" in changes:
            training.train(2, live_log=True)
        if "move" in changes:
            training.move(top / str(number))
        assert tracker.one(top, **options).run_id == run_id
        tracker.assert_settled(top, **options)


def test_the_trainers_live_names(tracker):
    result = tracker.one(FIXTURES / "hf-finished", names="live")
    params = tracker.run(result.run_id).params
    assert {"n_layer", "learning_rate", "accelerator_config", "model/num_parameters"} <= params.keys()
    assert [key for key in params if key.startswith(("model.", "accelerator_config."))] == []
    tracker.assert_settled(FIXTURES / "hf-finished", names="live")


@pytest.mark.parametrize(("version", "omitted"), [("4.57.1", True), ("5.27.1", True), (None, False), ("6.0.0", False)])
def test_live_names_have_the_defaults_that_config_json_leaves_out(tmp_path, version, omitted):
    Training(tmp_path).train(2)
    config = {"model_type": "bert", "transformers_version": version, "id2label": {"0": "only"}, "return_dict": False}
    write(tmp_path / "config.json", json.dumps(config))
    params = bridge.read(tmp_path, names="live")[0].params
    assert (params["return_dict"], params["id2label"]) == (False, {"0": "only"})
    assert params.get("is_encoder_decoder") is (False if omitted else None)
    assert "model.is_encoder_decoder" not in bridge.read(tmp_path)[0].params


def test_lightnings_live_names_are_nested_where_the_tracker_can(tracker, tmp_path):
    write(tmp_path / "hparams.yaml", "lr: 0.1\nnet:\n  depth: 3\n")
    write(tmp_path / "metrics.csv", "step,loss\n1,0.5\n2,0.4\n")
    params = tracker.run(tracker.one(names="live").run_id).params
    wanted = {"net": {"depth": 3}} if tracker.sink.limits.typed_values else {"net/depth": "3"}
    assert wanted.items() <= params.items()


@pytest.mark.slow
def test_on_the_real_trackers(tmp_path, database, standin):
    where = {"to": ["mlflow", "wandb"], "tracking_uri": database}
    options = {"names": "live", "rename": {"loss": "objective"}, "drop": "grad_*", "params": {"n": 2}}
    reports = [bridge.sync(FIXTURES / "hf-finished", **where, **some) for some in ({}, options)]
    assert [[result.action for result in report] for report in reports] == [["created"] * 2, ["updated"] * 2]
    assert bridge.verify(FIXTURES / "hf-finished", **where, **options).ok
    (run,) = standin.runs()
    curves = [[row[key] for row in run["history"] if key in row] for key in ("objective", "train/loss")]
    assert curves[0] == curves[1] != []
    assert (run["config"]["n"], run["config"]["accelerator_config"]["even_batches"]) == (2, True)
