"""Fits a tiny regression in a loop of its own, and syncs it: python train_loop.py [OUTPUT] [--to wandb]."""

import argparse
from pathlib import Path

import torch

import runbridge


def train(output: Path, to: str | None, lr: float = 0.05, steps: int = 100) -> None:
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr)
    with runbridge.record(output, to=to, params={"lr": lr, "steps": steps}, model=model) as recorder:
        for step in range(1, steps + 1):
            inputs = torch.randn(16, 4)
            loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            recorder.log({"loss": loss}, step=step)
        torch.save(model.state_dict(), output / "model.pt")
        recorder.saved(output / "model.pt", best=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=Path("output/loop"))
    parser.add_argument("--to", default="mlflow")
    options = parser.parse_args()
    train(options.output, options.to)
