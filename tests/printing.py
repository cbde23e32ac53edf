"""Small logs of no framework, as people print them, each with the curves that it holds."""

from tests.consoles import loss, text

TEN = range(1, 11)
LOSS = [(n, loss(n)) for n in TEN]
VAL = [(n, loss(n, 2)) for n in TEN]
BY_HUNDREDS = [(100 * n, loss(n)) for n in TEN]


def each(row, counts=TEN):
    """`row` gives a line, or several, from the count and two losses."""
    return text(*(row(n, loss(n), loss(n, 2)) for n in counts))


def frames(title, total, values):
    """A tqdm bar, whose last frame is drawn twice."""
    shown = [(0, ""), (total // 2, ", loss=9.5"), (total, ", loss=9.25"), (total, f", {values}")]
    bars = (f"\r{title}{100 * at // total:3}%|██  | {at}/{total} [00:01<00:01, 5.00it/s{end}]" for at, end in shown)
    return "".join(bars)


def box(n, value, other):
    rule = "-" * 34
    cells = [("rollout/", ""), ("   ep_rew_mean", other), ("time/", ""), ("   iterations", n)]
    cells += [("   total_timesteps", 100 * n), ("train/", ""), ("   loss", value)]
    return [rule, *(f"| {name:20}| {cell:<9}|" for name, cell in cells), rule]


SHAPES = {
    "a second counter as a float": (
        each(lambda n, a, _: f"step:{n} - actor/pg_loss:{a} - training/global_step:{n}.000"),
        {"actor/pg_loss": LOSS},
    ),
    "a step in round brackets": (
        each(lambda n, a, _: f"Epoch:[1/1]({100 * n}/1000), loss: {a}"),
        {"loss": BY_HUNDREDS},
    ),
    "two counters without names": (
        each(lambda n, a, _: f"[{(n + 4) // 5}, {100 * ((n - 1) % 5 + 1):5}] loss: {a}"),
        {"loss": BY_HUNDREDS},
    ),
    "a rounded step": (
        each(lambda n, a, _: f"step:{200 * n if n < 5 else f'{round(n / 5)}K'} loss:{a}"),
        {"loss": [(200 * n, loss(n)) for n in TEN]},
    ),
    "a rounded step beside a count of episodes": (
        each(lambda n, a, _: f"step:{200 * n if n < 5 else f'{round(n / 5)}K'} ep:{4 * n} loss:{a}"),
        {"loss": [(200 * n, loss(n)) for n in TEN]},
    ),
    "a counter in another language": (each(lambda n, a, _: f"Época {n} | loss {a}"), {"loss": LOSS}),
    "a counter glued to its name": (each(lambda n, a, _: f"Epoch{n}: loss={a}"), {"loss": LOSS}),
    "a name before the counter": (each(lambda n, a, _: f"Loss after iteration {n}: {a}"), {"Loss": LOSS}),
    "a tag on each row": (
        each(lambda n, a, b: f"[TEST] Epoch:{n:04} | CL loss:{a} | VAL ACC:{b} | TEST ACC:{b}"),
        {"CL loss": LOSS, "VAL ACC": VAL, "TEST ACC": VAL},
    ),
    "keys of its own": (
        each(lambda n, a, b: f"(epoch: {(n + 4) // 5}, iters: {100 * ((n - 1) % 5 + 1)}) G_GAN: {a}"),
        {"G_GAN": BY_HUNDREDS},
    ),
    "tails": (
        each(lambda n, a, _: f"epoch {n} loss={a}" + ["", " (new best)", " | saved checkpoint to x"][n % 3]),
        {"loss": LOSS},
    ),
    "a tail with a count": (
        each(lambda n, a, _: f"Epoch {n}: loss={a}" + (" (best)" if n % 4 == 1 else f" (patience {n % 4}/4)")),
        {"loss": LOSS},
    ),
    "an evaluation with keys of its own": (
        each(lambda n, a, b: [f"Epoch {n}: loss={a}", "Scores:", f"\ttest.ber:{b}"]),
        {"loss": LOSS, "test.ber": VAL},
    ),
    "messages between the rows": (
        each(lambda n, a, _: [f"step {n} loss={a}", f"Saving the best model at step {max(n - 3, 1)} with loss 0.{n}"]),
        {"loss": LOSS},
    ),
    "a quoted sample": (
        each(lambda n, a, _: [f"step {n} loss={a}", *["Completion: Step 1: the loss = 12.5 dollars."] * (n % 4 == 0)]),
        {"loss": LOSS},
    ),
    "whole numbers, and an episode's length": (
        each(lambda n, *_: f"Episode {n}, Steps: {n * 7 % 5 + 10}, Reward: {n * n}"),
        {"Steps": [(n, n * 7 % 5 + 10) for n in TEN], "Reward": [(n, n * n) for n in TEN]},
    ),
    "lists": (each(lambda n, a, b: f"epoch {n} loss: [{a}, {b}]"), {"loss": LOSS, "loss[1]": VAL}),
    "decimal commas": (each(lambda n, a, _: f"step {n} loss={a:.4f}".replace(".", ",")), {"loss": LOSS}),
    "an evaluation without a step": (
        each(lambda n, a, b: [f"step {n} loss={a}", *[f"val loss: {b}"] * (n % 5 == 0)]),
        {"loss": LOSS, "val loss": VAL[4::5]},
    ),
    "several evaluations in an epoch": (
        each(lambda n, a, b: [f"epoch {n // 6} step {n} loss={a}", *[f"val loss: {b}"] * (n % 2 == 0)]),
        {"loss": LOSS, "val loss": VAL[1::2]},
    ),
    "only an evaluation": (each(lambda n, _, b: f"Epoch {n} - Validation loss = {b}"), {"Validation loss": VAL}),
    "a share in brackets": (
        each(lambda n, a, _: [f"Epoch {n} loss {a}", f"Test set: Accuracy: {90 + n}0/1000 ({90 + n}%)"]),
        {"loss": LOSS, "test/Accuracy": [(n, 90 + n) for n in TEN]},
    ),
    "headings": (
        each(lambda n, a, b: [f"=== Epoch {n}/10 ===", f"train Loss: {a}", f"val Loss: {b}"]),
        {"train Loss": LOSS, "val Loss": VAL},
    ),
    "batches before their epoch is named": (
        each(lambda n, a, b: [f"batch {(n - 1) % 5 + 1} loss {a}", *[f"Epoch {n // 5} val loss {b}"] * (n % 5 == 0)]),
        {"loss": LOSS, "val loss": [(1, loss(5, 2)), (2, loss(10, 2))]},
    ),
    "batches that are named by their split": (
        text("steps/epoch = 5")
        + each(
            lambda n, a, b: [
                f"INFO train - train {(n - 1) % 5 + 1}/5 | loss={a}",
                *["INFO train - val 1/2 | loss=9.5", f"Epoch {n // 5}/9 | ValLoss={b}"] * (n % 5 == 0),
            ]
        ),
        {"loss": LOSS, "ValLoss": [(1, loss(5, 2)), (2, loss(10, 2))]},
    ),
    "settings with an epoch among them": (
        text(["Namespace(batch_size=16, epoch=5, lr=0.01)", "Namespace(batch_size=16, epoch=6, lr=0.02)"] * 2)
        + each(lambda n, a, _: f"epoch {n} loss={a}"),
        {"loss": LOSS},
    ),
    "a bar of a first epoch that never ended": (
        each(lambda n, a, _: f"\rEpoch 0: {2 * n:3}%|█   | {n}/50 [00:01<00:09, 5.00it/s, loss={a}]"),
        {"loss": [(0, loss(10))]},
    ),
    "batches without a number": (each(lambda n, a, _: f"Epoch 1 - Batch loss: {a}"), {"Batch loss": LOSS}),
    "no counter": (each(lambda n, a, _: f"loss: {a}"), {"loss": LOSS}),
    "fractions of an epoch": (
        each(lambda n, a, _: f"epoch {n / 4} loss {a}"),
        {"epoch": [(n, n / 4) for n in TEN], "loss": LOSS},
    ),
    "an inner counter": (
        each(lambda n, a, b: [f"iter {n} reward={b}", *(f"  update {u} loss={a + u}" for u in (1, 2))]),
        {"reward": VAL, "loss": [(2 * n - 2 + u, loss(n) + u) for n in TEN for u in (1, 2)]},
    ),
    "two networks": (
        each(lambda n, a, b: [f"Generator step {n} loss {a}", f"Critic step {n} loss {b}"]),
        {"loss": LOSS, "Critic/loss": VAL},
    ),
    "ranks that flush in blocks": (
        text(f"[Rank {r}] step {n} loss={loss(n, 1 + r)}" for at in (0, 5) for r in (0, 1) for n in TEN[at : at + 5]),
        {"loss": LOSS},
    ),
    "a header": (
        text("#  step   rmse_val   rmse_trn") + each(lambda n, a, b: f"{n:7} {b:10} {a:10}"),
        {"rmse_val": VAL, "rmse_trn": LOSS},
    ),
    "a header with bars": (
        text("| Epoch | Train Loss | Time |", "|---|---|---|") + each(lambda n, a, _: f"| {n}/10 | {a} | 00:05 |"),
        {"Train Loss": LOSS},
    ),
    "boxes": (
        each(box),
        {"rollout/ep_rew_mean": [(100 * n, value) for n, value in VAL], "train/loss": BY_HUNDREDS},
    ),
    "bars": (
        each(lambda n, a, b: frames(f"Epoch {n}: ", 50, f"loss={a}, val_loss={b}")),
        {"loss": LOSS, "val_loss": VAL},
    ),
    "bars below headings": (each(lambda n, a, _: [f"Epoch {n}/10", frames("", 50, f"loss={a}")]), {"loss": LOSS}),
    "bars beside rows": (
        each(lambda n, a, _: [frames("", 50, "loss=8.5"), f"Epoch {n}: train loss {a}"]),
        {"train loss": LOSS},
    ),
    "a garbled bar": (
        each(lambda n, a, _: [f"Epoch {n}/10", f"50/50 {'Γöü' * 20} 3s 60ms/step - loss: {a}"]),
        {"loss": LOSS},
    ),
    "a booster": (
        each(lambda n, a, b: f"[{100 * n}]\ttraining's l2: {a}\tvalid_1's l2: {b}")
        + text("Early stopping, best iteration is:", "[930]\ttraining's l2: 2.5\tvalid_1's l2: 5.1"),
        {"training's l2": BY_HUNDREDS, "valid_1's l2": [(100 * n, value) for n, value in VAL]},
    ),
    "one epoch": ("Epoch 1/1, loss: 0.5\n", {"loss": [(1, 0.5)]}),
    "a very long row": (
        each(lambda n, a, _: f"step {n} loss={a}" + " and so on" * 1000 * (n == 4)),
        {"loss": LOSS},
    ),
}
