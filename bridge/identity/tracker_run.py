"""A run on a tracker, read only as far as a decision needs."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from bridge.errors import FileStoreError, TransientError
from bridge.identity.disk_run import DiskRun
from bridge.identity.state import Reader, State, edits_of, state_of, value_digest
from bridge.model import Param, Series, taken_back
from bridge.model.edited import kept_metrics
from bridge.model.findings import is_sortable_figure
from bridge.model.own_tags import CHANGED_PREFIX, OWN_PREFIX
from bridge.model.points import by_key, held
from bridge.model.run import SAMPLE_KEY, SYSTEM_PREFIX
from bridge.model.taken_back import TakenBack
from bridge.sinks import Limits, RemoteRun, Sink
from bridge.sinks.names import Names, is_stored
from bridge.support.properties import cached_property

SIZE_LIMITS = ("param_chars", "tag_chars", "most_params", "most_tags")
_RENAMED_PREFIX = "runbridge.renamed."
_NO_FILES_VALUE = -1.2345e301


class TrackerRun:
    """Holds what it has read, so it must not outlive one attempt."""

    def __init__(self, sink: Sink, listed: RemoteRun, whole: bool = False, remembered: bool = False) -> None:
        """`whole`: `listed` has all its fields. `remembered`: the tracker no longer lists it, so it has no points."""
        self.sink, self.listed, self.remembered = sink, listed, remembered
        self.id, self.deleted = listed.id, listed.deleted
        self._whole = whole or remembered
        self._points: dict[str, Series | None] = {}
        self._other_points: dict[str, Series | None] = {}
        """Of the names that the files lack."""
        self._metric_names: dict[DiskRun, Names] = {}
        self._edited: dict[DiskRun, DiskRun] = {}

    @classmethod
    def absent(cls, sink: Sink) -> TrackerRun:
        """Stands for a run that is yet to be created."""
        return cls(sink, RemoteRun("", ""), whole=True)

    @cached_property
    def stored_state(self) -> State | None:
        """None for a run that is not runbridge's."""
        return state_of(self.listed)

    @property
    def state(self) -> State:
        """Only for a run that is known to be runbridge's."""
        assert self.stored_state
        return self.stored_state

    @cached_property
    def run(self) -> RemoteRun:
        run = self.listed if self._whole else self.sink.get_run(self.listed.collection, self.id)
        if run is None:
            raise TransientError(f"the run {self.id} is listed, but cannot be read")
        return run

    @property
    def foreign(self) -> bool:
        """Whether the framework's own logger writes to it."""
        return bool(self.id) and (self.stored_state is None or self.stored_state.adopted)

    @cached_property
    def limits(self) -> Limits:
        """The sink's, or the lower ones that this run has met before."""
        met, limits = self.stored_state.limits if self.stored_state else {}, self.sink.limits
        lower = {name: min(met[name], getattr(limits, name) or met[name]) for name in SIZE_LIMITS if name in met}
        return replace(limits, **lower)  # type: ignore[arg-type]

    def with_its_edits(self, disk: DiskRun) -> DiskRun:
        """The disk run with the drops and renames that this run remembers. Of two renames, the earlier holds."""
        if disk not in self._edited:
            remembered, given = edits_of(self.listed), disk.run.edits
            overruled = {old: new for old, new in given.rename.items() if remembered.rename.get(old, new) != new}
            edits = replace(
                given.on_top_of(remembered),
                rename={**given.rename, **remembered.rename},
                overruled=overruled | dict(given.overruled),
            )
            changes = ({} if edits == given else {"edits": edits}) | self._with_its_charts(disk.run.metrics)
            edited = DiskRun(disk.run.model_copy(update=changes), disk.root) if changes else disk
            self._edited |= {disk: edited, edited: edited}
        return self._edited[disk]

    def _with_its_charts(self, metrics: Mapping[str, Series]) -> dict[str, object]:
        """Charts keep the names that an earlier version gave them: `system/cpu`, or a table's `epoch/loss`."""
        stored = self.run.metric_keys if self.sink.limits.chart_names and not self.foreign else frozenset()
        plain = [one for key, one in metrics.items() if one.chart_key == key and one.step_key == "epoch"]
        kept = {
            one.key: one.but(chart_key=name, step_key="epoch/epoch")
            for one in plain
            if (name := f"epoch/{one.key}") in stored and one.key not in stored and name not in metrics
        }
        if (samples := f"{SYSTEM_PREFIX}sample") in stored:
            machine = (one for one in metrics.values() if one.step_key == SAMPLE_KEY)
            kept |= {one.key: one.but(chart_key=one.key, step_key=samples) for one in machine}
        return {"metrics": {**metrics, **kept}} if kept else {}

    def metric_names(self, disk: DiskRun) -> Names:
        disk = self.with_its_edits(disk)
        if disk not in self._metric_names:
            self._metric_names[disk] = self._name_metrics(disk)
        return self._metric_names[disk]

    def _name_metrics(self, disk: DiskRun) -> Names:
        metrics = kept_metrics(disk.run)
        wanted = self._chart_names(metrics) if self.limits.chart_names else {key: key for key in sorted(metrics)}
        axes = {series.step_key for series in metrics.values()} if self.limits.chart_names else set()
        if disk.recorded:  # as on W&B itself, `epoch` may be a curve and another curve's step
            axes -= {name for key, name in wanted.items() if metrics[key].step_key != name}
        if disk.recorded or (self.stored_state and self.stored_state.recorded):
            wanted |= self._names_from_the_other_source(disk, wanted)
        chosen = {key: name for key, series in metrics.items() if (name := disk.run.edits.new_name(series))}
        chosen = {key: name for key, name in chosen.items() if name != wanted[key]}
        respelt = self._names_in_an_earlier_spelling(wanted | chosen)
        wanted |= respelt | chosen
        names = Names(
            {key: wanted[key] for key in self._rivals(disk, wanted)} | wanted,
            self.sink.legal_key,
            self.limits,
            _RENAMED_PREFIX,
            self.run.tags,
            taken=() if self.foreign else self.run.metric_keys,
            reserved=axes,
            chosen=chosen,
        )
        names.new_tags |= {_RENAMED_PREFIX + name: key for key, name in respelt.items() if names.of[key] == name}
        return names

    def _names_in_an_earlier_spelling(self, wanted: dict[str, str]) -> dict[str, str]:
        """A reader that only spells a key otherwise is no reason to replace a run, so the chart keeps its name."""
        if self.limits.removes_points or self.reader is Reader.SAME:
            return {}
        stored, recorded = self.run.metric_keys, self.run.tags
        spare = {
            _letters(name): name for name in stored - set(wanted.values()) if _RENAMED_PREFIX + name not in recorded
        }
        lacking = ((key, _letters(name)) for key, name in wanted.items() if self.sink.legal_key(name) not in stored)
        return {key: spare.pop(letters) for key, letters in lacking if letters in spare}

    def _chart_names(self, metrics: Mapping[str, Series]) -> dict[str, str]:
        """A chart that was sent under its plain key stays there, even if a later file gives a framework's name."""
        wanted = {key: series.chart_key for key, series in sorted(metrics.items())}
        stored, names = () if self.foreign else self.run.metric_keys, set(wanted.values())
        return wanted | {
            key: key for key, name in wanted.items() if key in stored and name not in stored and key not in names
        }

    def _names_from_the_other_source(self, disk: DiskRun, wanted: dict[str, str]) -> dict[str, str]:
        """The run may have been sent from its tracker's store alone, or from its output folder alone."""
        stored, names = self.run.metric_keys, set(wanted.values())
        others = {key: disk.other_key(key) for key, name in wanted.items() if name not in stored}
        return {key: other for key, other in others.items() if other in stored and other not in names}

    def _rivals(self, disk: DiskRun, wanted: dict[str, str]) -> list[str]:
        """The keys that compete for a name in use. The one whose points are stored under it comes first."""
        renamed = {value for tag, value in self.run.tags.items() if tag.startswith(_RENAMED_PREFIX)}
        claims = Counter(name for key, name in wanted.items() if key not in renamed and name in self.run.metric_keys)
        rivals = {key: disk.run.metrics[key] for key, name in wanted.items() if claims[name] > 1}
        step_keys = {wanted[key]: series.step_key for key, series in rivals.items()}
        stored = self.sink.read_points(self.run, step_keys) if rivals else {}
        shared = {key: int(held(series, stored.get(wanted[key])).sum()) for key, series in rivals.items()}
        return sorted(rivals, key=lambda key: -shared[key])

    def param_names(self, params: Collection[str]) -> Names:
        own = [key for key in params if key.startswith(OWN_PREFIX)]
        return Names(
            {key: key for key in params},
            lambda key: self.sink.legal_key(f"_{key}" if key in own and self.sink.limits.tags_are_params else key),
            self.limits,
            "runbridge.renamed_param.",
            self.run.tags,
            taken=() if self.foreign else self.run.params,
        )

    def tag_names(self, disk: DiskRun) -> Names:
        legal, stored = self.sink.legal_key, self.run.tags
        taken = {
            legal(key) for key, value in disk.run.tags.items() if not is_stored(value, stored.get(legal(key), value))
        }
        return Names({key: key for key in disk.run.tags}, legal, self.limits, "runbridge.renamed_tag.", stored, taken)

    def changed_tag(self, name: str) -> str:
        return self.sink.legal_key(CHANGED_PREFIX + name)

    def values_of(self, name: str) -> list[Param]:
        """What a param is and was, the current value last."""
        changed = self.changed_tag(name)
        return [source[key] for source, key in ((self.run.params, name), (self.run.tags, changed)) if key in source]

    def names_in_use(self, disk: DiskRun, key: str) -> list[str]:
        """The names under which the tracker has that metric: today's, and those that other options gave it."""
        names, series = self.metric_names(disk), disk.run.metrics[key]
        unchosen = series.chart_key if self.limits.chart_names else key
        given = [names.of.get(key, ""), *names.ever_given(key, unchosen)]
        return [name for name in dict.fromkeys(given) if name in self.run.metric_keys]

    def points(self, disk: DiskRun, keys: Iterable[str]) -> dict[str, Series]:
        """What the tracker holds of these keys, under their names on disk, whichever options sent them."""
        if self.remembered or not self.id:
            return {}
        names, keys = self.metric_names(disk).of, list(keys)
        if self.with_its_edits(disk).edits_digest or (self.stored_state and self.stored_state.edits):
            names = {key: in_use[0] for key in keys if (in_use := self.names_in_use(disk, key))}
        return self.points_under(names, disk, (key for key in keys if key in names))

    def points_under(self, names: Mapping[str, str], disk: DiskRun, keys: Iterable[str]) -> dict[str, Series]:
        if self.remembered or not self.id:
            return {}
        disk = self.with_its_edits(disk)
        metrics = disk.run.metrics
        keys = [key for key in keys if not (metrics[key].summary and self.sink.limits.chart_names)]
        if unread := {names[key]: metrics[key].step_key for key in keys if names[key] not in self._points}:
            others: dict[str, str] = {}
            if self.sink.limits.chart_names:  # a history of rows is read whole, whatever is asked for
                unread |= {names[key]: series.step_key for key, series in disk.curves.items() if key in names}
                others = self._names_beyond(unread)
            found = self._read(unread | others)
            self._points |= {name: found.get(name) for name in unread}
            self._other_points |= {name: found.get(name) for name in others}
        return {key: series.but(key=key) for key in keys if (series := self._points[names[key]]) is not None}

    def _read(self, step_keys: Mapping[str, str]) -> dict[str, Series]:
        found = self.sink.read_points(self.run, step_keys)
        precision = {"precision": self.stored_state.precision} if self.stored_state else {}
        return {name: series.but(**precision) for name, series in found.items()}

    def _names_beyond(self, known: Collection[str]) -> dict[str, str]:
        """The run's other metrics, whose steps have no known name. A history of rows has columns of its own too."""
        has_rows = self.sink.limits.chart_names
        others = (name for name in self.run.metric_keys if name not in known and not is_sortable_figure(name))
        return {name: "" for name in others if not (has_rows and name[:1] == "_")}

    def every_curve(self, disk: DiskRun) -> dict[str, Series]:
        """All the points that the tracker holds, under its own names."""
        names = self.metric_names(disk).of
        found = self.points_under(names, disk, (key for key in names if names[key] in self.run.metric_keys))
        curves = {names[key]: series.but(key=names[key]) for key, series in found.items()}
        others = self._names_beyond({names[key] for key in names if key in found or not self.limits.chart_names})
        if unread := {name: "" for name in others if name not in self._other_points and not self.remembered}:
            self._other_points |= dict.fromkeys(unread) | self._read(unread)
        return curves | {name: series for name in sorted(others) if (series := self._other_points.get(name))}

    @cached_property
    def reader(self) -> Reader:
        return Reader.of(self.stored_state) if self.stored_state and not self.stored_state.adopted else Reader.SAME

    @cached_property
    def taken_back(self) -> list[TakenBack]:
        """Raises FileStoreError."""
        has_the_file = self.stored_state and (self.state.taken_back or self.state.due) and not self.remembered
        return taken_back.from_file(self.sink.read_file(self.run, taken_back.FILE_NAME)) if has_the_file else []

    def taken_back_of(self, disk: DiskRun) -> dict[str, Series]:
        """The points that were taken back or are due to be, under their names on disk."""
        with contextlib.suppress(FileStoreError):
            if points := taken_back.points_in(self.taken_back):
                names, precision = self.metric_names(disk).of, self.state.precision
                return {
                    key: points[name].but(key=key, precision=precision) for key, name in names.items() if name in points
                }
        return {}

    def sample(self, disk: DiskRun) -> dict[str, Series]:
        """The first and last points that the state records of the disk run's curves. Costs no request."""
        key_of = disk.sampled_key_of if disk.recorded or self.state.recorded else disk.key_of
        return by_key(
            Series.of(key, [step], [self._unhashed(value, disk, key, step)], precision=self.state.precision)
            for name, step, value, _ in self.state.sample
            if (key := key_of.get(name, "")) in disk.identifying
        )

    def _unhashed(self, value: float, disk: DiskRun, key: str, step: int) -> float:
        """A ledger has only a value's digest. Where no value of the files has it, an impossible one stands in."""
        if self.state.hashed_settings is None:
            return value
        curves = filter(None, (disk.identifying[key], disk.run.abandoned.get(key)))
        there = (one for series in curves for one in series.values[series.steps == step].tolist())
        return next((one for one in there if value_digest(one) == value), _NO_FILES_VALUE)

    def curves_beginning_with(self, sampled: float, disk: DiskRun) -> list[Series]:
        """The disk run's curves whose first value is that one of the state's sample."""
        if self.state.hashed_settings is None:
            return disk.curves_beginning_with(sampled, self.state.precision)
        return [series for series in disk.every_curve if value_digest(series.values[0]) == sampled]

    def known_points(self, disk: DiskRun) -> dict[str, Series]:
        """The stored points plus the state's sample, which covers a sync that was interrupted before its points."""
        edited = self.with_its_edits(disk)
        up_to_date = kept_metrics(edited.run) if self.state.edits == edited.edits_digest else {}
        # A curve that the options left behind lacks what a resume wrote anew. It can show kinship, but no conflict.
        stored = [
            series if key in up_to_date else series.take(held(series, disk.identifying[key]))
            for key, series in self.points(disk, disk.identifying).items()
        ]
        return by_key([*stored, *self.sample(disk).values()])


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
