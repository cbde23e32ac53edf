"""Writes a made-up training to disk, as a Trainer with a JSONL log would."""

from __future__ import annotations

import json
import os
import pickle
import random
import shutil
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from bridge.testing import media


class Training:
    """Logs at every step. The same seed gives the same losses."""

    def __init__(self, folder: Path, seed: int = 0, max_steps: int = 1000, **arguments: Any) -> None:
        self.folder, self.seed, self.max_steps = folder, seed, max_steps
        self.arguments = {"output_dir": "output", "learning_rate": 0.001, "seed": seed, **arguments}
        self.rows: list[dict[str, Any]] = []
        self.saved = 0
        self._attempt = 0

    @property
    def losses(self) -> list[tuple[int, float]]:
        return [(row["step"], row["loss"]) for row in self.rows if "loss" in row]

    def train(
        self, steps: int, more: dict[str, float] | None = None, save: bool = True, live_log: bool = False
    ) -> Training:
        """With `live_log`, rows also go to a file as they come, and so can be synced before they are saved."""
        self.folder.mkdir(parents=True, exist_ok=True)
        for step in range(len(self.rows) + 1, len(self.rows) + steps + 1):
            loss = random.Random(f"{self.seed} {self._attempt} {step}").uniform(0.1, 3)
            values = {"loss": loss, "epoch": step / 10, **(more or {})}
            self.rows.append({"step": step, **values})
            if live_log:
                row = {"current_steps": step, "total_steps": self.max_steps, **values}
                with open(self.folder / "trainer_log.jsonl", "a") as log:
                    log.write(json.dumps(row) + "\n")
        return self.save() if save else self

    def save(self) -> Training:
        self.saved = len(self.rows)
        checkpoint = self.folder / f"checkpoint-{self.saved}"
        checkpoint.mkdir(parents=True, exist_ok=True)
        state = {"global_step": self.saved, "max_steps": self.max_steps, "log_history": self.rows}
        (checkpoint / "trainer_state.json").write_text(json.dumps(state, indent=2, sort_keys=True))
        (checkpoint / "training_args.bin").write_bytes(pickle.dumps(Namespace(**self.arguments)))
        return self

    def add_weights(self) -> Training:
        """An index of weights, which gives the run a sharding page and so files."""
        index = {"metadata": {"total_size": 8}, "weight_map": {"w": "model-1-of-1.safetensors"}}
        (self.folder / "model.safetensors.index.json").write_text(json.dumps(index))
        return self

    def log_media(self) -> Training:
        """An image, a histogram and a text at the current step, in an event file."""
        step, now = len(self.rows), time.time()
        with open(self.folder / "events.out.tfevents.1700000000.host", "ab") as events:
            events.write(media.image("val/sample", step, now, media.png(hash((self.seed, step)))))
            events.write(media.histogram("weights", step, now) + media.text("generated", step, now, f"text {step}"))
        return self

    def resume(self, step: int | None = None) -> Training:
        """Goes back to a checkpoint, by default the last. Later losses differ from those of the first attempt."""
        self.saved = self.saved if step is None else step
        del self.rows[self.saved :]
        self._attempt += 1
        return self

    def keep_checkpoints(self, *steps: int) -> None:
        for checkpoint in self.folder.glob("checkpoint-*"):
            if int(checkpoint.name.partition("-")[2]) not in steps:
                shutil.rmtree(checkpoint)

    def move(self, folder: Path) -> None:
        folder.parent.mkdir(parents=True, exist_ok=True)
        self.folder = self.folder.rename(folder)

    def fall_silent(self, seconds: float) -> None:
        for path in self.folder.rglob("*"):
            os.utime(path, (time.time() - seconds,) * 2)
