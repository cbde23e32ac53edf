"""Large trainings: each tree is one run, and each figure is right or absent."""

import argparse
import io
import json
import pickle
import re
import shutil
import zipfile

import pytest

import bridge
from bridge import Array, Sharding
from bridge.model.parallelism import sizes_in, sizes_of
from bridge.model.weights import add_kinds, parameters_by_dtype
from bridge.pages.sharding_page import sharding_page
from bridge.parsing import pickles
from bridge.parsing.files import File
from bridge.parsing.inert import Inert
from tests.consoles import LOGS, loss, text
from tests.events import START, scalar, write_events
from tests.helpers import PROJECT, age, call, points, read_one, spawn, write

CLUSTER = PROJECT / "tests/cluster"
TRUTHS = {path.name.partition(".")[0]: json.loads(path.read_text()) for path in sorted(CLUSTER.glob("*.json"))}
SHARDING = ("devices", "arrays", "arrays_sharded", "bytes", "bytes_per_device", "zero_stage")
TAGS = {name: f"sharding.{name}" for name in SHARDING}
TAGS |= {f"{name}_parallel": f"sharding.{name}_parallel" for name in ("tensor", "pipeline", "data", "expert")}
TAGS |= {"parameters": "parameters.total", "global_batch_size": "global_batch_size"}
NOT_IN_THE_FILES = {
    "dcp-hsdp-lowest-rank": {"devices"},
    "dcp-pipeline": {"bytes_per_device"},
    "hf-fsdp2-sharded": {"global_batch_size"},
    "lightning-ckpt": {"devices", "bytes_per_device"},
}


def copy(case, target):
    return shutil.copytree(CLUSTER / case, target / case)


@pytest.mark.parametrize("case", TRUTHS)
def test_a_tree_gives_one_run_with_every_figure_that_its_files_record(case):
    run, truth = read_one(CLUSTER / case), TRUTHS[case]
    absent = NOT_IN_THE_FILES.get(case, set())
    wanted = {name: None if name in absent else truth[name] for name in TAGS if name in truth}
    assert {name: run.tags.get(TAGS[name]) for name in wanted} == wanted
    if "bytes_by_device" in truth and not absent:
        assert run.sharding.bytes_by_device == truth["bytes_by_device"]
    assert {key: len(run.metrics[key]) for key in truth.get("points", {})} == truth.get("points", {})
    assert all(tuple(spot) in points(run, next(iter(truth["points"]))) for spot in truth.get("spots", ()))
    same = {key: str(run.params.get(key)) for key in truth.get("params", {})}
    assert (same, run.warnings) == (truth.get("params", {}), [])
    assert (run.status == "finished") == (case != "nemo2-recipe")  # that one has 20 of its 1,000 steps


def test_every_tree_arrives_on_both_trackers(database, standin):
    words = CLUSTER, "--to", "mlflow", "--to", "wandb", "--tracking-uri", database, "--json"
    synced = spawn("sync", *words)
    assert (synced.status, [result["action"] for result in synced.runs]) == (0, ["created"] * 2 * len(TRUTHS))
    assert spawn("verify", *words).status == 0
    assert {result["action"] for result in spawn("sync", *words).runs} == {"unchanged"}


@pytest.mark.parametrize("case", TRUTHS)
@pytest.mark.slow
def test_what_a_release_sent_is_continued_and_its_wrong_figures_go(case, tmp_path, release, tracker):
    age(copy(case, tmp_path))
    before = {result["run_id"] for result in release.sync(tracker)}
    run = tracker.run(tracker.one().run_id)
    assert not before or run.id in before
    assert [one.id for one in tracker.runs() if "runbridge.superseded_by" not in one.tags] == [run.id]
    figures = {key: str(value) for key, value in run.tags.items() if key.startswith("sharding.")}
    assert figures == {key: str(value) for key, value in read_one(tmp_path).tags.items() if key.startswith("sharding.")}
    tracker.assert_settled()


def test_a_replicated_megatron_model_is_not_called_sharded():
    tags = read_one(CLUSTER / "megatron-dp4").tags
    assert [tags[f"sharding.{name}"] for name in ("arrays_sharded", "bytes", "bytes_per_device")] == [0, 21056, 21056]


def test_weights_and_optimizer_are_told_apart():
    tags = read_one(CLUSTER / "megatron-dp4-distopt").tags
    figures = [tags[key] for key in ("parameters.total", "parameters.dtype", "sharding.bytes_weights")]
    assert (figures, tags["sharding.bytes_optimizer"]) == ([10528, "bfloat16", 21056], 3 * 4 * 11392)


def test_each_figure_says_where_it_is_from(capsys):
    (run,) = call(capsys, "inspect", CLUSTER / "dcp-hsdp-lowest-rank", "--json").runs
    wanted = {"sharding.bytes": "recorded", "parameters.total": "worked out", "sharding.devices_at_least": "bound"}
    assert {tag: run["basis"][tag] for tag in wanted} == wanted


def test_whole_tensors_from_several_ranks_are_copies_only_where_a_log_says_so(tmp_path):
    folder = copy("dcp-pipeline", tmp_path)
    assert not {"sharding.strategy", "sharding.arrays_replicated"} & read_one(folder).tags.keys()
    mesh = "Building device mesh with parallelism: pp=1, dp_replicate=4, dp_shard=1, cp=1, tp=1, ep=1"
    write(folder / "run.log", text(mesh, "[rank0]:NCCL version 2.29.7"))
    assert read_one(folder).tags["sharding.bytes_per_device"] == 33792


def without_arguments(folder):
    shutil.rmtree(folder / "tensorboard")
    common = folder / "checkpoints/iter_0000020/common.pt"
    state = common.read_bytes()
    common.unlink()
    return common.parent, state


def test_without_its_sizes_a_megatron_checkpoint_has_no_figure_for_a_device(tmp_path):
    without_arguments(folder := copy("megatron-tp2-pp2", tmp_path))
    tags = read_one(folder).tags
    assert not {"sharding.devices", "sharding.bytes_per_device", "sharding.arrays_sharded"} & tags.keys()
    assert (tags["sharding.bytes"], tags["sharding.devices_at_least"]) == (21056, 4)


def test_megatron_bridge(tmp_path):
    checkpoint, _ = without_arguments(folder := copy("megatron-dp4-distopt", tmp_path / "nemo_experiments"))
    sizes = "model:\n  tensor_model_parallel_size: 1\n  pipeline_model_parallel_size: 1\n"
    write(checkpoint / "run_config.yaml", f"_target_: bridge.ConfigContainer\n{sizes}train:\n  global_batch_size: 8\n")
    write_events(folder / "tb_logs", [scalar("lm loss", step, loss(step)) for step in range(1, 21)])
    run = read_one(tmp_path)
    assert (run.params["train.global_batch_size"], len(run.metrics["lm loss"])) == (8, 20)
    assert [run.tags[f"sharding.{name}"] for name in ("data_parallel", "bytes_per_device")] == [4, 52928]


def torch_zip(value):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(value, 2))
        archive.writestr("archive/data/0", bytes(1 << 20))
    return packed.getvalue()


ARGUMENTS = argparse.Namespace(world_size=4, tensor_model_parallel_size=2, pipeline_model_parallel_size=2, lr=0.1)


def test_the_newest_megatron_has_its_arguments_among_the_weights(tmp_path, monkeypatch):
    checkpoint, _ = without_arguments(folder := copy("megatron-tp2-pp2", tmp_path))
    state = torch_zip([{"args": ARGUMENTS}])
    write(checkpoint / "__0_9.distcp", b"weights" + state + b"more weights")
    load = pickles.load

    def with_common_state(data, limit, slim=None):
        value = load(data, limit, slim)
        if data == (checkpoint / ".metadata").read_bytes():
            index = Inert("Index", state={"fqn": "common_state/shard_0_1"})
            value.state["storage_data"][index] = {"relative_path": "__0_9.distcp", "offset": 7, "length": len(state)}
        return value

    monkeypatch.setattr(pickles, "load", with_common_state)
    run = read_one(folder)
    assert (run.params["lr"], run.tags["sharding.bytes_per_device"]) == (0.1, 5440)


def test_megatrons_older_format_is_read_without_its_weights(tmp_path, monkeypatch):
    for rank in ("00_000", "00_001", "01_000", "01_001"):
        write(tmp_path / f"gpt/iter_0000020/mp_rank_{rank}/model_optim_rng.pt", torch_zip({"args": ARGUMENTS}))
    sizes, opened = [], File.open

    class Counted(io.BytesIO):
        def read(self, size=-1):
            sizes.append(len(data := super().read(size)))
            return data

    def counted(file):
        with opened(file) as stream:
            return Counted(stream.read())

    monkeypatch.setattr(File, "open", counted)
    run = read_one(tmp_path)
    assert (run.name, run.checkpoint_step, run.params["lr"], run.tags["sharding.pipeline_parallel"]) == (
        "gpt",
        20,
        0.1,
        2,
    )
    assert sum(sizes) < 20_000


def test_a_checkpoints_pickle_runs_nothing(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    state = {
        "pytorch-lightning_version": "2.0",
        "loops": {},
        "optimizer_states": [1],
        "hyper_parameters": {"x": Trap()},
    }
    write(tmp_path / "checkpoints/last.ckpt", torch_zip(state))
    assert (read_one(tmp_path).params["x._target_"].rpartition(".")[2], (tmp_path / "ran").exists()) == ("open", False)


def test_a_lightning_checkpoint_gives_the_params_that_no_other_file_has(tmp_path):
    shutil.copytree(CLUSTER / "lightning-ckpt/lightning_logs/version_0/checkpoints", tmp_path / "checkpoints")
    write(tmp_path / "pretrained/base.ckpt", torch_zip({"pytorch-lightning_version": "2.0", "state_dict": {}}))
    write(tmp_path / "other/model.ckpt", b"TensorFlow's")
    run = read_one(tmp_path)
    assert (run.params, run.checkpoint_step, run.tags["parameters.total"]) == ({"lr": 0.001}, 4, 1072)


def test_deepspeeds_two_monitors_give_one_curve():
    run = read_one(CLUSTER / "deepspeed-zero2")
    assert run.metrics.keys() == {"Train/Samples/train_loss", "Train/Samples/lr"}
    assert run.metrics["Train/Samples/train_loss"].values.tolist() == TRUTHS["deepspeed-zero2"]["rank0_losses"]


@pytest.mark.parametrize("outer", ["checkpoint-5", "checkpoints/epoch=0-step=5.ckpt", "checkpoints/last.ckpt"])
def test_a_zero_checkpoint_inside_another_frameworks(tmp_path, outer):
    inner = "global_step5" if outer == "checkpoint-5" else "checkpoint"
    shutil.copytree(CLUSTER / "deepspeed-zero2/checkpoints/global_step5", tmp_path / "run" / outer / inner)
    run = read_one(tmp_path)
    assert (run.name, run.checkpoint, run.tags["sharding.zero_stage"]) == (
        f"{tmp_path.name}/run",
        outer.rpartition("/")[2],
        2,
    )


def test_nemo_1_moves_each_earlier_jobs_files_aside(tmp_path):
    folder = tmp_path / "megatron_gpt"
    for number, (name, steps) in enumerate((("run_0", range(13)), ("run_1", range(10, 22)), (".", range(20, 30)))):
        started = START + 1000 * number
        rows = [scalar("reduced_train_loss", step, loss(step, 1 + number / 100), started + step) for step in steps]
        write_events(folder / name, rows, started)
        write(folder / name / "nemo_log_globalrank-0_localrank-0.txt", text("NCCL version 2.25.1+cuda12.8"))
    write(folder / "hparams.yaml", "cfg:\n  tensor_model_parallel_size: 1\n  pipeline_model_parallel_size: 1\n")
    saved = folder / "checkpoints/megatron_gpt--val_loss=3.20-step=20-consumed_samples=160.0-last"
    shutil.copytree(next((CLUSTER / "nemo2-recipe").rglob("weights")), saved)
    run = read_one(tmp_path)
    assert (run.metrics["reduced_train_loss"].steps.tolist(), run.tags["restarts"]) == (list(range(30)), 2)
    assert (run.tags["sharding.bytes_per_device"], run.tags["software.nccl"]) == (21056, "2.25.1+cuda12.8")


def test_a_nemo_2_checkpoint_needs_no_step_in_its_name(tmp_path):
    checkpoints = copy("nemo2-recipe", tmp_path) / "nemo_experiments/llama/checkpoints"
    saved = next(checkpoints.iterdir()).rename(checkpoints / "llama--val_loss=3.20-epoch=0-consumed_samples=160.0-last")
    shutil.copytree(saved, checkpoints / "llama--val_loss=3.90-epoch=0-consumed_samples=80.0")
    assert read_one(tmp_path).tags["sharding.bytes_per_device"] == 21056


def test_openpi_has_its_curve_in_the_submit_directory(tmp_path):
    for item in ("params", "train_state"):
        shutil.copytree(CLUSTER / "orbax-optax-count/5/default", tmp_path / "checkpoints/pi0/sweep/5" / item)
    saving = "[I] Finished saving checkpoint (finalized tmp dir) to `/cluster/me/checkpoints/pi0/sweep/5`."
    write(tmp_path / "slurm-3.out", LOGS["openpi"].text + text(saving))
    run = read_one(tmp_path)
    assert (run.name, len(run.metrics["loss"]), run.tags["exit.reason"]) == ("sweep", 5, "time_limit")
    assert (run.tags["sharding.devices"], run.tags["parameters.total"]) == (8, 1696)


def test_a_training_that_stopped_short_of_its_planned_steps_is_not_finished(tmp_path):
    events = next(copy("megatron-dp4", tmp_path).rglob("events.*"))
    write(events, events.read_bytes()[:-3000])
    assert read_one(tmp_path).status == "running"


def test_orbax_shapes_are_read_from_a_bucket_without_the_weights():
    import fsspec

    memory, source = fsspec.filesystem("memory"), CLUSTER / "maxtext"
    for path in (path for path in source.rglob("*") if path.is_file()):
        memory.pipe(f"/bucket/{path.relative_to(source)}", b"?" if "ocdbt.process" in str(path) else path.read_bytes())
    try:
        assert read_one("memory://bucket").sharding.tags() == read_one(source).sharding.tags()
    finally:
        memory.rm("/bucket", recursive=True)


def test_arrays_on_two_meshes(tmp_path):
    def on(*devices):
        mesh = {"mesh": [{"id": device} for device in devices]}
        return json.dumps(
            {"sharding_type": "NamedSharding", "shape": [len(devices)], "axis_names": ["data"], "device_mesh": mesh}
        )

    write(tmp_path / "1/default/_sharding", {"actor": on(0, 1, 2, 3), "critic": on(4, 5)})
    run = read_one(tmp_path)
    assert (run.tags["sharding.devices"], run.tags.get("sharding.data_parallel"), "2 meshes" in run.notes[0]) == (
        6,
        None,
        True,
    )


def test_parallel_sizes_have_the_same_names_everywhere():
    titan = {"parallelism.data_parallel_shard_degree": 4, "parallelism.tensor_parallel_degree": 2}
    assert sizes_in(titan | {"parallelism.data_parallel_replicate_degree": -1}) == {
        "data_shards": 4,
        "tensor_parallel": 2,
    }
    assert sizes_in({"rollout.tensor_model_parallel_size": 2, "tensor_parallel_size": 2}) == {}
    assert sizes_of({"batch": 2, "fsdp": 4}) == {"data_parallel": 8, "data_shards": 4}
    assert sizes_of({"data": 2, "x": 4}) == {}


@pytest.mark.parametrize(
    ("arrays", "wanted"),
    [
        ({"fc_mu.weight": "float32", "bn.running_mean": "float32", "opt_state.0.mu.w": "float32"}, 6),
        ({"params.w": "bfloat16", "ema_params.w": "bfloat16", "position_ids": "int64"}, 6),
        ({"a.weight": "bfloat16", "b.qweight": "int32"}, 0),
        ({"a.lora_A.weight": "float32"}, 0),
    ],
)
def test_parameters_are_counted_only_where_the_arrays_show_them(arrays, wanted):
    arrays = [Array(name=name, shape=(2, 3), dtype=dtype) for name, dtype in arrays.items()]
    add_kinds(arrays)
    assert parameters_by_dtype(arrays).total() == wanted


def test_an_output_layer_that_may_be_the_embedding_is_not_counted(tmp_path):
    shutil.rmtree(copy("hf-fsdp2-sharded", tmp_path) / "checkpoint-4/optimizer_0")
    assert "parameters.total" not in read_one(tmp_path).tags


def test_the_summary_is_one_line(tmp_path, capsys):
    write(tmp_path / "run.log", LOGS["torchtitan"].text)
    line = (
        "8.03 B parameters · 16 x NVIDIA B200 (178.0 GiB) · data 2 x fsdp 4 x pipeline 2 x expert 2 · "
        "peak 65.2 GiB of 178.0 GiB · 9,914 tokens/s per device · 41% MFU"
    )
    assert line in call(capsys, "inspect", tmp_path).out


def page_text(sharding):
    return " ".join(re.sub(r"<style.*</style>|<[^>]*>", " ", sharding_page([(None, sharding)]), flags=re.S).split())


def test_the_page_leaves_out_axes_of_size_1_and_advice_on_scalars():
    page = page_text(read_one(CLUSTER / "maxtext").sharding)
    assert "mesh fsdp 4 \u00d7 tensor 2 recorded" in page
    assert [words for words in ("autoregressive", "pipeline", "Largest replicated") if words in page] == []


def test_the_page_shows_the_imbalance_between_stages():
    assert "The fullest stage holds 162.2% more" in page_text(read_one(CLUSTER / "megatron-uneven-stages").sharding)


def test_the_page_groups_many_devices_by_node_or_not_at_all():
    array = Array(name="w", shape=(64,), bytes=256, splits=(64,), devices=tuple(map(str, range(64))))
    assert "node 7 56 57" in page_text(Sharding(arrays=[array], devices=64, devices_per_node=8))
    assert "Device mesh" not in page_text(Sharding(arrays=[array], devices=64))


@pytest.mark.parametrize("folder", ["checkpoints", "saved/models"])
@pytest.mark.parametrize("rival", [None, "other settings", "the same settings"])
def test_lightning_checkpoints_that_lie_apart_from_their_log_are_no_run_of_their_own(tmp_path, folder, rival):
    shutil.copytree(CLUSTER / "lightning-ckpt/lightning_logs", tmp_path / "lightning_logs")
    first = tmp_path / "lightning_logs/version_0"
    (tmp_path / folder).parent.mkdir(exist_ok=True)
    (first / "checkpoints").rename(tmp_path / folder)
    if rival:
        settings = (first / "hparams.yaml").read_text() if rival == "the same settings" else "width: 3\n"
        write(tmp_path / "lightning_logs/version_1/hparams.yaml", settings)
        write(tmp_path / "lightning_logs/version_1/metrics.csv", "step,loss\n0,7.5\n1,6.25\n")
    report = bridge.read(tmp_path)
    assert [run.path for run in report] == [str(path) for path in sorted(tmp_path.glob("lightning_logs/*"))]
    is_ambiguous = rival == "the same settings"
    assert [bool(run.sharding) for run in report] == [not is_ambiguous, False][: len(report)]
    assert ["several runs" in one.reason for one in report.ignored] == [True] * is_ambiguous


def test_maxtexts_rows_for_each_batch_of_an_evaluation_are_no_points(tmp_path):
    batches = [{"step": batch, "eval/avg_loss": 9 - batch, "eval/step_time_seconds": 0.5} for batch in (0, 1)]
    rows = [{"step": step, "learning/loss": 1 / step} for step in (1, 2, 3)]
    rows += [*batches, {"step": 3, "eval/avg_loss": 8, "eval/total_loss": 16}, {"step": 4, "learning/loss": 0.25}]
    write(tmp_path / "metrics/metrics_step_000001_to_step_000004.txt", text(map(json.dumps, rows)))
    run = read_one(tmp_path)
    assert (points(run, "eval/avg_loss"), len(run.metrics["learning/loss"])) == ([(3, 8)], 4)
