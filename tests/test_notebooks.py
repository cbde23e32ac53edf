"""What a notebook's cells have printed or shown."""

import pytest

import bridge
from tests.consoles import LOGS, banner, keras_epoch, loss, text
from tests.helpers import SECRET, age, call, history, points, read_one, write
from tests.printing import LOSS, TEN, VAL, each
from tests.saving import FRAME, TRAINER_TABLE, notebook, printing, raising, showing


def rows(scale=1, counts=TEN):
    return printing(text(f"Epoch {n}: loss {loss(n, scale)}" for n in counts))


def runs_of(folder, *cells, name="train.ipynb"):
    write(folder / name, notebook(*cells))
    age(folder)
    return bridge.read(folder).runs


def test_each_training_is_a_run_and_nothing_is_executed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    by_step = printing(each(lambda n, *_: f"step {n} reward {loss(n, 3)}"))
    runs = runs_of(tmp_path, printing(text(banner())), rows(), rows(2), by_step, printing(LOGS["keras 2"].text))
    assert [history(run) for run in runs[:3]] == [
        {"loss": LOSS},
        {"loss": VAL},
        {"reward": [(n, loss(n, 3)) for n in TEN]},
    ]
    assert [(run.status, run.hardware.gpu_count) for run in runs] == [("finished", 2)] * 4
    assert [path.name for path in tmp_path.iterdir()] == ["train.ipynb"]


def test_a_training_that_goes_on_in_the_next_cell_is_one_run(tmp_path):
    assert list(map(history, runs_of(tmp_path, rows(counts=TEN[:5]), rows(counts=TEN[5:])))) == [{"loss": LOSS}]


def test_a_later_cells_scores_are_not_the_trainings(tmp_path):
    (run,) = runs_of(tmp_path, rows(), printing("baseline test accuracy: 0.5\n"))
    assert history(run) == {"loss": LOSS}


def test_a_fit_that_stopped_early_is_finished(tmp_path):
    fit = printing(text(*(keras_epoch(epoch, 3) for epoch in (1, 2, 3))))
    assert [(run.status, len(run.metrics["loss"])) for run in runs_of(tmp_path, fit, rows())] == [
        ("finished", 3),
        ("finished", 10),
    ]


def test_only_an_error_in_its_own_cell_ends_a_training(tmp_path):
    runs = runs_of(tmp_path, [rows(), raising("KeyboardInterrupt")], rows(2), [printing("3\n"), raising("NameError")])
    assert [(run.status, run.tags.get("exit.reason")) for run in runs] == [
        ("killed", "interrupted"),
        ("finished", None),
    ]


def test_the_trainers_table_is_read_and_a_data_frame_is_not(tmp_path):
    (run,) = runs_of(tmp_path, showing(TRAINER_TABLE), showing(FRAME.to_html()))
    assert history(run) == {
        "Validation Loss": [(10, 0.8125), (20, 0.75), (30, 0.6875)],
        "Training Loss": [(20, 0.71875), (30, 0.5625)],
    }


def test_a_copy_of_a_notebook_is_no_run(tmp_path):
    write(tmp_path / "backup/Copy of train.ipynb", notebook(rows(2)))
    write(tmp_path / ".ipynb_checkpoints/train-checkpoint.ipynb", notebook(rows(3)))
    assert sorted(points(run, "loss") for run in runs_of(tmp_path, rows(), rows(2))) == [LOSS, VAL]


def test_each_training_joins_the_history_that_was_saved_of_it(tmp_path, tracker):
    for name, scale in (("vgg", 1), ("resnet", 3)):
        write(tmp_path / f"results/{name}.json", {"loss": [loss(n, scale) + 1e-6 for n in TEN]})
    runs = runs_of(tmp_path, rows(), rows(2), rows(3))
    assert [(run.name.rpartition("/")[2], run.formats) for run in runs] == [
        ("resnet", ["console", "table"]),
        ("vgg", ["console", "table"]),
        (tmp_path.name, ["console"]),
    ]
    assert tracker.actions() == ["created"] * 3
    tracker.assert_settled()


def test_a_run_that_was_sent_from_the_notebook_goes_on_when_its_history_is_saved(tmp_path, tracker):
    runs_of(tmp_path, rows(), rows(2))
    tracker.sync()
    for name, scale in (("vgg", 1), ("resnet", 2)):
        write(tmp_path / f"results/{name}.json", {"loss": [loss(n, scale) for n in TEN]})
    age(tmp_path)
    assert "created" not in tracker.actions()
    tracker.assert_settled()


def test_a_secret_in_a_cells_code_is_masked_in_its_error(tmp_path, capsys):
    cells = notebook([rows(), raising("OSError", f"{SECRET} was refused")], source=f"api_key = '{SECRET}'")
    shown = call(capsys, "inspect", write(tmp_path / "train.ipynb", cells), "--json")
    assert (SECRET in shown.out, "was refused" in shown.out) == (False, True)


def test_a_damaged_notebook_is_named(tmp_path):
    write(tmp_path / "good/log.csv", "step,loss\n1,0.5\n")
    write(tmp_path / "train.ipynb", "<<<<<<< HEAD\n" * 9 + notebook(rows()))
    age(tmp_path)
    assert "train.ipynb: not valid JSON" in bridge.read(tmp_path).warnings[0]


@pytest.mark.parametrize("cells", [None, [3], [{"outputs": [{"output_type": "stream", "text": 3}, 4, {"data": []}]}]])
def test_a_notebook_of_another_structure_makes_no_run(tmp_path, cells):
    with pytest.raises(bridge.UsageError, match="no run found"):
        read_one(write(tmp_path / "odd.ipynb", {"cells": cells}))


def test_a_history_that_is_printed_again_in_other_words_is_no_second_run(tmp_path):
    recap = printing(text("Epoch  Error", (f"{n:5} {loss(n):6.3f}" for n in TEN)))
    fit = printing(each(lambda n, value, other: f"Epoch {n}: loss {value} val_loss {other}"))
    assert list(map(history, runs_of(tmp_path, fit, recap))) == [{"loss": LOSS, "val_loss": VAL}]


def test_the_trainers_rows_do_not_take_their_steps_from_a_bar_in_another_stream(tmp_path):
    outputs = []
    for number, drawn in enumerate((25, 55, 79, 100), 1):
        bar = f"{drawn:3}%|███  | {drawn}/100 [00:02<00:06, 30.30it/s]"
        outputs += [printing(bar) | {"name": "stderr"}, printing(f"{ {'loss': loss(number), 'epoch': number / 2} }\n")]
    totals = {"train_runtime": 4.9412, "train_steps_per_second": 20.238, "train_loss": 2.5, "epoch": 2.0}
    (run,) = runs_of(tmp_path, [*outputs, printing(f"{totals}\n")])
    assert points(run, "loss") == [(25 * number, loss(number)) for number in (1, 2, 3, 4)]


def test_a_table_whose_names_cannot_be_told_apart_is_named_whatever_cell_follows(tmp_path):
    table = printing(text("Epoch Train Loss", (f"{n} {loss(n):.3f}" for n in TEN)))
    with pytest.raises(bridge.UsageError, match="3 words for 2 columns"):
        runs_of(tmp_path, table, printing("done\n"))
    (run,) = runs_of(tmp_path, table, rows(2))
    assert "3 words for 2 columns" in run.warnings[0]
