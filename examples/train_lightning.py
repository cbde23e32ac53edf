"""Fits a tiny regression on the CPU, and syncs it: python train_lightning.py [OUTPUT] [--to wandb]."""

import argparse

import lightning
import torch
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset

from runbridge.callbacks.lightning import RunbridgeCallback

Batch = tuple[torch.Tensor, torch.Tensor]


class Regression(lightning.LightningModule):
    def __init__(self, hidden: int = 8, lr: float = 0.02) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.net = torch.nn.Sequential(torch.nn.Linear(4, hidden), torch.nn.Tanh(), torch.nn.Linear(hidden, 1))

    def _loss(self, batch: Batch, name: str) -> torch.Tensor:
        loss = torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])
        self.log(name, loss)
        return loss

    def training_step(self, batch: Batch) -> torch.Tensor:
        return self._loss(batch, "train_loss")

    def validation_step(self, batch: Batch) -> None:
        self._loss(batch, "val_loss")

    def test_step(self, batch: Batch) -> None:
        self._loss(batch, "test_loss")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.hparams.lr)


def data(number: int) -> DataLoader:
    inputs = torch.randn(number, 4)
    return DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True)), batch_size=16)


def fit(output: str, callbacks: list, checkpoint: str | None = None, **settings: object) -> lightning.Trainer:
    lightning.seed_everything(0)
    defaults = {"max_epochs": 6, "log_every_n_steps": 4, "accelerator": "cpu", "enable_progress_bar": False}
    defaults |= {"default_root_dir": output, "logger": CSVLogger(output, name="")}
    trainer = lightning.Trainer(callbacks=callbacks, **defaults | settings)
    trainer.fit(Regression(), data(256), data(32), ckpt_path=checkpoint)
    return trainer


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", default="output/regression")
    parser.add_argument("--to", default="mlflow")
    options = parser.parse_args()
    fit(options.output, [RunbridgeCallback(to=options.to)])
