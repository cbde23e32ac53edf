"""Many runs, remote storage and many machines."""

import gc
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
import uuid

import fsspec
import pytest

import bridge
from bridge.commands.options import Options
from bridge.syncing.engine import watch
from bridge.testing import MemorySink
from bridge.testing.training import Training
from tests import services
from tests.helpers import (
    FIXTURES,
    PROJECT,
    age,
    call,
    command,
    copy_fixture,
    history,
    mlflow_points,
    mlflow_runs,
    read_one,
    spawn,
    write,
)
from tests.saving import SAVED

CASES = ["hf-finished", "lightning", "orbax-mesh", "safetensors-sharded", "torch-dcp", "fiddle"]


def upload(system, top):
    for path in (path for case in CASES for path in (FIXTURES / case).rglob("*") if path.is_file()):
        system.pipe(f"{top}/{path.relative_to(FIXTURES)}", path.read_bytes())


def assert_reads_like_a_disk(url, database):
    remote, local = bridge.read(url), bridge.read([FIXTURES / case for case in CASES])
    assert [(run.name, history(run), run.params, run.warnings) for run in remote] == [
        (run.name, history(run), run.params, []) for run in local
    ]
    assert remote[-1].tags == local[-1].tags
    for action in ("created", "unchanged"):
        assert {result.action for result in bridge.sync(url, tracking_uri=database)} == {action}
    assert bridge.verify(url, tracking_uri=database).ok
    assert read_one(f"{url}/hf-finished/checkpoint-20").path == f"{url}/hf-finished"


def test_the_memory_file_system(database):
    top = f"memory://{uuid.uuid4().hex}/lab"
    upload(fsspec.filesystem("memory"), top)
    assert_reads_like_a_disk(top, database)


def test_s3(s3, database):
    system, log = s3
    upload(system, "bucket/lab")
    assert_reads_like_a_disk("s3://bucket/lab", database)
    log.write_text("")
    assert spawn("sync", "s3://bucket/lab", "--to", "mlflow", "--tracking-uri", database, "--quiet") == (0, "", "")
    requests = log.read_text().splitlines()
    assert 0 < len(requests) <= 5
    assert not [line for line in requests if "GET /bucket/" in line]
    with pytest.raises(bridge.UsageError, match="s3://nowhere/x: "):
        bridge.read("s3://nowhere/x")


def test_remote_weights_are_read_for_their_header_only(s3, monkeypatch):
    import s3fs

    weights = (FIXTURES / "hf-finished/model.safetensors").read_bytes()
    s3[0].pipe("bucket/model/model.safetensors", weights + bytes(20_000_000))
    fetched, fetch = [], s3fs.S3File._fetch_range
    monkeypatch.setattr(s3fs.S3File, "_fetch_range", lambda file, a, b: fetched.append(b - a) or fetch(file, a, b))
    assert read_one("s3://bucket").tags["sharding.arrays"] == 16
    assert 0 < sum(fetched) < len(weights)


def test_a_tree_that_moves_into_a_bucket_keeps_its_runs(tmp_path, database):
    folder, top = copy_fixture("hf-finished", tmp_path / "run"), f"memory://{uuid.uuid4().hex}/run"
    (first,) = bridge.sync(folder, tracking_uri=database)
    fsspec.filesystem("memory").put(str(folder), top, recursive=True)
    shutil.rmtree(folder)
    assert bridge.sync(top, tracking_uri=database)[0].run_id == first.run_id


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(bridge.UsageError, match=r"runbridge\[gs\]"):
        bridge.read("gs://bucket/runs")


def lab(folder, runs, rows=3):
    return [Training(folder / f"lab{seed:03}", seed).train(rows) for seed in range(runs)]


def assert_each_once(trainings, uri, experiment="runbridge"):
    runs = mlflow_runs(uri, experiment)
    assert {name: mlflow_points(uri, run.info.run_id, "loss") for name, run in runs.items()} == {
        training.folder.name: training.losses for training in trainings
    }


def test_shards_at_once_cover_the_tree_without_overlap(tmp_path, server, unique):
    trainings = lab(tmp_path, 12)
    words = "sync", tmp_path, "--to", "mlflow", "--tracking-uri", server, "--experiment", unique, "--json"
    shards = [subprocess.Popen(command(*words, "--shard", f"{part}/3"), stdout=subprocess.PIPE) for part in range(3)]
    sizes = [len(json.loads(shard.communicate()[0])["runs"]) for shard in shards]
    assert ([shard.returncode for shard in shards], sum(sizes), max(sizes) < 12) == ([0, 0, 0], 12, True)
    assert_each_once(trainings, server, unique)


@pytest.mark.slow
def test_helper_processes_read_the_same(monkeypatch):
    alone = bridge.read(FIXTURES, jobs=1)
    monkeypatch.setattr("bridge.compose.workers._WORTH_A_PROCESS_BYTES", 0)
    monkeypatch.setattr("bridge.compose.assembly.Sources", None)  # so that reading in this process fails
    assert [run.model_dump_json() for run in bridge.read(FIXTURES, jobs=4)] == [run.model_dump_json() for run in alone]


def test_dask_with_a_worker_killed_on_the_way(tmp_path, database):
    from distributed import Client, LocalCluster

    trainings, killed = lab(tmp_path, 40, rows=300), []
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:

        def done_by_worker():
            return client.run(lambda dask_worker: (os.getpid(), dask_worker.state.executed_count)).values()

        def kill_a_busy_worker():
            killed.append(services.wait_until(lambda: next((pid for pid, done in done_by_worker() if done), None)))
            os.kill(killed[0], signal.SIGKILL)

        killer = threading.Thread(target=kill_a_busy_worker)
        killer.start()
        report = bridge.sync(tmp_path, tracking_uri=database, scheduler=cluster.scheduler_address, jobs=4)
        assert (report.ok, len(killed)) == (True, 1)
        killer.join()
        assert sum(done for _, done in done_by_worker()) > 10
    assert_each_once(trainings, database)


def test_watching_does_not_grow_in_memory(tmp_path, database):
    training = Training(tmp_path).train(2000)
    passes = watch(Options.parse("sync", tmp_path, to="mlflow", tracking_uri=database, interval=0))

    def after(rounds):
        for _ in range(rounds):
            training.train(1).keep_checkpoints(training.saved)
            assert next(passes).ok
        gc.collect()
        return tracemalloc.get_traced_memory()[0], threading.active_count(), len(os.listdir("/dev/fd"))

    after(2)
    tracemalloc.start()
    try:
        early, late = after(3), after(10)
    finally:
        tracemalloc.stop()
    # One pass's points alone take 96 kB.
    assert (late[0] - early[0] < 60_000, late[1] <= early[1], late[2] <= early[2]) == (True, True, True), (early, late)


@pytest.mark.skipif(not shutil.which("rsync") and not os.environ.get("CI"), reason="rsync is not installed")
@pytest.mark.slow
def test_the_rsync_recipe_leaves_the_weights_and_keeps_the_runs(tmp_path):
    cluster, laptop, sink = tmp_path / "cluster", tmp_path / "laptop", MemorySink()
    for case in CASES:
        copy_fixture(case, cluster / case)
    age(write(cluster / "saved/train_loss.npy", SAVED["train_loss.npy"][0]))
    age(write(cluster / "pickled/history.pt", SAVED["resnet.pkl"][0]))
    subprocess.run([PROJECT / "examples/copy_without_weights.sh", f"{cluster}/", laptop], check=True)
    large = [one for one in laptop.rglob("*") if one.suffix in (".safetensors", ".distcp", ".pt") or one.name == "d"]
    assert large == [laptop / "pickled/history.pt"]
    assert [(run.name, history(run), run.params, run.started, run.warnings) for run in bridge.read(laptop)] == [
        (run.name, history(run), run.params, run.started, []) for run in bridge.read(cluster)
    ]
    before = [result.run_id for result in bridge.sync(cluster, sink)]
    shutil.rmtree(cluster)
    assert [(result.run_id, result.points_sent) for result in bridge.sync(laptop, sink)] == [(one, 0) for one in before]


@pytest.mark.parametrize("example", ["crontab", "runbridge.service", "train.sbatch"])
def test_the_scheduling_examples_are_valid_commands(tmp_path, database, capsys, example):
    import shlex

    text = (PROJECT / "examples/scheduling" / example).read_text().replace("\\\n", "")
    line = re.search(r"runbridge (sync .*?)( \|\| true)?$", text, re.MULTILINE)[1]
    swaps = {"/data/runs": tmp_path, "$output": tmp_path, "https://mlflow.example.org": database}
    Training(tmp_path / "team/a").train(2)
    ran = call(capsys, *(swaps.get(word, word) for word in shlex.split(line)), "--json")
    assert (ran.status, ran.runs[0]["action"]) == (0, "created")
