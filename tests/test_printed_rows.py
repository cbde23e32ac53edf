"""Rows of no framework are found by their shape, and settings by their looks. What is left out is named."""

import random

import pytest

import bridge
from benchmarks.make_log import no_two_alike
from bridge.parsing import limits, resuming
from tests.consoles import LOGS, bar, loss, megatron_rows, text
from tests.effort import FUZZ_ROUNDS
from tests.helpers import age, history, points, read_one, write
from tests.printing import LOSS, SHAPES, TEN, VAL, each

ROWS = each(lambda n, value, _: f"epoch {n} loss={value}")


def read(folder, content, name="job.out", **options):
    write(folder / name, content)
    age(folder, 3 * 86400)
    return bridge.read(folder, **options)


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_gives_its_curves(tmp_path, name):
    content, wanted = SHAPES[name]
    (run,) = read(tmp_path, content)
    assert (history(run), run.warnings) == (wanted, [])


@pytest.mark.parametrize("name", [name for name in SHAPES if name not in ("one epoch", "a garbled bar")])
def test_a_frameworks_training_after_it_changes_nothing(tmp_path, name):
    content, wanted = SHAPES[name]
    first, second = read(tmp_path, content + LOGS["megatron"].text)
    assert (history(first), second.formats) == (wanted, ["megatron"])


def test_trainings_that_print_other_keys_stay_apart(tmp_path):
    runs = read(tmp_path, ROWS + each(lambda n, _, value: f"Epoch {n}: Train MSE {value}"))
    assert list(map(history, runs)) == [{"loss": LOSS}, {"Train MSE": VAL}]


def test_an_evaluation_before_the_first_row_goes_with_its_training(tmp_path):
    def training(scale):
        return text(
            f"step 0 val loss {scale}.5", (f"step {n} loss {loss(n, scale)}" for n in TEN), "step 10 val loss 0.5"
        )

    runs = read(tmp_path, training(1) + training(2))
    assert [points(run, "val loss") for run in runs] == [[(0, 1.5), (10, 0.5)], [(0, 2.5), (10, 0.5)]]


def test_a_trial_on_each_row_becomes_a_param(tmp_path):
    rows = (f"Trial:{trial} | Epoch:{n} | loss:{loss(n, 1 + trial)}" for trial in (0, 1) for n in TEN)
    runs = read(tmp_path, text("Namespace(lr=0.1, epochs=10)", rows))
    assert [run.params for run in runs] == [{"Trial": trial, "epochs": 10, "lr": 0.1} for trial in (0, 1)]


def test_each_fold_of_a_booster_is_a_run(tmp_path):
    folds = (
        [*(f"[{n}00]\ttraining's auc: 0.9{n}{fold}\tvalid_1's auc: 0.8{n}{fold}" for n in (1, 2, 3)), *end]
        for fold in (1, 2, 3)
        for end in [("Early stopping, best iteration is:", "[9]\ttraining's auc: 0.5\tvalid_1's auc: 0.5")]
    )
    assert [run.metrics["valid_1's auc"].steps.tolist() for run in read(tmp_path, text(*folds))] == [
        [100, 200, 300]
    ] * 3


def test_rows_far_apart_are_read_from_the_first_on(tmp_path):
    noise = text("loading a shard" for _ in range(resuming.BLOCK_BYTES // 15))
    (run,) = read(tmp_path, noise.join(f"[{n}] tr-nll:{loss(n)}\n" for n in TEN[:4]))
    assert history(run) == {"tr-nll": LOSS[:4]}


def test_rows_far_from_both_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CONSOLE_LOOK_BYTES", limits.MIB)
    noise = text("loading a shard" for _ in range(150_000))
    assert [history(run) for run in read(tmp_path, noise + ROWS + noise)] == [{"loss": LOSS}]


def test_after_many_logs_without_a_training_the_next_is_still_opened(tmp_path):
    for number in range(210):
        write(tmp_path / f"slurm-{1000 + number}.out", "tokenizing\n")
    assert [history(run) for run in read(tmp_path, ROWS, "slurm-1300.out")] == [{"loss": LOSS}]


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        (
            ["Namespace(lr=0.001, device=device(type='cuda'), f=<function f at 0x7f>)"],
            {"lr": 0.001, "device.type": "cuda", "f": "<function>"},
        ),
        (
            ["INFO 2026-03-01 10:00:00 train.py:51 {'batch_size': 8,", " 'model': {'depth': 3}}"],
            {"batch_size": 8, "model.depth": 3},
        ),
        (
            ["model = dict(", "    type='Net',", "    depth=50)", "optimizer = dict(lr=0.02)", "seed = 1"],
            {"model.type": "Net", "model.depth": 50, "optimizer.lr": 0.02, "seed": 1},
        ),
        (
            ["Config:", "  optimizer:", "    lr: 0.1", "    name: adam", "  epochs: 3"],
            {"optimizer.lr": 0.1, "optimizer.name": "adam", "epochs": 3},
        ),
        (
            ["2026-03-01 10:00:00,123 - INFO - lr=0.1, batch_size=32, net=vgg"],
            {"lr": 0.1, "batch_size": 32, "net": "vgg"},
        ),
        (
            [
                "Net(",
                "  (norm): BatchNorm2d(64, eps=1e-05, momentum=0.1)",
                "  (lstm): LSTM(8, dropout=0.2, bias=True)",
                ")",
            ],
            {},
        ),
        (["Train samples: 100", "Test samples: 20", "Classes: 3"], {}),
    ],
)
def test_settings_that_a_log_prints(tmp_path, lines, wanted):
    (run,) = read(tmp_path, text(lines) + ROWS)
    assert run.params == wanted


def test_printed_settings_yield_to_a_file_of_settings(tmp_path):
    write(tmp_path / "config.yaml", "learning_rate: 0.1\nepochs: 10\n")
    (run,) = read(tmp_path, text("Namespace(lr=0.1, epochs=10)") + ROWS)
    assert run.params == {"learning_rate": 0.1, "epochs": 10}


SIMULATION = text("   Step    Temp    E_pair", (f"{100 * n:7} {loss(n)} {-loss(n, 2)}" for n in TEN))


def test_what_looks_like_a_history_is_named_and_the_advice_works(tmp_path):
    with pytest.raises(bridge.UsageError, match=r"job.out: 10 lines like line 2 have a rising counter.*--include"):
        read(tmp_path, SIMULATION)
    (run,) = bridge.read(tmp_path, include="job.out")
    assert points(run, "Temp") == [(100 * n, loss(n)) for n in TEN]


def test_rows_beside_a_frameworks_are_named(tmp_path):
    (run,) = read(tmp_path, each(lambda n, value, _: [*megatron_rows([n]), f"probe step {n} accuracy {value}"]))
    assert "left out 10 lines like line 2, which look like a history" in run.warnings[0]


def test_a_step_past_the_limit_is_named(tmp_path):
    (run,) = read(tmp_path, ROWS + f"epoch {'9' * 17} loss=0.2\n")
    assert (history(run), "past the limit" in run.warnings[0]) == ({"loss": LOSS}, True)


def test_a_key_that_is_not_utf_8_is_named(tmp_path):
    (run,) = read(tmp_path, each(lambda n, a, b: f"Epoch {n}: loss={a} précision={b}").encode("cp1252"))
    assert (history(run), "not saved as UTF-8" in run.warnings[0]) == ({"loss": LOSS}, True)


@pytest.mark.parametrize(
    ("closing", "wanted"), [((200.0, 10.0), [500, 1000, 1500, 2000]), ((1e6, 0.002), [1, 2, 3, 4])]
)
def test_the_trainers_steps_follow_from_its_totals_where_those_are_exact_enough(tmp_path, closing, wanted):
    rows = (f"{{'loss': {loss(n)}, 'epoch': {n / 4}}}" for n in range(1, 5))
    totals = "{{'train_runtime': {}, 'train_steps_per_second': {}, 'epoch': 1.0}}".format(*closing)
    assert read(tmp_path, text(rows, totals))[0].metrics["loss"].steps.tolist() == wanted


@pytest.mark.slow
def test_damaged_rows_raise_nothing(tmp_path):
    chance, logs = random.Random(2), [content for content, _ in SHAPES.values()]
    pieces = [
        "",
        "0",
        "9" * 400,
        "\n",
        "-",
        ".",
        ",",
        "/0",
        "٣",
        "nan",
        "1e999",
        "K",
        "[",
        "|",
        " epoch ",
        "\x1e",
        "%|",
    ]
    for _ in range(10 * FUZZ_ROUNDS):
        content = list(chance.choice(logs) + chance.choice(logs))
        for _ in range(chance.randrange(20)):
            at = chance.randrange(len(content))
            content[at : at + chance.randrange(9)] = chance.choice(pieces)
        assert [run.error for run in read(tmp_path, "".join(content) + LOGS["nanogpt"].text) if run.error] == []


def test_the_trainers_buffered_rows_after_another_training_are_a_run(tmp_path):
    rows = text(f"{{'loss': {loss(n, 2)}, 'epoch': 0.{n}}}" for n in TEN[:5])
    runs = read(tmp_path, ROWS + bar(0, 50) + bar(30, 50) + rows)
    assert [points(run, "loss") for run in runs] == [LOSS, VAL[:5]]


def test_generated_text_between_the_rows_gives_no_point(tmp_path):
    (run,) = read(tmp_path, "".join(map(no_two_alike, range(1, 400))))
    assert {key: len(series) for key, series in run.metrics.items()} == {"loss": 399}


@pytest.mark.parametrize(("name", "key"), [("val_log.txt", "val acc"), ("fid.txt", "FID")])
def test_evaluations_in_a_second_log_join_the_training(tmp_path, name, key):
    write(tmp_path / "train_log.txt", each(lambda n, value, _: f"Epoch {n}: loss {value}"))
    write(tmp_path / name, each(lambda n, _, value: f"Epoch {n}: {key} {value}"))
    age(tmp_path)
    assert history(read_one(tmp_path)) == {"loss": LOSS, key: VAL}


def test_episodes_that_are_played_with_each_checkpoint_are_no_trainings(tmp_path):
    rng = random.Random(0)
    rows = (f"[Episode {n}] reward={rng.uniform(0, 200):.2f}" for _ in range(6) for n in range(1, 301))
    age(write(tmp_path / "play.log", text(rows)).parent)
    with pytest.raises(bridge.UsageError, match="took 6 rounds of rows for evaluations"):
        bridge.read(tmp_path)
    assert len(bridge.read(tmp_path, include=["play.log"])) == 6


def test_many_short_trainings_with_keys_of_their_own_are_no_evaluations(tmp_path):
    rng = random.Random(0)
    rows = (f"(epoch: {n}) G_GAN: {rng.random():.3f} D_real+fake: {rng.random():.3f}" for _ in range(6) for n in TEN)
    assert [list(run.metrics) for run in read(tmp_path, text(rows))] == [["G_GAN", "D_real+fake"]] * 6


@pytest.mark.parametrize("cut", [0, 1], ids=["stopped after a summary", "killed before one"])
@pytest.mark.parametrize(("epochs", "runs"), [((1, 2), [[1, 20], [1, 10]]), ((2, 3, 4, 5), [[1, 25]])], ids=str)
def test_batches_belong_to_the_job_whose_summary_follows_them(tmp_path, epochs, runs, cut):
    def job(epochs, scale):
        for epoch in epochs:
            yield from (f"batch {n}/5 loss {loss(5 * epoch + n, scale)}" for n in range(1, 6))
            yield f"Epoch {epoch}/9 train_loss {loss(epoch, scale)}"

    found = read(tmp_path, text(list(job((1, 2, 3, 4), 1))[: 24 - cut], job(epochs, 1.01)))
    assert [[step for step, _ in points(run, "loss")] for run in found] == [list(range(a, b + 1)) for a, b in runs]
