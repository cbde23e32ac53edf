"""Trains a tiny random language model on the CPU, and syncs it: python train_huggingface.py [OUTPUT] [--to wandb]."""

import argparse

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

from runbridge.callbacks.huggingface import RunbridgeCallback


def sequences(number: int) -> list[dict[str, torch.Tensor]]:
    """Counting upwards, which even this model can learn."""
    rows = (torch.randint(16, (number, 1)) + torch.arange(12)) % 16
    return [{"input_ids": row, "labels": row} for row in rows]


def make_trainer(output: str, callbacks: list, **arguments: object) -> Trainer:
    set_seed(0)
    config = GPT2Config(vocab_size=16, n_positions=12, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    defaults = {"max_steps": 120, "logging_steps": 5, "eval_steps": 30, "save_steps": 60, "learning_rate": 0.02}
    defaults |= {"eval_strategy": "steps", "report_to": [], "use_cpu": True, "disable_tqdm": True}
    args = TrainingArguments(output, **defaults | arguments)
    data = {"train_dataset": sequences(256), "eval_dataset": sequences(32)}
    return Trainer(GPT2LMHeadModel(config), args, callbacks=callbacks, **data)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", default="output/tiny-gpt")
    parser.add_argument("--to", default="mlflow")
    options = parser.parse_args()
    make_trainer(options.output, [RunbridgeCallback(to=options.to)]).train()
