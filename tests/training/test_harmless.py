"""Each training runs with and without runbridge, and ends alike, with the same checkpoints."""

import contextlib
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import bridge
from tests import services
from tests.helpers import history, read_one, write

transformers = pytest.importorskip("transformers")
lightning = pytest.importorskip("lightning")
pytestmark = pytest.mark.training

import torch  # noqa: E402
from lightning.pytorch import loggers  # noqa: E402
from lightning.pytorch.callbacks import LearningRateMonitor  # noqa: E402
from lightning.pytorch.plugins.environments import SLURMEnvironment  # noqa: E402

from bridge.callbacks.huggingface import RunbridgeCallback as TrainerCallback  # noqa: E402
from bridge.callbacks.lightning import RunbridgeCallback as LightningCallback  # noqa: E402
from examples import train_huggingface, train_lightning  # noqa: E402


def saved_by(train, monkeypatch, folder, suffixes):
    """Both trainings run at one path, which their checkpoints name."""
    folder.mkdir()
    monkeypatch.chdir(folder)
    train()
    files = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.suffix in suffixes}
    monkeypatch.chdir(folder.parent)
    return files, folder.rename(folder.with_name(f"done-{len(os.listdir())}"))


def test_the_trainer_saves_the_same_bytes(tmp_path, monkeypatch):
    def train(*callbacks):
        trainer = train_huggingface.make_trainer("out", list(callbacks), max_steps=10, save_steps=5)
        trainer.train()

    kinds = monkeypatch, tmp_path / "job", (".safetensors", ".pt", ".pth", ".bin")
    plain, _ = saved_by(train, *kinds)
    recorded, folder = saved_by(lambda: train(TrainerCallback(to=None)), *kinds)
    assert len(plain) == 10
    assert [name for name in plain | recorded if plain.get(name) != recorded.get(name)] == []
    assert read_one(folder).status == "finished"


LOGGERS = {
    "csv": lambda: loggers.CSVLogger("logs"),
    "tensorboard": lambda: loggers.TensorBoardLogger("logs"),
    "wandb": lambda: loggers.WandbLogger(mode="disabled", id="fixed"),
    "mlflow": lambda: loggers.MLFlowLogger(tracking_uri=os.environ["LIVE_DATABASE"], run_id=os.environ["LIVE_RUN"]),
    "wandb, then csv": lambda: [loggers.WandbLogger(mode="disabled", id="fixed"), loggers.CSVLogger("logs")],
    "a url": lambda: loggers.CSVLogger("memory://bucket/logs", version=0),
    "none": lambda: False,
}


@pytest.mark.parametrize("logger", LOGGERS)
def test_lightning_saves_the_same_bytes_under_each_logger(tmp_path, monkeypatch, database, logger):
    from mlflow import MlflowClient

    def fit(*callbacks):
        train_lightning.fit(".", list(callbacks), logger=LOGGERS[logger](), max_epochs=2)
        if "wandb" in logger:
            sys.modules["wandb"].finish()

    monkeypatch.setenv("LIVE_DATABASE", database)
    monkeypatch.setenv("LIVE_RUN", MlflowClient(database).create_run("0").info.run_id)
    kinds = monkeypatch, tmp_path / "job", (".ckpt",)
    plain, _ = saved_by(fit, *kinds)
    recorded, folder = saved_by(lambda: fit(LightningCallback(to=None)), *kinds)
    assert len(plain) == (logger != "a url")
    assert recorded == plain
    (record,) = folder.rglob("runbridge*.json")
    assert record.parent.relative_to(folder).as_posix().removeprefix("logs/") == "lightning_logs/version_0"
    run = read_one(record.parent)
    assert (run.status, run.metrics["train_loss"].steps.tolist()) == ("finished", list(range(3, 32, 4)))


def test_without_a_logger_lightning_raises_just_what_it_would():
    class Data(lightning.LightningDataModule):
        def __init__(self, lr=5):
            super().__init__()
            self.save_hyperparameters()  # they clash with the model's, which matters only to a logger

        def train_dataloader(self):
            return train_lightning.data(32)

    def fit(*callbacks):
        settings = {"logger": False, "max_epochs": 1, "limit_val_batches": 0, "accelerator": "cpu"}
        lightning.Trainer(callbacks=list(callbacks), **settings).fit(train_lightning.Regression(), Data())

    fit(LightningCallback(to=None))
    with pytest.raises(Exception, match="that has no logger"):
        fit(LightningCallback(to=None), LearningRateMonitor())
    assert [run.status for run in bridge.read("lightning_logs")] == ["finished", "failed"]


def test_two_jobs_in_one_directory_keep_two_records_and_a_resume_finds_its_own():
    def fit(name, checkpoint=None, epochs=1):
        logger = loggers.WandbLogger(mode="disabled", id=name)
        trainer = train_lightning.fit(".", [LightningCallback(to=None)], checkpoint, logger=logger, max_epochs=epochs)
        sys.modules["wandb"].finish()
        return trainer.checkpoint_callback.best_model_path

    first, _ = fit("first"), fit("second")
    fit("first", first, epochs=2)
    runs = [read_one(f"lightning_logs/version_{number}") for number in (0, 1)]
    assert [int(run.metrics["train_loss"].steps[-1]) for run in runs] == [31, 15]
    assert len(list(Path().rglob("runbridge*.json"))) == 2


def test_a_job_that_lightning_requeues_is_one_run(tmp_path, monkeypatch):
    class Requeue(lightning.Callback):
        def on_train_batch_end(self, trainer, *_):
            if number := {20: signal.SIGUSR1, 21: signal.SIGTERM}.get(trainer.global_step):
                os.kill(os.getpid(), number)

    write(tmp_path / "scontrol", "#!/bin/sh\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    slurm = {"JOB_ID": 7, "NTASKS": 1, "PROCID": 0, "LOCALID": 0, "NODEID": 0, "JOB_NAME": "t", "NODELIST": "127.0.0.1"}
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    for more in ([Requeue()], []):
        with contextlib.suppress(SystemExit):
            train_lightning.fit("out", [LightningCallback(to=None), *more], max_epochs=3, plugins=[SLURMEnvironment()])
    run = read_one("out")
    assert (run.status, int(run.metrics["train_loss"].steps[0]), len(list(Path("out").glob("version_*")))) == (
        "finished",
        3,
        2,
    )


def test_a_search_for_the_batch_size_is_one_run_with_the_size_that_fits():
    class Model(torch.nn.Linear):
        calls = 0

        def forward(self, x, labels=None):
            self.calls += 1
            if len(x) > 7 and self.calls > 3:
                raise RuntimeError("CUDA out of memory.")
            return {"loss": (super().forward(x) - 1).pow(2).mean()}

    settings = {"max_steps": 10, "logging_steps": 1, "save_steps": 5, "report_to": [], "use_cpu": True}
    arguments = transformers.TrainingArguments("out", auto_find_batch_size=True, disable_tqdm=True, **settings)
    data = [{"x": torch.randn(2), "labels": 0.0} for _ in range(64)]
    trainer = transformers.Trainer(Model(2, 1), arguments, train_dataset=data, callbacks=[TrainerCallback(to=None)])
    trainer.train()
    run, fitting = read_one("out"), trainer.state.train_batch_size
    assert fitting < 8
    assert (run.status, run.params["per_device_train_batch_size"]) == ("finished", fitting)
    assert history(run)["loss"] == [(row["step"], row["loss"]) for row in trainer.state.log_history if "loss" in row]


JAX = """
import contextlib, os, signal, sys, time
import jax, jax.numpy as jnp, orbax.checkpoint as ocp, bridge

address, out = f"127.0.0.1:{sys.argv[1]}", os.path.abspath(sys.argv[2])
jax.distributed.initialize(address, 1, 0, coordinator_bind_address=address, cluster_detection_method="deactivate")
manager = ocp.CheckpointManager(f"{out}/ckpt", options=ocp.CheckpointManagerOptions(save_interval_steps=10_000))
with bridge.record(out, to=None) if "recorded" in out else contextlib.nullcontext() as recorder:
    for step in range(1, 2000):
        if recorder:
            recorder.log({"loss": 1 / step}, step)
        if step == 5:
            os.kill(os.getpid(), signal.SIGTERM)
        manager.save(step, args=ocp.args.StandardSave({"w": jnp.ones(2)}))
        if manager.reached_preemption(step):
            manager.wait_until_finished()
            print(step, manager.restore(step, args=ocp.args.StandardRestore({"w": jnp.zeros(2)}))["w"].tolist())
            sys.exit(42)
        time.sleep(0.02)
"""


def test_jax_writes_its_checkpoint_on_preemption():
    pytest.importorskip("orbax.checkpoint")

    def train(folder):
        command = [sys.executable, "-c", JAX, str(services.free_port()), folder]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"JAX_PLATFORMS": "cpu"})

    with ThreadPoolExecutor() as pool:
        both = list(pool.map(train, ["plain", "recorded"]))
    assert [(done.returncode, done.stdout.partition(" ")[2]) for done in both] == [(42, "[1.0, 1.0]\n")] * 2, both
    saved_at = int(both[1].stdout.split()[0])
    assert history(read_one("recorded"))["loss"] == [(step, 1 / step) for step in range(1, saved_at + 1)]
