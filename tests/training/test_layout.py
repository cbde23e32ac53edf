"""The layout of a live model, held against what JAX and PyTorch themselves say."""

import json
import os
import subprocess
import sys

import pytest

from tests.helpers import read_one, write

pytest.importorskip("torch")
pytestmark = pytest.mark.training

JAX = """
import collections, json, sys, jax, numpy as np, orbax.checkpoint as ocp, runbridge
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
folder, shape = sys.argv[1], json.loads(sys.argv[2])
mesh = Mesh(np.array(jax.devices()).reshape(shape), ("data", "model"))
def placed(shape, *spec):
    return jax.device_put(np.ones(shape, np.float32), NamedSharding(mesh, P(*spec)))
tree = {"dense": {"w": placed((64, 32), "data", "model"), "b": placed(32)}, "out": [placed((32, 8), ("data", "model"))]}
held = collections.Counter()
for shard in (shard for leaf in jax.tree.leaves(tree) for shard in leaf.addressable_shards):
    held[str(shard.device.id)] += shard.data.nbytes
print(json.dumps(held))
with runbridge.record(f"{folder}/live", to=None, model=tree) as recorder:
    recorder.log({"loss": 1.0})
with runbridge.record(f"{folder}/both", to=None, model=tree) as recorder:
    recorder.log({"loss": 1.0}, 1)
for name in ("both", "saved"):
    with ocp.CheckpointManager(f"{folder}/{name}") as manager:
        manager.save(1, args=ocp.args.StandardSave(tree))
"""

TORCH = """
import json, sys, torch, torch.distributed as dist, runbridge
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
dist.init_process_group("gloo")
model = torch.nn.Sequential(torch.nn.Linear(16, 7), torch.nn.Linear(7, 4))
if sys.argv[2] == "fsdp2":
    fully_shard(model, mesh=init_device_mesh("cpu", (2,), mesh_dim_names=("dp",)))
    held = sum(one.to_local().nbytes for one in model.parameters())
else:
    model = FullyShardedDataParallel(model, device_id=torch.device("cpu"))
    held = sum(one.nbytes for one in model.parameters())
with open(f"{sys.argv[1]}/held-{dist.get_rank()}", "w") as file:
    file.write(str(held))
with runbridge.record(f"{sys.argv[1]}/run", to=None, model=model) as recorder:
    recorder.log({"loss": 1.0})
dist.destroy_process_group()
"""


@pytest.mark.parametrize("shape", [[2, 4], [8, 1]], ids=str)
def test_a_jax_tree_on_eight_devices(tmp_path, shape):
    variables = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=8", "JAX_PLATFORMS": "cpu"}
    held = json.loads(subprocess.check_output([sys.executable, "-c", JAX, tmp_path, str(shape)], env=variables))
    live, both, saved = (read_one(tmp_path / name) for name in ("live", "both", "saved"))
    assert [run.sharding.bytes_by_device for run in (live, both, saved)] == [held] * 3
    assert (live.sharding.mesh, live.tags["sharding.devices"]) == ({"data": shape[0], "model": shape[1]}, 8)
    assert [one.partition for one in live.sharding.arrays] == [one.partition for one in saved.sharding.arrays]
    assert both.notes == []


@pytest.mark.parametrize("kind", ["fsdp2", "fsdp1"])
def test_fsdp_on_two_ranks(tmp_path, kind):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run(
        [*launcher, write(tmp_path / "job.py", TORCH), tmp_path, kind],
        check=True,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    run = read_one(tmp_path / "run")
    assert run.sharding.bytes_by_device == {rank: int((tmp_path / f"held-{rank}").read_text()) for rank in "01"}
    assert run.tags["parameters.total"] == 151
