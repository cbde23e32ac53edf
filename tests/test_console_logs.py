"""One console log: its rows, its machine, its end."""

import json
import os
import random
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

import bridge
from bridge.formats.console.adapter import Console
from bridge.parsing import limits
from bridge.parsing.files import Folder
from tests.consoles import (
    CHILD_FAILED,
    LOGS,
    OUT_OF_MEMORY,
    STEPS,
    banner,
    bar,
    cancelled,
    loss,
    megatron_rows,
    megatron_start,
    text,
    titan_row,
    traceback,
    trainer_rows,
)
from tests.effort import FUZZ_ROUNDS, some
from tests.helpers import SECRET, age, call, history, points, read_one, write

CURVE = [(step, loss(step)) for step in STEPS]


def runs_of(folder, content, name="slurm-77.out"):
    write(folder / name, content)
    age(folder, 3 * 86400)
    return bridge.read(folder).runs


def run_of(folder, content, name="slurm-77.out"):
    (run,) = runs_of(folder, content, name)
    return run


def rows(steps=STEPS, scale=1.0):
    return [f"step {step} loss={loss(step, scale)}" for step in steps]


@pytest.mark.parametrize("name", LOGS)
def test_a_frameworks_log_gives_its_run(tmp_path, name):
    log = LOGS[name]
    run = run_of(tmp_path, log.text)
    assert points(run, log.key) == [(step, loss(step)) for step in log.steps]
    assert {key: run.metrics[key].steps.tolist() for key in log.others} == log.others
    assert {key: run.tags.get(key) for key in log.tags} == log.tags
    assert {key: run.params.get(key) for key in log.params} == log.params
    assert (run.status, run.warnings, run.tags.get("restarts")) == (log.status, [], None)


def points_in(path, **changes):
    facts = Console().read(replace(Folder(str(path.parent)).file(path.name), **changes))
    series = [one for job in (*facts.earlier, facts) for one in job.series]
    return {(one.key, *map(repr, point)) for one in series for point in zip(one.steps, one.values, strict=True)}


def broken_by_srun(log):
    """Each line of a rank is cut in two somewhere, and another task's line comes between."""
    chance, lines = random.Random(0), []
    for line in log.splitlines():
        at = chance.randrange(1, len(line) + 11)
        line = f"[default0]:{line}"
        lines += [f" 0: {line[:at]}", " 1: [default0]:waiting", f" 0: {line[at:]}"]
    return text(lines)


@pytest.mark.slow
@pytest.mark.parametrize("name", LOGS)
def test_a_log_that_is_cut_at_any_byte_gives_no_wrong_point(tmp_path, name):
    path = write(tmp_path / "slurm-1.out", LOGS[name].text)
    whole = points_in(path)
    for size in some(range(path.stat().st_size), 250):
        assert not points_in(path, size=size, modified=0.0) - whole, size


@pytest.mark.slow
@pytest.mark.parametrize("sequel", [cancelled(), f"[2026-03-01T11:00:00.123] {cancelled()[12:]}", "\0" * 99 + "done"])
@pytest.mark.parametrize("name", ["megatron", "torchtitan", "nanogpt", "home-made"])
def test_what_is_written_after_a_cut_number_does_not_make_it_whole(tmp_path, name, sequel):
    data = LOGS[name].text.encode()
    whole = points_in(write(tmp_path / "slurm-1.out", data))
    for size in some(range(len(data) - 400, len(data)), 80):
        assert not points_in(write(tmp_path / "slurm-1.out", data[:size] + text(sequel).encode())) - whole, size


@pytest.mark.parametrize("name", ["megatron", "maxtext", "nanogpt", "home-made"])
def test_lines_that_srun_broke_are_mended(tmp_path, name):
    whole, mended = run_of(tmp_path / "a", LOGS[name].text), run_of(tmp_path / "b", broken_by_srun(LOGS[name].text))
    assert (history(mended), mended.params) == (history(whole), whole.params)


@pytest.mark.slow
def test_a_live_log_that_srun_broke_gives_no_wrong_point(tmp_path):
    path = write(tmp_path / "slurm-1.out", broken_by_srun(text(rows(range(1, 30)))))
    whole = points_in(path)
    for size in range(path.stat().st_size):
        assert not points_in(path, size=size, modified=time.time()) - whole, size


@pytest.mark.parametrize(
    "prefix", [" 3: ", "[default3]:", "[rank0]:[rank0]:", "vm-07-14: ", "(pretraining, pid=4112) ", "12: [default1]:"]
)
@pytest.mark.parametrize("name", ["megatron", "maxtext", "keras quiet", "home-made"])
@pytest.mark.slow
def test_a_launchers_label_changes_nothing(tmp_path, name, prefix):
    lines = LOGS[name].text.replace("\r", "").splitlines()
    labelled, plain = run_of(tmp_path / "a", text(prefix + line for line in lines)), run_of(tmp_path / "b", text(lines))
    assert (history(labelled), labelled.params, labelled.tags) == (history(plain), plain.params, plain.tags)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_log_that_windows_saved(tmp_path, encoding):
    run = run_of(tmp_path, text("Größe", rows()).replace("\n", "\r\n").encode(encoding), "train.txt")
    assert history(run) == {"loss": CURVE}


@pytest.mark.parametrize("name", ["megatron", "torchtitan", "maxtext", "nemo 1", "fairseq plain"])
def test_a_log_that_was_copied_from_a_web_page(tmp_path, name):
    copied = LOGS[name].text.replace(" ", "\xa0").replace("\n", "  \n")
    mine, theirs = run_of(tmp_path / "a", copied), run_of(tmp_path / "b", LOGS[name].text)
    assert (history(mine), mine.params, mine.tags) == (history(theirs), theirs.params, theirs.tags)


def test_a_last_line_without_a_break_counts_if_it_ends_as_the_row_before_does(tmp_path):
    assert points(run_of(tmp_path / "whole", text(rows(STEPS[:4])).rstrip()), "loss") == CURVE[:4]
    run = run_of(tmp_path / "a", text(rows())[:-2])
    assert (points(run, "loss"), "has no line break" in run.notes[0]) == (CURVE[:-1], True)
    run = run_of(tmp_path / "b", text(megatron_rows(STEPS)).rstrip())
    assert (points(run, "lm loss"), run.notes) == (CURVE, [])


@pytest.mark.parametrize("between", [" ", "\t", " | "])
def test_so_does_the_last_row_of_a_printed_table(tmp_path, between):
    curve = [(epoch, round(1 / epoch, 4)) for epoch in range(1, 9)]
    table = "\n".join([f"epoch{between}loss", *(f"{epoch}{between}{value:.4f}" for epoch, value in curve)])
    run = run_of(tmp_path / "whole", table)
    assert (points(run, "loss"), run.notes) == (curve, [])
    run = run_of(tmp_path / "cut", table[:-2])
    assert (points(run, "loss"), "has no line break" in run.notes[0]) == (curve[:-1], True)


def table_under(header):
    return text(header, (f"{epoch} {1 / epoch:.4f} {2 / epoch:.4f}" for epoch in range(1, 9)))


def test_a_table_whose_names_cannot_be_told_apart_is_named_with_the_cure(tmp_path):
    cause, unclear = "5 words for 3 columns; put two spaces between its names", table_under("Epoch Train Loss Val Loss")
    with pytest.raises(bridge.UsageError, match=cause):
        run_of(tmp_path / "alone", unclear)
    run = run_of(tmp_path / "beside other rows", text(rows()) + unclear)
    assert (points(run, "loss"), cause in run.warnings[0]) == (CURVE, True)
    run = run_of(tmp_path / "cured", table_under("Epoch  Train Loss  Val Loss"))
    assert (list(run.metrics), run.warnings) == (["Train Loss", "Val Loss"], [])


def test_a_short_first_row_does_not_make_a_header_unclear(tmp_path):
    run = run_of(tmp_path, table_under("epoch loss val_loss\n0 1.5000"))
    assert (len(points(run, "val_loss")), run.warnings) == (8, [])


@pytest.mark.parametrize("labelled", [True, False])
def test_of_several_ranks_the_first_to_print_gives_the_curve(tmp_path, labelled):
    first, second = ([f"[rank{rank}]:" * labelled + row for row in rows(scale=1 + rank)] for rank in (0, 1))
    run = run_of(tmp_path, text(first[0], second[0], first[1:3], second[1:3], first[3:], second[3:]))
    assert (points(run, "loss"), len(run.notes)) == (CURVE, 1)


@pytest.mark.parametrize(
    ("row", "wanted"),
    [
        ("Step: {n} | Train Loss: {v} | Acc: 91.5%", {"Train Loss", "Train Acc"}),
        ("iter {n:>4} loss {v} grad_norm 1.5 tok/s 12,345", {"loss", "grad_norm", "tok/s"}),
        ("[12:00:0{n}] global_step={n}, step=9, train/loss=tensor({v}, device='cuda:0')", {"train/loss"}),
        ("INFO:root:{{'step': {n}, 'loss': {v}, 'lr': 0.001}}", {"loss", "lr"}),
        ("Epoch [{n}/5], Loss: {v}", {"Loss"}),
        ("Epoch: [0][{n}/50]\tTime 0.5 (0.6)\tLoss {v} (9.9999)", {"Time", "Loss"}),
        ("Epoch 0, Step {n}, avg loss so far is {v}", {"avg loss"}),
        ("Epoch {n}/5 - Val Loss: 3.5, Loss: {v}\n (val_loss=3.5)", {"Val Loss", "Loss"}),
        ("step {n} top1: {v}\nstep {n} top5: 9.5", {"top1", "top5"}),
        ("Episode {n}\treward: {v}\tepsilon = 0.10", {"reward", "epsilon"}),
        ("epoch {n} - loss: {v} - top-1 acc: 0.5 - 3.2s", {"loss", "top-1 acc"}),
    ],
)
def test_rows_of_no_known_framework(tmp_path, row, wanted):
    run = run_of(tmp_path, text(row.format(n=step, v=loss(step)) for step in STEPS), "train.log")
    assert (run.metrics.keys(), CURVE in history(run).values()) == (wanted, True)


def test_batches_are_counted_on_through_the_epochs(tmp_path):
    lines = [
        line
        for epoch in (1, 2)
        for line in (
            f"Epoch {epoch}/2",
            *(f"batch {batch}/30 loss: {loss(30 * epoch - 30 + batch)}" for batch in (10, 20, 30)),
            "Test: [0/5] loss: 9.5",
            f"train loss: 2.{epoch}",
            f"val loss: 3.{epoch} acc: 0.{epoch}",
        )
    ]
    assert history(run_of(tmp_path, text(lines))) == {
        "loss": [(step, loss(step)) for step in range(10, 70, 10)],
        "train loss": [(1, 2.1), (2, 2.2)],
        "val loss": [(1, 3.1), (2, 3.2)],
        "val acc": [(1, 0.1), (2, 0.2)],
    }


@pytest.mark.parametrize(
    "content",
    [
        text(banner(), "h1:1:1 [0] NCCL INFO Using network IB"),
        text(megatron_start(), traceback("ValueError: no data")),
        text(f"Step {n}: preheat the oven to {n}80.5 degrees" for n in STEPS),
        text(f"Step {n}/9 : RUN pip install torch==2.{n}" for n in STEPS),
        text(f"step {3 * n} done, cost {30 + n}.5s" for n in STEPS),
        text(f'127.0.0.1 - - [01/Jan/2026:10:00:0{n}] "GET /api?step={n}&loss=0.{n}3 HTTP/1.1" 200 512' for n in STEPS),
        text("Model: a, Dataset: b, From Epoch: 0", (f"Sample {n}, validation mIoU: 3{n}.2%" for n in STEPS)),
        text("At step 100 the loss: 0.53 is typical."),
    ],
)
def test_a_log_without_a_training_makes_no_run(tmp_path, content):
    with pytest.raises(bridge.UsageError, match="no run found"):
        runs_of(tmp_path, content)


def test_a_log_that_starts_over_holds_several_trainings(tmp_path):
    content = text(banner(gpus=1), rows(), banner(gpus=1), traceback("OSError"), banner(gpus=4), rows(scale=2))
    first, second = runs_of(tmp_path, content)
    assert (points(first, "loss"), points(second, "loss")[0]) == (CURVE, (1, loss(1, 2)))
    assert [run.hardware.gpu_count for run in (first, second)] == [1, 4]
    assert (first.name != second.name, second.status) == (True, "finished")


def test_a_banner_in_mid_training_or_after_it_is_no_restart(tmp_path):
    run = run_of(tmp_path, text(banner(), rows([1, 2]), banner(), rows([3, 4, 5]), banner()))
    assert (points(run, "loss"), run.hardware.gpu_count, run.tags.get("restarts")) == (CURVE, 2, None)


@pytest.mark.parametrize(
    ("last_words", "status", "reason"),
    [
        ([cancelled("TIME LIMIT")], "killed", "time_limit"),
        ([cancelled("JOB REQUEUE")], "killed", "preempted"),
        ([cancelled("SIGNAL Terminated").replace("TO", "to")], "killed", "cancelled"),
        ([cancelled("TASK FAILURE")], "failed", "exception"),
        (["error: *** JOB 7 ON node7 FAILED (non-zero exit code or other failure mode) ***"], "failed", "exception"),
        ([cancelled("NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS")], "killed", "node_failure"),
        (
            [cancelled(""), *traceback("torch.distributed.elastic.SignalException: got signal: 15")],
            "killed",
            "cancelled",
        ),
        ([*traceback("RuntimeError: worker is killed by signal"), cancelled()], "killed", "preempted"),
        (["slurmstepd: error: Detected 1 oom_kill event in StepId=7.0."], "failed", "out_of_memory"),
        (["srun: error: node7: task 0: Out Of Memory", cancelled("")], "failed", "out_of_memory"),
        ([*traceback(OUT_OF_MEMORY), *CHILD_FAILED, cancelled("TIME LIMIT")], "failed", "out_of_memory"),
        ([f"[rank3]: {line}" for line in traceback("KeyError: 'x'")] + CHILD_FAILED, "failed", "exception"),
        (CHILD_FAILED, "failed", "exception"),
        (traceback("KeyboardInterrupt"), "killed", "interrupted"),
        (["[exiting program after 230.5 minutes] datetime: 2026-03-01 13:50:00"], "killed", None),
        (["Exception ignored in: <function f>", *traceback("OSError: closed")], "killed", None),
        ([*traceback("OSError: caught"), *megatron_rows([6])], "killed", None),
        (["[after training is done] datetime: 2026", *CHILD_FAILED], "finished", None),
        (
            [cancelled(), *megatron_rows([6]), "[exiting program after receiving SIGTERM.] datetime: x"],
            "killed",
            "preempted",
        ),
    ],
)
def test_how_a_job_ended(tmp_path, last_words, status, reason):
    run = run_of(tmp_path, text(megatron_start(), megatron_rows(STEPS), last_words))
    assert (run.status, run.tags.get("exit.reason"), run.tags.get("restarts")) == (status, reason, None)
    assert "node7" not in run.tags.get("exit.message", "")


def test_the_message_is_the_ranks_error_and_not_the_launchers(tmp_path):
    chained = [*traceback("KeyError: 'x'"), "", "During handling of the above exception, another exception occurred:"]
    run = run_of(tmp_path, text(rows(), chained, traceback("ValueError: bad batch"), CHILD_FAILED))
    assert run.tags["exit.message"] == "ValueError: bad batch"


def test_a_log_without_a_closing_line_is_running_while_it_is_written(tmp_path):
    write(tmp_path / "train.log", text(rows()))
    assert read_one(tmp_path).status == "running"
    age(tmp_path)
    assert read_one(tmp_path).status == "finished"


def nccl(host, rank, ranks):
    return f"{host}:71:75 [0] NCCL INFO comm 0x55 rank {rank} nranks {ranks} cudaDev 0 nvmlDev 0 busId 1c0 - Init START"


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        (
            [f"GPU {gpu}: NVIDIA B200 (UUID: GPU-e0f89af6)" for gpu in range(4)],
            {"hardware.gpu.name": "NVIDIA B200", "hardware.gpu.count": 4},
        ),
        (
            ["name, memory.total [MiB]", "Tesla K80, 11441 MiB", "Tesla K80, 11441 MiB"],
            {"hardware.gpu.name": "Tesla K80", "hardware.gpu.count": 2, "hardware.gpu.memory_bytes": 11441 << 20},
        ),
        (
            [line.replace("Driver", "KMD").replace("CUDA", "CUDA UMD") for line in banner()],
            {"hardware.gpu.count": 2, "hardware.gpu.driver": "550.54.15", "software.cuda_of_driver": "12.4"},
        ),
        (banner() + banner(), {"hardware.gpu.count": 2}),
        (banner("NVIDIA GeForce ..."), {"hardware.gpu.name": None, "hardware.gpu.count": 2}),
        (
            [*(nccl(f"h{rank // 2}", rank, 4) for rank in range(4)), nccl("h0", 1, 2)],
            {"hardware.world_size": 4, "hardware.nodes": 2},
        ),
        ([nccl("h0", 0, 4)], {"hardware.world_size": 4, "hardware.nodes": None}),
        (
            [
                *banner(),
                "PyTorch version: 2.4.0+cu121",
                "CUDA used to build PyTorch: 12.1",
                "Python version: 3.11.7 (main, Dec 15 2023) [GCC 11.2.0] (64-bit runtime)",
            ],
            {"software.torch": "2.4.0+cu121", "software.cuda": "12.1", "software.python": "3.11.7"},
        ),
        (
            [
                "GPU models and configuration: ",
                "GPU 0: NVIDIA L4",
                "GPU 1: NVIDIA L4",
                "",
                "Nvidia driver version: 535.1",
            ],
            {"hardware.gpu.name": "NVIDIA L4", "hardware.gpu.count": 2, "hardware.gpu.driver": "535.1"},
        ),
    ],
)
def test_what_a_log_says_of_the_machines(tmp_path, lines, wanted):
    tags = run_of(tmp_path, text(lines, rows())).tags
    assert {key: tags.get(key) for key in wanted} == wanted
    assert "e0f89af6" not in str(tags)


@pytest.mark.parametrize("bars", ["", bar(0, 50) + bar(30, 50)], ids=["in another file", "long before"])
def test_the_trainers_rows_are_numbered_where_no_bar_has_their_steps(tmp_path, bars):
    run = run_of(tmp_path, bars + text(f"{{'loss': {loss(step)}, 'epoch': 0.{step}}}" for step in STEPS))
    assert (points(run, "loss"), "numbered the Trainer's rows" in run.notes[0]) == (CURVE, True)


def test_times_are_counted_back_from_the_files_date(tmp_path):
    ended = 1772359330 - 3600
    os.utime(write(tmp_path / "slurm-77.out", text(megatron_rows([10, 70, 130]))), (ended, ended))
    run = read_one(tmp_path)
    assert (run.times_estimated, run.dating.dated_steps) == (True, [(10, ended - 120), (70, ended - 60), (130, ended)])


def test_a_logs_secrets_reach_no_output_tracker_or_cache(tmp_path, capsys, to, database):
    echoed = [f"+ export MY_API_KEY={SECRET}-env", f"+ python train.py --hub_token {SECRET}-flag"]
    start = megatron_start(wandb_api_key=SECRET, note=f"{SECRET}-env", url=f"https://me:{SECRET}-url@host/x")
    error = traceback(f"PermissionError: {SECRET}-env, {SECRET}-flag and {SECRET} were refused")
    write(tmp_path / "slurm-1.out", text(echoed, start, megatron_rows(STEPS), error))
    shown = call(capsys, "inspect", tmp_path, "--json", "--explain")
    synced = call(capsys, "sync", tmp_path, *to, "--verbose")
    stored = [Path(database[10:]), *Path(os.environ["RUNBRIDGE_CACHE_DIR"]).iterdir()]
    assert (synced.status, "were refused" in shown.runs[0]["tags"]["exit.message"]) == (0, True)
    assert SECRET not in str((shown, synced)) + "".join(path.read_text(errors="replace") for path in stored)


def test_the_first_row_may_come_late_and_after_a_very_long_line(tmp_path):
    noise = text("loading shard of the data set" for _ in range(40_000))
    run = run_of(tmp_path, noise + "x" * (3 * limits.MIB) + trainer_rows(STEPS))
    assert run.metrics["loss"].steps.tolist() == list(STEPS)


@pytest.mark.slow
def test_a_damaged_log_raises_nothing(tmp_path):
    chance, logs = (
        random.Random(1),
        [log.text for log in LOGS.values()] + [text(titan_row(1), CHILD_FAILED, cancelled())],
    )
    for _ in range(FUZZ_ROUNDS):
        content = list(chance.choice(logs) + chance.choice(logs))
        for _ in range(chance.randrange(12)):
            at = chance.randrange(len(content))
            content[at : at + chance.randrange(9)] = chance.choice(
                ["", "0", "9" * 30, "\n", "-", ".", "/0", "٣", "nan"]
            )
        write(tmp_path / "slurm-1.out", "".join(content) + LOGS["nanogpt"].text)
        assert [run.error for run in bridge.read(tmp_path) if run.error] == []


def test_public_logs_give_their_answers(shared, tmp_path):
    """RUNBRIDGE_MIRRORS names a folder with a clone of each repository, as `<owner>+<name>/repo`."""
    mirrors = os.environ.get("RUNBRIDGE_MIRRORS") or pytest.skip("RUNBRIDGE_MIRRORS is not set")
    for name, truth in json.loads((shared / "cases/public-logs.json").read_text()).items():
        clone = Path(mirrors, truth["repository"].replace("/", "+"), "repo")
        content = subprocess.check_output(["git", "--git-dir", clone, "cat-file", "blob", truth["blob"]])
        if not truth["loss_points"]:
            with pytest.raises(bridge.UsageError, match="shows no training"):
                runs_of(tmp_path / name, content, Path(truth["path"]).name)
            continue
        runs = runs_of(tmp_path / name, content, Path(truth["path"]).name)
        curves = [points(run, truth["loss_key"]) for run in runs]
        sizes = [one["points"] for one in truth.get("segments", [{"points": truth["loss_points"]}]) if one["points"]]
        main = curves[-1 if name == "openpi" else 0]
        spots = [
            [spot[0] if spot[0] is None else step, value]
            for spot, (step, value) in zip(truth["spots"], (main[0], main[-1]), strict=True)
        ]
        assert (list(map(len, curves)), spots) == (sizes, truth["spots"]), name


def test_a_text_file_of_any_name_whose_rows_come_late(tmp_path):
    start = megatron_start(**{f"argument_{number}": number for number in range(1000)})
    assert points(run_of(tmp_path, text(start, megatron_rows(STEPS)), "gpt.txt"), "lm loss") == CURVE


SCRIPT = [f"setting_{number} = choose({number})" for number in range(3000)]


@pytest.mark.slow
def test_a_text_file_that_begins_with_its_script(tmp_path):
    rows = [f"step:{step}/500 train_loss:{value}" for step, value in CURVE]
    assert points(run_of(tmp_path, text(SCRIPT, rows), "5f3a.txt"), "train_loss") == CURVE


@pytest.mark.parametrize("name", ["5f3a.txt", "train.log"])
def test_a_log_that_prints_only_its_validation_loss(tmp_path, name):
    write(tmp_path / name, text(SCRIPT, [f"step:{step}/500 val_loss:{value}" for step, value in CURVE]))
    run = read_one(tmp_path)
    assert points(run, "val_loss") == CURVE


def test_torchtitan_may_print_its_config(tmp_path):
    config = json.dumps({"parallelism": {"tensor_parallel_degree": 2}}, indent=2)
    lines = (f"[rank0]:{line}" for line in f"[titan] - INFO - Running with configs: {config}".splitlines())
    run = run_of(tmp_path, text(lines, map(titan_row, STEPS)))
    assert (run.params, run.tags["sharding.tensor_parallel"]) == ({"parallelism.tensor_parallel_degree": 2}, 2)


def test_megatrons_named_sets_its_weight_shards_and_the_bridges_memory(tmp_path):
    start = [line.replace("size: 2", "size: 1") for line in megatron_start(gtp_weight_remat_size=4)]
    counted = " > number of parameters on (tensor, gtp_weight_remat, pipeline) model parallel rank (0, 0, 0): 250"
    validated = " validation-wiki loss at iteration 5 | lm loss value: 5.000000E+00 | "
    memory = "[Rank 0] (after 5 iterations) memory (GB) | mem-allocated-gigabytes: 2 | mem-max-reserved-gigabytes: 41.2"
    run = run_of(tmp_path, text(start, counted, megatron_rows(STEPS), validated, memory))
    assert points(run, "lm loss validation-wiki") == [(5, 5)]
    assert (run.tags.get("parameters.total"), run.tags["performance.peak_memory_bytes"]) == (None, 41_200_000_000)


def test_torchtitan_may_give_its_sizes_in_tokens(tmp_path):
    sizes = "Trainer is initialized with 16384 tokens per DP rank, maximum context length 2048, total steps 5"
    run = run_of(tmp_path, text(sizes, map(titan_row, STEPS)))
    assert run.params == {"tokens_per_dp_rank": 16384, "maximum_context_length": 2048, "total_steps": 5}
