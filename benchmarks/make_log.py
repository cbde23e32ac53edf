"""Writes large console logs."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable
from pathlib import Path

from tests.consoles import banner, megatron_rows, megatron_start, text

_LONG_LINE_BYTES = 10_000_000
_WARNING = "[rank{}]:/opt/lib/torch/utils/checkpoint.py:295: FutureWarning: `torch.cpu.amp.autocast` is deprecated."


def among_warnings(step: int) -> str:
    return text(megatron_rows([step]), (_WARNING.format(rank) for rank in range(32)))


def from_eight_ranks(step: int) -> str:
    return text(f"[default{rank}]:INFO step {step} loss={1 / step:.4e} lr=3.0e-04 tok/s=9913.5" for rank in range(8))


def rows_alone(step: int) -> str:
    """With all the fields that Megatron prints by default, of which four never change."""
    return (
        f" [2026-03-01 10:00:00] iteration {step:8}/ 9000000 | consumed samples: {512 * step:12} | "
        f"elapsed time per iteration (ms): {2000 + step % 97:.1f} | "
        f"throughput per GPU (TFLOP/s/GPU): {400 + step % 89:.1f} | "
        f"learning rate: {1e-3 / step:E} | global batch size:   512 | lm loss: {2 + 9 / step:E} | loss scale: 1.0 | "
        f"grad norm: {step % 83 / 50:.3f} | number of skipped iterations:   0 | number of nan iterations:   0 |\n"
    )


def make_log(path: Path, size: int, lines_of: Callable[[int], str]) -> int:
    """Returns its number of steps. One line of it has 10 MB."""
    path.parent.mkdir()
    with open(path, "w") as log:
        written = log.write(text(banner(), megatron_start(), lines_of(1), "=" * _LONG_LINE_BYTES))
        for step in itertools.count(2):
            if (written := written + log.write(lines_of(step))) >= size:
                break
    return step


def no_two_alike(step: int) -> str:
    """A row, among a model's generated text. That has the words of a row, in ever new lines."""
    chance = random.Random(step)
    words = ("step", "loss", "the", "of", "answer", "is", "then", "add", "epoch", "so", "we", "get", "3", "0.5", "12")
    return text(f"step {step} loss={1 / step:.4e}", (" ".join(chance.choices(words, k=16)) for _ in range(8)))
