"""Real trainings on the CPU. `tox -e training` installs the frameworks."""

import json
import socket
import subprocess
import sys

import pytest

import bridge
from tests import services
from tests.helpers import PROJECT, SECRET, history, mlflow_points, mlflow_runs, read_one

transformers = pytest.importorskip("transformers")
lightning = pytest.importorskip("lightning")
optuna = pytest.importorskip("optuna")
pytestmark = pytest.mark.training

import torch  # noqa: E402
from lightning.pytorch.callbacks import ModelCheckpoint  # noqa: E402

from bridge.callbacks.huggingface import RunbridgeCallback as TrainerCallback  # noqa: E402
from bridge.callbacks.lightning import RunbridgeCallback as LightningCallback  # noqa: E402
from examples import train_huggingface, train_lightning  # noqa: E402


def train(folder, *callbacks, resume=None, **arguments):
    arguments = {"max_steps": 20, "save_steps": 10, "eval_steps": 10} | arguments
    trainer = train_huggingface.make_trainer(str(folder), list(callbacks), **arguments)
    trainer.train(resume)
    return trainer


def logged(trainer, key="loss"):
    return [(row["step"], row[key]) for row in trainer.state.log_history if key in row]


def assert_cron_finds_it(folder, **where):
    assert [result.action for result in bridge.sync(folder, **where)] == ["unchanged"]
    assert bridge.verify(folder, **where).ok


@pytest.mark.parametrize("example", ["train_huggingface.py", "train_lightning.py", "train_loop.py"])
def test_the_examples(example):
    done = subprocess.run([sys.executable, PROJECT / "examples" / example], capture_output=True, text=True)
    assert (done.returncode, "1 created" in done.stderr) == (0, True), done.stderr
    assert_cron_finds_it("output")


@pytest.mark.parametrize("arguments", [{"save_strategy": "no"}, {"report_to": ["tensorboard"]}], ids=["bare", "full"])
def test_trainer(tmp_path, database, monkeypatch, arguments):
    trainer = train(tmp_path, TrainerCallback(tracking_uri=database, experiment="mine"), hub_token=SECRET, **arguments)
    trainer.evaluate()
    (run,) = mlflow_runs(database, "mine").values()
    assert (run.info.status, mlflow_points(database, run.info.run_id, "loss")) == ("FINISHED", logged(trainer))
    assert mlflow_points(database, run.info.run_id, "eval_runtime") == list(
        dict.fromkeys(logged(trainer, "eval_runtime"))
    )
    assert (run.data.params["learning_rate"], run.data.params["model.n_embd"]) == ("0.02", "8")
    tags = run.data.tags
    assert (tags["software.transformers"], tags["hardware.accelerator"]) == (transformers.__version__, "cpu")
    assert tags["runbridge.time"] == "recorded"
    assert SECRET not in (tmp_path / "runbridge.json").read_text()
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "crons-own")
    assert_cron_finds_it(tmp_path, tracking_uri=database)


class Killed(Exception):
    pass


class KillAt(transformers.TrainerCallback):
    def __init__(self, is_synced):
        self.is_synced = is_synced

    def on_step_end(self, args, state, control, **_):
        if state.global_step == 11:
            services.wait_until(self.is_synced)
        if state.global_step == 16:
            raise Killed


def test_trainer_syncs_at_a_save_and_resumes_into_the_same_run(tmp_path, database):
    with pytest.raises(Killed):
        train(
            tmp_path,
            TrainerCallback(tracking_uri=database, sync_on_save=True),
            KillAt(lambda: bridge.verify(tmp_path, tracking_uri=database).ok),
        )
    (first,) = mlflow_runs(database).values()
    assert first.info.status == "FAILED"
    trainer = train(tmp_path, TrainerCallback(tracking_uri=database), resume=True)
    (run,) = mlflow_runs(database).values()
    assert (run.info.run_id, run.info.status) == (first.info.run_id, "FINISHED")
    assert mlflow_points(database, run.info.run_id, "loss") == logged(trainer)
    assert not [tag for tag in run.data.tags if tag.startswith(("runbridge.changed", "exit."))]


def test_recording_alone_keeps_each_training_of_a_folder(tmp_path):
    trainers = [train(tmp_path, TrainerCallback(to=None), save_strategy="no", learning_rate=lr) for lr in (0.01, 0.03)]
    assert [history(run)["loss"] for run in bridge.read(tmp_path)] == list(map(logged, trainers))
    assert not list(tmp_path.cwd().glob("mlflow.db*"))


@pytest.mark.parametrize("framework", ["huggingface", "lightning"])
@pytest.mark.parametrize("tracker", ["refuses", "hangs"])
def test_a_tracker_that_is_down_neither_fails_nor_stalls_the_training(tmp_path, database, caplog, framework, tracker):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        if tracker == "hangs":
            listener.listen()
        options = {"tracking_uri": f"http://127.0.0.1:{listener.getsockname()[1]}", "sync_on_save": True}
        options["timeout"] = 5 if tracker == "hangs" else 60
        if framework == "huggingface":
            train(tmp_path, TrainerCallback(**options))
        else:
            train_lightning.fit(str(tmp_path), [LightningCallback(**options)], max_epochs=2)
    assert ("did not answer within 5 s" if tracker == "hangs" else "cannot be reached") in caplog.text
    (result,) = bridge.sync(tmp_path, tracking_uri=database)
    assert (result.action, result.status, result.points_sent > 0) == ("created", "finished", True)


def test_an_unwritable_record_does_not_fail_the_training(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("bridge.callbacks.record_file._replace", lambda *_: open(tmp_path / "absent/file", "w").close())
    assert train(tmp_path, TrainerCallback(to=None)).state.global_step == 20
    assert "training goes on" in caplog.text


def test_the_users_own_runs_are_untouched(tmp_path, database, standin):
    import mlflow
    import wandb

    mlflow.set_tracking_uri(database)
    settings = wandb.Settings(base_url=standin.url, console="off", x_disable_meta=True)
    with mlflow.start_run() as own, wandb.init(project="own", settings=settings) as own_wandb:
        trainer = train(tmp_path, TrainerCallback(["mlflow", "wandb"]))
        assert (mlflow.active_run().info.run_id, wandb.run) == (own.info.run_id, own_wandb)
        assert mlflow.get_run(own.info.run_id).data.metrics == {}
    wandb.teardown()
    mlflow.set_tracking_uri(None)
    assert (len(mlflow_runs(database)), standin.runs("own")[0]["history"]) == (1, [])
    (run,) = standin.runs("runbridge")
    rows = [row for row in run["history"] if "machine/sample" not in row]
    assert [(row["train/global_step"], row["train/loss"]) for row in rows] == logged(trainer)


def test_a_run_that_the_trainer_logged_live_is_not_sent_again(tmp_path, database, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", database)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "live")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "")  # so that what the Trainer sets is undone
    monkeypatch.setattr("mlflow.tracking.fluent._active_experiment_id", None)
    train(tmp_path, report_to=["mlflow"])
    sys.modules["mlflow"].end_run()
    (result,) = bridge.sync(tmp_path)
    (live,) = mlflow_runs(database, "live").values()
    assert (result.action, result.run_id) == ("skipped", live.info.run_id)
    assert bridge.sync(tmp_path, run_id=result.run_id)[0].points_sent == 0


@pytest.mark.parametrize("logger", ["csv", "tensorboard", "none"])
def test_lightning(tmp_path, database, logger):
    loggers = {"csv": {}, "tensorboard": {"logger": True}, "none": {"logger": False, "enable_checkpointing": False}}
    trainer = train_lightning.fit(str(tmp_path), [LightningCallback(tracking_uri=database)], **loggers[logger])
    (scores,) = trainer.test(trainer.lightning_module, train_lightning.data(16), verbose=False)
    assert len(trainer.loggers) == (logger != "none")
    (run,) = mlflow_runs(database).values()
    assert [step for step, _ in mlflow_points(database, run.info.run_id, "train_loss")] == list(range(3, 96, 4))
    assert (run.info.status, run.data.metrics["test_loss"]) == ("FINISHED", scores["test_loss"])
    assert (run.data.params["lr"], run.data.tags["software.lightning"]) == ("0.02", lightning.__version__)
    assert_cron_finds_it(tmp_path, tracking_uri=database)


def test_lightning_resumes_into_the_same_record(tmp_path):
    train_lightning.fit(str(tmp_path), [LightningCallback(to=None)], logger=False, max_epochs=2)
    (checkpoint,) = tmp_path.rglob("*.ckpt")
    train_lightning.fit(str(tmp_path), [LightningCallback(to=None)], str(checkpoint), logger=False, max_epochs=4)
    assert read_one(tmp_path).metrics["train_loss"].steps.tolist() == list(range(3, 64, 4))


def test_only_the_main_process_records(tmp_path, monkeypatch):
    script = f"""
import sys; sys.path.insert(0, {str(PROJECT)!r})
from examples.train_lightning import RunbridgeCallback, fit
fit({str(tmp_path / "out")!r}, [RunbridgeCallback(to=None)], devices=2, strategy="ddp", max_epochs=1)
"""
    (tmp_path / "ddp.py").write_text(script)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    subprocess.run([sys.executable, tmp_path / "ddp.py"], check=True, capture_output=True, timeout=300)
    (record,) = tmp_path.rglob("runbridge*.json")
    assert json.loads(record.read_text())["hardware"]["world_size"] == 2
    assert read_one(tmp_path / "out").tags["sharding.strategy"] == "ddp"


@pytest.mark.parametrize("logger", ["csv", "tensorboard"])
@pytest.mark.parametrize("checkpoints", ["in the version", "apart"])
def test_lightning_resumes_into_a_new_version_and_the_same_run(tmp_path, database, logger, checkpoints):
    def fit(epochs, checkpoint=None):
        saver = ModelCheckpoint(tmp_path / "apart" if checkpoints == "apart" else None, monitor="val_loss")
        more = {"logger": True} if logger == "tensorboard" else {}
        callbacks = [LightningCallback(tracking_uri=database), saver]
        train_lightning.fit(str(tmp_path), callbacks, checkpoint, max_epochs=epochs, **more)
        return saver.best_model_path

    best = fit(4, fit(2))
    (run,) = mlflow_runs(database).values()
    assert [step for step, _ in mlflow_points(database, run.info.run_id, "train_loss")] == list(range(3, 64, 4))
    assert (len(list(tmp_path.rglob("version_*"))), run.info.status, run.data.tags["best_checkpoint"]) == (
        2,
        "FINISHED",
        best,
    )
    if checkpoints == "apart":  # the callback reads only the log's folder, and a sync of the tree adds the model's size
        assert [result.action for result in bridge.sync(tmp_path, tracking_uri=database)] == ["updated"]
    assert_cron_finds_it(tmp_path, tracking_uri=database)


def test_lightning_links_a_resume_from_a_training_that_was_not_recorded(tmp_path):
    train_lightning.fit(str(tmp_path / "first"), [], max_epochs=2)
    (checkpoint,) = tmp_path.rglob("*.ckpt")
    train_lightning.fit(str(tmp_path / "second"), [LightningCallback(to=None)], str(checkpoint), max_epochs=4)
    assert read_one(tmp_path / "second").tags["resumed_from"] == str(checkpoint)


def test_parameters_are_counted(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 1)).to(torch.bfloat16)
    model[0].requires_grad_(False)
    with bridge.record(tmp_path, None, model=model):
        pass
    tags = read_one(tmp_path).tags
    assert [tags[f"parameters.{name}"] for name in ("total", "trainable", "dtype")] == [49, 9, "bfloat16"]
    assert tags["hardware.accelerator"] == "cpu"


@pytest.mark.parametrize("arguments", [{"save_strategy": "no"}, {"report_to": ["tensorboard"]}], ids=["bare", "full"])
def test_a_search_of_six_trials_is_six_runs_in_one_group(tmp_path, database, arguments):
    class PruneTheLast(optuna.pruners.BasePruner):
        def prune(self, study, trial):
            return trial.number == 5

    made = train_huggingface.make_trainer(
        str(tmp_path / "search"), [], max_steps=20, save_steps=10, eval_steps=15, **arguments
    )
    trainer = transformers.Trainer(
        args=made.args,
        model_init=lambda: type(made.model)(made.model.config),
        callbacks=[TrainerCallback(tracking_uri=database)],
        train_dataset=made.train_dataset,
        eval_dataset=made.eval_dataset,
    )
    trainer.hyperparameter_search(
        lambda trial: {"learning_rate": trial.suggest_float("learning_rate", 0.001, 0.1)},
        n_trials=6,
        backend="optuna",
        pruner=PruneTheLast(),
        sampler=optuna.samplers.RandomSampler(0),
    )
    # The trials' event files lie in the search's folder, which only this sync reads.
    later = "updated" if "report_to" in arguments else "unchanged"
    assert [(one.action, one.points_sent) for one in bridge.sync(tmp_path, tracking_uri=database)] == [(later, 0)] * 6
    assert [result.action for result in bridge.sync(tmp_path, tracking_uri=database)] == ["unchanged"] * 6
    runs = mlflow_runs(database)
    parent, trials = runs.pop("search"), [run for _, run in sorted(runs.items())]
    assert [run.data.tags["mlflow.parentRunId"] for run in trials] == [parent.info.run_id] * 6
    assert [run.info.status for run in trials] == ["FINISHED"] * 5 + ["KILLED"]
    assert (trials[5].data.tags["exit.reason"], len({run.data.params["learning_rate"] for run in trials})) == (
        "pruned",
        6,
    )
    assert not any("runbridge.superseded_by" in run.data.tags for run in trials)
    assert bridge.verify(tmp_path, tracking_uri=database).ok
