"""A tracker that is a folder of JSON files: `runbridge sync ./output --to folder --tracking-uri ./tracker`."""

import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from runbridge import Destination, Limits, NewRun, RemoteRun, Series, Sink, Update


class FolderSink(Sink):
    name = "folder"

    def __init__(self, destination: Destination) -> None:
        self._root = Path(destination.tracking_uri or "tracker").resolve()
        self.address = str(self._root)
        self.limits = Limits(lock_file=str(self._root / "lock"))

    def _file(self, collection: str, run_id: str) -> Path:
        return self._root / f"in-{quote(collection, safe='')}" / f"{quote(run_id, safe='')}.json"

    def _load(self, run: RemoteRun) -> dict:
        return json.loads(self._file(run.collection, run.id).read_text())

    def _save(self, run: RemoteRun, stored: dict) -> None:
        file = self._file(run.collection, run.id)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.with_suffix(".draft").write_text(json.dumps(stored))
        file.with_suffix(".draft").replace(file)

    def find_runs(self, collection: str, location: str | None = None, params: Sequence[str] = ()) -> list[RemoteRun]:
        runs = (self.get_run(collection, file.stem) for file in self._file(collection, "").parent.glob("*.json"))
        return [run for run in runs if run and location in (None, run.tags.get("runbridge.location"))]

    def get_run(self, collection: str, run_id: str) -> RemoteRun | None:
        file = self._file(collection, run_id)
        if not file.exists():
            return None
        stored = json.loads(file.read_text())
        fields = {field: stored[field] for field in ("name", "status", "deleted", "tags", "params")}
        return RemoteRun(run_id, collection, file.as_uri(), metric_keys=frozenset(stored["points"]), **fields)

    def read_points(self, run: RemoteRun, step_keys: Mapping[str, str]) -> dict[str, Series]:
        points = self._load(run)["points"]
        return {key: Series.of(key, *zip(*points[key], strict=True)) for key in step_keys if key in points}

    def read_file(self, run: RemoteRun, name: str) -> bytes | None:
        text = self._load(run)["files"].get(name)
        return None if text is None else text.encode()

    def create(self, collection: str, new: NewRun) -> RemoteRun:
        run = RemoteRun(uuid.uuid4().hex, collection, tags=new.tags)
        empty = {"status": "running", "deleted": False, "params": {}, "points": {}, "files": {}}
        self._save(run, {"name": new.name, "tags": new.tags, **empty})
        return self.get_run(collection, run.id)

    def append(self, run: RemoteRun, update: Update, progress: Callable[[int], None]) -> None:
        stored = self._load(run)
        stored |= {"status": update.status, "name": update.name or stored["name"]}
        stored["params"] |= update.params
        stored["tags"] |= update.tags
        stored["files"] |= {name: content.decode() for name, content in update.files.items()}
        for series in update.series:
            rows = zip(series.steps.tolist(), series.values.tolist(), series.times.tolist(), strict=True)
            stored["points"].setdefault(series.key, []).extend(rows)
        self._save(run, stored)
        progress(sum(map(len, update.series)))

    def set_tags(self, run: RemoteRun, tags: Mapping[str, str | None]) -> None:
        stored = self._load(run)
        stored["tags"] = {key: value for key, value in (stored["tags"] | dict(tags)).items() if value is not None}
        self._save(run, stored)

    def delete(self, run: RemoteRun) -> None:
        self._save(run, self._load(run) | {"deleted": True})
