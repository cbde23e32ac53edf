import pytest

import bridge
from tests.events import scalar, write_events
from tests.helpers import history, losses, points, read_one, write, write_lines, write_state

CLEAN = "step,loss,val_loss\n1,0.5,\n2,1234.25,0.75\n3,1e-05,\n"
HISTORY = {"loss": [(1, 0.5), (2, 1234.25), (3, 1e-05)], "val_loss": [(2, 0.75)]}
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.rstrip("\n"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace(",", "\t"),
        SEMICOLONS,
        SEMICOLONS.replace(".", ","),
        SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
        SEMICOLONS.replace(".", ",").replace("1234", "1\u00a0234").encode("cp1252"),
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace("1234.25", '"1,234.25"'),
        "Training run, second try\n\n" + CLEAN,
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace(",", " ,   "),
        CLEAN.replace(",\n", "\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",\n", ",N/A\n"),
        CLEAN.replace("0.5", "tensor(0.5)"),
        CLEAN.replace("step", "Step"),
        CLEAN.replace("0.5", "\uff10\uff0e\uff15"),
        f"```csv\n{CLEAN}```\n",
        '{"step": "1", "loss": "0.5"}\n{"step": 2, "loss": "1234.25", "val_loss": 0.75}\n{"step": 3, "loss": "1e-5"}',
        CLEAN.replace("\n3,", "\nstep,loss,val_loss\n3,"),
        "step,loss,val_loss\n3,1e-05,\n2,1234.25,0.75\n1,0.5,\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, saved):
    run = read_one(write(tmp_path / "mine.CSV", saved))
    assert (history(run), run.warnings) == (HISTORY, [])


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ('step,loss\n1,"1,234"\n2,"2,345"\n', "line 2: '1,234' is ambiguous"),
        ("step;loss\n1;0.5\n2;0,25\n", "line 2 has '0.5' but line 3 has '0,25'"),
        ("step,loss\n1,0,5\n2,0,25\n", "decimal commas need quotes"),
        ("step,loss\n0.25,1\n0.5,2\n", "no whole number under step"),
    ],
)
def test_an_ambiguity_is_named(tmp_path, saved, message):
    run = read_one(write(tmp_path / "mine.csv", saved))
    assert ("mine.csv" in run.error, message in run.error, run.metrics) == (True, True, {})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("payments.csv", "step,amount\n1,9.5\n2,3.5\n"),
        ("claims.csv", "policy,loss\n1,9.5\n2,3.5\n"),
        ("recipes.csv", "step,weight loss\n1,little\n2,much\n"),
        ("glossary.csv", "step,gloss\n1,0.5\n2,0.7\n"),
        ("completions.jsonl", '{"step": 1, "prompt": "a", "loss": 0.5}\n{"step": 1, "prompt": "b", "loss": 0.7}\n'),
        ("train.json", '[{"instruction": "say \\"step\\": 1 and \\"loss\\": 2", "output": "no"}]'),
        ("best.json", '{"epoch": 3, "loss": 0.5}'),
    ],
)
def test_a_data_set_is_not_a_log(tmp_path, name, content):
    write(tmp_path / name, content)
    with pytest.raises(bridge.UsageError, match="no run found"):
        bridge.read(tmp_path)


@pytest.mark.parametrize(
    ("saved", "wanted"),
    [
        ("epoch;loss\n1;2,125\n2;1,553\n", {"loss": [(1, 2.125), (2, 1.553)]}),
        ("step,loss,loss\n1,0.5,2\n", {"loss": [(1, 0.5)], "loss.1": [(1, 2)]}),
        ("step,loss\n1,0.5\nstep,loss,loss\n2,0.25,3\n", {"loss": [(1, 0.5), (2, 0.25)], "loss.1": [(2, 3)]}),
        ("epoch,loss\n0.5,0.9\n1.0,0.7\n", {"epoch": [(0, 0.5), (1, 1)], "loss": [(0, 0.9), (1, 0.7)]}),
        ("epoch,loss\n1/3,0.9\n2/3,0.7\n", {"loss": [(1, 0.9), (2, 0.7)]}),
        ("epoch,loss,acc\n1,[0.9],91.5%\n", {"loss": [(1, 0.9)], "acc": [(1, 91.5)]}),
        ('{"epoch": 1, "loss": [0.9], "acc": "91.5%"}\n', {"loss": [(1, 0.9)], "acc": [(1, 91.5)]}),
    ],
)
def test_cells_as_people_write_them(tmp_path, saved, wanted):
    run = read_one(write(tmp_path / ("log.jsonl" if saved[0] == "{" else "log.csv"), saved))
    assert (history(run), run.warnings) == (wanted, [])


@pytest.mark.parametrize(
    ("header", "wanted"),
    [("epoch,accuracy,loss", "keras"), ("epoch,loss,val_loss", "keras"), ("epoch,loss,acc", "table")],
)
def test_only_a_table_as_keras_writes_it_is_called_keras(tmp_path, header, wanted):
    assert read_one(write(tmp_path / "log.csv", f"{header}\n0,0.5,0.25\n")).formats == [wanted]


def test_a_folder_of_label_files_is_not_opened(tmp_path, monkeypatch):
    for number in range(1001):
        write(tmp_path / f"labels/{number}.txt", "0 0.5 0.5")
    write_state(tmp_path, losses([1]))
    monkeypatch.setattr(bridge.File, "head", lambda file: pytest.fail(file.path))
    assert len(bridge.read(tmp_path)) == 1


def test_include_reads_any_table_with_a_step(tmp_path):
    write(tmp_path / "rl/returns.dat", "iteration\treward\n1\t5\n2\t7\n")
    write(tmp_path / "rl/people.dat", "name\tage\nx\t5\n")
    report = bridge.read(tmp_path, include="*.dat")
    assert [history(run) for run in report] == [{"reward": [(1, 5), (2, 7)]}]
    assert "people.dat: matches --include, but has no rows of numbers" in report.warnings[0]


def test_a_half_written_line_waits(tmp_path):
    path = write(tmp_path / "log.jsonl", '{"step": 1, "loss": 0.5}\n{"step": 2, "loss": 0.2')
    run = read_one(path)
    assert (history(run), run.warnings) == ({"loss": [(1, 0.5)]}, [])


def test_a_damaged_line_is_named_and_the_rest_is_read(tmp_path):
    run = read_one(write(tmp_path / "log.jsonl", '{"step": 1, "loss": 0.5}\n{"step": 2, "lo\n{"step": 3, "loss": 1}\n'))
    assert (len(run.metrics["loss"]), "the first at line 2" in run.warnings[0]) == (2, True)


def test_a_restart_within_a_log(tmp_path):
    run = read_one(write_lines(tmp_path / "log.jsonl", losses([1, 2, 3, 4]) + losses([3], 3)))
    assert (points(run, "loss"), run.abandoned["loss"].steps.tolist()) == ([(1, 1), (2, 0.5), (3, 1)], [3, 4])


def test_a_step_that_starts_again_each_epoch_loses_nothing(tmp_path):
    rows = [{"epoch": epoch, "step": step, "loss": epoch + step / 10} for epoch in (1, 2) for step in (1, 2)]
    run = read_one(write_lines(tmp_path / "log.jsonl", rows))
    assert (points(run, "loss"), run.warnings) == ([(1, 1.1), (2, 1.2), (3, 2.1), (4, 2.2)], [])
    assert "starts again with each epoch" in run.notes[0]


def test_a_split_column_keeps_curves_apart(tmp_path):
    run = read_one(write(tmp_path / "mine.csv", "epoch,split,loss\n1,train,3\n1,val,4\n2,train,1\n2,val,2\n"))
    assert history(run) == {"train/loss": [(1, 3), (2, 1)], "val/loss": [(1, 4), (2, 2)]}


def test_a_time_column_gives_wall_times(tmp_path):
    rows = [
        {"step": 1, "loss": 1, "timestamp": "2024-01-01T00:00:00Z"},
        {"step": 2, "loss": 2, "timestamp": 1704067260000},
    ]
    run = read_one(write_lines(tmp_path / "log.jsonl", rows))
    assert (list(run.metrics), run.started, run.ended) == (["loss"], 1704067200, 1704067260)


def test_mmengine_keeps_epochs_and_iterations_apart(tmp_path):
    rows = [{"loss": 2.0, "time": 0.1, "epoch": 1, "iter": 50, "step": 50}, {"acc": 90.0, "time": 0.2, "step": 1}]
    for name in ("scalars.json", "20240101_000000.json"):
        write_lines(tmp_path / "vis_data" / name, rows)
    run = read_one(tmp_path)
    assert (points(run, "time"), points(run, "val/time"), points(run, "acc")) == ([(50, 0.1)], [(1, 0.2)], [(1, 90)])
    assert run.metrics["acc"].step_key != run.metrics["loss"].step_key


def test_ray_tune(tmp_path):
    row = {"training_iteration": 1, "score": 5.0, "pid": 9, "timestamp": 1.7e9, "done": False, "config": {"lr": 0.1}}
    write_lines(tmp_path / "result.json", [row])
    write(tmp_path / "params.json", {"lr": 0.1})
    write(tmp_path / "progress.csv", "training_iteration,score\n1,5.0\n")
    run = read_one(tmp_path)
    assert (history(run), run.params, run.status, run.ended) == ({"score": [(1, 5)]}, {"lr": 0.1}, "running", 1.7e9)


def test_a_rounded_log_and_an_event_file_give_each_point_once(tmp_path):
    write(tmp_path / "args.yaml", "task: detect\nimgsz: 640\nmodel: yolo.pt\ndevice: '0,1'\n")
    write(tmp_path / "results.csv", "   epoch,  train/box_loss\n  1,  2.112\n")
    write_events(tmp_path, [scalar("train/box_loss", 1, 2.11195), scalar("train/box_loss", 2, 2.0)])
    run = read_one(tmp_path)
    assert (points(run, "train/box_loss"), run.hardware.gpu_count) == ([(1, 2.112), (2, 2.0)], 2)


def test_swifts_rounding_yields_to_the_state(tmp_path):
    write_state(tmp_path, [{"step": 1, "learning_rate": 8.2345e-08}], max_steps=2)
    rows = [{"learning_rate": 8e-08, "loss": 1.0, "global_step/max_steps": f"{step}/2"} for step in (1, 2)]
    write_lines(tmp_path / "logging.jsonl", [*rows, {"log_history": [{"step": 1, "loss": 1.0}], "global_step": 2}])
    assert points(read_one(tmp_path), "learning_rate") == [(1, 8.2345e-08), (2, 8e-08)]


def test_a_folders_own_logs_are_one_run(tmp_path):
    write_lines(tmp_path / "logs/metrics.jsonl", losses([1, 2]))
    write(tmp_path / "metrics.csv", "step,loss\n1,1\n2,0.5\n")
    write_events(tmp_path / "logs", [scalar("speed", 1, 3.0)])
    assert history(read_one(tmp_path)) == {"loss": [(1, 1), (2, 0.5)], "speed": [(1, 3)]}


def test_a_hydra_job_is_a_run_without_metrics(tmp_path):
    write(tmp_path / "0/.hydra/config.yaml", "lr: 1e-3\nmodel:\n  width: 16\nwhen: 2024-01-01\n")
    assert read_one(tmp_path).params == {"lr": 0.001, "model.width": 16, "when": "2024-01-01"}
