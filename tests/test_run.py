"""`runbridge run` as a process: the command behaves as without it, and arrives however it ends."""

import contextlib
import fcntl
import os
import pty
import resource
import signal
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import psutil
import pytest

from tests.helpers import SECRET, command, mlflow_points, mlflow_runs, points, read_one, spawn, write

pytestmark = pytest.mark.slow

LOSSES = [(step, round(1 / step, 4)) for step in range(1, 7)]
ENDING = """
import os, signal
ending = os.environ.get("ENDING", "success")
if ending == "exception":
    raise ValueError("no such layer")
if ending != "success":
    os.kill(os.getpid(), getattr(signal, ending))
"""
PRINT = "for step in range(1, 7):\n    print(f'step {step} loss {1 / step:.4f}')\n"
KERAS = """
for epoch in range(1, 7):
    print(f"Epoch {epoch}/6")
    for batch in (1, 2):
        bar = f"{batch}/2 [{'=' * 15 * batch:.<30}] - 0s 1ms/step - loss: {(3 - batch) / epoch:.4f}"
        print("\\b" * 50 + "\\r" + bar, end="")
    print()
"""
SHELL = "".join(f"echo 'step {step} loss {loss}'\n" for step, loss in LOSSES)
SHELL += 'case $ENDING in exception) exit 1;; SIG*) kill -s "${ENDING#SIG}" $$;; esac\n'
ENDS = {
    "success": (0, "FINISHED", "finished", None),
    "exception": (1, "FAILED", "failed", "exception"),
    "SIGTERM": (-signal.SIGTERM, "KILLED", "killed", "interrupted"),
    "SIGKILL": (-signal.SIGKILL, "KILLED", "killed", "interrupted"),
}


def python(code):
    return [sys.executable, "-c", code]


def wrapped(words, *options, folder="out"):
    return command("run", "--folder", folder, *(options or ["--no-sync"]), "--", *words)


def run(words, *options, folder="out", **more):
    return subprocess.run(wrapped(words, *options, folder=folder), capture_output=True, text=True, **more)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


@contextlib.contextmanager
def under_way(code, *options, **more):
    """Once the command has printed `ready`."""
    words = wrapped(python(code), *options)
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, start_new_session=True, **more) as process:
        try:
            assert "ready\n" in iter(process.stdout.readline, "")
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("ending", ENDS)
def test_a_script_arrives_whole_on_both_trackers_however_it_ends(ending, database, standin, monkeypatch):
    monkeypatch.setenv("ENDING", ending)
    write(Path("train.sh"), SHELL).chmod(0o755)  # it has no `#!`
    scripts = {"print": python(PRINT + ENDING), "keras": python(KERAS + ENDING), "shell": ["./train.sh"]}
    status, on_mlflow, on_wandb, reason = ENDS[ending]
    to = ["--to", "mlflow", "--to", "wandb", "--tracking-uri", database]
    for name, words in scripts.items():
        is_synced_at_once = name == list(scripts)[list(ENDS).index(ending) % len(scripts)]
        assert run(words, *to * is_synced_at_once, folder=f"runs/{name}").returncode == status
    assert (
        sorted(one["action"] for one in spawn("sync", "runs", *to, "--json").runs)
        == ["created"] * 4 + ["unchanged"] * 2
    )

    runs = mlflow_runs(database)
    assert runs.keys() == scripts.keys() == {one["displayName"] for one in standin.runs()}
    for one in runs.values():
        assert (one.info.status, one.data.tags.get("exit.reason")) == (on_mlflow, reason)
        assert mlflow_points(database, one.info.run_id, "loss") == LOSSES
    for one in standin.runs():
        losses = [value for row in one["history"] for key, value in row.items() if key.endswith("loss")]
        assert (one["config"]["runbridge.status"], losses) == (on_wandb, [loss for _, loss in LOSSES])


def test_it_syncs_while_the_command_runs_and_the_same_run_gets_its_later_files(database):
    table = "step,loss,acc\\n" + "".join(f"{step},{1 / step},{step / 10}\\n" for step in range(1, 7))
    code = f"{PRINT}print('ready'); input(); open('out/metrics.csv', 'w').write('{table}')"
    with under_way(code, "--tracking-uri", database, "--interval", "0.2s", "--quiet", stdin=subprocess.PIPE) as process:

        def seen():
            with contextlib.suppress(AttributeError):  # no experiment yet
                return [one for one in mlflow_runs(database).values() if "loss" in one.data.metrics]

        (live,) = until(seen)
        process.communicate("\n")
    (ended,) = mlflow_runs(database).values()
    assert (live.info.status, ended.info.status, ended.info.run_id) == ("RUNNING", "FINISHED", live.info.run_id)
    assert len(mlflow_points(database, live.info.run_id, "acc")) == 6
    assert spawn("verify", "out", "--to", "mlflow", "--tracking-uri", database).status == 0


def test_what_is_recorded(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", SECRET)
    write(Path("train.py"), "")
    for words in ("init -qb trunk", "add train.py", "-c user.name=a -c user.email=a@example.org commit -qm first"):
        subprocess.run(["git", *words.split()], check=True)
    busy = "import time\nmemory = bytearray(b'x') * 200_000_000\nwhile time.process_time() < 2: pass"
    code = (
        f"import subprocess, time\n{PRINT}time.sleep(0.5)\nprint('step 7 loss 0.1')\nsubprocess.run({python(busy)})\n"
    )
    write(Path("train.py"), f"{code}import os\nraise OSError('refused ' + os.environ['WANDB_API_KEY'])")
    done = run([sys.executable, "train.py", "--lr", "0.01", "--amp"], "--no-sync", "--name", "mine", "--tag", "a=b")

    found = read_one("out")
    assert (found.name, found.params, found.tags["a"]) == ("mine", {"lr": 0.01, "amp": True}, "b")
    assert found.tags["command"].endswith(" train.py --lr 0.01 --amp")
    assert (len(found.tags["git.commit"]), found.tags["git.branch"], found.tags["git.dirty"]) == (40, "trunk", "true")
    assert found.tags["hardware.cpu.count"] == len(os.sched_getaffinity(0))
    *_, before, last = found.metrics["loss"].times
    assert found.started < before < last - 0.3 < found.ended
    assert found.metrics["system/command_processes"].values.max() == 2
    assert found.metrics["system/command_memory_megabytes"].values.max() > 1
    assert found.tags["exit.message"] == "OSError: refused [redacted]"
    assert SECRET in done.stderr
    assert not any(SECRET in file.read_text() for file in Path("out").iterdir())


class TestAsWithoutIt:
    def on_a_terminal(self, words, keys=b"", resized=False):
        """What the terminal shows, and the exit status. The keys are typed once `ready` has appeared."""
        screen, end = pty.openpty()
        fcntl.ioctl(end, termios.TIOCSWINSZ, struct.pack("4H", 40, 97, 0, 0))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), end)
        process = subprocess.Popen(
            words, **streams, start_new_session=True, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        )
        os.close(end)
        shown, has_typed = b"", False
        with open(screen, "r+b", buffering=0) as stream, contextlib.suppress(OSError):  # a terminal ends with one
            while chunk := stream.read(4096):
                shown += chunk
                if shown.endswith(b"ready\r\n") and not has_typed:
                    has_typed = True
                    stream.write(keys)
                    if resized:
                        fcntl.ioctl(screen, termios.TIOCSWINSZ, struct.pack("4H", 40, 61, 0, 0))
        return shown, process.wait()

    def same(self, code, **more):
        alone = self.on_a_terminal(python(code), **more)
        assert self.on_a_terminal(wrapped(python(code)), **more) == alone
        return alone

    def test_a_terminal_gets_the_same_bytes(self):
        code = """
import os, random, sys
print([os.isatty(stream) for stream in range(3)], os.get_terminal_size(2))
for share in range(100):
    print(f"\\r\\x1b[32m{share}%|{'█' * share}|\\x1b[0m", end="\\r\\n"[share % 3:], file=sys.stderr, flush=True)
    os.write(1, random.Random(share).randbytes(5000))
print("\\nready")
print(input(), open("/dev/tty").readline(), end="")
sys.exit(7)"""
        shown, status = self.same(code, keys=b"typed\nsecond\n")
        assert (status, shown[:18], len(shown) > 500_000) == (7, b"[True, True, True]", True)

    def test_ctrl_c_arrives_once(self):
        code = """
import os, signal, time
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupt"))
print("ready")
time.sleep(1)"""
        assert self.same(code, keys=b"\x03")[0].count(b"interrupt") == 1
        assert read_one("out").tags["exit.message"] == "SIGINT"

    def test_a_new_size_arrives(self):
        code = (
            "import os\nprint('ready')\nwhile os.get_terminal_size().columns == 97: pass\nprint(os.get_terminal_size())"
        )
        assert b"columns=61" in self.same(code, resized=True)[0]

    def test_a_program_sets_the_keyboard_up_through_its_output(self):
        code = "import os, tty\ntty.setcbreak(1)\nprint('ready')\nprint(os.read(0, 1))"
        assert self.same(code, keys=b"q") == (b"ready\r\nb'q'\r\n", 0)

    def test_streams_files_and_variables(self):
        reading, writing = os.pipe()
        code = (
            f"import os, sys\nprint(input(), sorted(os.environ), sys.path, file=sys.stderr)\nos.write({writing}, b'x')"
        )
        alone = subprocess.run(python(code), input="in", capture_output=True, text=True, pass_fds=[writing])
        done = run(python(code), input="in", pass_fds=[writing])
        own = done.stderr.replace("'RUNBRIDGE_CONSOLE', ", "").replace("'PYTHONPATH', ", "")
        assert (own, done.stdout, os.read(reading, 9)) == (alone.stderr.replace("'PYTHONPATH', ", ""), "", b"xx")

    def test_the_users_own_sitecustomize_runs_too(self, monkeypatch):
        write(Path("site/sitecustomize.py"), "mark = 'mine'")
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, ["site", os.environ.get("PYTHONPATH")])))
        assert run(python("import sitecustomize; print(sitecustomize.mark)")).stdout == "mine\n"

    @pytest.mark.parametrize("send", [os.kill, os.killpg])
    @pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
    def test_a_signal_arrives_once(self, send, number):
        code = f"import signal, time\nsignal.signal({number}, lambda *_: print('got'))\nprint('ready')\ntime.sleep(1.5)"
        with under_way(code) as process:
            send(process.pid, number)
            assert (process.stdout.read(), process.wait()) == ("got\n", 0)
        assert read_one("out").status == ("killed" if number == signal.SIGTERM else "finished")

    def test_a_signals_handler_may_print_while_a_line_is_being_sent(self, monkeypatch):
        monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
        code = """
import fcntl, os, signal
os.dup2((pipe := os.pipe())[1], 1)
fcntl.fcntl(pipe[0], fcntl.F_SETOWN, os.getpid())
fcntl.fcntl(pipe[0], fcntl.F_SETSIG, signal.SIGUSR1)
signal.signal(signal.SIGUSR1, lambda *_: (fcntl.fcntl(pipe[0], fcntl.F_SETFL, 0), print("got")))
fcntl.fcntl(pipe[0], fcntl.F_SETFL, os.O_ASYNC)  # so the write itself raises the signal
print("a line")
os.write(2, os.read(pipe[0], 99))"""
        done = run(python(code))
        assert (done.returncode, done.stderr) == (0, "a line\ngot\n")

    def test_an_ignored_signal_stays_ignored(self):
        code = "import signal; print(signal.getsignal(signal.SIGHUP).name)"
        assert run(python(code), preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)).stdout == "SIG_IGN\n"

    def test_a_sigkill_of_runbridge_ends_the_command_and_is_recorded(self):
        with under_way(f"{PRINT}import time; print('ready'); time.sleep(300)") as process:
            others = psutil.Process(process.pid).children()
            process.kill()
            until(lambda: not any(one.is_running() and one.status() != "zombie" for one in others))
        found = read_one("out")
        assert (found.status, found.tags["exit.message"], points(found, "loss")) == ("killed", "SIGKILL", LOSSES)

    def test_a_reader_that_has_had_enough_closes_the_pipe(self):
        with subprocess.Popen(wrapped(["yes"]), stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            process.stdout.close()
            assert process.wait() == -signal.SIGPIPE

    def test_what_it_leaves_running_is_not_waited_for_and_goes_on_printing(self):
        words = wrapped(["sh", "-c", "(while [ ! -e go ]; do sleep 0.1; done; echo late) &"])
        with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
            assert process.wait() == 0
            Path("go").touch()
            assert process.stdout.read() == b"late\n"

    def test_a_command_that_cannot_start(self):
        write(Path("data.txt"), "")
        assert [run([name]).returncode for name in ("no-such-program", "./data.txt")] == [127, 126]
        assert list(Path("out").iterdir()) == []


class TestNothingStopsTheCommand:
    def test_a_dead_tracker(self, monkeypatch):
        monkeypatch.setenv("RUNBRIDGE_RETRY_SECONDS", "0")
        done = run(python(f"{PRINT}exit(3)"), "--tracking-uri", "http://127.0.0.1:9")
        assert (done.returncode, len(done.stdout.splitlines())) == (3, 6)
        assert "the sync failed; `runbridge sync " in done.stderr

    def test_a_full_disk(self):
        code = "for step in range(1, 3001):\n    print(f'step {step} loss {1 / step:.6f}')"
        done = run(python(code), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)))
        assert (done.returncode, len(done.stdout.splitlines())) == (0, 3000)
        found = read_one("out")
        assert all(loss == round(1 / step, 6) for step, loss in points(found, "loss"))
        assert (found.status, "the disk did not take it" in found.warnings[0]) == ("finished", True)

    def test_a_folder_that_cannot_be_made(self):
        write(Path("out"), "")
        done = run(python(PRINT))
        assert (done.returncode, len(done.stdout.splitlines()), "is not recorded" in done.stderr) == (0, 6, True)

    def test_a_command_that_empties_the_folder(self):
        assert run(python(f"import shutil; shutil.rmtree('out')\n{PRINT}")).returncode == 0
        assert points(read_one("out"), "loss") == LOSSES


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "give --folder DIR"),
        (["--folder", "s3://a/b"], "a local folder"),
        (["--folder=a", "--to=x"], "unknown tracker"),
    ],
)
def test_wrong_usage_starts_nothing(options, cause):
    done = spawn("run", *options, "--", "touch", "ran")
    assert (done.status, cause in done.err, Path("ran").exists()) == (2, True, False)


def test_a_folder_that_an_option_names_is_part_of_the_run(database):
    code = "import os; os.mkdir('res'); open('res/log.csv', 'w').write('step,loss\\n1,0.9\\n2,0.5\\n3,0.4\\n'); exit(4)"
    assert run([*python(code), "--output_dir", "res"], "--tracking-uri", database).returncode == 4
    (synced,) = mlflow_runs(database).values()
    assert (synced.info.status, synced.data.metrics["loss"]) == ("FAILED", 0.4)
    for path in (".", "out", "res"):
        (result,) = spawn("sync", path, "--to", "mlflow", "--tracking-uri", database, "--json").runs
        assert result["run_id"] == synced.info.run_id


def test_a_loop_with_a_recorder_is_one_run_with_its_console():
    code = f"import bridge\nrecorder = bridge.record('res', None)\nrecorder.log({{'loss': 0.5}}, 1)\n{ENDING}"
    run(python(code), "--no-sync", "--drop", "system/*", env=os.environ | {"ENDING": "SIGKILL"})
    for path in (".", "out", "res"):
        found = read_one(path)
        assert (found.status, found.tags["exit.message"], list(found.metrics)) == ("killed", "SIGKILL", ["loss"])


def test_each_task_of_srun_runs_it_and_a_requeue_continues_the_run():
    code = """
import os, time
first, rank = int(os.environ["SLURM_RESTART_COUNT"]) * 4 + 1, os.environ["SLURM_PROCID"]
for step in range(first, first + 6):
    print(f"step {step} loss {1 / step + int(rank):.4f}")
exit(first == 1 and rank == "1")"""
    for restarts in "01":
        job = {"SLURM_JOB_ID": "77", "SLURM_STEP_NUM_TASKS": "2", "SLURM_RESTART_COUNT": restarts}
        tasks = [
            subprocess.Popen(wrapped(python(code)), env=os.environ | job | {"SLURM_PROCID": rank}) for rank in "10"
        ]
        assert [task.wait() for task in tasks] == [restarts == "0", 0]
        found = read_one("out")
        assert (found.status, found.tags["slurm.job_id"]) == (["failed", "finished"][int(restarts)], "77")
    assert points(found, "loss") == [(step, round(1 / step, 4)) for step in range(1, 11)]
