"""A run in a few lines: its model, data, size and speed, best result and end."""

from __future__ import annotations

import numpy as np

from bridge.model import Run, Status
from bridge.model.ending import MESSAGE_TAG, REASON_TAG
from bridge.model.points import by_training_step, last_step
from bridge.pages.summary import parameters_text, summary_line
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
        "Model": _model(run),
        "Data": _quoted(run.tags.get("dataset")),
        "Summary": _plain(summary, _SUMMARY_CHARS) if summary != parameters_text(run) else "",  # `Model` has that
        "Result": _result(run),
    }
    return "\n".join(f"- **{label}:** {text}" for label, text in lines.items() if text)[:_MOST_CHARS]


def _plain(text: object, most: int = 2 * _VALUE_CHARS) -> str:
    """What comes from a file must not become a link, a picture or markup."""
    return " ".join(str(text).translate(str.maketrans("`<>[]", "'()()")).split())[:most]


def _quoted(value: object, most: int = _VALUE_CHARS) -> str:
    text = " ".join(str(value or "").replace("`", "'").split())
    return text and f"`{text if len(text) <= most else text[: most - 3] + '...'}`"


def _model(run: Run) -> str:
    tags = run.tags
    total, trainable = whole(tags.get("parameters.total")), whole(tags.get("parameters.trainable"))
    kind = run.params.get("model.model_type")
    parts = [
        _quoted(tags.get("base_model") or kind),
        total and counted(total, "parameter"),
        trainable is not None and trainable != total and f"{trainable:,} of them trainable",
        _plain(tags.get("parameters.dtype", "")),
    ]
    return ", ".join(str(part) for part in parts if part)


def _result(run: Run) -> str:
    checkpoint = _quoted(str(run.tags.get("best_checkpoint", "")).replace("\\", "/").rstrip("/").rpartition("/")[2])
    if best := run.metrics.get("best_metric"):
        name = _quoted(run.params.get("metric_for_best_model")) or "value"
        return f"best {name} {best.values[-1]:.5g} at step {best.steps[-1]:,}" + (checkpoint and f", in {checkpoint}")
    # Only of a loss is it known which way is better.
    curves = [one for one in run.history.values() if not one.summary and np.isfinite(one.values).any()]
    losses = sorted(
        (one for one in curves if hints.has(one.key, frozenset({"loss"}))), key=lambda one: (len(one.key), one.key)
    )
    if held_out := next((one for one in losses if hints.has(one.key, hints.EVALUATING)), None):
        at = np.where(np.isfinite(held_out.values), held_out.values, np.inf).argmin()
        result = f"lowest {_quoted(held_out.key)} {held_out.values[at]:.5g} at step {held_out.steps[at]:,}"
    else:
        main = next(iter(losses + [one for one in curves if hints.has(one.key, hints.MEASURES - {"lr"})]), None)
        result = f"last {_quoted(main.key)} {main.values[-1]:.5g}" if main else ""
    return "; ".join(filter(None, [result, checkpoint and f"the best checkpoint is {checkpoint}"]))


def _end(run: Run, status: Status) -> str:
    text, step = str(status), last_step(by_training_step(run.history))
    if step is not None:
        text += f", last logged at step {step:,}"
    if not run.times_estimated and run.ended > run.started:
        text += f", after {duration_text(run.ended - run.started)}"
    if status == run.status and (reason := run.tags.get(REASON_TAG)):
        message = _quoted(run.tags.get(MESSAGE_TAG), 2 * _VALUE_CHARS)
        text += f"; {_plain(reason).replace('_', ' ')}" + (message and f": {message}")
    return text
