"""Made-up stories of a lab. Whatever happens, one more sync leaves what a single sync of the final files would.

Besides that, the tracker has only what people added, and the points whose rows the files have lost.
"""

import collections
import itertools
import json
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
from tests.helpers import LIKE_A_SERVER, LIKE_MLFLOW, LIKE_WANDB

some = st.integers(0, 10)


class Story(Training):
    """A training, and what has happened to it."""

    def __init__(self, folder, seed, live_log):
        super().__init__(folder, seed)
        self.live_log, self.ever_logged, self.run_id = live_log, set(), None
        self.lost_rows, self.lost_repeats, self.added, self.notes, self.log_begins = set(), set(), [], {}, 1
        self.deleted = self.has_another_id = self.moved_unseen = self.changed_unseen = False
        self.grow(2, save=True)

    def grow(self, steps, save):
        self.train(steps, save=save, live_log=self.live_log)
        self.ever_logged.update(self.losses)

    def start_again(self):
        """A log that goes back to its own first row would be read as two trainings."""
        if self.log_begins > self.saved:
            self.lose_its_log()
        return self.resume()

    def lose_its_log(self):
        """The checkpoints keep what they had saved. The job is then started again."""
        log = self.folder / "trainer_log.jsonl"
        rows = map(json.loads, log.read_text().splitlines()) if log.exists() else ()
        lost = [(row["current_steps"], row["loss"]) for row in rows]
        self.lost_rows.update(lost)
        # To a reader, a step that is logged twice in a row is no resume.
        self.lost_repeats.update(one for one, other in itertools.pairwise(lost) if one[0] == other[0])
        log.unlink(missing_ok=True)
        self.log_begins = self.resume().saved + 1


class Lab(RuleBasedStateMachine):
    def __init__(self, release):
        super().__init__()
        self.release, self.patch = release, pytest.MonkeyPatch()
        self.patch.setenv("RUNBRIDGE_RETRY_SECONDS", "0.05")  # so that a killed machine's turn is soon over
        self.home = Path(tempfile.mkdtemp())
        self.stories, self.overwritten, self.names = [], [], 0
        self.doubled_by_release = set()
        self.deleted_under_release = []

    @initialize(limits=st.sampled_from([LIKE_MLFLOW, LIKE_A_SERVER, LIKE_WANDB]))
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
        self.pick(which).start_again().grow(steps, save)

    @rule(which=some)
    def change_a_param_on_resume(self, which):
        story = self.pick(which)
        if story.moved_unseen:
            self.sync()
        if not story.deleted:  # there, other settings are a new try
            story.arguments["learning_rate"] = self.next_number() / 1000
            story.changed_unseen = story.has_another_id = True
            story.start_again().grow(2, save=True)

    @rule(which=some)
    def rotate(self, which):
        self.pick(which).keep_checkpoints(self.pick(which).saved)

    @precondition(lambda self: not self.release)
    @rule(which=some, steps=st.integers(1, 4), save=st.booleans())
    def requeue_and_lose_the_log(self, which, steps, save):
        self.pick(which).lose_its_log()
        self.pick(which).grow(steps, save)

    @precondition(lambda self: not self.release)
    @rule()
    def fall_silent_or_wake_up(self):
        """From then on, each sync finds the trainings stale, and so replaces their runs; or no longer."""
        self.tracker.where["stale_after"] = "24h" if self.tracker.where.get("stale_after") == 0 else 0

    @rule(which=some, with_a_point=st.booleans())
    def someone_edits_its_run(self, which, with_a_point):
        story = self.pick(which)
        if not story.deleted:
            number = self.next_number()
            points, notes = [(1000 + number, 9.5)] * with_a_point, {f"note_{number}": "mine"}
            self.tracker.add(self.sync()[story.folder], points, tags=notes, description=f"Note {number}")
            story.added, story.notes, story.description = story.added + points, story.notes | notes, f"Note {number}"

    @precondition(lambda self: not self.release)
    @rule()
    def go_to_another_machine(self):
        name = f"pod-{self.next_number()}"
        self.patch.setattr("socket.gethostname", lambda: name)
        self.delete_the_cache()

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
            self.deleted_under_release += [story] * bool(self.release)

    @rule()
    def delete_the_cache(self):
        shutil.rmtree(os.environ["RUNBRIDGE_CACHE_DIR"], ignore_errors=True)

    @precondition(lambda self: self.release)
    @rule()
    def upgrade(self):
        self.release = None

    @rule()
    def sync_cleanly(self):
        self.sync()

    @precondition(lambda self: not self.release)
    @rule(call=st.integers(1, 45), when=st.sampled_from(["before", "midway", "after"]), for_good=st.booleans())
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
        try:
            self.assert_it_ends_up_right()
        finally:
            self.patch.undo()
            shutil.rmtree(self.home)

    def curves(self, run_id):
        return [collections.Counter(self.tracker.points(run_id, key)) for key in ("loss", "epoch")]

    def assert_it_ends_up_right(self):
        self.release = None
        self.tracker.where["stale_after"] = 0
        self.sync()
        self.assert_verified()
        assert set(self.tracker.actions()) <= {"unchanged", "skipped"}
        ours = (run.id for run in self.tracker.runs() if run.id not in self.doubled_by_release)
        stored = {run_id: (self.tracker.run(run_id), *self.curves(run_id)) for run_id in ours}
        self.tracker.renew()
        at_once = {Path(result.path): self.curves(result.run_id) for result in self.tracker.sync()}

        for story in self.stories + self.overwritten:
            runs = [run_id for run_id, (_, losses, _) in stored.items() if losses.keys() & story.ever_logged]
            # Release 1 kept no record of what it had sent to a tracker that cannot list deleted runs.
            may_return = self.tracker.sink.limits.key_is_id and story.has_another_id
            if story.deleted and not (may_return and story in self.deleted_under_release):
                assert runs == []
            else:
                assert len(runs) == 1 or (runs == [] and (story.deleted or story in self.overwritten))
            for run, losses, epochs in map(stored.pop, runs):
                assert losses.keys() <= story.ever_logged | set(story.added)
                assert {*losses.values(), *epochs.values()} == {1}
                if story in self.stories and not story.deleted:
                    self.assert_as_one_sync_leaves_it(story, run, losses, epochs, *at_once[story.folder])
        assert len(stored) <= len(self.overwritten)  # created by a sync that failed, and overwritten before the next

    def assert_as_one_sync_leaves_it(self, story, run, losses, epochs, right_losses, right_epochs):
        beyond = {point for point in story.lost_rows if point[0] > max(right_losses)[0]}
        assert losses.keys() - beyond - story.lost_repeats == right_losses.keys() | set(story.added)
        assert {point for point in epochs if point[0] not in dict(beyond)} == right_epochs.keys()
        assert {key: run.tags.get(key) for key in story.notes} == story.notes
        assert not story.notes or run.description == story.description
        assert "runbridge.superseded_by" not in run.tags


def tell_stories(release):
    examples = int(os.environ.get("RUNBRIDGE_LAB_EXAMPLES", effort(25, 60)))
    # Shrinking a failing story takes many minutes, and one of 20 steps can be read as it is.
    how = settings(max_examples=examples, stateful_step_count=20, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Lab(release), settings=how)


@pytest.mark.slow
def test_stories():
    tell_stories(None)


@pytest.mark.long
def test_stories_that_begin_under_an_earlier_release(real_release):
    tell_stories(real_release)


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
