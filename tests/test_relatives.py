"""A run's parent, its evaluations elsewhere, its group's ranking, and how it differs from another."""

import json
import math
import shutil

import pytest
from mlflow import MlflowClient

import bridge
from bridge.testing.training import Training
from tests import stores
from tests.helpers import PROJECT, SECRET, age, call, losses, mlflow_runs, points, read_one, write, write_lines

CLUSTER = PROJECT / "tests/cluster"


def job(folder, rows=None, **settings):
    write_lines(folder / "metrics.jsonl", rows or losses([10, 20, 30, 40]))
    write(folder / "config.json", settings)
    return folder


class TestParents:
    @pytest.mark.parametrize(
        ("settings", "right"),
        [
            ({"model_name_or_path": "{top}/runs/sft/checkpoint-20"}, ("{top}/runs/sft", 20)),
            ({"init_from": "runs/sft/checkpoints/epoch=3-step=30.ckpt"}, ("{top}/runs/sft", 30)),
            ({"model": {"path": "/elsewhere/lab/runs/sft/final_model"}}, ("{top}/runs/sft", None)),
            ({"load": "runs/sft"}, ("{top}/runs/sft", None)),
            ({"pretrained": "/gone/base/checkpoint-5"}, ("/gone/base", 5)),
            ({"model_name_or_path": "some-lab/sft"}, None),
            ({"pretrained": "/data/weights/resnet50.pth"}, None),
            ({"model_path": "{top}/models/llama"}, None),
            ({"resume_from_checkpoint": "runs/dpo/checkpoint-20"}, None),
            ({"teacher_checkpoint": "runs/sft/checkpoint-20", "dataset": "runs/sft"}, None),
        ],
        ids=str,
    )
    def test_a_path_in_the_settings(self, tmp_path, settings, right):
        job(tmp_path / "runs/sft")
        write(tmp_path / "models/llama/config.json", {})
        child = job(tmp_path / "runs/dpo", **json.loads(json.dumps(settings).replace("{top}", str(tmp_path))))
        tags = read_one(child).tags
        found = tags.get("parent.path"), tags.get("parent.step")
        assert found == ((right[0].format(top=tmp_path), right[1]) if right else (None, None))

    def test_one_that_the_recorder_is_given_has_no_secret(self, tmp_path):
        with bridge.record(tmp_path, to=None, params={"api_key": SECRET}, parent=f"/{SECRET}/a/step_7") as recorder:
            recorder.log({"loss": 1})
        assert read_one(tmp_path).ancestor.tags() == {"parent.path": "/[redacted]/a", "parent.step": 7}
        assert SECRET not in (tmp_path / "runbridge.json").read_text()

    def test_the_link_follows_a_parent_that_is_sent_anew(self, tracker, tmp_path):
        parent, child = job(tmp_path / "sft"), job(tmp_path / "dpo", losses([1, 2]), load="sft/checkpoint-20")
        tracker.sync()
        (resent,) = tracker.call("resend", parent)
        assert tracker.run(tracker.one(child).run_id).tags["parent.run_id"] == resent.run_id

    def test_it_stays_where_another_training_has_overwritten_the_parent(self, tracker, tmp_path):
        job(tmp_path / "sft"), job(tmp_path / "dpo", losses([1, 2]), load="sft/checkpoint-20")
        child, parent = tracker.sync()
        job(tmp_path / "sft", losses([10, 20], 3))
        assert tracker.actions() == ["unchanged", "created"]
        assert tracker.run(child.run_id).tags["parent.run_id"] == parent.run_id

    def test_it_reaches_into_another_experiment_and_machine(self, tracker, tmp_path):
        parent = tracker.one(job(tmp_path / "runs/sft"))
        shutil.rmtree(tmp_path / "runs")
        tracker.renew()
        child = tracker.one(job(tmp_path / "dpo", losses([1, 2]), load="/scratch/runs/sft/checkpoint-20"))
        assert tracker.run(child.run_id).tags["parent.run_id"] == parent.run_id
        assert "**Started from:** `scratch/runs/sft` at step 20" in tracker.run(child.run_id).description

    def test_a_namesake_elsewhere_is_no_parent_while_the_real_one_waits_for_its_sync(self, tracker, tmp_path):
        tracker.one(job(tmp_path / "theirs/runs/sft", losses([10, 20], 3)))
        job(tmp_path / "ours/runs/sft")
        child = tracker.one(job(tmp_path / "ours/runs/dpo", losses([1, 2]), load="runs/sft/checkpoint-20"))
        assert "parent.run_id" not in tracker.run(child.run_id).tags

    def test_a_wandb_fork(self, tracker, tmp_path):
        stores.wandb_run(tmp_path, [stores.opening("parent01"), *stores.rows(stores.curve(9))], "parent01")
        opening = stores.opening("forked01", branch_point={"run": "parent01", "value": 4, "metric": "_step"})
        stores.wandb_run(tmp_path, [opening, stores.row(5, {"loss": 7.5})], "forked01", start=1)
        runs = {run.tags["recorded.id"]: run for run in map(tracker.run, (one.run_id for one in tracker.sync()))}
        tags = runs["forked01"].tags
        assert (tags["parent.path"], str(tags["parent.step"]), tags["parent.run_id"]) == (
            "vision/parent01",
            "4",
            runs["parent01"].id,
        )


class TestEvaluations:
    def harness(self, folder, model, score):
        document = {
            "results": {"arc": {"acc,none": score}},
            "versions": {},
            "config": {"model_args": f"pretrained={model},dtype=auto"},
        }
        write(folder / "a__model/results_2026-03-01T10-00-05.1.json", document)

    def test_they_join_the_run_that_they_name_at_its_step(self, tracker, tmp_path):
        for name in ("sft", "dpo"):
            Training(tmp_path / "runs" / name, seed=len(name) + (name == "sft")).train(20).train(20)
        self.harness(tmp_path / "evals/early", "/scratch/runs/sft/checkpoint-20", 0.5)
        self.harness(tmp_path / "evals/late", "runs/sft", 0.75)
        self.harness(tmp_path / "evals/base", "some-lab/sft", 0.25)
        dpo, sft = bridge.read(tmp_path)
        assert (points(sft, "arc/acc"), "arc/acc" in dpo.metrics) == ([(20, 0.5), (40, 0.75)], False)
        tracker.sync()
        tracker.assert_settled()

    def test_results_of_ones_own_make_a_curve_and_add_no_params(self, tmp_path):
        job(tmp_path / "runs/a", lr=1), job(tmp_path / "runs/b", losses([1, 2]))
        for step in (10, 30):
            results = {"checkpoint": f"runs/a/step_{step}.pt", "bleu": 0.5, "loss": 9.5, "batch_size": 4}
            write(tmp_path / f"evaluation/{step}/results.json", results)
        run, _ = bridge.read(tmp_path)
        assert (points(run, "bleu"), points(run, "results/loss")) == ([(10, 0.5), (30, 0.5)], [(10, 9.5), (30, 9.5)])
        assert run.params == {"lr": 1}


class TestOnMlflow:
    @pytest.fixture
    def sync(self, tmp_path, database):
        return lambda path="", **options: bridge.sync(tmp_path / "sweep" / path, tracking_uri=database, **options)

    def trial(self, tmp_path, name, end, **settings):
        job(
            tmp_path / "sweep" / name,
            [{"step": 1, "val_loss": 9, "loss": 9}, {"step": 2, "val_loss": end, "loss": end}],
            **settings,
        )

    def test_a_groups_parent_ranks_its_members_until_someone_edits_that(self, tmp_path, database, sync):
        for name, end, lr, seed in (("a", 2, 1, 1), ("b", 4, 1, 2), ("c", 2.5, 2, 1), ("nan", math.nan, 3, 1)):
            self.trial(tmp_path, name, end, lr=lr, seed=seed)
            sync(name, group="g")
        parent = mlflow_runs(database)["g"]
        assert parent.data.tags["mlflow.note.content"].split("\n\n") == [
            "**4 runs.** By the best `val_loss`:",
            "1. `c`: 2.5\n2. `a` and 1 other seed: 3 ± 1.4",
            "- `nan` diverged at step 2",
        ]
        MlflowClient(database).set_tag(parent.info.run_id, "mlflow.note.content", "Mine")
        self.trial(tmp_path, "d", 1)
        sync("d", group="g")
        assert mlflow_runs(database)["g"].data.tags["mlflow.note.content"] == "Mine"

    def test_its_own_search_sorts_by_the_figures(self, tmp_path, database, sync):
        for name, end in (("a", 10.0), ("b", 2.0), ("nan", math.nan)):
            self.trial(tmp_path, name, end)
        sync()
        client = MlflowClient(database)
        experiment = client.get_experiment_by_name("runbridge")
        found = client.search_runs([experiment.experiment_id], order_by=["metrics.`summary/best_val_loss`"])
        assert [run.info.run_name for run in found] == ["b", "a", "nan"]
        assert experiment.tags == {"mlflow.experimentKind": "custom_model_development"}

    def test_the_figures_are_no_history_where_the_database_is_the_source(self, tmp_path, database, sync):
        self.trial(tmp_path, "a", 2)
        sync()
        assert sorted(read_one(database.removeprefix("sqlite:///")).metrics) == ["loss", "val_loss"]


def test_a_figure_can_be_dropped_and_gives_way_to_a_curve_of_that_name(tracker, tmp_path):
    job(tmp_path, [{"step": step, "loss": 1 / step, "acc": step / 4, "summary/best_acc": 9 + step} for step in (1, 2)])
    run = tracker.run(tracker.one(drop=["summary/best_loss"]).run_id)
    assert ("summary/best_loss" in run.summary, run.summary.get("summary/best_acc")) == (False, None)
    tracker.assert_settled()


class TestDiff:
    def test_only_what_differs(self, tmp_path, capsys):
        runs = job(tmp_path / "a", lr=1, seed=0), job(tmp_path / "b", losses([10, 20]), lr=2, seed=0, more="x")
        found = json.loads(call(capsys, "diff", *runs, "--json").out)
        assert {name: one for name, one in found.items() if one and name != "paths"} == {
            "names": ["a", "b"],
            "params": {"lr": [1, 2], "more": [None, "x"]},
            "results": {"steps": [40, 20], "best loss": [0.025, 0.05]},
        }
        assert "Nothing differs" in call(capsys, "diff", runs[0], runs[0]).out

    def test_each_arrays_partition_and_bytes(self, tmp_path, capsys):
        runs = PROJECT / "examples/output/jax-mlp", CLUSTER / "maxtext"
        found = bridge.diff(*runs)
        largest = max(read_one(runs[0]).sharding.arrays, key=lambda array: array.bytes)
        assert next(iter(found.arrays.values()))[0]["bytes_per_device"] == largest.bytes_per_device
        ran = call(capsys, "diff", *runs, "--report", tmp_path / "diff.html")
        page = (tmp_path / "diff.html").read_text()
        assert (ran.status, "sharding.mesh" in ran.out, page.count("<article"), "<polyline" in page) == (
            0,
            True,
            2,
            True,
        )

    def test_the_page_takes_no_markup_and_no_secret_from_a_file(self, tmp_path, capsys):
        rows = [{"step": step, "<b>loss": value} for step, value in enumerate((1, math.inf, 0.5))]
        runs = job(tmp_path / "a", rows, note="<script>", api_key=SECRET), job(tmp_path / "b")
        age(tmp_path)
        ran = call(capsys, "diff", *runs, "--report", tmp_path / "diff.html")
        page = (tmp_path / "diff.html").read_text()
        assert [word for word in ("<script>", "<b>loss", SECRET, "nan,") if word in page] == []
        assert SECRET not in ran.out

    def test_a_path_with_several_runs_is_refused(self, tmp_path, capsys):
        runs = job(tmp_path / "a"), job(tmp_path / "b")
        ran = call(capsys, "diff", tmp_path, runs[0])
        assert (ran.status, "holds 2 runs (a, b)" in ran.err) == (2, True)
