"""Run folders from public repositories, with answers that were worked out separately."""

import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient

import bridge
from tests.effort import long_but
from tests.helpers import latest_values, losses, mlflow_points, mlflow_runs, read_one, write_state

# For each case: the number of runs, and a key, a step and a value that one of them has.
CASES = {
    "hf/axolotl-lora-one-checkpoint": (1, "eval_loss", 20, 2.4007887840270996),
    "hf/bare-log-history-list": (1, "eval_loss", 3750, 0.05277668684720993),
    "hf/dict-valued-eval-metric": (1, "eval_accuracy.accuracy", 2500, 0.887),
    "hf/experiment-folders-with-optuna": (5, "eval_loss", 14000, 0.3905244767665863),
    "hf/git-lfs-pointers": (1, "eval_loss", 5000, 0.4200145900249481),
    "hf/llamafactory-full-lora-and-predict": (5, "loss", 750, 0.7186),
    "hf/llamafactory-jsonl-without-state": (1, "eval_loss", 6500, 1.577560544013977),
    "hf/ms-swift-flat-checkpoint": (1, "eval_loss", 438, 0.12936011),
    "hf/no-trainer-state-2020": (5, "eval_loss", 6500, 2.868863821),
    "hf/per-label-eval-metrics": (1, "eval_loss", 27990, 1.2323447465896606),
    "hf/sft-and-dpo-sibling-dirs": (2, "loss", 100, 0.6085),
    "hf/sft-and-grpo-in-one-dir": (2, "loss", 60, 0.0822),
    "hf/six-runs-in-one-dir": (6, "eval_loss", 1000, 1.2809292078018188),
    "hf/state-beside-dataset-json": (1, "eval_loss", 1500, 0.4016374945640564),
    "hf/summary-row-only": (1, "train_loss", 78, 9.087151943108974),
    "chronos/complete-with-events": (1, "loss", 8000, 0.7215),
    "chronos/four-runs-one-aborted": (4, "loss", 1000, 0.8056),
    "chronos/last-checkpoint-without-state": (1, "loss", 1000, 2.9856),
    "chronos/zero-byte-last-state": (1, "loss", 1000, 2.995),
    "orbax/metrics-file-no-sharding": (1, "loss", 5150000, 0.06745345890522003),
    "tensorboard/keras-restarts-and-images": (3, "validation/epoch_loss", 9, 0.09813070),
    "tensorboard/keras-tf1-single-file": (1, "epoch_val_loss", 16, 2.9325056e-05),
    "tensorboard/tf1-2016-train-and-eval": (1, "eval/loss", 3000, 0.00056751358),
    "tensorboard/tf2-hparams-sweep": (12, "accuracy", 1, 0.9757),
    "lightning/csv-logger-python-tags": (4, "val_loss", 629, 5.562947750091553),
    "lightning/tensorboard-logger-versions": (5, "test_loss", 980, 21.43346024),
    "tables/detr-history-beside-yolo-csv": (2, "train_loss", 99, 2.160446750490289),
    "tables/jsonl-with-nulls-resumed": (1, "val_loss", 1120, 7.518791961669922),
    "tables/keras-csv-cr-cr-lf": (2, "val_loss", 7, 0.5800237059593201),
    "tables/mmengine-jsonl-named-json": (2, "accuracy/top1", 59, 94.15584564208984),
    "tables/ultralytics-aborted-and-finished": (3, "train/box_loss", 402, 0.95186),
    "tables/ultralytics-padded-csv": (1, "train/box_loss", 100, 2.112),
    "configs/ray-tune-trial": (1, "episode_reward_mean", 2, -17791.79684035923),
}
# The number of runs, and tags or params that one of them has.
CASES_WITHOUT_METRICS = {
    "orbax/eight-process-named-sharding": (
        1,
        {"sharding.arrays": 17, "sharding.arrays_sharded": 3, "sharding.mesh": "device=8"},
    ),
    "orbax/ema-nested-in-run": (2, {"sharding.arrays": 10, "hardware.accelerator": "gpu"}),
    "orbax/manager-default-item": (1, {"sharding.arrays": 134, "hardware.accelerator": "cpu"}),
    "orbax/positional-sharding": (1, {"sharding.arrays": 158}),
    "orbax/sweep-with-config-in-checkpoint": (5, {"sharding.arrays": 15, "config.run_name": "lstm_hd128"}),
    "orbax/v1-composite": (1, {"sharding.arrays": 2}),
    "fiddle/simple-serialized-config": (1, {"_target_": "__main__.identity_fn", "arg": 3.14}),
    "configs/hydra-multirun": (2, {"hidden_dim": 32}),
}
SETTINGS_ONLY = {
    "configs/accelerate-deepspeed-fsdp": ("deepspeed_zero2.yaml", 2),
    "configs/deepspeed-auto-values": ("zero3_bf16.json", 3),
}
UNREADABLE = "orbax/git-lfs-pointers"
SAMPLES = {"hyena-7b": "a", "paligemma-lora": "b", "distill/seed_2": "c", "llm-finetune": "d", "chronos-small": "e"}


def test_every_case_is_listed(shared):
    listed = {*CASES, *CASES_WITHOUT_METRICS, *SETTINGS_ONLY, UNREADABLE}
    assert {f"{path.parent.name}/{path.name}" for path in (shared / "corpus").glob("*/*")} == listed


@pytest.mark.parametrize("case", SETTINGS_ONLY)
def test_launch_settings_make_no_run_but_add_to_one(shared, tmp_path, case):
    with pytest.raises(bridge.UsageError, match=r"\d settings file"):
        bridge.read(shared / "corpus" / case)
    name, stage = SETTINGS_ONLY[case]
    write_state(tmp_path, losses([1]))
    shutil.copy(shared / "corpus" / case / name, tmp_path)
    assert read_one(tmp_path).tags["sharding.zero_stage"] == stage


@pytest.mark.parametrize("together", long_but([True], [True, False]), ids=["in one sync", "each alone"])
def test_every_case_arrives_on_both_trackers(shared, database, standin, together):
    from bridge.sinks.mlflow import MlflowSink
    from bridge.sinks.wandb import WandbSink
    from bridge.testing import FaultySink
    from tests.helpers import opened

    corpus, cases = shared / "corpus", CASES | CASES_WITHOUT_METRICS
    fixtures = [path for path in (shared / "fixtures").iterdir() if path.is_dir()]
    groups = [[corpus, *fixtures]] if together else [*(corpus / case for case in [*cases, UNREADABLE]), *fixtures]
    results = []
    with opened(MlflowSink(bridge.Destination(database))) as mlflow, opened(WandbSink(bridge.Destination())) as wandb:
        sinks = [FaultySink(mlflow), FaultySink(wandb)]
        for group in groups:
            results += bridge.sync(group, sinks)
        checked = bridge.verify([corpus, *fixtures], sinks)
    assert {result.path for result in [*results, *checked] if result.error} == {(corpus / UNREADABLE).as_posix()}
    copies = {result.path for result in results if "it is a copy of" in str(result.notes)}
    assert all("hf-resumed" in path for path in copies)  # its three folders are one at three moments
    assert {result.action for result in results if not result.error and "hf-resumed" not in result.path} == {"created"}
    assert [result.differences for result in checked if result.differences] == []

    client, on_wandb = MlflowClient(database), {run["name"]: run for run in standin.runs()}
    for case, (number, *spot) in cases.items():
        ours = [result for result in results if Path(result.path).is_relative_to(corpus / case)]
        mlflow_ids, wandb_ids = ([result.run_id for result in ours if result.to == to] for to in ("mlflow", "wandb"))
        assert (len(mlflow_ids), len(wandb_ids)) == (number, number), case
        if case in CASES_WITHOUT_METRICS:
            as_text = {(key, str(value)) for key, value in spot[0].items()}
            stored = [client.get_run(run_id).data for run_id in mlflow_ids]
            assert any(as_text <= (data.tags | data.params).items() for data in stored), case
            assert any(spot[0].items() <= on_wandb[run_id]["config"].items() for run_id in wandb_ids), case
            continue
        key, step, value = spot
        point = (step, pytest.approx(value, rel=1e-6))
        assert any(point in mlflow_points(database, run_id, key) for run_id in mlflow_ids), case
        series = next(run.metrics[key] for run in bridge.read(corpus / case) if key in run.metrics)
        rows = [row for run_id in wandb_ids for row in on_wandb[run_id]["history"]]
        rows = [on_wandb[wandb_ids[0]]["summary"] | {series.step_key: step}] if series.summary else rows
        assert point in [(row.get(series.step_key), row.get(series.chart_key)) for row in rows], case


@pytest.mark.parametrize("form", ["runs", "pasted"])
def test_the_five_reference_files(shared, database, standin, form):
    assert bridge.sync(shared / "samples" / form, ["mlflow", "wandb"], tracking_uri=database).ok
    names = {name: name if form == "runs" else f"pasted/{letter}" for name, letter in SAMPLES.items()}
    on_mlflow, on_wandb = mlflow_runs(database), {run["displayName"]: run for run in standin.runs()}
    assert on_mlflow.keys() == on_wandb.keys() == set(names.values())
    wanted = {
        "hyena-7b": {
            "model.config._target_": "nemo.collections.llm.gpt.model.hyena.Hyena7bConfig",
            "model.optim.config.lr": 0.0001,
            "model.optim.config.params_dtype": "torch.float32",
            **{f"sharding.{kind}_parallel": 1 for kind in ("tensor", "pipeline", "context", "expert")},
            "hardware.accelerator": "cpu",
            "sharding.devices": 1,
        },
        "paligemma-lora": {"sharding.arrays": 23, "sharding.arrays_replicated": 23, "sharding.mesh": "batch=1,fsdp=1"},
        "distill/seed_2": {"sharding.arrays": 75, "sharding.devices": 1},
        "chronos-small": {
            "learning_rate": 0.001,
            "eos_token_id": 1,
            "software.torch": "2.2.0+cu121",
            "hardware.world_size": 2,
            "hardware.gpu.name": "NVIDIA A100-SXM4-80GB",
            "hardware.gpu.count": 2,
            "hardware.gpu.memory_bytes": 84_974_239_744,
        },
    }
    for sample, facts in wanted.items():
        data = on_mlflow[names[sample]].data
        assert {key: (data.tags | data.params)[key] for key in facts} == {
            key: str(value) for key, value in facts.items()
        }
        assert {key: on_wandb[names[sample]]["config"][key] for key in facts} == facts
    assert len(on_mlflow[names["chronos-small"]].data.params) == 37
    assert '"opt_state.1.0.count"' in on_wandb[names["paligemma-lora"]]["files"]["sharding/arrays.json"]

    run, rows = on_mlflow[names["llm-finetune"]], on_wandb[names["llm-finetune"]]["history"]
    curves = {key: mlflow_points(database, run.info.run_id, key) for key in latest_values(run)}
    assert (run.info.status, len(curves), sum(map(len, curves.values()))) == ("FINISHED", 7, 1400)
    assert (curves["loss"][0], curves["loss"][-1]) == ((10, 1.3267), (2000, 0.3431))
    assert [(row["train/global_step"], row["train/loss"]) for row in rows] == curves["loss"]
