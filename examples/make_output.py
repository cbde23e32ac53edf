"""Writes the runs of examples/output with the real frameworks, none of which knows of runbridge.

Needs transformers, accelerate, tensorboard, lightning, jax and orbax-checkpoint. Run it in an empty folder.
"""

import os
import socket
from pathlib import Path

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"
socket.gethostname = lambda: "host"  # event files are named after the machine

import jax
import numpy as np
import orbax.checkpoint as ocp
import train_huggingface
import train_lightning
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def huggingface(name: str, learning_rate: float) -> None:
    trainer = train_huggingface.make_trainer(
        f"output/{name}", [], learning_rate=learning_rate, report_to=["tensorboard"]
    )
    trainer.save_metrics("train", trainer.train().metrics)
    trainer.save_state()


def orbax() -> None:
    """Fits a two-layer network whose arrays lie on a mesh of eight simulated devices."""
    mesh = Mesh(np.array(jax.devices()).reshape(2, 2, 2), ("data", "fsdp", "tensor"))
    random = np.random.default_rng(0)

    def array(shape: tuple[int, ...], *spec: str | None) -> jax.Array:
        return jax.device_put(random.normal(0, 0.1, shape).astype("float32"), NamedSharding(mesh, PartitionSpec(*spec)))

    params = {
        "embed": {"table": array((64, 16))},
        "mlp": {"up": array((16, 64), "fsdp", "tensor"), "bias": array((64,), "tensor")},
        "norm": {"scale": array((64,))},
        "head": {"kernel": array((64, 32), "tensor", "fsdp")},
    }

    def loss(p: dict) -> jax.Array:
        hidden = jax.nn.relu(p["embed"]["table"] @ p["mlp"]["up"] + p["mlp"]["bias"]) * (1 + p["norm"]["scale"])
        return -jax.nn.log_softmax(hidden @ p["head"]["kernel"])[np.arange(64), np.arange(64) % 32].mean()

    def descend(p: dict) -> dict:
        return jax.tree.map(lambda value, gradient: value - gradient, p, jax.grad(loss)(p))

    step_once = jax.jit(descend, out_shardings=jax.tree.map(lambda value: value.sharding, params))
    options = ocp.CheckpointManagerOptions(best_fn=lambda metrics: metrics["loss"], best_mode="min")
    with ocp.CheckpointManager(Path("output/jax-mlp").resolve(), options=options, metadata={"lr": 1.0}) as manager:
        for step in range(1, 31):
            params = jax.block_until_ready(step_once(params))
            if step % 10 == 0:
                manager.save(
                    step, args=ocp.args.StandardSave({"params": params}), metrics={"loss": float(loss(params))}
                )


if __name__ == "__main__":
    huggingface("tiny-gpt-lr0.02", 0.02)
    huggingface("tiny-gpt-lr0.005", 0.005)
    train_lightning.fit("output/regression", [], enable_checkpointing=False)
    orbax()
    # Large, or holding this machine's paths; runbridge reads none of them.
    for pattern in ("*.pt", "*.pth", "commit_success.txt"):
        for file in Path("output").rglob(pattern):
            file.unlink()
