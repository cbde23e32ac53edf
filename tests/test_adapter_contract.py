"""The contract suite, over every built-in adapter and every framework that has a log."""

import json
import pkgutil
from importlib import import_module
from importlib.metadata import distribution

import pytest

import bridge
from bridge.formats import frameworks
from bridge.testing import AdapterContract
from tests.consoles import LOGS
from tests.effort import effort
from tests.events import scalar, write_events
from tests.helpers import FIXTURES, PROJECT, write
from tests.printing import SHAPES
from tests.saving import SAVED, TRAINER_TABLE, notebook, printing, showing

FOLDERS, REPORTS = PROJECT / "tests/cases/folders", PROJECT / "tests/cases/reports"
CLUSTER = PROJECT / "tests/cluster"
STEPS = (5, 10, 15, 20)


def loss(step):
    return round(3.7 / step, 4)


def lines(header, row):
    return "".join(f"{line}\n" for line in (header, *(row(step) for step in STEPS)))


def json_lines(row):
    return "".join(json.dumps(row(step)) + "\n" for step in STEPS)


def events(*tags):
    return [scalar(tag, step, loss(step)) for step in STEPS for tag in tags]


def files_of(folder, *globs):
    return {str(path.relative_to(folder)): path.read_bytes() for glob in globs for path in folder.glob(glob)}


# A sample is a stored folder, or the content of each file. A list holds the events of a folder.
ULTRALYTICS = {
    "args.yaml": "task: detect\nimgsz: 640\n",
    "results.csv": lines("epoch,train/box_loss,lr/pg0", lambda step: f"{step},{loss(step)},{step}.5e-05"),
    ".": events("train/box_loss"),
}
MMENGINE = {
    "vis_data/scalars.json": json_lines(lambda step: {"loss": loss(step), "iter": step, "step": step}),
    "vis_data": events("loss"),
}
TABLES = {
    "baselines": {
        "progress.csv": lines("eprewmean,misc/total_timesteps", lambda step: f"{loss(step)},{step * 128}"),
    },
    "catboost": {
        f"catboost_info/{split}_error.tsv": lines("iter\tLogloss", lambda step: f"{step}\t{loss(step)}")
        for split in ("learn", "test")
    },
    "deepspeed": CLUSTER / "deepspeed-zero2/csv",
    "dvclive": FOLDERS / "dvclive",
    "maxtext": files_of(CLUSTER / "maxtext", "*/metrics/*"),
    "keras": FOLDERS / "keras-history",
    "lightning": FIXTURES / "lightning/csv",
    "llamafactory": {
        "trainer_log.jsonl": json_lines(lambda step: {"current_steps": step, "total_steps": 20, "loss": loss(step)})
    },
    "mmcv": FOLDERS / "mmcv-log-json",
    "mmengine": MMENGINE,
    "ray_tune": {
        "params.json": {"lr": 0.01},
        "progress.csv": lines("loss,training_iteration", lambda step: f"{loss(step)},{step}"),
        "result.json": json_lines(lambda step: {"loss": loss(step), "done": step == 20, "training_iteration": step}),
    },
    "scikit_learn": {"cv_results.csv": "param_C,mean_test_score,rank_test_score\n0.1,0.8125,1\n"},
    "sentence_transformers": FOLDERS / "sentence-transformers",
    "stable_baselines3": FOLDERS / "sb3-progress",
    "swift": {
        "args.json": {"swift_version": "3.0.0"},
        "logging.jsonl": json_lines(lambda step: {"loss": loss(step), "global_step/max_steps": f"{step}/20"}),
    },
    "timm": FOLDERS / "params-timm",
    "transformers": {"log_history.json": json.dumps([{"loss": loss(step), "step": step} for step in STEPS])},
    "ultralytics": ULTRALYTICS,
    "yolov5": FOLDERS / "yolov5-doubled",
}
EVENT_FILES = {
    "catboost": {
        "catboost_info/learn_error.tsv": TABLES["catboost"]["catboost_info/learn_error.tsv"],
        "catboost_info/learn": events("Logloss"),
    },
    "cleanrl": FOLDERS / "params-cleanrl",
    "lightning": FIXTURES / "lightning/tensorboard",
    "mmengine": MMENGINE,
    "pax": {"summaries/train": events("loss"), "summaries/decode_test_wiki": events("bleu")},
    "ray_tune": {
        "params.json": {"lr": 0.01},
        ".": events("ray/tune/loss"),
    },
    "rsl_rl": {".": events("Train/mean_reward", "Train/mean_reward/time")},
    "transformers": FIXTURES / "hf-finished/runs",
    "ultralytics": ULTRALYTICS,
    "yolov5": FOLDERS / "params-yolov5",
}


def samples(**named):
    """The fixture `sample`, once for each."""

    @pytest.fixture(params=named.values(), ids=list(named))
    def sample(self, request, tmp_path):
        return folder_of(request.param, tmp_path / "out")

    return sample


def folder_of(sample, target):
    if not isinstance(sample, dict):
        return sample
    for name, content in sample.items():
        if isinstance(content, list):
            write_events(target / name, content)
        else:
            write(target / name, content)
    return target


@pytest.mark.slow
class Contract(AdapterContract):
    share_of_cuts = effort(0.2, 1)


class TestCatBoost(Contract):
    adapter = "catboost"
    sample = samples(stored=FOLDERS / "catboost")


class TestChronos(Contract):
    adapter = "chronos"
    sample = samples(
        made={"training_info.json": {"training_config": {"max_steps": 200}, "job_info": {"cuda_available": False}}}
    )


@pytest.mark.slow
class TestConsole(Contract):
    adapter = "console"
    sample = samples(
        beside_a_state=CLUSTER / "hf-fsdp2-sharded",
        **{name: {"slurm-1.out": log.text} for name, log in LOGS.items()},
        **{name: {"train.log": SHAPES[name][0]} for name in ("a header", "boxes", "bars", "a booster", "headings")},
    )


@pytest.mark.slow
class TestDeepSpeed(Contract):
    adapter = "deepspeed"
    sample = samples(zero2=CLUSTER / "deepspeed-zero2", zero3=CLUSTER / "deepspeed-zero3")


class TestEpisodes(Contract):
    adapter = "episodes"
    sample = samples(
        stored=FOLDERS / "sb3-monitor",
        more_columns={
            "0.monitor.csv": lines(
                '#{"t_start": 1700000000.0}\nr,l,t,distance', lambda step: f"1.5,100,{step},{step}.25"
            )
        },
    )


@pytest.mark.slow
class TestEpochFiles(Contract):
    adapter = "epoch-files"
    sample = samples(made={f"epoch_{step}.json": {"epoch": step, "loss": loss(step)} for step in STEPS})


@pytest.mark.slow
class TestEvaluations(Contract):
    adapter = "evaluations"
    sample = samples(stored=FOLDERS / "sb3-evaluations")


@pytest.mark.slow
class TestFiddle(Contract):
    adapter = "fiddle"
    sample = samples(stored=FIXTURES / "fiddle")


@pytest.mark.slow
class TestHuggingFace(Contract):
    adapter = "huggingface"
    sample = samples(
        checkpoint=files_of(FIXTURES / "hf-finished", "checkpoint-20/*.json", "checkpoint-20/*.bin"),
        finished=files_of(
            FIXTURES / "hf-finished-v4", "*_results.json", "trainer_state.json", "*-60/trainer_state.json"
        ),
        no_checkpoint=files_of(FIXTURES / "hf-finished-v4", "*_results.json", "trainer_state.json"),
    )


@pytest.mark.slow
class TestLightning(Contract):
    adapter = "lightning"
    sample = samples(stored=CLUSTER / "lightning-ckpt")


@pytest.mark.slow
class TestMegatron(Contract):
    adapter = "megatron"
    sample = samples(stored=CLUSTER / "megatron-tp2-pp2")


@pytest.mark.slow
class TestLogs(Contract):
    adapter = "logs"
    sample = samples(
        **TABLES,
        own_logs=FOLDERS / "silent-omission",
        no_loss=FOLDERS / "no-loss-column",
        rounded_twin=FOLDERS / "rounded-csv-doubled",
        header_changes=REPORTS / "csv-header-changes",
    )


@pytest.mark.slow
class TestNotebook(Contract):
    adapter = "notebook"
    sample = samples(
        printed={"train.ipynb": notebook(printing(LOGS["keras 3"].text), printing(LOGS["home-made"].text))},
        shown={"train.ipynb": notebook(showing(TRAINER_TABLE))},
    )


@pytest.mark.slow
class TestOrbax(Contract):
    adapter = "orbax"
    sample = samples(
        mesh=FIXTURES / "orbax-mesh",
        single=FIXTURES / "orbax-single",
        pax={
            "checkpoints/checkpoint_00000100/state/checkpoint": "weights",
            "checkpoints/checkpoint_00000100/metadata/metadata": {
                "version": 1.1,
                "train_state_metadata": {"w": {"_array_metadata_tag": True, "dtype": "float32", "unpadded_shape": [4]}},
            },
        },
    )


@pytest.mark.slow
class TestRayError(Contract):
    adapter = "ray-error"
    sample = samples(
        made=TABLES["ray_tune"] | {"error.txt": "Failure # 1 (occurred at 2026-01-01_10-00-02)\nOSError\n"}
    )


class TestRecord(Contract):
    adapter = "record"
    sample = samples(stored=files_of(PROJECT / "tests/stored", "runbridge-1.json"))


@pytest.mark.slow
class TestSacred(Contract):
    adapter = "sacred"
    sample = samples(stored=FOLDERS / "sacred")


@pytest.mark.slow
class TestSafetensors(Contract):
    adapter = "safetensors"
    sample = samples(sharded=FIXTURES / "safetensors-sharded")


@pytest.mark.slow
class TestSaved(Contract):
    adapter = "saved"
    sample = samples(**{name: {name: content} for name, (content, _) in SAVED.items()})


@pytest.mark.slow
class TestSettings(Contract):
    adapter = "settings"
    sample = samples(lightning=FIXTURES / "lightning/csv", timm=FOLDERS / "params-timm", ultralytics=ULTRALYTICS)


@pytest.mark.slow
class TestSidecars(Contract):
    adapter = "sidecars"
    sample = samples(
        scores=FOLDERS / "dvclive",
        other_syntaxes={
            "metrics.csv": lines("step,loss", lambda step: f"{step},{loss(step)}"),
            "config.toml": "[optimizer]\nlr = 0.001\nbetas = [0.9, 0.999]\n",
            "options.txt": "batch_size: 128\ndropout: 0.25\n",
            "eval_results.yaml": "recall: 0.8125\nprecision: 0.625\n",
        },
    )


@pytest.mark.slow
class TestTensorBoard(Contract):
    adapter = "tensorboard"
    sample = samples(
        **EVENT_FILES,
        restart=FOLDERS / "restart-from-zero",
        charts=REPORTS / "add-scalars/runs/small",
        hparams=REPORTS / "add-hparams-sweep",
    )


@pytest.mark.slow
class TestTorchDcp(Contract):
    adapter = "torch-dcp"
    sample = samples(stored=FIXTURES / "torch-dcp")


def test_every_built_in_adapter_has_a_contract():
    built_in = distribution("runbridge").entry_points.select(group="runbridge.adapters").names
    assert built_in == {one.adapter for one in Contract.__subclasses__() if one.__module__ == __name__}


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(frameworks.__path__)])
def test_every_framework_with_a_log_has_a_sample(name, tmp_path):
    framework = getattr(import_module(f"{frameworks.__name__}.{name}"), "FRAMEWORK", None)
    table, event_files = (framework.table, framework.events) if framework else (None, None)
    assert (name in TABLES, name in EVENT_FILES) == (bool(table), bool(event_files))
    if table:
        (run,) = bridge.read(folder_of(TABLES[name], tmp_path / "out"))
        assert table.format in run.formats
