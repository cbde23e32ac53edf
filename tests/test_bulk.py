"""Tables and printed rows that are read in bulk give what the careful way gives."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.formats.console.general import General
from bridge.parsing.table_lines import Splitter
from tests import consoles
from tests.effort import effort
from tests.helpers import age, write
from tests.test_resuming import reading

BLOCK = 700
ODD_CELLS = ["", "", " ", "nan", "-Inf", "NA", "-", "1_0", "0x1", "1e400", "50%", "tensor(0.5)", "x", "٣", '"2"', "1,5"]
ROWS = [
    "step {step} | loss {loss:.4f} | lr {lr}",
    "iter {step} loss {loss:.4f} acc {other:.3f} epoch {epoch}",
    "Epoch {epoch} [{batch}/40] loss: {loss:.3f} top{k}: {other:.1f}",
    "2024-05-01 10:{minute:02}:00 INFO iter {step:05}/900 loss={loss:.2e} acc={other:.2f}",
    "[rank0]: epoch={epoch} step={step} loss={loss:g} tokens={tokens:,}",
    "2024-05-01T10:{minute:02}:00.000Z [{batch}] train loss {loss:.3f}",
]
OTHER_LINES = [
    *("saving to out/ckpt.pt", "Epoch {epoch} val_loss {loss:.3f}", "step {step} | val_loss {other:.3f}", ""),
    *("[rank1]: {row}", "{row}", "{row} (best)", "{row}\0", *consoles.cancelled(), *consoles.traceback("KeyError: 1")),
]


def steps_of(rng, number):
    step, pace = rng.choice([0, 1]), rng.choice([1, 1, 10])
    for _ in range(number):
        yield step
        step = step + pace if rng.random() > 0.01 else max(step + rng.choice([-step, -20, 0, 3, 500]), 0)


def table(rng):
    mark, decimal = rng.choice([",.", ",.", "\t.", ";,", ";."])
    names, oddness = rng.sample(["step", "loss", "acc", "lr"], 4), rng.choice([0, 0.002, 0.05])
    names = rng.choice([names, ["step", *(name for name in names if name != "step")]])
    lines = [mark.join(names)]
    for step in steps_of(rng, 400):
        cells = [str(step) if name == "step" else f"{rng.random():.6g}".replace(".", decimal) for name in names]
        cells = [rng.choice(ODD_CELLS) if rng.random() < oddness else cell for cell in cells]
        odd_lines = [mark.join(names[::-1]), mark.join(cells[:-1]), mark.join(cells * 2), "# note", ""]
        lines.append(rng.choice(odd_lines) if rng.random() < 0.005 else mark.join(cells))
    return "metrics.csv", "\n".join(lines)[: -rng.randrange(1, 9)] + rng.choice(["", "\n"])


def log(rng):
    form, oddness, lines = rng.choice(ROWS), rng.choice([0, 0.02, 0.2]), []
    for number, step in enumerate(steps_of(rng, 400)):
        loss = rng.random() + 9 / (step + 1) if rng.random() > 0.01 else float("nan")
        values = {"step": step, "epoch": step // 40 + 1, "batch": step % 40, "minute": number // 7, "loss": loss}
        values |= {
            "lr": 0.1 / (1 + number // 150),
            "other": rng.random(),
            "tokens": 977 * step,
            "k": 1 + 4 * (number > 300),
        }
        lines.append(row := form.format(**values))
        if rng.random() < oddness:
            lines.append(rng.choice(OTHER_LINES).format(row=row, **values))
    return "train.log", "\n".join(lines) + rng.choice(["", "\n"])


def both_ways(top, name, text, owner, method, nothing):
    """Also says whether the bulk way took any row."""
    write(top / name, text)
    age(top, 3600)
    bulk, taken = getattr(owner, method), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bridge.parsing.limits.HEAD_BYTES", BLOCK)
        patch.setattr(owner, method, lambda *arguments: taken.append(bulk(*arguments)) or taken[-1])
        quick = reading(top, BLOCK, None)
        patch.setattr(owner, method, lambda *_: nothing)
        assert quick == reading(top, BLOCK, None)
    return any(taken)


WAYS = {table: (Splitter, "grid", None), log: (General, "read_steady_rows", 0)}


@pytest.mark.slow
@pytest.mark.parametrize("make", WAYS)
@settings(max_examples=effort(25, 300))
@given(seed=st.integers(0, 10**6))
def test_both_ways_give_the_same(tmp_path_factory, make, seed):
    both_ways(tmp_path_factory.mktemp("run"), *make(random.Random(seed)), *WAYS[make])


@pytest.mark.parametrize("make", WAYS)
@pytest.mark.slow
def test_many_of_those_files_are_read_in_bulk(tmp_path, make):
    assert sum(both_ways(tmp_path, *make(random.Random(seed)), *WAYS[make]) for seed in range(8)) >= 3
