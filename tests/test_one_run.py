"""A training is one run on the whole tracker: across experiments, copies, machines and round trips."""

import json
import os
import shutil

import pytest
from mlflow import MlflowClient

import bridge
from bridge.testing import FaultySink, MemorySink
from bridge.testing.faults import WRITES
from bridge.testing.harness import Harness
from bridge.testing.training import Training
from tests import stores
from tests.helpers import LIKE_WANDB, SECRET, write, write_lines
from tests.layouts import events, table


def forget():
    shutil.rmtree(os.environ["RUNBRIDGE_CACHE_DIR"], ignore_errors=True)


def live_runs(tracker):
    """The collection of each, on the whole tracker."""
    runs = (stored.run for stored in tracker.sink._runs.values())
    return sorted(
        run.collection
        for run in runs
        if not run.deleted and run.tags.keys().isdisjoint(("runbridge.ledger", "runbridge.retired"))
    )


class TestAnotherExperiment:
    @pytest.fixture
    def sync(self, tracker, tmp_path, tmp_path_factory):
        """As the cron guide has it, with the experiment in a file."""
        config = tmp_path_factory.mktemp("etc") / "runbridge.toml"

        def sync(path=tmp_path, name="{1}", **options):
            write(config, f'experiment = "{name}"\nproject = "{name}"\n')
            report = bridge.sync(path, FaultySink(tracker.sink), config=config, **options)
            assert report.ok, report.runs
            return report

        return sync

    @pytest.mark.parametrize("with_cache", [True, False])
    def test_a_subfolder_a_corrected_file_and_a_moved_project_make_no_copy(self, tracker, tmp_path, sync, with_cache):
        training = Training(tmp_path / "vision/resnet").train(3)
        first = sync()[0]

        def moved():
            training.move(tmp_path / "images/resnet")
            return sync()

        for change in (lambda: sync(tmp_path / "vision"), lambda: sync(name="all"), moved):
            with_cache or forget()
            training.train(1)
            (result,) = change()
            assert (result.run_id, result.experiment, result.points_sent) == (first.run_id, "vision", 2)
            assert "the run lives in 'vision'" in result.notes[-1]
        assert (live_runs(tracker), sync()[0].action) == (["vision"], "unchanged")

    def test_a_name_that_is_spelt_out_asks_for_a_copy(self, tracker, tmp_path, sync):
        Training(tmp_path / "vision/resnet").train(3)
        sync()
        assert sync(experiment="paper", project="paper")[0].action == "created"
        assert sync(experiment="of-{1}", project="of-{1}")[0].action == "unchanged"
        assert live_runs(tracker) == ["paper", "vision"]

    def test_a_retracted_run_comes_back_without_taking_its_like_from_there(self, tracker, tmp_path, sync):
        Training(tmp_path / "gone/resnet").train(3)
        sync()
        shutil.rmtree(tmp_path / "gone")
        Training(tmp_path / "mine/resnet").train(3)
        tracker.one()
        tracker.call("retract")
        assert tracker.call("resend")[0].action == "created"
        assert live_runs(tracker) == sorted([tracker.collection, "gone"])

    def test_there_the_path_alone_is_no_match(self, tracker, tmp_path, sync):
        table(tmp_path / "a/log.csv", [1, 2, 3], 0)
        sync(name="first")
        table(tmp_path / "a/log.csv", [4, 5, 6], 0)
        assert sync(name="second")[0].experiment == "second"

    def test_a_repeat_with_the_same_seed_gets_its_own_run(self, tracker, tmp_path, sync):
        for name in "ab":
            Training(tmp_path / name / "run").train(3)
            sync()
        assert live_runs(tracker) == ["a", "b"]

    def test_a_run_that_was_deleted_there_stays_away(self, tracker, tmp_path, sync):
        Training(tmp_path / "vision/resnet").train(3)
        tracker.sink.delete(tracker.sink.get_run("vision", sync()[0].run_id))
        forget()
        assert (sync(name="all")[0].action, live_runs(tracker)) == ("skipped", [])

    def test_a_run_that_was_logged_live_there(self, tracker, tmp_path, sync):
        training = Training(tmp_path / "a/out", report_to=["memory"]).train(3)
        live = tracker.log_live(training.losses, output_dir="output")
        (result,) = sync()
        assert (result.action, result.run_id, result.experiment) == ("skipped", live, tracker.collection)

    @pytest.mark.parametrize("order", ["record first", "record first, and gone", "output first"])
    def test_a_record_and_its_output_folder_one_after_the_other(self, tracker, tmp_path, order):
        stores.wandb_run(tmp_path, [stores.opening(), *stores.rows(stores.curve(8)), stores.ending()])
        write_lines(tmp_path / "out/log.jsonl", [{"step": at, "loss": one} for at, one in enumerate(stores.curve(8))])
        for name in ("out", "wandb") if order == "output first" else ("wandb", "out"):
            assert bridge.sync(tmp_path / name, FaultySink(tracker.sink)).ok
            if order.endswith("gone"):
                shutil.rmtree(tmp_path / name)
            forget()
        assert len(live_runs(tracker)) == 1


class TestCopies:
    @pytest.mark.parametrize("at_once", [True, False])
    def test_equal_wall_times_prove_a_copy(self, tracker, tmp_path, at_once):
        events(tmp_path / "scratch/exp", range(9), 0)
        at_once or tracker.sync()
        shutil.copytree(tmp_path / "scratch", tmp_path / "archive")
        report = tracker.sync(tags={"place": "{1}"})
        assert (len({result.run_id for result in report}), len(tracker.runs())) == (1, 1)
        assert sum("it is a copy of" in str(result.notes) for result in report) == 1
        forget()
        counter = FaultySink(tracker.sink)
        assert tracker.actions(through=counter, tags={"place": "{1}"}) == ["unchanged"] * 2
        assert not any(counter.calls[name] for name in WRITES)

    def test_the_copy_may_be_the_one_that_goes_on(self, tracker, tmp_path):
        for name, steps in (("a", 5), ("b", 9)):
            events(tmp_path / name, range(steps), 0)
            tracker.sync()
        (run,) = tracker.runs()
        assert len(tracker.sink.read_points(run, {"loss": ""})["loss"]) == 9
        tracker.assert_settled()

    def test_two_that_have_gone_on_differently_are_two_runs(self, tracker, tmp_path):
        for name in "ab":
            events(tmp_path / name, range(1, 9), 0)
            tracker.sync()
        for seed, name in enumerate("ab"):
            events(tmp_path / name, range(9, 14), seed, delay=100)
        tracker.sync(jobs=1)
        assert len(tracker.runs()) == 2
        tracker.assert_settled()


@pytest.mark.parametrize(("settings", "steps"), [("lr: 0.1\nbatch_size: 8\n", [40, 50]), ("", [4, 5])])
def test_a_rotated_log_goes_on_under_a_new_host_name(tracker, tmp_path, monkeypatch, settings, steps):
    write(tmp_path / "config.yaml", settings)
    for name, rows, action in (("pod-1", [1, 2, 3], "created"), ("pod-2", steps, "updated")):
        monkeypatch.setattr("socket.gethostname", lambda name=name: name)
        table(tmp_path / "log.csv", rows, 0)
        assert tracker.actions() == [action]


@pytest.mark.slow
def test_a_round_trip_ends_where_it_began(database, tmp_path):
    client = MlflowClient(database)
    native = client.create_run(client.create_experiment("e", str(tmp_path / "files"))).info.run_id
    for step in range(5):
        client.log_metric(native, "loss", 1 / (step + 1), step=step)
    client.set_terminated(native)
    there, here = f"sqlite:///{tmp_path}/there.db", database.removeprefix("sqlite:///")
    copy = bridge.sync(here, tracking_uri=there)[0].run_id
    (back,) = bridge.sync(tmp_path / "there.db", tracking_uri=database)
    assert (back.action, back.run_id) == ("skipped", native)
    client.log_metric(native, "loss", 0.1, step=5)
    (again,) = bridge.sync(here, tracking_uri=there)
    assert (again.run_id, again.points_sent) == (copy, 1)


class TestWandbSyncAfterUs:
    @pytest.fixture
    def tracker(self, tmp_path):
        sink = MemorySink(LIKE_WANDB)
        sink.name = "wandb"
        stores.wandb_run(tmp_path, [stores.opening(), *stores.rows(stores.curve(5)), stores.ending()])
        return Harness(sink, tmp_path)

    def wandb_sync(self, tracker, rows):
        run = tracker.sink.create(tracker.collection, bridge.NewRun("abcd1234", "native", 0, {}, ""))
        series = bridge.Series.of("loss", range(rows), stores.curve(rows))
        tracker.sink.append(run, bridge.Update("finished", 0, 0, [series]), lambda _: None)

    def test_our_run_is_retired(self, tracker):
        ours = tracker.one().run_id
        self.wandb_sync(tracker, 5)
        result = tracker.one()
        assert (result.run_id, result.replaces, [run.id for run in tracker.runs()]) == ("abcd1234", ours, ["abcd1234"])
        assert tracker.actions() + tracker.actions(force=True) == ["skipped"] * 2

    def test_but_not_for_one_that_lacks_points(self, tracker):
        ours = tracker.one().run_id
        self.wandb_sync(tracker, 3)
        result = tracker.one()
        assert (result.run_id, "not all of it" in result.warnings[0]) == (ours, True)


class TestTheLedger:
    @pytest.fixture
    def tracker(self, tmp_path):
        return Harness(MemorySink(LIKE_WANDB), tmp_path)

    def ledgers(self, tracker):
        runs = [run for run in tracker.sink.find_runs(tracker.collection) if "runbridge.ledger" in run.tags]
        return [{name: tracker.sink.read_file(run, name) for name in tracker.sink.file_names(run)} for run in runs]

    def test_a_deleted_run_that_has_moved_stays_away_from_a_machine_without_the_cache(self, tracker, tmp_path):
        training = Training(tmp_path / "a").train(3)
        tracker.one()
        training.train(3)
        tracker.sink.delete(tracker.run(tracker.one().run_id))
        training.train(1).move(tmp_path / "b")
        forget()
        assert (tracker.actions(dry_run=True), tracker.actions(), tracker.runs()) == (["skipped"], ["skipped"], [])

    def test_it_holds_only_ids_steps_and_digests(self, tracker, tmp_path):
        training = Training(tmp_path / "my-folder", note="a plain word", hub_token=SECRET).train(3)
        tracker.one(name="my-name")
        ((content,),) = [files.values() for files in self.ledgers(tracker)]
        words = ("my-folder", "my-name", "plain word", "learning_rate", "loss", SECRET, str(training.losses[0][1])[:6])
        assert [word for word in words if word in content.decode()] == []

    def test_only_a_real_sync_writes_it_and_not_for_growth(self, tracker, tmp_path):
        training = Training(tmp_path).train(3)
        tracker.sync(dry_run=True), tracker.verify(), tracker.call("status")
        assert self.ledgers(tracker) == []
        tracker.one()
        before = self.ledgers(tracker)
        training.train(3)
        tracker.one()
        assert self.ledgers(tracker) == before

    def test_each_machine_has_a_file_of_its_own(self, tracker, tmp_path, monkeypatch):
        for seed, name in enumerate("ab"):
            monkeypatch.setattr("socket.gethostname", lambda name=name: name)
            forget()
            tracker.one(Training(tmp_path / name, seed).train(3).folder)
        (files,) = self.ledgers(tracker)
        assert [len(json.loads(content)["runs"]) for content in files.values()] == [1, 1]

    def test_one_that_was_deleted_is_made_again_from_the_cache(self, tracker, tmp_path):
        training = Training(tmp_path / "a").train(3)
        tracker.one()
        for run in tracker.sink.find_runs(tracker.collection):
            tracker.sink.delete(run)
        assert tracker.actions() == ["skipped"]
        forget()
        training.move(tmp_path / "b")
        assert (tracker.actions(), len(self.ledgers(tracker))) == (["skipped"], 1)

    def test_a_tracker_that_was_wiped_gets_all_again(self, tracker, tmp_path):
        for seed, name in enumerate("ab"):
            Training(tmp_path / name, seed).train(3)
        tracker.sync()
        tracker.sink._runs.clear()
        assert tracker.actions(tmp_path / "a") + tracker.actions(tmp_path / "b") == ["created"] * 2

    def test_a_failure_to_write_it_is_a_warning_and_is_made_up_for(self, tracker, tmp_path):
        Training(tmp_path).train(3)
        report = tracker.sync(through=FaultySink(tracker.sink, "create", 2, "before", for_good=True))
        assert (report.ok, "cannot write the ledger" in report.losses[0]) == (True, True)
        tracker.one()
        assert len(self.ledgers(tracker)) == 1
