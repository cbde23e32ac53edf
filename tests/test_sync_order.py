"""A sync after each file gives the same runs as one sync at the end."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bridge
from bridge.testing import MemorySink
from bridge.testing.harness import Harness
from tests.answers import CASES, RUNS
from tests.effort import effort
from tests.helpers import LIKE_A_SERVER, LIKE_MLFLOW, LIKE_WANDB, age
from tests.layouts import LAYOUTS, STEPS, console, events, table


def on_tracker(tracker):
    """Each run's curves and params. One that became part of another is superseded, and does not count."""
    found = []
    for run in (run for run in tracker.runs() if "runbridge.superseded_by" not in run.tags):
        curves = tracker.sink.read_points(run, dict.fromkeys(run.metric_keys, ""))
        points = {key: sorted(zip(one.steps.tolist(), one.values.tolist(), strict=True)) for key, one in curves.items()}
        params = {key: str(value).removesuffix(".0") for key, value in run.params.items() if "runbridge." not in key}
        found.append((points, params))
    return found


def are_alike(left, right):
    """Where a rounded log came before an exact one, its values were sent."""
    if {key: len(points) for key, points in left.items()} != {key: len(points) for key, points in right.items()}:
        return False
    return all(np.allclose(left[key], right[key], rtol=1e-6, atol=1e-4) for key in left)


def assert_order_makes_no_difference(source, runs, data):
    files = data.draw(st.permutations(sorted(path for path in source.rglob("*") if path.is_file())))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, source.name)
        tracker = Harness(MemorySink(data.draw(st.sampled_from([LIKE_MLFLOW, LIKE_A_SERVER, LIKE_WANDB]))), folder)
        for file in files:
            target = folder / file.relative_to(source)
            target.parent.mkdir(parents=True, exist_ok=True)
            age(shutil.copy(file, target))
            with contextlib.suppress(bridge.UsageError):  # no run yet
                assert tracker.sync().ok
        assert tracker.sync(stale_after="30m").ok  # a run is replaced only once it has ended
        tracker.assert_settled(stale_after="30m")
        after_each = on_tracker(tracker)
        tracker.renew()
        tracker.sync()
        at_the_end = on_tracker(tracker)
    assert len(after_each) == len(at_the_end) == runs
    for curves, params in at_the_end:
        assert params in [others for their_curves, others in after_each if are_alike(curves, their_curves)]


@pytest.mark.slow
@pytest.mark.parametrize("case", RUNS)
@settings(max_examples=effort(2, 8))
@given(data=st.data())
def test_a_case_in_any_order(case, data):
    assert_order_makes_no_difference(CASES / case, RUNS[case], data)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=effort(4, 15))
@given(seed=st.integers(0, 100), data=st.data())
def test_a_layout_in_any_order(layout, seed, data):
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, layout.__name__)
        assert_order_makes_no_difference(source, layout(source, seed), data)


@pytest.mark.parametrize("key", ["loss", "train_loss"])
@pytest.mark.parametrize("digits", [2, 4])
@pytest.mark.parametrize("log", [lambda folder, *rest: table(folder / "metrics.csv", *rest), events])
def test_a_log_that_is_saved_at_the_end_doubles_no_printed_point(tracker, tmp_path, log, digits, key):
    age(console(tmp_path / "a/train.log", STEPS, 1, digits))
    tracker.sync()
    age(log(tmp_path / "a", STEPS, 1, key))
    tracker.sync(stale_after="30m")
    ((curves, _),) = on_tracker(tracker)
    assert [[step for step, _ in points] for name, points in curves.items() if "summary/" not in name] == [list(STEPS)]
    tracker.assert_settled(stale_after="30m")


def test_a_run_that_was_named_after_its_first_part_gets_the_name_of_the_whole(tracker, tmp_path):
    source = CASES / "reports/optuna-search/search"
    shutil.copytree(source / "run-0", tmp_path / "search/run-0")
    first = tracker.one()
    shutil.copytree(source, tmp_path / "search", dirs_exist_ok=True)
    tracker.sync()
    assert tracker.run(first.run_id).name == "search (run-0)"
