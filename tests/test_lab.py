"""Made-up stories of a lab: whatever happens, one clean sync leaves each training on the tracker once."""

import collections
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from bridge.testing import FaultySink, MemorySink
from bridge.testing.harness import Harness
from bridge.testing.training import Training
from tests.effort import effort
from tests.helpers import LIKE_MLFLOW, LIKE_WANDB

some = st.integers(0, 10)


class Story(Training):
    """A training, and what has happened to it."""

    def __init__(self, folder, seed, live_log):
        super().__init__(folder, seed)
        self.live_log, self.ever_logged, self.run_id = live_log, set(), None
        self.deleted = self.has_another_id = self.moved_unseen = self.changed_unseen = False
        self.grow(2, save=True)

    def grow(self, steps, save):
        self.train(steps, save=save, live_log=self.live_log)
        self.ever_logged.update(self.losses)


class Lab(RuleBasedStateMachine):
    def __init__(self, release):
        super().__init__()
        self.release = release
        self.home = Path(tempfile.mkdtemp())
        self.stories, self.overwritten, self.names = [], [], 0
        self.doubled_by_release = set()
        self.cache_is_whole = release is None  # release 1 did not remember what it sent

    @initialize(limits=st.sampled_from([LIKE_MLFLOW, LIKE_WANDB]))
    def begin(self, limits):
        self.tracker = Harness(MemorySink(limits), self.home)
        self.start(live_log=True)
        if self.release:
            self.sync()

    def next_number(self):
        self.names += 1
        return self.names

    def place(self):
        return self.home / f"folder-{self.next_number()}"

    def pick(self, number):
        return self.stories[number % len(self.stories)]

    def moving(self, story):
        if story.changed_unseen:  # a folder that has moved with other settings is, by the rules, another training
            self.sync()
        story.moved_unseen = story.has_another_id = True
        return story

    @precondition(lambda self: len(self.stories) < 4)
    @rule(live_log=st.booleans())
    def start(self, live_log):
        self.stories.append(Story(self.place(), self.next_number(), live_log))

    @rule(which=some, steps=st.integers(1, 4), save=st.booleans())
    def grow(self, which, steps, save):
        self.pick(which).grow(steps, save)

    @rule(which=some, steps=st.integers(1, 4), save=st.booleans())
    def restart(self, which, steps, save):
        self.pick(which).resume().grow(steps, save)

    @rule(which=some)
    def change_a_param_on_resume(self, which):
        story = self.pick(which)
        if story.moved_unseen:
            self.sync()
        if not story.deleted:  # there, other settings are a new try
            story.arguments["learning_rate"] = self.next_number() / 1000
            story.changed_unseen = story.has_another_id = True
            story.resume().grow(2, save=True)

    @rule(which=some)
    def rotate(self, which):
        self.pick(which).keep_checkpoints(self.pick(which).saved)

    @rule(which=some)
    def move(self, which):
        self.moving(self.pick(which)).move(self.place())

    @rule(one=some, other=some)
    def swap(self, one, other):
        one, other = self.pick(one), self.pick(other)
        if one is not other:
            here, there = one.folder, other.folder
            self.moving(one), self.moving(other)
            one.moved_unseen = True
            one.move(self.place())
            other.move(here)
            one.move(there)

    @rule(which=some, live_log=st.booleans())
    def overwrite(self, which, live_log):
        old = self.pick(which)
        shutil.rmtree(old.folder)
        self.stories[self.stories.index(old)] = Story(old.folder, self.next_number(), live_log)
        self.overwritten.append(old)

    @rule(which=some)
    def delete_its_run(self, which):
        story = self.pick(which)
        if not story.deleted:
            self.tracker.sink.delete(self.tracker.run(self.sync()[story.folder]))
            story.deleted = True

    @rule()
    def delete_the_cache(self):
        shutil.rmtree(os.environ["RUNBRIDGE_CACHE_DIR"], ignore_errors=True)
        self.cache_is_whole = False

    @precondition(lambda self: self.release)
    @rule()
    def upgrade(self):
        self.release = None

    @rule()
    def sync_cleanly(self):
        self.sync()

    @precondition(lambda self: not self.release)
    @rule(call=st.integers(1, 25), when=st.sampled_from(["before", "midway", "after"]), for_good=st.booleans())
    def sync_with_a_failure(self, call, when, for_good):
        report = self.tracker.sync(through=FaultySink(self.tracker.sink, "*", call, when, for_good), jobs=1)
        assert report.ok or for_good
        if report.ok:
            self.assert_verified()

    def sync(self):
        results = self.release.sync(self.tracker) if self.release else [vars(one) for one in self.tracker.sync()]
        assert [result["error"] for result in results] == [None] * len(self.stories)
        for story in self.stories:
            story.moved_unseen = story.changed_unseen = False
            (run_id,) = [result["run_id"] for result in results if Path(result["path"]) == story.folder]
            if self.release and story.run_id not in (None, run_id):  # release 1 could double a run that had moved
                self.doubled_by_release.add(story.run_id)
            story.run_id = run_id
        return {Path(result["path"]): result["run_id"] for result in results}

    def assert_verified(self):
        differing = {Path(result.path) for result in self.tracker.verify() if result.differences or result.error}
        assert differing <= {story.folder for story in self.stories if story.deleted}

    def teardown(self):
        self.release = None
        self.sync()
        self.assert_verified()
        assert set(self.tracker.actions()) <= {"unchanged", "skipped"}
        ours = (run for run in self.tracker.runs() if run.id not in self.doubled_by_release)
        stored = {run.id: collections.Counter(self.tracker.points(run.id)) for run in ours}
        for story in self.stories + self.overwritten:
            runs = [run_id for run_id, points in stored.items() if points.keys() & story.ever_logged]
            # A tracker that cannot list deleted runs knows one by its id, or else only by the cache.
            may_return = self.tracker.sink.limits.key_is_id and story.has_another_id and not self.cache_is_whole
            if story.deleted and not may_return:
                assert runs == []
            else:
                assert len(runs) == 1 or (runs == [] and (story.deleted or story in self.overwritten))
            for run_id in runs:
                points, epochs = stored.pop(run_id), collections.Counter(self.tracker.points(run_id, "epoch"))
                assert points.keys() <= story.ever_logged
                assert {*points.values(), *epochs.values()} == {1}
                if story in self.stories:
                    assert set(story.losses[: story.saved]) <= points.keys()
                    assert "runbridge.superseded_by" not in self.tracker.run(run_id).tags
        assert len(stored) <= len(self.overwritten)  # created by a sync that failed, and overwritten before the next
        shutil.rmtree(self.home)


def tell_stories(release):
    examples = int(os.environ.get("RUNBRIDGE_LAB_EXAMPLES", effort(25, 60)))
    # Shrinking a failing story takes many minutes, and one of 20 steps can be read as it is.
    how = settings(max_examples=examples, stateful_step_count=20, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Lab(release), settings=how)


@pytest.mark.slow
def test_stories():
    tell_stories(None)


@pytest.mark.long
def test_stories_that_begin_under_release_1(real_releases):
    tell_stories(real_releases(1))


@pytest.mark.parametrize("limits", [LIKE_MLFLOW, LIKE_WANDB], ids=["like mlflow", "like wandb"])
def test_a_resume_that_moves_before_it_is_as_far_as_it_was(limits):
    """Release 1 made a second run of this story."""
    lab = Lab(None)
    lab.begin(limits=limits)
    lab.grow(which=0, steps=3, save=False)
    lab.move(which=0)
    lab.change_a_param_on_resume(which=0)
    lab.move(which=0)
    lab.sync()
    assert len(lab.tracker.runs()) == 1
    lab.teardown()
