"""timm: `summary.csv`, whose header may come again with each epoch, `args.yaml`, and what it prints."""

from __future__ import annotations

import re
from typing import ClassVar

from bridge.formats.console.grammar import NUMBER, WHOLE, Found, Grammar, rule
from bridge.formats.framework import Document, Framework, SettingsFile, Table
from bridge.formats.spellings import comparison_tags
from bridge.model import Facts
from bridge.model.job import Gauge
from bridge.parsing.files import File
from bridge.parsing.flatten import flatten

_LOG = "summary.csv"
_FIELD = re.compile(rf"([A-Za-z][\w@]{{0,30}}): {{1,8}}({NUMBER})s?(?= |,|$)(?: \( {{0,8}}({NUMBER})\))?")
_BATCH = rf"\[ {{0,8}}({WHOLE})/({WHOLE})"


class TimmLog(Grammar):
    """A field has the batch's value, and in brackets the mean so far."""

    format = "timm"
    gauges: ClassVar = {"Time": Gauge("step_seconds")}
    _epoch: int | None = None

    @rule("Train: ", rf"Train: ({WHOLE}) {_BATCH} \( {{0,3}}\d{{1,3}}%\)\](.*)")
    def row(self, found: Found) -> None:
        self._epoch, batch, batches = map(int, found.group(1, 2, 3))
        values = {name: float(value) for name, value, _ in _FIELD.findall(found[4])}
        if job := self.log.row(self, self._epoch * batches + batch, values):
            job.expect_closing_line()

    @rule("Test", rf"(Test(?: \(EMA\))?): {_BATCH}\](.*)")
    def evaluation(self, found: Found) -> None:
        if found[2] == found[3] and self._epoch is not None:
            means = {f"{found[1]} {name}": float(mean) for name, _, mean in _FIELD.findall(found[4]) if mean}
            self.log.row(self, self._epoch, means, "epoch", trains=False)

    @rule("*** Best metric: ", r"\*\*\* Best metric: \S{1,30} \(epoch \d{1,9}\)", closed=True)
    def done(self, found: Found) -> None:
        self.log.training.is_done = True


def _settings(file: File, settings: Document) -> Facts:
    params = flatten(settings)
    tags = comparison_tags(params, base_model=("model",), dataset=("dataset", "data_dir", "data"))
    return Facts(format="timm", params=params, tags=tags)


FRAMEWORK = Framework(
    table=Table(
        "timm", lambda file, columns: file.name == _LOG and {"epoch", "eval_top1"} <= set(columns), steps=("epoch",)
    ),
    console=TimmLog,
    settings=SettingsFile(lambda file, settings: file.name == "args.yaml" and _LOG in file.folder.names, _settings),
)
