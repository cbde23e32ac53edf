"""A run in a few lines: its end and health, its parent, model and data, size and speed, best result and cost."""

from __future__ import annotations

from bridge.model import Run, Status
from bridge.model.ending import MESSAGE_TAG, REASON_TAG
from bridge.model.points import by_training_step, last_step
from bridge.pages.best import best_of, scored_metrics
from bridge.pages.summary import cost_text, parameters_text, summary_line
from bridge.parsing import hints
from bridge.parsing.cells import whole
from bridge.support.words import counted, duration_text

_MOST_CHARS = 1000
_VALUE_CHARS = 120
_SUMMARY_CHARS = 400


def description(run: Run, status: Status) -> str:
    """In Markdown, with a line for each thing that the files record."""
    summary = summary_line(run)
    lines = {
        "Status": _end(run, status),
        "Health": _health(run),
        "Started from": _ancestor(run),
        "Model": _model(run),
        "Data": quoted(run.tags.get("dataset")),
        "Summary": _plain(summary, _SUMMARY_CHARS) if summary != parameters_text(run) else "",  # `Model` has that
        "Result": _result(run),
        "Cost": cost_text(run),
    }
    return "\n".join(f"- **{label}:** {text}" for label, text in lines.items() if text)[:_MOST_CHARS]


def _plain(text: object, most: int = 2 * _VALUE_CHARS) -> str:
    """What comes from a file must not become a link, a picture or markup."""
    return " ".join(str(text).translate(str.maketrans("`<>[]", "'()()")).split())[:most]


def quoted(value: object, most: int = _VALUE_CHARS) -> str:
    text = " ".join(str(value or "").replace("`", "'").split())
    return text and f"`{text if len(text) <= most else text[: most - 3] + '...'}`"


def _health(run: Run) -> str:
    if not (found := run.divergence):
        return ""
    text = f"diverged at step {found.step:,}, where {quoted(found.key)} stopped being finite"
    return text + (f"; the last good checkpoint is {quoted(found.checkpoint)}" if found.checkpoint else "")


def _ancestor(run: Run) -> str:
    if not (found := run.ancestor):
        return ""
    return quoted("/".join(found.path.split("/")[-3:])) + ("" if found.step is None else f" at step {found.step:,}")


def _model(run: Run) -> str:
    tags = run.tags
    total, trainable = whole(tags.get("parameters.total")), whole(tags.get("parameters.trainable"))
    kind = run.params.get("model.model_type")
    parts = [
        quoted(tags.get("base_model") or kind),
        total and counted(total, "parameter"),
        trainable is not None and trainable != total and f"{trainable:,} of them trainable",
        _plain(tags.get("parameters.dtype", "")),
    ]
    return ", ".join(str(part) for part in parts if part)


def _result(run: Run) -> str:
    checkpoint = quoted(str(run.tags.get("best_checkpoint", "")).replace("\\", "/").rstrip("/").rpartition("/")[2])
    best = run.metrics.get("best_metric")
    if best and not (run.divergence and best.steps[-1] >= run.divergence.step):
        key = str(run.params.get("metric_for_best_model") or "")
        name = quoted(f"eval_{key}" if f"eval_{key}" in run.metrics else key) or "value"  # as the Trainer completes it
        return f"best {name} {best.values[-1]:.5g} at step {best.steps[-1]:,}" + (checkpoint and f", in {checkpoint}")
    result, main = "", next(iter(scored_metrics(run)), None)
    if main and (run.divergence or hints.is_evaluation(main.key)) and (found := best_of(main, run)):
        word = "highest" if hints.direction(main.key) > 0 else "lowest"
        result = f"{word} {quoted(main.key)} {found.value:.5g} at step {found.step:,}"
    elif main and not run.divergence:
        result = f"last {quoted(main.key)} {main.values[-1]:.5g}"
    return "; ".join(filter(None, [result, checkpoint and f"the best checkpoint is {checkpoint}"]))


def _end(run: Run, status: Status) -> str:
    text, step = str(status), last_step(by_training_step(run.history))
    if step is not None:
        text += f", last logged at step {step:,}"
    if run.duration:
        text += f", after {duration_text(run.duration)}"
    if status == run.status and (reason := run.tags.get(REASON_TAG)):
        message = quoted(run.tags.get(MESSAGE_TAG), 2 * _VALUE_CHARS)
        text += f"; {_plain(reason).replace('_', ' ')}" + (message and f": {message}")
    return text
