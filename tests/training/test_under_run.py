"""Trainings that know nothing of runbridge, under `runbridge run`."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import bridge
from tests.helpers import PROJECT, command, mlflow_points, mlflow_runs, points, read_one, spawn, write
from tests.services import free_port

pytestmark = pytest.mark.training

ENDS = {"success": "FINISHED", "exception": "FAILED", "SIGTERM": "KILLED", "SIGKILL": "KILLED"}


def script(framework, ending="success"):
    """The example without its callback. It notes each loss in truth.txt, and ends at step 20."""
    example = (PROJECT / f"examples/train_{framework}.py").read_text().partition("if __name__")[0]
    unchanged = "".join(line for line in example.splitlines(keepends=True) if "bridge" not in line)
    ends = f"""
import os, signal

def note(step, loss):
    print(step, loss, file=open("truth.txt", "a"), flush=True)

def perhaps_die(step):
    if step == 20 and {ending!r} == "exception":
        raise RuntimeError("the loss is not finite")
    if step == 20 and {ending!r} != "success":
        os.kill(os.getpid(), getattr(signal, {ending!r}))
"""
    trains = {
        "huggingface": """
from transformers import TrainerCallback

class Dying(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        perhaps_die(state.global_step)

    def on_log(self, args, state, control, logs, **_):
        if "loss" in logs and state.is_world_process_zero:
            note(state.global_step, logs["loss"])

trainer = make_trainer("models/gpt", [Dying()], max_steps=30, save_steps=15, disable_tqdm=False)
if "OWN_CALLBACK" in os.environ:
    from bridge.callbacks.huggingface import RunbridgeCallback
    trainer.add_callback(RunbridgeCallback(to=None, tags={"own": "yes"}))
trainer.train()
""",
        "lightning": """
class Dying(lightning.Callback):
    def on_train_batch_start(self, trainer, *_):
        perhaps_die(trainer.global_step)

    def on_train_batch_end(self, trainer, module, outputs, *_):
        note(trainer.global_step - 1, outputs["loss"].item())

callbacks = [Dying()]
if "OWN_CALLBACK" in os.environ:
    from bridge.callbacks.lightning import RunbridgeCallback
    callbacks.append(RunbridgeCallback(to=None, tags={"own": "yes"}))
fit("models/regression", callbacks, max_epochs=2, log_every_n_steps=1, enable_progress_bar=True)
""",
    }
    return str(write(Path("train.py"), unchanged + ends + trains[framework]))


def truth():
    return [(int(step), float(loss)) for step, loss in map(str.split, Path("truth.txt").read_text().splitlines())]


def run(*words, options=("--no-sync",), **variables):
    words = command("run", "--folder", "job", *options, "--", *words)
    return subprocess.run(words, capture_output=True, text=True, env=os.environ | variables)


def records():
    return list(Path().rglob("runbridge*.json"))


@pytest.mark.parametrize(
    ("framework", "ending"),
    [
        *[("huggingface", "success"), ("huggingface", "SIGKILL"), ("lightning", "exception"), ("lightning", "SIGTERM")],
        *(pytest.param("huggingface", ending, marks=pytest.mark.long) for ending in ("exception", "SIGTERM")),
        *(pytest.param("lightning", ending, marks=pytest.mark.long) for ending in ("success", "SIGKILL")),
    ],
)
def test_it_arrives_as_one_whole_run(framework, ending, database, standin):
    to = ["--to", "mlflow", "--to", "wandb", "--tracking-uri", database]
    done = run(sys.executable, script(framework, ending), options=[*to, "--interval", "4s", "--tag", "team=a"])
    if framework == "huggingface" or ending != "SIGTERM":  # Lightning has its own way to end on that
        assert done.returncode == {"success": 0, "exception": 1}.get(ending, -getattr(signal, ending, 0)), done.stderr
    (synced,), (on_wandb,) = mlflow_runs(database).values(), standin.runs()
    key = "loss" if framework == "huggingface" else "train_loss"
    assert (synced.info.status, on_wandb["config"]["runbridge.status"]) == (ENDS[ending], ENDS[ending].lower())
    assert mlflow_points(database, synced.info.run_id, key) == truth()
    assert {"command", "runbridge"} <= set(synced.data.tags["runbridge.formats"].split(","))
    assert (synced.data.tags["team"], "system/command_memory_megabytes" in synced.data.metrics) == ("a", True)
    assert spawn("verify", "job", *to).status == 0
    for path in (".", "models"):
        assert {one["action"] for one in spawn("sync", path, *to, "--json").runs} <= {"unchanged", "updated"}
    assert [one.info.status for one in mlflow_runs(database).values()] == [ENDS[ending]]
    assert len(standin.runs()) == 1


@pytest.mark.parametrize("framework", ["huggingface", pytest.param("lightning", marks=pytest.mark.long)])
def test_a_script_with_its_own_callback_has_only_that(framework):
    done = run(sys.executable, script(framework), OWN_CALLBACK="1")
    assert (done.returncode, len(records()), read_one("job").tags["own"]) == (0, 1, "yes")


LAUNCHER = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]


@pytest.mark.parametrize("side", ["within", pytest.param("around", marks=pytest.mark.long)])
def test_two_ranks_of_torchrun_are_one_run(side):
    launcher, train = [*LAUNCHER, f"--master-port={free_port()}"], script("huggingface")
    if side == "within":
        done = run(*launcher, train, GLOO_SOCKET_IFNAME="lo")
    else:
        words = [*launcher, "--no-python", *command("run", "--folder=job", "--no-sync", sys.executable, train)]
        done = subprocess.run(words, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert done.returncode == 0, done.stderr
    (found,) = bridge.read(".", exclude=["truth.txt"])
    assert (found.status, found.hardware.world_size, points(found, "loss")) == ("finished", 2, truth())


def test_a_python_without_runbridge_is_told_so_and_its_console_is_recorded():
    write(Path("site/bridge.py"), "raise SystemExit('this is another module')")
    done = run("sh", "-c", f'PYTHONPATH="$PYTHONPATH:site" {sys.executable} {script("huggingface")}')
    assert (done.returncode, done.stderr.count("cannot import runbridge"), records()) == (0, 1, [])
    assert len(read_one("job").metrics["loss"]) == len(truth())
