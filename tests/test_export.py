"""`runbridge export` and `bridge.tables`, as DuckDB and pandas read them."""

import csv
import math
import shutil
from pathlib import Path

import duckdb
import pandas
import pytest

import bridge
from tests.helpers import PROJECT, SECRET, call, write, write_lines

ODD = [math.nan, math.inf, -math.inf, 0.1 + 0.2, 5e-324]


@pytest.fixture
def runs(tmp_path):
    shutil.copytree(PROJECT / "examples/output/tiny-gpt-lr0.02", tmp_path / "runs/gpt")
    rows = [{"step": step, "loss": 1 / step, 'a,"b': value, "=1+1": 2} for step, value in enumerate(ODD, 1)]
    write_lines(tmp_path / "runs/odd/metrics.jsonl", rows)
    settings = {
        "learning_rate": 1,
        "seed": "fixed",
        "shift": "-1",
        "note": "=HYPERLINK(1)",
        "api_key": SECRET,
        "amp": True,
    }
    write(tmp_path / "runs/odd/config.json", settings)
    return tmp_path / "runs"


def spelt(rows):
    return sorted(
        (run, key, int(step), repr(math.nan if time is None else float(time)), repr(float(value)))
        for run, key, step, time, value in rows
    )


def as_read(path, escaped=False):
    return spelt(
        (run.name, f"'{key}" if escaped and key.startswith("=") else key, *point)
        for run in bridge.read(path)
        for key, series in run.metrics.items()
        for point in zip(series.steps, series.times, series.values, strict=True)
    )


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_every_point_reads_back_with_its_value(runs, capsys, format):
    assert call(capsys, "export", runs, "--out", "out", "--format", format).status == 0
    right, file = as_read(runs, escaped=format == "csv"), f"out/points.{format}"
    frame = pandas.read_csv(file) if format == "csv" else pandas.read_parquet(file)
    assert spelt(frame.itertuples(index=False)) == right
    assert spelt(duckdb.sql(f"SELECT * FROM '{file}'").fetchall()) == right
    columns = 'run, "params.learning_rate", "params.seed", "params.api_key", "params.amp", "last.loss"'
    _, odd = duckdb.sql(f"SELECT {columns} FROM 'out/runs.{format}'").fetchall()
    assert odd == ("odd", 1.0, "fixed", "[redacted]", True, 0.2)


def test_the_data_frames_have_the_same(runs):
    table, points = bridge.tables(runs)
    assert spelt(points.itertuples(index=False)) == as_read(runs)
    assert table[["run", "status", "params.seed"]].values.tolist() == [
        ["gpt", "finished", "42"],
        ["odd", "finished", "fixed"],
    ]
    assert table["params.learning_rate"].tolist() == [0.02, 1]


def test_a_formula_stays_text_in_a_spreadsheet(runs, capsys):
    call(capsys, "export", runs, "--out", "out", "--format", "csv")
    _, odd = csv.DictReader(Path("out/runs.csv").read_text().splitlines())
    assert (odd["params.note"], odd["params.shift"]) == ("'=HYPERLINK(1)", "-1")


def test_runs_of_one_name_stay_apart(tmp_path):
    for folder in "ab":
        write_lines(
            tmp_path / folder / "metrics.jsonl", [{"step": step, "loss": ord(folder) / step} for step in (1, 2)]
        )
    table, points = bridge.tables(tmp_path, name="same")
    assert (table["run"].tolist(), points["run"].tolist()) == (["same", "same #2"], ["same"] * 2 + ["same #2"] * 2)


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_an_export_among_the_runs_is_no_run(runs, capsys, format):
    call(capsys, "export", runs, "--out", runs / "tables", "--format", format)
    report = bridge.read(runs)
    assert ([run.name for run in report], report.warnings) == (["gpt", "odd"], [])


def test_an_interrupted_export_leaves_the_earlier_one(runs, capsys, monkeypatch):
    call(capsys, "export", runs / "odd", "--out", "out", "--format", "csv")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("bridge.commands.export._csv_runs", interrupt)
    assert call(capsys, "export", runs, "--out", "out", "--format", "csv").status == 130
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_a_run_that_cannot_be_read_fails_the_command_and_stops_no_other(runs, capsys):
    write(runs / "broken/trainer_state.json", "[]")
    done = call(capsys, "export", runs, "--out", "out")
    assert (done.status, "broken" in done.err, len(pandas.read_parquet("out/runs.parquet"))) == (1, True, 2)


def test_without_the_extra_it_writes_csv_or_says_what_to_install(runs, capsys, monkeypatch):
    monkeypatch.setattr("bridge.commands.export.find_spec", lambda name: None)
    assert "runbridge[tables]" in call(capsys, "export", runs, "--out", "out", "--format", "parquet").err
    call(capsys, "export", runs, "--out", "out")
    assert sorted(path.name for path in Path("out").iterdir()) == ["points.csv", "runs.csv"]
