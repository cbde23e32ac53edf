"""A table is a log by what it holds. Data sets, recipes, predictions and tables of results are none."""

import pytest

import bridge
from tests.helpers import read_one, write, write_lines

FALLING = [0.91234, 0.71823, 0.60457, 0.52219, 0.47751, 0.45108]


def csv(header, row):
    return "".join(f"{line}\n" for line in (header, *(row(n, value) for n, value in enumerate(FALLING))))


def records(row):
    return [row(n, value) for n, value in enumerate(FALLING)]


def place(folder, name, content):
    return (write_lines if name.endswith(".jsonl") else write)(folder / name, content)


EPOCHS, HUNDREDS = [0, 1, 2, 3, 4, 5], [0, 100, 200, 300, 400, 500]
LOGS = {
    "bleu.csv": (csv("epoch,sacre", lambda n, v: f"{n},{v}"), "sacre", EPOCHS),
    "agent.csv": (csv("episode,return", lambda n, v: f"{n},{v}"), "return", EPOCHS),
    "progress.txt": (csv("Epoch\tAverageEpRet", lambda n, v: f"{n}\t{v}"), "AverageEpRet", EPOCHS),
    "gan.csv": (csv("num_updates,d_real", lambda n, v: f"{n * 100},{v}"), "d_real", HUNDREDS),
    "history.csv": (csv("loss,val_loss", lambda n, v: f"{v},{v + 1}"), "loss", EPOCHS),
    "frame.csv": (csv(",loss,val_loss", lambda n, v: f"{n},{v},{v + 1}"), "loss", EPOCHS),
    "long.csv": (csv("step,metric,value", lambda n, v: f"{n * 100},loss,{v}"), "loss", HUNDREDS),
    "run-a-tag-loss.csv": (csv("Wall time,Step,Value", lambda n, v: f"{1.7e9 + n},{n},{v}"), "loss", EPOCHS),
    "curves.json": ({"epoch": HUNDREDS, "dice": FALLING}, "dice", HUNDREDS),
    "nested.json": ({"train": {"loss": FALLING}, "val": {"loss": FALLING[::-1]}}, "train/loss", EPOCHS),
    "report.json": ({"best": 3, "history": records(lambda n, v: {"epoch": n, "f1": v})}, "f1", EPOCHS),
    "log": (records(lambda n, v: {"main/loss": v, "iteration": n * 100}), "main/loss", HUNDREDS),
    "stats.jsonl": (records(lambda n, v: {"env_steps": n * 100, "success": v}), "success", HUNDREDS),
}
NO_LOGS = {
    "data/weather.csv": csv("date,temperature,rain", lambda n, v: f"2024-01-0{n + 1},{v},{n}"),
    "data/payments.csv": csv("step,type,amount", lambda n, v: f"{n // 3},PAYMENT,{v * 100:.2f}"),
    "data/claims.csv": csv("id,age,loss", lambda n, v: f"{n},{30 + n},{v}"),
    "data/clock.csv": csv("epoch,price", lambda n, v: f"{1_700_000_000 + n},{v}"),
    "data/games.csv": csv("round,team,score", lambda n, v: f"{n},{'AB'[n % 2]},{n * 7 % 5}"),
    "data/video.csv": csv("frame,x,y", lambda n, v: f"{n},{v},{v * 2}"),
    "data/train.jsonl": records(lambda n, v: {"step": n, "prompt": "abcdef"[n], "reward": v}),
    "recipe.json": {"steps": records(lambda n, v: {"step": n + 1, "text": "stir", "minutes": n % 2})},
    "configs/lora.yaml": "learning_rate: 0.001\nepochs: 3\nloss: mse\n",
    "configs/grid.json": {"lr": [0.1, 0.01, 0.001], "epochs": [10, 20, 30], "loss": ["l1", "l2", "huber"]},
    "predictions.csv": csv("label,prediction,loss", lambda n, v: f"{n % 2},{v},{v / 2}"),
    "submission.csv": csv("Id,score", lambda n, v: f"{n},{v}"),
    "cv_results.csv": csv("train_score,test_score", lambda n, v: f"{v},{v / 2}"),
    "results.csv": csv(
        "model,epochs,loss", lambda n, v: f"{['vgg', 'resnet', 'vit', 'mlp', 'lstm', 'gru'][n]},{n * 10 + 10},{v}"
    ),
    "sweep.csv": csv("batch_size,dropout,val_loss", lambda n, v: f"{2**n},0.1,{v}"),
    "folds.csv": csv("fold,best_epoch,best_loss", lambda n, v: f"{n},{n * 7 % 5},{v}"),
    "results.json": {"accuracy": 0.9, "loss": 0.3},
}


@pytest.mark.parametrize("name", LOGS)
def test_a_log(tmp_path, name):
    content, key, steps = LOGS[name]
    place(tmp_path, name, content)
    series = read_one(tmp_path).metrics[key]
    assert (series.steps.tolist(), series.values.tolist()) == (steps, FALLING)


@pytest.mark.parametrize("name", NO_LOGS)
def test_no_log(tmp_path, name):
    place(tmp_path, name, NO_LOGS[name])
    with pytest.raises(bridge.UsageError, match="no run found"):
        bridge.read(tmp_path)


def test_no_log_adds_a_curve_to_a_run_beside_it(tmp_path):
    for name, content in NO_LOGS.items():
        place(tmp_path, name, content)
    place(tmp_path, "log.csv", csv("epoch,dice", lambda n, v: f"{n},{v}"))
    assert [key for key, series in read_one(tmp_path).metrics.items() if len(series) > 1] == ["dice"]


def test_a_document_with_a_history_for_each_model(tmp_path):
    write(tmp_path / "histories.json", {"vgg": {"loss": FALLING}, "resnet": {"loss": FALLING[::-1]}})
    assert [(run.trial, run.metrics["loss"].values[0]) for run in bridge.read(tmp_path)] == [
        ("vgg", FALLING[0]),
        ("resnet", FALLING[-1]),
    ]


def test_batches_that_are_counted_anew_in_each_epoch(tmp_path):
    write(tmp_path / "log.csv", csv("epoch,batch,loss", lambda n, v: f"{n // 3},{n % 3},{v}"))
    assert read_one(tmp_path).metrics["loss"].steps.tolist() == EPOCHS


def test_after_many_files_of_a_kind_the_rest_are_not_opened_but_named(tmp_path):
    for number in range(230):
        write(tmp_path / f"data/{number:03}/meta.json", {"width": 1})
    write(tmp_path / "data/000/log.csv", csv("epoch,dice", lambda n, v: f"{n},{v}"))
    report = bridge.read(tmp_path)
    assert (len(report), sum("not opened" in one.reason for one in report.ignored)) == (1, 30)


@pytest.mark.slow
def test_the_settings_of_many_runs_are_no_data_set(tmp_path):
    for number in range(230):
        write(tmp_path / f"try_{number}/setup.json", {"lr": number})
        write(tmp_path / f"try_{number}/log.csv", f"step,loss\n1,{number}.5\n")
    report = bridge.read(tmp_path)
    assert (sorted(run.params["lr"] for run in report), report.ignored) == (list(range(230)), [])
