"""What `inspect` and `sync` show."""

import re

import pytest

from bridge.parsing import hints
from tests.helpers import PROJECT, call, spawn, write, write_lines, write_state


@pytest.fixture(autouse=True)
def _a_terminal_of_80_columns(monkeypatch):
    monkeypatch.setattr("bridge.commands.terminal._WIDTH_OF_A_PIPE", 80)


@pytest.fixture
def sweep(tmp_path):
    for lr, values in ((0.1, [0.9, 0.5, 0.6]), (0.01, [0.9, 0.2, 0.3]), (0.001, [0.9, 0.8, 0.7])):
        rows = [
            {"step": at + 1, "timestamp": 1.7e9 + 3600 * at, "loss": lr + at, "val_loss": one}
            for at, one in enumerate(values)
        ]
        write_lines(tmp_path / f"lr{lr}/metrics.jsonl", rows)
        write(tmp_path / f"lr{lr}/config.json", {"lr": lr, "seed": 1, "output_dir": f"/out/{lr}"})
    return tmp_path


def rows_of(ran):
    assert max(map(len, ran.out.splitlines())) <= 80
    return [re.split(r" {2,}", line.strip()) for line in ran.out.splitlines() if line.strip()]


def test_the_table_compares_runs_by_the_held_out_loss_and_the_params_that_differ(sweep, capsys):
    assert rows_of(call(capsys, "inspect", sweep, "--table", "--sort", "val_loss")) == [
        ["run", "status", "steps", "duration", "best val_loss", "last", "lr"],
        ["lr0.01", "finished", "3", "2 h 0 min", "0.2", "0.3", "0.01"],
        ["lr0.1", "finished", "3", "2 h 0 min", "0.5", "0.6", "0.1"],
        ["lr0.001", "finished", "3", "2 h 0 min", "0.7", "0.7", "0.001"],
        ["3 runs: 6 h 0 min"],
    ]


def test_sorting_by_a_param_or_by_nothing_known(sweep, capsys):
    assert [run["params"]["lr"] for run in call(capsys, "inspect", sweep, "--sort", "lr", "--json").runs] == [
        0.001,
        0.01,
        0.1,
    ]
    ran = call(capsys, "inspect", sweep, "--table", "--sort", "valloss")
    assert ran.status == 2
    assert "did you mean val_loss?" in ran.err


def test_columns_that_do_not_fit_follow_below(capsys):
    rows = rows_of(call(capsys, "inspect", PROJECT / "examples/output", "--table"))
    assert [row for row in rows if row[0] == "run"][1] == ["run", "device h", "lr", "learning_rate"]


def test_the_single_view_has_the_duration_the_params_and_the_best_values(sweep, capsys):
    rows = rows_of(call(capsys, "inspect", sweep / "lr0.01"))
    assert ["duration", "2 h 0 min"] in rows
    assert ["params", "lr=0.01 output_dir=/out/0.01 seed=1"] in rows
    assert ["val_loss", "3", "0.3", "0.2", "2"] in [row[:5] for row in rows]


def test_a_reward_comes_before_what_is_always_zero(tmp_path, capsys):
    zeros = {f"clip_ratio/{number}": 0.0 for number in range(20)}
    write_state(tmp_path, [{"step": n, "loss": 0.0, "reward": n / 2, "reward_std": 1 / n} | zeros for n in (1, 2, 3)])
    firsts = [row[0] for row in rows_of(call(capsys, "inspect", tmp_path))]
    assert firsts[firsts.index("metric") + 1 :][:3] == ["reward", "reward_std", "loss"]


@pytest.mark.parametrize(
    ("key", "sign"),
    [("val/loss", -1), ("eval_accuracy", 1), ("reward_std", 0), ("reward_loss", -1), ("loss_scale", 0), ("lr", 0)],
)
def test_which_way_is_better(key, sign):
    assert hints.direction(key) == sign


def test_sync_aligns_its_columns_and_links_to_a_few_runs(sweep, capsys, database):
    write_lines(sweep / "lr0.1/metrics.jsonl", [{"step": step, "loss": 1 / step} for step in range(1, 1001)])
    lines = call(capsys, "sync", sweep, "--to", "mlflow", "--tracking-uri", database).out.splitlines()
    assert lines[0:6:2] == [
        "created  lr0.001  finished      6 points",
        "created  lr0.01   finished      6 points",
        "created  lr0.1    finished  1,000 points",
    ]
    assert all(re.fullmatch(r" {9}http://\S+/runs/\w{32}\S*", line) for line in lines[1:6:2])


@pytest.mark.slow
def test_the_shell_can_complete_an_option(monkeypatch):
    for name, value in {
        "_RUNBRIDGE_COMPLETE": "bash_complete",
        "COMP_WORDS": "runbridge sync --dro",
        "COMP_CWORD": "2",
    }.items():
        monkeypatch.setenv(name, value)
    assert spawn().out.split() == ["plain,--drop"]
