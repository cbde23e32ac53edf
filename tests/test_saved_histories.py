"""Histories that a script saved whole, in any format and under any name; and settings with scores but no curve."""

import json
import os
import pickle
import random
import sys

import numpy as np
import pandas as pd
import pytest

import bridge
from bridge.parsing import limits
from tests.effort import FUZZ_ROUNDS
from tests.helpers import age, history, read_one, write
from tests.saving import BOTH, FRAME, HISTORY, LOSSES, ROWS, SAVED, TEXTS, VALIDATED, workbook, written

LOG = "step,loss\n1,0.5\n2,0.25\n"
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{64 * 'a'}\nsize 12345\n"
IN_NO_ORDER = np.random.default_rng(0).random(500)


def read(folder, files, **options):
    for name, content in files.items():
        write(folder / name, content)
    age(folder)
    return bridge.read(folder, **options)


@pytest.mark.parametrize("name", [*SAVED, *TEXTS])
def test_a_saved_history_gives_its_curves(tmp_path, name):
    content, wanted = SAVED.get(name) or (TEXTS[name], BOTH)
    report = read(tmp_path, {name: content})
    curves = [{key: curve for key, curve in history(run).items() if key != "index"} for run in report]
    assert (curves, report.warnings) == ([wanted], [])


def test_one_history_in_several_formats_is_one_run(tmp_path):
    files = {name: SAVED[name][0] for name in ("history.npy", "history.xlsx", "resnet.pkl")}
    assert [history(run) for run in read(tmp_path, files | {"history.json": HISTORY})] == [BOTH]


def test_an_array_for_each_curve(tmp_path):
    curves = {"train_losses": LOSSES, "val_acc": [0.5, 0.7, 0.4, 0.8, 0.6]}
    files = {
        f"{net}_{key}.npy": written(np.save, np.array(curves[key]) * n)
        for key in curves
        for n, net in ((1, "a1"), (2, "b2"))
    }
    assert [set(run.metrics) for run in read(tmp_path, files)] == [set(curves)] * 2


def test_a_sheet_for_each_model(tmp_path):
    other = [ROWS[0], *([epoch, 2 * loss, 2 * val] for epoch, loss, val in ROWS[1:])]
    runs = read(tmp_path, {"history.xlsx": workbook(vgg=ROWS, resnet=other)})
    assert [(run.trial, run.metrics["loss"].values[0]) for run in runs] == [
        ("vgg", LOSSES[0]),
        ("resnet", 2 * LOSSES[0]),
    ]


@pytest.mark.parametrize(
    "typed",
    [
        str,
        lambda value: f" {value} ".replace(".", ","),
        lambda value: "".join(chr(ord(sign) + 0xFEE0) for sign in str(value)),
        lambda value: f"tensor({value})",
    ],
    ids=["text", "decimal commas", "full width", "tensors"],
)
@pytest.mark.parametrize("units", [[], ["-", "-", "-"], ["[1]", "nats", "nats"]])
def test_numbers_that_a_sheet_holds_as_text(tmp_path, typed, units):
    rows = [[epoch, typed(loss), val] for epoch, loss, val in ROWS[1:]]
    (run,) = read(tmp_path, {"history.xlsx": workbook(Sheet1=[ROWS[0], units, *rows])})
    assert history(run) == BOTH


@pytest.mark.parametrize("stem", ["epoch_{}", "metrics_epoch{:03}", "resnet-epoch={}"])
def test_a_file_for_each_epoch(tmp_path, stem):
    files = {f"{stem.format(row['epoch'])}.json": row for row in FRAME.to_dict("records")}
    assert [history(run) for run in read(tmp_path, files)] == [BOTH]


def test_curves_that_are_only_named_by_their_file(tmp_path):
    (run,) = read(tmp_path, {"gru_history.json": {"train": LOSSES, "val": VALIDATED}})
    assert history(run) == {"train": BOTH["loss"], "val": BOTH["val_loss"]}


@pytest.mark.parametrize("metric", ["rmse", "l2", "ndcg@5"])
@pytest.mark.parametrize("sets", [["train", "valid"], ["validation_0"]])
@pytest.mark.parametrize(("name", "dumps"), [("evals_result.json", json.dumps), ("results.pkl", pickle.dumps)])
def test_a_boosters_results_under_any_metric(tmp_path, name, dumps, sets, metric):
    results = {one: {metric: values} for one, values in zip(sets, (LOSSES, VALIDATED), strict=False)}
    (run,) = read(tmp_path, {name: dumps(results)})
    assert history(run) == {f"{one}/{metric}": list(enumerate(results[one][metric])) for one in sets}


def test_a_history_that_is_too_large_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "HISTORY_BYTES", 100)
    (warning,) = read(tmp_path, {"run/log.csv": LOG, "run/val_loss.npy": SAVED["train_loss.npy"][0]}).warnings
    assert "val_loss.npy: past the limit" in warning


def test_each_models_config_inside_a_history(tmp_path):
    models = {
        name: {"loss": [n * one for one in LOSSES], "config": {"width": n}} for n, name in enumerate(("vgg", "vit"), 1)
    }
    assert [run.params for run in read(tmp_path, {"results.json": models})] == [{"width": 1}, {"width": 2}]


@pytest.mark.slow
def test_a_sweep_of_many_histories_is_no_data_set(tmp_path):
    files = {f"history_{n:04}.json": {"loss": [(n + 1) / k for k in (1.1, 2.3, 3.7, 5.9, 7.3)]} for n in range(1001)}
    assert len(read(tmp_path, files)) == 1001


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("features.npy", written(np.save, np.arange(50.0))),
        ("scores.npy", written(np.save, np.arange(50.0))),
        ("data.npz", written(np.savez, x=np.arange(50.0), y=np.arange(50.0))),
        ("model.pkl", pickle.dumps({"loss": "hinge", "coef_": np.arange(50.0)})),
        ("people.parquet", pd.DataFrame({"age": [30, 40, 50], "height": [1.5, 1.625, 1.75]}).to_parquet()),
        ("roc.json", json.dumps({"train": {"tpr": sorted([*LOSSES, 0.0])}, "test": {"tpr": sorted(LOSSES)}})),
        ("train.csv", LFS_POINTER),
        ("thermo.yaml", "step: [1, 2, 3]\ntemperature: [1.125, 2.25, 3.375]\n"),
        ("README.md", "".join(f"epoch {n} loss {value}\n" for n, value in enumerate(LOSSES))),
        ("train.py", "".join(f"# epoch {n} loss {value}\n" for n, value in enumerate(LOSSES))),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_data_and_code_give_no_run_and_no_warning(tmp_path, name, content):
    report = read(tmp_path, {"run/log.csv": LOG, f"other/{name}": content})
    assert (len(report), report.warnings) == (1, [])


@pytest.mark.parametrize(
    ("name", "content", "cause", "advice_works"),
    [
        ("test_loss.npy", written(np.save, IN_NO_ORDER), "its values are in no order", True),
        (
            "thermo.dat",
            "step,energy\n" + "".join(f"{n},{one}\n" for n, one in enumerate(LOSSES)),
            "no column names",
            True,
        ),
        ("mine.csv", "loss,width,depth\n0.5,1,2\n0.6,3,1\n", "no step or epoch column", True),
        ("history.pkl", pickle.dumps(FRAME), "a DataFrame", False),
        ("history.npy", SAVED["history.npy"][0][:-20], "cut short", False),
        ("history.xlsx", SAVED["history.xlsx"][0][:-20], "cut short", False),
        ("history.xlsx", workbook(a=[["epoch", "loss"], [1, "2,125"], [2, "1,500"]]), "'2,125' is ambiguous", False),
        *((name, LFS_POINTER, "git lfs pull", False) for name in ("metrics.csv", "train.log", "val_loss.npy")),
        ("history.yaml", f"```yaml\nloss: {LOSSES}\n```\n", "line 1", False),
        ("history.json", json.dumps(HISTORY)[:-1] + ",}", "trailing comma", False),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_a_history_that_is_not_read_is_named_with_its_cause(tmp_path, name, content, cause, advice_works):
    (warning,) = read(tmp_path, {"run/log.csv": LOG, f"other/{name}": content}).warnings
    assert (f"other/{name}: " in warning, cause in warning, "--include" in warning) == (True, True, advice_works)
    assert not advice_works or [bool(run.history) for run in bridge.read(tmp_path, include=name)] == [True, True]


def test_parquet_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(bridge.UsageError, match=r"vgg.parquet: .*install runbridge\[parquet\]"):
        read(tmp_path, {"vgg.parquet": SAVED["history.parquet"][0]})


def test_a_pickle_runs_nothing(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (run,) = read(tmp_path, {"history.pkl": pickle.dumps(HISTORY | {"model": Call()})})
    assert (history(run), (tmp_path / "ran").exists()) == (BOTH, False)


@pytest.mark.slow
def test_a_pickle_that_shares_its_lists_is_refused_quickly(tmp_path):
    nested = LOSSES
    for _ in range(7):
        nested = [nested] * 50
    with pytest.raises(bridge.UsageError, match="past the limit"):
        read(tmp_path, {"losses.pkl": pickle.dumps(nested)})


@pytest.mark.slow
@pytest.mark.parametrize("name", SAVED)
def test_a_damaged_file_raises_nothing(tmp_path, name):
    chance, whole = random.Random(name), SAVED[name][0]
    for _ in range(FUZZ_ROUNDS):
        content = bytearray(whole.encode() if isinstance(whole, str) else whole)
        for _ in range(chance.randrange(1, 4)):
            at = chance.randrange(len(content))
            content[at : at + chance.randrange(3)] = chance.randbytes(chance.randrange(3))
        report = read(tmp_path, {"run/log.csv": LOG, f"other/{name}": bytes(content)})
        assert [
            run.error for run in report if "could not be read" in str(run.error) or "cannot be" in str(run.error)
        ] == []


# Classic ML.

SEARCH = {"param_C": [0.1, 1], "param_kernel": ["rbf", "linear"], "mean_test_score": [0.75, 0.875]}


@pytest.mark.parametrize(
    ("name", "content"),
    [("cv.csv", pd.DataFrame(SEARCH).to_csv()), ("cv.json", json.dumps(SEARCH)), ("cv.pkl", pickle.dumps(SEARCH))],
    ids=["csv", "json", "pickle"],
)
def test_each_row_of_cv_results_is_a_trial_of_one_search(tmp_path, name, content):
    runs = read(tmp_path, {name: content})
    assert [(run.params, history(run)) for run in runs] == [
        ({"C": 0.1, "kernel": "rbf"}, {"mean_test_score": [(0, 0.75)]}),
        ({"C": 1, "kernel": "linear"}, {"mean_test_score": [(0, 0.875)]}),
    ]
    assert runs[0].group == runs[1].group is not None


def test_a_boosters_history_is_a_run_and_its_model_no_lost_log(tmp_path):
    results = {"validation_0": {"logloss": LOSSES}, "validation_1": {"logloss": VALIDATED}}
    report = read(tmp_path, {"evals_result.json": results, "model.json": {"trees": [{"loss_changes": LOSSES}]}})
    assert ([list(run.metrics) for run in report], report.warnings) == (
        [[f"validation_{n}/logloss" for n in (0, 1)]],
        [],
    )


@pytest.mark.parametrize("scores", ["metrics.json", "test_results.json"])
def test_settings_with_scores_are_a_run(tmp_path, scores):
    (run,) = read(tmp_path, {"params.json": {"n_estimators": 10, "max_depth": 4}, scores: {"accuracy": 0.93}})
    assert (run.params, history(run)) == ({"n_estimators": 10, "max_depth": 4}, {"accuracy": [(0, 0.93)]})


def test_scores_that_lie_apart_from_their_log_are_no_second_run(tmp_path):
    settings = {"lr": 0.1, "dropout": 0.2}
    files = {f"logs/{n}/log.csv": f"step,loss\n1,0.{n}\n" for n in (1, 2)} | {
        "logs/1/hparams.yaml": json.dumps(settings)
    }
    assert len(read(tmp_path, files | {"models/a/config.json": settings, "models/a/scores.json": {"rmse": 2.5}})) == 2


def test_a_benchmarks_settings_and_figures_are_no_run(tmp_path):
    with pytest.raises(bridge.UsageError, match="no run found"):
        read(tmp_path, {"params.json": {"threads": 4, "batch_size": 8}, "metrics.json": {"latency": 0.5, "error": 0.1}})


def test_an_ini_files_comments_and_repeated_keys(tmp_path):
    write(tmp_path / "config.ini", "[train]\nlr = 0.1  ; at first\nlr = 0.2\nbatch_size = 4  # each\n")
    assert read_one(write(tmp_path / "log.csv", LOG).parent).params == {"train.lr": 0.2, "train.batch_size": 4}


@pytest.mark.parametrize("line_break", ["\r\n", "\r"])
def test_yaml_with_other_line_breaks(tmp_path, line_break):
    write(tmp_path / "history.yaml", line_break.join(["loss:", "- 0.9", "- 0.5", "- 0.3", ""]))
    assert read_one(tmp_path).metrics["loss"].values.tolist() == [0.9, 0.5, 0.3]


def test_a_damaged_document_that_is_named_like_a_log_is_a_warning(tmp_path):
    write(tmp_path / "history.json", '{"columns": ["epoch", "loss"], "data": [[0, 0.9], [1, 0.5], [2, 0.3]],}')
    age(tmp_path)
    with pytest.raises(bridge.UsageError, match=r"history\.json: not valid JSON"):
        bridge.read(tmp_path)


def test_a_searchs_table_below_a_title_and_with_a_spreadsheets_error(tmp_path):
    header = "mean_fit_time,param_C,mean_test_score,rank_test_score"
    write(tmp_path / "cv_results.csv", f"My search,,,\n,,,\n{header}\n#DIV/0!,1,0.7,2\n0.2,10,0.8,1\n")
    assert [run.params for run in bridge.read(tmp_path)] == [{"C": 1}, {"C": 10}]
