"""Params and final scores from wherever a run keeps them."""

import pytest

import bridge
from tests.events import scalar, tensor, write_events
from tests.helpers import SECRET, points, read_one, write
from tests.layouts import STEPS, table

PARAMS = {"lr": 0.001, "model": "unet"}
SETTINGS = {
    "setup.json": PARAMS,
    "unet_small.yaml": "lr: 0.001\nmodel: unet\n",
    "train.toml": 'lr = 0.001\nmodel = "unet"\n',
    "opt.txt": "------ Options ------\nlr: 0.001\nmodel: unet\n",
    "args.txt": "Namespace(lr=0.001, model='unet')\n",
    "params/agent.yml": "lr: 0.001\nmodel: unet\n",
}


@pytest.fixture
def job(tmp_path):
    return table(tmp_path / "job/whatever.csv", STEPS, 1).parent


def text(tag, value, step=0):
    return tensor(f"{tag}/text_summary", step, "text", dtype=7, string_val=[value.encode()])


@pytest.mark.parametrize("name", SETTINGS)
def test_settings_beside_the_only_training(job, name):
    write(job / name, SETTINGS[name])
    assert read_one(job.parent).params == PARAMS


def test_settings_go_to_the_log_with_their_name(tmp_path):
    for layers, name in enumerate(["deep", "wide"]):
        table(tmp_path / f"{name}_log.csv", STEPS, layers)
        write(tmp_path / f"{name}_config.json", {"layers": layers})
    assert [run.params for run in bridge.read(tmp_path)] == [{"layers": 0}, {"layers": 1}]


def test_settings_beside_two_trainings_are_neithers(tmp_path):
    for seed, name in enumerate(["deep", "wide"]):
        table(tmp_path / f"{name}.csv", STEPS, seed)
    write(tmp_path / "config.yaml", "lr: 0.1\n")
    report = bridge.read(tmp_path)
    assert ([run.params for run in report], [one.path for one in report.ignored]) == (
        [{}, {}],
        [str(tmp_path / "config.yaml")],
    )


def test_settings_elsewhere_that_name_the_runs_folder(tmp_path):
    for seed, name in enumerate(["first", "second"]):
        table(tmp_path / "outputs" / name / "metrics.csv", STEPS, seed)
    write(tmp_path / "configs/small.yaml", "lr: 0.1\noutput_dir: ./outputs/second\n")
    assert [run.params.get("lr") for run in bridge.read(tmp_path)] == [None, 0.1]


@pytest.mark.parametrize(
    ("rate", "notes"),
    [("1e-1", []), ("0.3", ["left out what config.yaml gives for lr, as another file says otherwise"])],
)
def test_a_setting_that_another_file_overrules_is_named(job, rate, notes):
    write(job / "args.yaml", "lr: 0.1\nbatch_size: 8\n")
    write(job / "config.yaml", f"lr: {rate}\nbatch_size: 8\nmodel: unet\n")
    run = read_one(job)
    assert (run.params, run.notes) == ({"batch_size": 8, "lr": 0.1, "model": "unet"}, notes)


def test_of_several_recipes_none_is_taken(job):
    for rate, name in ((0.1, "small"), (0.2, "large")):
        write(job / f"configs/{name}.yaml", f"lr: {rate}\nbatch_size: 8\n")
    run = read_one(job)
    assert (run.params, "which of several such files was used is unknown" in run.notes[0]) == ({}, True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.json", {"cat": 0, "dog": 1}),
        ("package.json", {"version": 1, "epochs": 2}),
        ("secrets.yaml", f"seed: 1\nwandb: {SECRET}\n"),
    ],
)
def test_what_is_no_settings(job, name, content):
    write(job / name, content)
    run = read_one(job)
    assert (run.params, list(run.metrics)) == ({}, ["loss"])


@pytest.mark.parametrize(
    "summaries",
    [
        [text("lr", "0.001"), text("model", "unet")],
        [text("args/lr", "0.001"), text("args/model", "unet")],
        [text("hyperparameters", "|param|value|\n|-|-|\n|lr|0.001|\n|model|unet|")],
        [text("config", '{"lr": 0.001, "model": "unet"}')],
    ],
    ids=["each under its name", "each under a group", "a table", "a dump"],
)
def test_text_summaries(tmp_path, summaries):
    samples = [text("sample", words, step) for step, words in enumerate(["the cat", "a dog"])]
    write_events(tmp_path, [*summaries, *samples, scalar("loss", 1, 0.5)])
    assert read_one(tmp_path).params == PARAMS


def test_a_secret_in_a_text_summary_is_redacted(tmp_path):
    write_events(
        tmp_path, [text("hyperparameters", f"|k|v|\n|-|-|\n|lr|0.1|\n|api_key|{SECRET}|"), scalar("loss", 1, 1)]
    )
    assert read_one(tmp_path).params == {"lr": 0.1, "api_key": "[redacted]"}


@pytest.mark.parametrize(
    ("name", "content", "key"),
    [
        ("results.json", {"accuracy": 0.75, "model": "unet"}, "accuracy"),
        ("metrics.json", {"test": {"f1": 0.75}}, "test/f1"),
        ("test_scores.json", {"f1": 0.75}, "test/f1"),
        ("final.json", {"loss": 0.75}, "final/loss"),
        (
            "org__model/results_2024-05-01T10-00-00.123456.json",
            {"results": {"piqa": {"alias": "piqa", "acc,none": 0.75}}, "versions": {"piqa": 1.0}},
            "piqa/acc",
        ),
    ],
)
def test_a_final_score_is_a_point_at_the_last_step(job, name, content, key):
    write(job / name, content)
    run = read_one(job)
    assert (set(run.metrics), points(run, key)) == ({"loss", key}, [(STEPS[-1], 0.75)])


def test_latest_values_that_are_ahead_of_the_log_are_left_to_it(job):
    write(job / "metrics.json", {"loss": 0.125, "step": STEPS[-1] + 10})
    run = read_one(job)
    assert (list(run.metrics), len(run.metrics["loss"]), "ahead of its log" in run.notes[0]) == (["loss"], 12, True)
