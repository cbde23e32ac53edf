import base64
import json
import re
import shutil
import sys
from html.parser import HTMLParser

import pytest

from bridge import Array, Sharding
from bridge.pages.sharding_page import sharding_page
from tests.helpers import FIXTURES, call, copy_fixture, expected, losses, points, read_one, write, write_state


def arrays_of(run):
    return {array.name: array for array in run.sharding.arrays}


@pytest.mark.parametrize("case", ["orbax-mesh", "orbax-mesh-old", "orbax-single"])
def test_orbax_gives_the_recorded_shapes_and_bytes(case):
    run, truth = read_one(FIXTURES / case), expected(case)
    arrays = arrays_of(run)
    on_host = [arrays.pop(name) for name in list(arrays) if arrays[name].on_host]
    assert (arrays.keys(), [array.bytes for array in on_host]) == (
        truth["arrays"].keys(),
        [48] * (case == "orbax-single"),
    )
    for name, known in truth["arrays"].items():
        array = arrays[name]
        assert (list(array.shape), array.dtype, array.bytes) == (known["shape"], known["dtype"], known["bytes"])
        if name == "positional":  # this version leaves it out of `_sharding`
            assert (array.sharded, array.bytes_per_device) == (None, None)
        else:
            assert (list(array.shard_shape), array.bytes_per_device) == (
                known["shard_shape"],
                known["bytes_per_device"],
            )
            assert array.sharded is not known["replicated"]
    total = truth["totals"]["bytes"] + sum(array.bytes for array in on_host)
    assert (run.tags["sharding.bytes"], run.tags["sharding.devices"]) == (total, truth["devices"])
    per_device = None if "positional" in arrays else truth["totals"]["bytes_per_device"]
    assert run.tags.get("sharding.bytes_per_device") == per_device


@pytest.mark.parametrize("case", ["orbax-mesh", "orbax-mesh-old"])
def test_orbax_steps_are_a_history_without_the_uncommitted_one(case):
    run = read_one(FIXTURES / case)
    assert points(run, "loss") == [(100, 2.5), (200, 1.25), (300, 1.375)]
    assert run.params == {"learning_rate": 0.0003, "model.layers": 2, "model.name": "tiny"}
    assert (run.tags["sharding.mesh"], run.checkpoint, run.times_estimated) == ("data=2,fsdp=2,tensor=2", "300", False)


def test_a_step_without_a_commit_time_is_left_out(tmp_path):
    folder = copy_fixture("orbax-mesh", tmp_path / "run")
    (folder / "400.orbax-checkpoint-tmp").rename(folder / "400")
    run = read_one(folder)
    assert (points(run, "loss")[-1][0], run.checkpoint, run.notes) == (300, "300", ["left out 400: not committed"])


def test_without_tensorstore_it_says_what_is_unknown(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorstore", None)
    run = read_one(FIXTURES / "orbax-mesh")
    assert "runbridge[orbax]" in run.warnings[0]
    assert ("sharding.bytes" in run.tags, run.tags["sharding.arrays_sharded"]) == (False, 7)
    assert "the shape and size of 11 of 11 arrays" in sharding_page([(None, run.sharding)])


def write_sharding(folder, arrays, mesh):
    common = {"sharding_type": "NamedSharding", "shape": list(mesh.values()), "axis_names": list(mesh)}
    encoded = {base64.urlsafe_b64encode(name.encode()).decode(): spec for name, spec in arrays.items()}
    write(folder / "_sharding", {name: json.dumps(common | {"partition_spec": spec}) for name, spec in encoded.items()})


def test_a_large_mesh_is_summarised_from_the_file_alone(tmp_path):
    write_sharding(tmp_path / "5/default", {"w": [None, "model"], "b": ["data"]}, {"data": 1, "model": 64})
    tags = read_one(tmp_path).tags
    assert [tags[f"sharding.{name}"] for name in ("mesh", "devices", "arrays_sharded")] == ["data=1,model=64", 64, 1]


def test_shapes_in_plain_zarr_files(tmp_path):
    leaf = {"key_metadata": [{"key": "w"}], "value_metadata": {"value_type": "jax.Array"}}
    write(tmp_path / "_METADATA", {"tree_metadata": {"('w',)": leaf}, "use_zarr3": True})
    write(tmp_path / "w/zarr.json", {"shape": [8, 4], "data_type": "bfloat16"})
    write_sharding(tmp_path, {"w": ["x"]}, {"x": 4})
    assert read_one(tmp_path).sharding.bytes_by_device == dict.fromkeys("0123", 16)


def test_torch_dcp_gives_the_recorded_shapes_and_bytes():
    run, truth = read_one(FIXTURES / "torch-dcp"), expected("torch-dcp")
    assert {
        name: (list(array.shape), array.dtype, array.bytes, list(array.shard_shape), array.bytes_per_device)
        for name, array in arrays_of(run).items()
    } == {
        name: (
            known["shape"],
            known["dtype"],
            known["bytes"],
            known["shard_shape_by_rank"][0],
            known["bytes_by_rank"][0],
        )
        for name, known in truth["arrays"].items()
    }
    assert list(run.sharding.bytes_by_device.values()) == truth["totals"].pop("bytes_by_rank")
    assert {name: run.tags[f"sharding.{name}"] for name in truth["totals"]} == truth["totals"]


def test_files_split_for_size_are_not_sharding():
    run, truth = read_one(FIXTURES / "safetensors-sharded"), expected("safetensors-sharded")
    assert {name: (list(array.shape), array.dtype, array.bytes) for name, array in arrays_of(run).items()} == {
        name: (known["shape"], known["dtype"], known["bytes"]) for name, known in truth["arrays"].items()
    }
    assert run.sharding.tags() == {"sharding.arrays": 20, "sharding.bytes": 11456, "sharding.bytes_weights": 11456}


def test_fiddle_gives_the_recorded_params_and_parallel_sizes():
    run, truth = read_one(FIXTURES / "fiddle"), expected("fiddle")
    assert run.params == truth["params"]
    sizes = truth["parallelism"]
    assert (run.hardware.gpu_count, run.hardware.nodes, run.hardware.world_size) == (8, 4, sizes["world_size"])
    assert all(run.tags[f"sharding.{name}"] == size for name, size in sizes.items() if name.endswith("_parallel"))


def test_nemo_checkpoints_are_one_run_and_an_unfinished_one_is_left_out(tmp_path):
    for step in (10, 20):
        checkpoint = copy_fixture("fiddle", tmp_path / f"llama/checkpoints/model--val_loss=1.5-step={step}-last")
        shutil.copytree(FIXTURES / "torch-dcp/step-100", checkpoint / "weights")
    write(checkpoint.with_name(f"{checkpoint.name}-unfinished"), "")
    run = read_one(tmp_path)
    assert (run.name, run.checkpoint_step) == ("llama", 10)
    assert [run.tags[f"sharding.{name}"] for name in ("strategy", "devices", "arrays")] == ["megatron", 32, 13]


@pytest.mark.parametrize(
    ("name", "content", "tags"),
    [
        ("ds.json", '{"zero_optimization": {"stage": 3}, "train_batch_size": "auto"}', ("deepspeed", 3, None)),
        (
            "launch.yaml",
            "compute_environment: LOCAL_MACHINE\ndistributed_type: FSDP\nnum_processes: 4",
            ("fsdp", None, 4),
        ),
    ],
)
def test_launch_settings_add_to_a_run_unless_it_is_unclear_which(tmp_path, name, content, tags):
    write_state(tmp_path, losses([1]))
    write(tmp_path / name, content)
    found = read_one(tmp_path).tags
    assert tuple(found.get(f"sharding.{key}") for key in ("strategy", "zero_stage", "devices")) == tags
    write(tmp_path / f"other-{name}", content)
    run = read_one(tmp_path)
    assert (run.sharding, "which one was used is unknown" in run.warnings[0]) == (None, True)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text.append(data)


def test_markup_in_names_stays_text_and_the_page_loads_nothing(tmp_path, capsys):
    evil = '"><script>alert(1)</script><img src=x onerror=alert(2)>'
    write_sharding(tmp_path / "<b>run", {evil: [evil], "plain": []}, {evil: 2, "b": 2})
    assert call(capsys, "inspect", tmp_path, "--report", tmp_path / "page.html").status == 0
    page = Page((tmp_path / "page.html").read_text())
    assert evil in page.text
    assert not {"script", "img", "link", "iframe"} & {tag for tag, _ in page.tags}
    assert not any({"src", "href", "onerror"} & attributes.keys() for _, attributes in page.tags)


@pytest.mark.slow
def test_the_page_copes_with_many_arrays_and_devices():
    devices = tuple(map(str, range(1024)))
    arrays = [
        Array(
            name=f"layers.{n // 10}.w{n % 10}", shape=(1024, n + 1), bytes=4096 * (n + 1), splits=(32 if n % 50 else 1,)
        )
        for n in range(10_000)
    ]
    for array in arrays:
        array.devices = devices
    html = sharding_page([(None, Sharding(arrays=arrays, mesh={"data": 32, "model": 32}, mesh_devices=list(devices)))])
    assert (html.count("<i "), len(set(re.findall(r"layers\.\d+\.w\d", html)))) == (1024, 10_000)
    assert re.search(r"Largest replicated arrays.*?<td>([^<]+)", html, re.DOTALL)[1] == "layers.995.w0"
    assert len(html) < 3_000_000
