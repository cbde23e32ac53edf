"""An earlier release syncs the folders that release 1 split, doubled or misread, and today's code takes over."""

import contextlib
from collections import Counter

import pytest

from bridge.model.own_tags import IDENTITY_TAGS, SUPERSEDED_TAG
from bridge.model.settings import settings_of
from bridge.support.cache import Cache
from bridge.support.digests import digest
from bridge.testing import MemorySink
from bridge.testing.harness import Harness
from tests.answers import RUNS, copy_case
from tests.helpers import age, write
from tests.layouts import LAYOUTS
from tests.stories import as_csv, as_events, as_printed, falling, printed, timed

pytestmark = pytest.mark.slow

FOLDERS = {case: lambda top, case=case: (copy_case(case, top), RUNS[case])[1] for case in RUNS}
FOLDERS |= {layout.__name__: lambda top, layout=layout: layout(top / "job", 1) for layout in LAYOUTS}


def points_by_run(tracker):
    return {
        run.id: Counter(
            (key, *point)
            for key, series in tracker.sink.read_points(run, dict.fromkeys(run.metric_keys, "")).items()
            for point in zip(series.steps.tolist(), series.values.round(4).tolist(), strict=True)
        )
        for run in tracker.runs()
    }


@pytest.fixture(params=FOLDERS)
def runs_in_folder(request, tmp_path):
    runs = FOLDERS[request.param](tmp_path)
    age(tmp_path)
    return runs


def test_what_a_release_sent_is_continued_and_not_sent_once_more(runs_in_folder, release, tracker):
    release.sync(tracker)
    before = points_by_run(tracker)
    results = tracker.sync()
    assert (results.ok, len(results)) == (True, runs_in_folder)

    after = points_by_run(tracker)
    assert [result.action for result in results].count("created") == max(runs_in_folder - len(before), 0)
    for run_id, points in after.items():
        assert [point for point in points - before.get(run_id, Counter()) if points[point] > 1] == []
    standing = [run.id for run in tracker.runs() if "runbridge.superseded_by" not in run.tags]
    assert sorted(standing) == sorted(result.run_id for result in results)
    assert set(tracker.actions()) == {"unchanged"}


def remember_as_release_2_did(tracker):
    sink = tracker.sink
    with contextlib.closing(Cache()) as cache:
        for run in tracker.runs():
            tags = {key: value for key, value in run.tags.items() if key in IDENTITY_TAGS}
            params = settings_of({key: value for key, value in run.params.items() if "runbridge." not in key})
            entry = {"id": run.id, "name": run.name, "tags": tags, "params": params}
            cache.put(f"{digest('sent', sink.name, sink.address, tracker.collection)}/{run.id}", entry)


def test_what_was_deleted_under_a_release_stays_deleted(
    runs_in_folder, release, tracker, tmp_path_factory, monkeypatch
):
    release.sync(tracker)
    before = points_by_run(tracker)
    remember_as_release_2_did(tracker)
    for run in tracker.runs():
        tracker.sink.delete(run)
    for _ in ("with the cache", "by the ledger alone"):
        assert tracker.actions().count("skipped") == min(len(before), runs_in_folder)
        monkeypatch.setenv("RUNBRIDGE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.mark.parametrize("jobs", [1, 8])
def test_a_folder_with_equal_values_does_not_take_the_run_of_anothers_part(tmp_path, release_1, tracker, jobs):
    """The invented curves of these two cases are the same."""
    for name, case in (("a", "folders/keras-history"), ("b", "folders/dvclive")):
        copy_case(case, tmp_path / name)
    age(tmp_path)
    release_1.sync(tracker)
    other, whole = tracker.sync(jobs=jobs)
    assert other.action == "created"
    assert {run.id for run in tracker.runs() if "runbridge.superseded_by" not in run.tags} == {
        other.run_id,
        whole.run_id,
    }


def in_one_file(encode, steps, values):
    return lambda top: encode(top / "train", timed(steps, values))


def two_logs(top):
    write(top / "train_log.txt", printed(1, 20))
    write(top / "log.txt", printed(1, 20, "2026-04-25 01:00:32,744 - trainer - INFO - "))


def rotated(top):
    write(top / "train.log.1", printed(1, 20))
    write(top / "train.log", printed(20, 30))


def seconds_apart(top):
    as_events(top / "a", timed(range(30), falling(30)))
    as_events(top / "b", timed(range(60), falling(60, 1), 7))


def siblings(top):
    as_csv(top / "english/log", timed(range(1, 101), falling(100)))
    as_csv(top / "german/log", timed(range(101, 201), falling(100, 1, top=9), 5000))


def two_jobs(top):
    rows = timed(range(1, 61), falling(60)) + timed(range(1, 41), falling(40, 1, top=3), 20)
    as_printed(top / "nohup", sorted(rows, key=lambda row: row[0]))


LINKED_OTHERWISE = {
    "a resume in an event file": in_one_file(as_events, [*range(50), *range(40, 80)], falling(90)),
    "long epochs in an event file": in_one_file(as_events, [*range(30)] * 3, falling(90)),
    "short epochs in an event file": in_one_file(as_events, [*range(12)] * 3, falling(36)),
    "a wrapped step": in_one_file(as_events, [(n * 7 * 10**8 + 2**31) % 2**32 - 2**31 for n in range(12)], falling(12)),
    "the same first values": in_one_file(
        as_printed, [*range(300), *range(12)], falling(300) + falling(5) + falling(7, 1)
    ),
    **{story.__name__: story for story in (two_logs, rotated, seconds_apart, siblings, two_jobs)},
}


@pytest.mark.parametrize("story", LINKED_OTHERWISE)
def test_what_a_release_linked_otherwise_is_mended(tmp_path, release, tracker, story):
    def standing(tracker):
        points = points_by_run(tracker)
        return sorted(sorted(points[run.id].elements()) for run in tracker.runs() if SUPERSEDED_TAG not in run.tags)

    LINKED_OTHERWISE[story](tmp_path / "job")
    age(tmp_path, 3 * 86400)
    release.sync(tracker)
    results = tracker.sync()
    assert [(result.error, result.warnings) for result in results] == [(None, [])] * len(results)
    fresh = Harness(MemorySink(tracker.sink.limits), tmp_path)
    fresh.sync()
    assert standing(tracker) == standing(fresh)
    assert set(tracker.actions()) == {"unchanged"}
