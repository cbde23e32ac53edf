"""`resend`, `retract` and `status`, and what becomes of a run whose folder is gone."""

import json
import os
import shutil

import pytest

import bridge
from bridge.testing import FaultySink, MemorySink
from bridge.testing.faults import WRITES
from bridge.testing.harness import Harness
from bridge.testing.training import Training
from tests.helpers import LIKE_MLFLOW, call, copy_fixture, write

pytestmark = pytest.mark.slow

DAYS = 2 * 86400


def writes_of(tracker, command, **options):
    counter = FaultySink(tracker.sink)
    result = tracker.call(command, through=counter, **options)
    return result, sum(counter.calls[name] for name in WRITES)


class TestResend:
    def test_it_undoes_a_drop_and_a_rename(self, tracker, tmp_path):
        training = Training(tmp_path).train(3)
        tracker.one(drop="epoch", rename={"loss": "cost"})
        (result,) = tracker.call("resend")
        training.train(1)
        assert tracker.one().run_id == result.run_id
        assert tracker.run(result.run_id).metric_keys == {tracker.name("loss"), tracker.name("epoch")}

    @pytest.mark.parametrize("options", [{"params": {"cluster": "north"}}, {"names": "live"}])
    def test_it_removes_the_params_that_other_options_sent(self, tracker, tmp_path, options):
        copy_fixture("hf-finished", tmp_path / "a")
        plain = tracker.run(tracker.one().run_id).params.keys()
        tracker.renew()
        tracker.sync(**options)
        assert any("can go only by `resend`" in warning for warning in tracker.one().warnings)
        (result,) = tracker.call("resend")
        assert {key for key in tracker.run(result.run_id).params.keys() ^ plain if "runbridge" not in key} == set()

    def test_it_moves_a_run_and_later_syncs_follow(self, tracker, tmp_path):
        training, before = Training(tmp_path).train(3), Harness(tracker.sink, tmp_path)
        old = before.one().run_id
        (result,) = tracker.call("resend")
        assert (result.replaces, result.experiment, before.runs()) == (old, tracker.collection, [])
        training.train(1)
        shutil.rmtree(os.environ["RUNBRIDGE_CACHE_DIR"])
        assert (before.one(force=True).run_id, before.runs()) == (result.run_id, [])
        assert tracker.points(result.run_id) == training.losses

    def test_it_brings_back_one_deleted_run_and_no_other(self, tracker, tmp_path):
        for seed, name in enumerate("ab"):
            Training(tmp_path / name, seed).train(3)
        for result in tracker.sync():
            tracker.sink.delete(tracker.run(result.run_id))
        tracker.sync()
        assert tracker.call("resend", tmp_path / "a")[0].action == "created"
        assert tracker.actions() == ["unchanged", "skipped"]

    def test_it_does_a_mend_that_is_due(self, tracker, tmp_path):
        training = Training(tmp_path).train(2, live_log=True).train(2, save=False, live_log=True)
        tracker.one()
        training.resume().train(3, live_log=True)
        tracker.one()
        (result,) = tracker.call("resend")
        assert (tracker.points(result.run_id), len(tracker.taken_back(result.run_id))) == (training.losses, 2)
        assert tracker.one().warnings == []

    def test_a_persons_name_and_tags_stay_and_the_old_options_go(self, tracker, tmp_path):
        Training(tmp_path).train(3)
        old = tracker.one(name="given", tags={"team": "ours", "stage": "dev"}).run_id
        assert tracker.run(tracker.call("resend", tags={"stage": "dev"})[0].run_id).name == tmp_path.name
        tracker.add(tracker.one().run_id, [], name="mine", tags={"stage": "prod"})
        run = tracker.run(tracker.call("resend")[0].run_id)
        assert (run.id != old, run.name, run.tags["stage"], "team" in run.tags) == (True, "mine", "prod", False)

    @pytest.mark.parametrize("where", [{}, {"experiment": "other", "project": "other"}], ids=["here", "elsewhere"])
    @pytest.mark.parametrize("when", ["before", "after"])
    def test_a_kill_at_any_write_leaves_one_whole_run(self, tracker, tmp_path, when, where):
        training = Training(tmp_path).train(3)
        tracker.one()
        counter = FaultySink(tracker.sink)
        tracker.call("resend", through=counter, yes=True)
        for kind, number in ((one, at + 1) for one in WRITES for at in range(counter.calls[one])):
            tracker.sink._runs.clear()
            tracker.renew()
            tracker.add(tracker.one().run_id, [], tags={"note": "keep"})
            tracker.call(
                "resend", through=FaultySink(tracker.sink, kind, number, when, for_good=True), yes=True, **where
            )
            result = tracker.one()
            others = [
                run for run in tracker.sink.find_runs("other") if not run.deleted and "runbridge.state" in run.tags
            ]
            assert [run.id for run in tracker.runs() + others] == [result.run_id], (kind, number)
            tracker.collection = result.experiment
            assert (tracker.points(result.run_id), tracker.run(result.run_id).tags["note"]) == (training.losses, "keep")


@pytest.mark.parametrize("command", ["resend", "retract"])
class TestBoth:
    def test_a_dry_run_writes_nothing(self, tracker, tmp_path, command):
        Training(tmp_path).train(3)
        tracker.one()
        report, writes = writes_of(tracker, command, dry_run=True)
        assert (report[0].action, writes) == ("updated" if command == "resend" else "retracted", 0)

    def test_a_run_that_was_logged_live_is_refused(self, tracker, tmp_path, command):
        training = Training(tmp_path, report_to=["memory"]).train(3)
        live = tracker.log_live(training.losses, output_dir="output")
        for _ in ("as it is", "with its gaps filled"):
            report, writes = writes_of(tracker, command, yes=True)
            assert ("logged live" in report[0].error, writes) == (True, 0)
            tracker.one(run_id=live)

    def test_more_than_ten_runs_need_yes(self, tracker, tmp_path, command):
        for seed in range(11):
            Training(tmp_path / str(seed), seed).train(2)
        before = {result.run_id for result in tracker.sync()}
        with pytest.raises(bridge.UsageError, match=f"this would {command} 11 runs"):
            tracker.call(command)
        assert {run.id for run in tracker.runs()} == before
        assert tracker.call(command, yes=True).ok
        assert before.isdisjoint(run.id for run in tracker.runs())

    def test_points_that_the_files_lack_need_yes(self, tracker, tmp_path, command):
        Training(tmp_path).train(3)
        tracker.add(tracker.one().run_id, [(9, 0.5)], key="by_hand")
        with pytest.raises(bridge.UsageError, match=r"1 point of .*by_hand that the files lack"):
            tracker.call(command)
        (result,) = tracker.call(command, yes=True)
        assert command == "retract" or tracker.taken_back(result.run_id, "by_hand") == [(9, 0.5)]


class TestRetract:
    @pytest.mark.parametrize("was_deleted", [False, True])
    def test_the_run_stays_away_from_any_machine_wherever_it_moves(self, tracker, tmp_path, was_deleted):
        training = Training(tmp_path / "a").train(3)
        run_id = tracker.one().run_id
        if was_deleted:
            tracker.sink.delete(tracker.run(run_id))
        assert [tracker.call("retract")[0].action for _ in "12"] == ["retracted", "unchanged"]
        training.train(1).move(tmp_path / "b")
        shutil.rmtree(os.environ["RUNBRIDGE_CACHE_DIR"])
        assert ("was retracted" in tracker.one(force=True).warnings[0], tracker.runs()) == (True, [])

    def test_verify_does_not_miss_it(self, tracker, tmp_path):
        Training(tmp_path / "a").train(3)
        tracker.sync()
        tracker.call("retract")
        (result,) = report = tracker.verify()
        assert (report.ok, result.notes) == (True, ["not compared, as it was retracted"])

    def test_a_new_training_in_its_folder_is_sent(self, tracker, tmp_path):
        Training(tmp_path).train(3)
        tracker.one()
        tracker.call("retract")
        Training(tmp_path, seed=1).train(3)
        assert tracker.actions() == ["created"]

    def test_one_that_someone_restores_goes_on(self, tmp_path):
        tracker, training = Harness(MemorySink(LIKE_MLFLOW), tmp_path), Training(tmp_path).train(3)
        run_id = tracker.one().run_id
        tracker.call("retract")
        tracker.sink._stored(tracker.run(run_id)).run.deleted = False
        training.train(1)
        assert (tracker.one().run_id, "runbridge.retracted" in tracker.run(run_id).tags) == (run_id, False)


class TestAFolderThatIsGone:
    @pytest.fixture
    def run_id(self, tracker, tmp_path):
        """Of `disk/gone`, which is running, and was last written to an hour ago."""
        Training(tmp_path / "stays", seed=1).train(2)
        Training(tmp_path / "disk/gone").train(2).fall_silent(3600)
        return tracker.sync()[0].run_id

    def test_its_run_turns_killed_once_it_is_stale(self, tracker, tmp_path, run_id):
        shutil.rmtree(tmp_path / "disk/gone")
        assert (tracker.sync().losses, tracker.run(run_id).status) == ([], "running")
        assert [one.run_id for one in tracker.call("status", stale_after="30m").dead] == [run_id]
        report = tracker.sync(stale_after="30m")
        assert ("gone: its folder is gone" in report.losses[0], tracker.run(run_id).status) == (True, "killed")
        assert tracker.sync(stale_after="30m").losses == []

    @pytest.mark.parametrize("why", ["unmounted", "narrower", "excluded", "dry", "moved"])
    def test_but_not_where_it_is_only_out_of_sight(self, tracker, tmp_path, tmp_path_factory, run_id, why):
        if why == "unmounted":
            (tmp_path / "disk").rename(tmp_path_factory.mktemp("away") / "disk")
            write(tmp_path / "disk/.keep", "")
        elif why == "moved":
            (tmp_path / "disk/gone").rename(tmp_path / "here")
            write(
                tmp_path / "here/checkpoint-2/trainer_state.json",
                (tmp_path / "here/checkpoint-2/trainer_state.json").read_text(),
            )
        elif why != "excluded":
            shutil.rmtree(tmp_path / "disk/gone")
        options = {"excluded": {"exclude": "disk"}, "dry": {"dry_run": True}}.get(why, {})
        tracker.sync(tmp_path / "stays" if why == "narrower" else tmp_path, stale_after="30m", **options)
        assert tracker.run(run_id).status == "running"

    def test_status_lists_it_even_where_no_run_is_left(self, tracker, tmp_path, run_id):
        shutil.rmtree(tmp_path / "disk/gone")
        standing = bridge.status(tmp_path / "disk", FaultySink(tracker.sink))
        assert ([(one.path, one.run_id) for one in standing.orphans], standing.ok) == (
            [(f"{tmp_path}/disk/gone", run_id)],
            True,
        )


class TestStatus:
    def test_it_says_what_is_pending_and_writes_nothing(self, tracker, tmp_path):
        growing, dying, _ = (Training(tmp_path / name, seed).train(2) for seed, name in enumerate("abc"))
        assert tracker.call("status").last_sync is None
        tracker.sync()
        assert (tracker.call("status").ok, tracker.call("status", tmp_path / "a").last_sync[:2]) == (True, "20")
        growing.train(1)
        dying.fall_silent(DAYS)
        cache = {file: file.read_bytes() for file in tmp_path.parent.glob("home*/cache/*.sqlite")}
        standing, writes = writes_of(tracker, "status")
        assert ([run.name for run in standing.pending], [run.name for run in standing.dead]) == (["a", "b"], ["b"])
        assert (standing.ok, writes, {file: file.read_bytes() for file in cache}) == (False, 0, cache)

    def test_it_says_since_when_a_run_fails(self, tracker, tmp_path, monkeypatch):
        Training(tmp_path).train(2)
        for now in (1.8e9, 1.8e9 + 600):
            with monkeypatch.context() as patch:
                patch.setattr("time.time", lambda now=now: now)
                tracker.sync(through=FaultySink(tracker.sink, "create", when="before", for_good=True))
        (failure,) = tracker.call("status").failing
        assert (failure.path, failure.since, "killed" in failure.error) == (
            str(tmp_path),
            "2027-01-15T08:00:00+00:00",
            True,
        )
        tracker.one()
        assert tracker.call("status").failing == []


@pytest.mark.slow
def test_the_commands_in_a_terminal(tmp_path, to, capsys):
    Training(tmp_path / "a").train(2)
    Training(tmp_path / "b", seed=1).train(2)
    pending = call(capsys, "status", tmp_path, *to)
    assert (pending.status, "pending  a  a new run, 4 points to send" in pending.out) == (1, True)
    call(capsys, "sync", tmp_path, *to)
    shutil.rmtree(tmp_path / "b")
    settled = call(capsys, "status", tmp_path, *to, "--json")
    document = json.loads(settled.out)
    assert (settled.status, document["pending"], document["failing"]) == (0, [], [])
    assert [one["path"] for one in document["orphans"]] == [str(tmp_path / "b")]
    assert "would replace the run" in call(capsys, "resend", tmp_path, *to, "--dry-run").out
    assert call(capsys, "resend", tmp_path, *to, "--experiment", "other", "--json").runs[0]["experiment"] == "other"
    assert "1 retracted." in call(capsys, "retract", tmp_path, *to).out
    assert "was retracted" in call(capsys, "sync", tmp_path, *to, "--force").err
