"""The right result for each folder in `tests/cases`."""

import json
import re
import shutil
from dataclasses import dataclass, field

import pytest

from tests.helpers import PROJECT

CASES = PROJECT / "tests" / "cases"
EPOCHS = [0, 1, 2, 3, 4]


@dataclass
class Training:
    """What one of a folder's runs has. A key is a regular expression."""

    steps: dict[str, list[int]] = field(default_factory=dict)
    values: dict[str, list[float]] = field(default_factory=dict)
    params: dict[str, object] = field(default_factory=dict)
    name: str | None = None

    def fits(self, name, curves, params):
        """`curves` has each key's points in order."""

        def columns(pattern, column):
            return [[point[column] for point in curves[key]] for key in curves if re.fullmatch(pattern, key)]

        return (
            self.name in (None, name)
            and all(steps in columns(key, 0) for key, steps in self.steps.items())
            and all(pytest.approx(values, rel=1e-6) in columns(key, 1) for key, values in self.values.items())
            and all(str(params.get(key)) == str(value) for key, value in self.params.items())
        )


def by_epoch(*keys, **others):
    return Training(dict.fromkeys(keys, EPOCHS), **others)


_YOLO_PARAMS = {"epochs": 5, "lr0": 0.01}
_FOLDERS = {
    "yolov5-doubled": [by_epoch("train/box_loss", "val/box_loss", "metrics/mAP_0.5", params=_YOLO_PARAMS)],
    "rounded-csv-doubled": [by_epoch("loss")],
    "mmcv-log-json": [Training({"train/loss": [10, 20, 30, 40, 50, 60], "val/mAP": [20, 40, 60]}, name="det")],
    "restart-from-zero": [Training({"reward": list(range(50))}), Training({"reward": [0, 1, 2]})],
    "bracket-log-fails": [by_epoch("loss")],
    "same-names": [
        by_epoch("loss", name=f"{group}/{name}") for group in ("ablation", "baseline") for name in ("policy", "seed_0")
    ],
    "sb3-zoo-names-and-params": [
        Training({"rollout/ep_rew_mean": [0, 64, 128, 192, 256]}, params={"seed": seed, "gamma": gamma})
        for seed, gamma in ((1, 0.91), (2, 0.92))
    ],
    "params-isaac-lab": [by_epoch("Loss/value_function", params={"algorithm.learning_rate": 0.001, "decimation": 4})],
    "params-cleanrl": [Training(params={"learning_rate": 0.00025, "env_id": "Toy-v0"})],
    "params-timm": [
        by_epoch("train_loss", params={"model": "resnet18", "lr": 0.05}, name="20240101-120000-resnet18-224")
    ],
    "params-own-log": [by_epoch("loss", params={"lr": 0.01}, name="exp1")],
    "params-yolov5": [Training(params=_YOLO_PARAMS)],
    "catboost": [by_epoch("learn/Logloss", "test/Logloss", "test/AUC")],
    "keras-history": [by_epoch("loss", "accuracy", "val_loss")],
    "sb3-progress": [
        Training(
            {"rollout/ep_rew_mean": [2048, 4096, 6144, 8192, 10240], "train/loss": [4096, 6144, 8192, 10240]},
            {"rollout/ep_rew_mean": [10, 11, 12, 13, 14]},
        )
    ],
    "sb3-monitor": [Training(values={"episode_reward": [10, 11, 12, 13, 14]}, params={"env_id": "Toy-v0"})],
    "sb3-evaluations": [Training({"eval/mean_reward": [100, 200, 300]}, {"eval/mean_reward": [2, 5, 8]})],
    "no-loss-column": [Training({".*reward": [1000, 2000, 3000, 4000, 5000]}, {".*reward": [5, 6, 7, 8, 9]})],
    "sentence-transformers": [
        Training(
            values={"cosine_pearson": [0.5, 0.6, 0.7, 0.8], "cosine_spearman": [0.51, 0.61, 0.71, 0.81]},
            name="sentence-transformers/model",
        )
    ],
    "sacred": [by_epoch("loss", params={"lr": 0.01}), Training({"return_mean": [100, 200, 300]}, params={"lr": 0.02})],
    "dvclive": [by_epoch("train/loss", "val/loss", "val/acc", params={"lr": 0.001})],
    "fairseq": [Training({"loss": [100, 200, 300, 400, 500]}, {"loss": [9, 8, 7, 6, 5]})],
    "nanogpt": [Training({"train": EPOCHS, "val": [0], "hella": [0]})],
    "silent-omission": [by_epoch("loss", name="a"), by_epoch("loss", name="b"), by_epoch("accuracy", name="c")],
}
WITHOUT_A_RUN = ["folders/junk-results-table"]

REPORTS = json.loads((CASES / "reports/expected.json").read_text())


def _reported(report):
    """Series without a group are one training's where the folder has only one."""
    groups = {}
    for number, series in enumerate(report["series"]):
        training = groups.setdefault(series.get("group", number if report["runs"] > 1 else 0), Training())
        key = series["key"]
        training.steps[key], training.values[key] = map(list, zip(*series["points"], strict=True))
        training.params |= series.get("params", {})
    return list(groups.values())


TRAININGS = {f"folders/{name}": trainings for name, trainings in _FOLDERS.items()}
TRAININGS |= {f"reports/{name}": _reported(report) for name, report in REPORTS.items()}
RUNS = {case: len(trainings) for case, trainings in TRAININGS.items()}
RUNS |= {f"reports/{name}": report["runs"] for name, report in REPORTS.items()}


def copy_case(case, folder):
    return shutil.copytree(CASES / case, folder / case.partition("/")[2])
