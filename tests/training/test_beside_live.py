"""One training is logged live and synced, and each difference between the two is asserted."""

import sys

import pytest

import bridge
from tests.helpers import mlflow_points, mlflow_runs

pytest.importorskip("transformers")
pytest.importorskip("lightning")
pytestmark = pytest.mark.training

from lightning.pytorch.callbacks import Callback, ModelCheckpoint  # noqa: E402
from lightning.pytorch.loggers import CSVLogger, MLFlowLogger, WandbLogger  # noqa: E402

from examples import train_huggingface, train_lightning  # noqa: E402


@pytest.fixture
def live(database, standin, monkeypatch):
    """The frameworks' own loggers write to `live`, on both trackers."""
    import wandb

    variables = {"MLFLOW_TRACKING_URI": database, "MLFLOW_EXPERIMENT_NAME": "live", "MLFLOW_EXPERIMENT_ID": ""}
    variables |= {"WANDB_PROJECT": "live", "WANDB_CONSOLE": "off", "WANDB_X_DISABLE_META": "true"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("mlflow.tracking.fluent._active_experiment_id", None)  # so that what a logger sets is undone

    def both():
        wandb.finish()
        mlflow = [run for name in ("live", "synced") for run in mlflow_runs(database, name).values()]
        return mlflow, [run for name in ("live", "synced") for run in standin.runs(name)]

    yield both
    wandb.teardown()
    sys.modules["mlflow"].end_run()
    sys.modules["mlflow"].set_tracking_uri(None)


SYNCED = {"to": ["mlflow", "wandb"], "experiment": "synced", "project": "synced", "name": "twin"}


def compare_on_mlflow(database, live, synced, names):
    """Returns the metrics that only the synced run has, and the live params that it lacks or has otherwise."""
    for key in live.data.metrics:
        assert mlflow_points(database, synced.info.run_id, key) == list(
            dict.fromkeys(mlflow_points(database, live.info.run_id, key))
        )
    for field in ("status", "run_name"):
        assert getattr(synced.info, field) == getattr(live.info, field)
    client = sys.modules["mlflow"].MlflowClient(database)
    logged = [one.timestamp for key in live.data.metrics for one in client.get_metric_history(live.info.run_id, key)]
    assert live.info.start_time <= synced.info.start_time <= min(logged) < max(logged) <= synced.info.end_time
    more = {
        key
        for key in synced.data.metrics.keys() - live.data.metrics.keys()
        if not key.startswith(("system/", "summary/"))
    }
    return more, differing(live.data.params, synced.data.params, names)


def compare_on_wandb(live, synced, step_key, names):
    """Returns the same of the summary and the config."""

    def curves(run):
        cells = ((key, row.get(step_key), value) for row in run["history"] for key, value in row.items())
        return {cell for cell in cells if not cell[0].startswith(("_", "machine/")) and cell[0] != step_key}

    def summary(run):
        return {
            key: value for key, value in run["summary"].items() if not key.startswith(("_", "machine/", "summary/"))
        }

    assert (synced["state"], synced["displayName"]) == (live["state"], live["displayName"])
    assert curves(synced) == curves(live) != set()
    assert summary(live).items() <= summary(synced).items()
    return summary(synced).keys() - summary(live).keys(), differing(live["config"], synced["config"], names)


def differing(live, synced, names):
    found = {key: [str(synced[name.format(key)]) for name in names if name.format(key) in synced] for key in live}
    return {key for key, values in found.items() if str(live[key]) not in values}


# config.json leaves out the defaults that every model has, and is written when these two have been set.
NOT_SAVED = {"_name_or_path", "chunk_size_feed_forward", "id2label", "is_encoder_decoder", "label2id", "problem_type"}
NOT_SAVED |= {"output_attentions", "output_hidden_states", "return_dict"}
SET_ON_SAVING = {"architectures", "dtype"}
SPELT_OTHERWISE = {"accelerator_config", "hub_token"}


def test_trainer(tmp_path, database, live):
    callback = train_huggingface.RunbridgeCallback(**SYNCED)
    arguments = {"max_steps": 20, "save_steps": 10, "eval_steps": 10, "load_best_model_at_end": True}
    arguments |= {"report_to": ["mlflow", "wandb"], "run_name": "twin"}
    train_huggingface.make_trainer(str(tmp_path), [callback], **arguments).train()
    on_mlflow, (twin, synced) = live()
    known, names = NOT_SAVED | SET_ON_SAVING | SPELT_OTHERWISE, ["{}", "model.{}"]

    assert compare_on_mlflow(database, *on_mlflow, names) == ({"best_metric"}, known | {"report_to"})
    assert compare_on_wandb(twin, synced, "train/global_step", names) == (
        {"best_metric"},
        known | {"model/num_parameters"},
    )
    config = synced["config"]
    assert config["parameters.total"] == twin["config"]["model/num_parameters"]
    assert all(config[f"accelerator_config.{key}"] == one for key, one in twin["config"]["accelerator_config"].items())
    assert on_mlflow[1].data.params["report_to"] == '["mlflow", "wandb"]'
    assert "in `checkpoint-20`" in synced["notes"]


def test_lightning(tmp_path, database, live):
    loggers = [
        CSVLogger(tmp_path, name=""),
        MLFlowLogger("live", "twin", database),
        WandbLogger("twin", project="live"),
    ]
    callbacks = [train_lightning.RunbridgeCallback(**SYNCED), ModelCheckpoint(monitor="val_loss")]
    train_lightning.fit(str(tmp_path), callbacks, logger=loggers, max_epochs=2)
    on_mlflow, on_wandb = live()
    assert compare_on_mlflow(database, *on_mlflow, ["{}"]) == (set(), set())
    assert compare_on_wandb(*on_wandb, "trainer/global_step", ["{}"]) == (set(), set())
    assert on_mlflow[0].data.params
    assert "the best checkpoint is `epoch=1-step=32.ckpt`" in on_mlflow[1].data.tags["mlflow.note.content"]


def assert_has_every_live_name(on_mlflow, on_wandb, but=frozenset()):
    def names(config, above=""):
        for key, value in config.items():
            yield from names(value, f"{above}{key}.") if isinstance(value, dict) and value else [above + key]

    (live, synced), (twin, copy) = on_mlflow, on_wandb
    assert live.data.params.keys() - synced.data.params.keys() == but
    assert set(names(twin["config"])) - set(names(copy["config"])) == but


def test_the_trainer_with_live_names(tmp_path, live):
    callback = train_huggingface.RunbridgeCallback(**SYNCED, names="live")
    arguments = {"max_steps": 10, "report_to": ["mlflow", "wandb"], "run_name": "twin"}
    train_huggingface.make_trainer(str(tmp_path), [callback], **arguments).train()
    assert_has_every_live_name(*live())


def test_the_trainers_folder_with_live_names(tmp_path, live):
    arguments = {"max_steps": 10, "save_steps": 10, "report_to": ["mlflow", "wandb"], "run_name": "twin"}
    train_huggingface.make_trainer(str(tmp_path), [], **arguments).train()
    sys.modules["wandb"].finish()
    assert bridge.sync(tmp_path, **SYNCED, names="live").ok
    on_mlflow, on_wandb = live()
    assert_has_every_live_name(on_mlflow, on_wandb, but={"_name_or_path"})  # no file has it
    twin, synced = (run.data.params for run in on_mlflow)
    as_json = {"id2label", "label2id"}  # the live logger writes these as Python does
    assert {key for key in NOT_SAVED - as_json if synced.get(key) != twin[key]} == {"_name_or_path"}


def test_lightning_with_live_names(tmp_path, database, live):
    class Nesting(Callback):
        def setup(self, trainer, module, stage):
            module.hparams["net"] = module._hparams_initial["net"] = {"depth": 3, "head": {"width": 2}}

    loggers = [
        CSVLogger(tmp_path, name=""),
        MLFlowLogger("live", "twin", database),
        WandbLogger("twin", project="live"),
    ]
    callbacks = [Nesting(), train_lightning.RunbridgeCallback(**SYNCED, names="live")]
    train_lightning.fit(str(tmp_path), callbacks, logger=loggers, max_epochs=1)
    on_mlflow, on_wandb = live()
    assert on_mlflow[0].data.params["net/head/width"] == "2"
    assert_has_every_live_name(on_mlflow, on_wandb)
