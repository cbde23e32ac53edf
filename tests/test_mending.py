"""A sync takes back what it has sent wrongly: only on evidence, only its own points, and never back and forth."""

import json
import os
import shutil
import time

import fsspec
import pytest

from bridge.errors import FileStoreError
from bridge.formats.tables import adapter as tables
from bridge.testing import FaultySink, MemorySink
from bridge.testing.faults import WRITES
from bridge.testing.harness import Harness
from bridge.testing.training import Training
from tests import stores
from tests.helpers import LIKE_A_SERVER, LIKE_MLFLOW, LIKE_WANDB, age, call, write, write_lines, write_state
from tests.layouts import events, loss, table

pytestmark = pytest.mark.slow

DAYS = 2 * 86400
KINDS = {"in place": LIKE_MLFLOW, "like a server": LIKE_A_SERVER, "like wandb": LIKE_WANDB}


@pytest.fixture(params=KINDS)
def tracker(request, tmp_path):
    return Harness(MemorySink(KINDS[request.param]), tmp_path)


@pytest.fixture(params=list(KINDS)[1:])
def replacing(request, tmp_path):
    return Harness(MemorySink(KINDS[request.param]), tmp_path)


def curves(tracker, run_id):
    run = tracker.run(run_id)
    found = tracker.sink.read_points(run, dict.fromkeys(run.metric_keys, ""))
    return {
        key: sorted(zip(one.steps.tolist(), one.values.round(6).tolist(), strict=True)) for key, one in found.items()
    }


def every_run(tracker):
    return sorted(
        (curves(tracker, run.id) for run in tracker.runs() if "runbridge.superseded_by" not in run.tags), key=str
    )


def assert_ends_up_right(tracker, **options):
    """Once all is stale, one sync leaves what it would on an empty tracker. Returns its results."""
    age(tracker.folder, DAYS)
    results = tracker.sync(**options)
    assert [(result.error, result.warnings) for result in results] == [(None, [])] * len(results)
    tracker.assert_settled()
    fresh = Harness(tracker.sink, tracker.folder)
    fresh.sync()
    assert every_run(tracker) == every_run(fresh)
    return results


def preempted(folder, max_steps=1000):
    """It has saved step 4, and has logged two steps more."""
    return Training(folder, max_steps=max_steps).train(4, live_log=True).train(2, save=False, live_log=True)


class TestEvidence:
    def test_rows_that_a_resume_trained_over(self, tracker, tmp_path):
        rows = [(step, 1 / step) for step in range(1, 7)] + [(7, 55.0), (8, 99.0)]
        write(tmp_path / "log.csv", "step,loss\n" + "".join(f"{step},{value}\n" for step, value in rows))
        tracker.one()
        with open(tmp_path / "log.csv", "a") as log:
            log.writelines(f"{step},{1 / step + 0.001}\n" for step in (5, 6, 7))
        assert not tracker.verify().ok
        (result,) = assert_ends_up_right(tracker)
        (entry,) = json.loads(tracker.sink.read_file(tracker.run(result.run_id), "runbridge/taken-back.json"))[
            "taken_back"
        ]
        assert (entry["reason"], list(zip(entry["steps"], entry["values"], strict=True))) == (
            "trained over by a resume",
            rows[4:],
        )
        assert result.points_taken_back == 4

    def test_a_resume_that_has_emptied_its_log(self, tracker, tmp_path):
        training = preempted(tmp_path)
        tracker.one()
        (tmp_path / "trainer_log.jsonl").unlink()
        training.resume().train(3, live_log=True)
        tracker.one()
        training.train(2, live_log=True)
        assert_ends_up_right(tracker)

    def test_a_value_that_a_resume_logs_again_comes_back(self, tracker, tmp_path):
        training = Training(tmp_path).train(2, live_log=True).train(4, save=False, live_log=True)
        tracker.one()
        training.resume().train(2, save=False, live_log=True)
        tracker.one()
        training.train(3, live_log=True)
        assert_ends_up_right(tracker)

    def test_a_cut_number(self, tracker, tmp_path):
        write(tmp_path / "log.csv", "step,loss,lr\n1,0.9,3.5e-05\n2,0.5,3.5e-05\n3,0.4,3.5")
        assert tracker.one().points_sent == 6
        write(tmp_path / "log.csv", "step,loss,lr\n1,0.9,3.5e-05\n2,0.5,3.5e-05\n3,0.4,3.5e-05\n4,0.3,3.5e-05\n")
        assert assert_ends_up_right(tracker)[0].points_taken_back == 1

    @pytest.mark.parametrize("training", ["train", "training"])
    def test_a_split_that_came_alone(self, tracker, tmp_path, training):
        events(tmp_path / "exp/test", range(5), seed=1)
        tracker.one()
        events(tmp_path / "exp" / training, range(5), seed=0)
        assert_ends_up_right(tracker)
        assert len(tracker.runs()) == 1

    def test_a_later_rank_that_came_first(self, tracker, tmp_path):
        events(tmp_path, range(5), seed=1, delay=1)
        tracker.one()
        events(tmp_path, range(5), seed=0)
        assert assert_ends_up_right(tracker)[0].points_taken_back == 5

    @pytest.mark.parametrize("later_score", [0.78, 0.8])
    def test_a_score_that_came_before_the_end(self, tracker, tmp_path, later_score):
        for last, score in ((3, 0.78), (5, later_score)):
            table(tmp_path / "log.csv", range(1, last + 1), 0)
            write(tmp_path / "results.json", {"test_acc": score})
            tracker.one()
        assert_ends_up_right(tracker)

    def test_a_best_value_that_has_improved(self, tmp_path):
        tracker = Harness(MemorySink(LIKE_MLFLOW), tmp_path)
        for last in (2, 4):
            rows = [{"step": step, "eval_loss": 1 / step} for step in range(1, last + 1)]
            write_state(tmp_path, rows, best_metric=1 / last, best_global_step=last)
            tracker.one()
        assert_ends_up_right(tracker)

    def test_a_best_value_alone_causes_no_replacement(self, replacing, tmp_path):
        for last in (2, 4):
            rows = [{"step": step, "eval_loss": 1 / step} for step in range(1, last + 1)]
            write_state(tmp_path, rows, best_metric=1 / last, best_global_step=last)
            result = replacing.one()
        assert (result.replaces, result.is_due, replacing.one(force=True).replaces) == (None, False, None)

    def test_two_trainings_that_were_taken_for_one(self, tracker, tmp_path):
        """Their steps follow on, until the settings show that they are two."""
        for version, steps in enumerate([range(1, 9), range(9, 15)]):
            table(tmp_path / f"lightning_logs/version_{version}/metrics.csv", steps, 0)
        assert len(tracker.sync()) == 1
        for version in (0, 1):
            write(tmp_path / f"lightning_logs/version_{version}/hparams.yaml", f"lr: 0.{version + 1}\nbatch_size: 8\n")
        assert len(assert_ends_up_right(tracker)) == 2

    def test_a_declared_axis_that_turns_fractional(self, tracker, tmp_path):
        def record(epochs):
            rows = (stores.row(number, {"epoch": epoch, "loss": 1 / epoch}) for number, epoch in enumerate(epochs))
            stores.wandb_run(tmp_path, [stores.opening(), stores.axis("*", "epoch"), *rows, stores.ending()])

        record([10, 20, 30])
        tracker.one()
        record([10, 20, 30, 40, 45.5])
        assert_ends_up_right(tracker)


class TestNoEvidence:
    def assert_nothing_goes(self, tracker, path=None, **options):
        before = {run.id: curves(tracker, run.id) for run in tracker.runs()}
        age(tracker.folder, DAYS)
        assert {(result.points_taken_back, result.replaces) for result in tracker.sync(path, **options)} == {(0, None)}
        for run_id, known in before.items():
            now = curves(tracker, run_id)
            assert all(set(points) <= set(now[key]) for key, points in known.items())

    @pytest.mark.parametrize("force", [False, True])
    def test_a_rotated_log_whose_values_come_again(self, tracker, tmp_path, force):
        def rows(steps):
            return [{"step": step, "loss": loss(step, 0), "lr": 0.001, "acc": 0.5 + step % 2 / 4} for step in steps]

        write_lines(tmp_path / "log.jsonl", rows(range(1, 5)))
        tracker.one()
        write_lines(tmp_path / "log.jsonl", rows(range(5, 9)))
        self.assert_nothing_goes(tracker, force=force)

    def test_the_scores_of_checkpoints_that_were_rotated(self, tracker, tmp_path):
        training = Training(tmp_path)
        for _ in range(2):
            training.train(2).keep_checkpoints(training.saved)
            write(tmp_path / f"checkpoint-{training.saved}/eval_results.json", {"eval_accuracy": 0.8333333})
            self.assert_nothing_goes(tracker)

    @pytest.mark.parametrize("options", [{"drop": "*loss"}, {"rename": {"train/loss": "cost"}}, {"exclude": "train"}])
    def test_other_options(self, tracker, tmp_path, options):
        for number, split in enumerate(["train", "test"]):
            events(tmp_path / split, range(5), number)
        tracker.one()
        self.assert_nothing_goes(tracker, **options)

    def test_a_narrower_path(self, tracker, tmp_path):
        for number, split in enumerate(["train", "test"]):
            events(tmp_path / split, range(5), number)
        tracker.one()
        self.assert_nothing_goes(tracker, tmp_path / "test")

    def test_a_fork_from_an_older_checkpoint(self, tracker, tmp_path):
        training = Training(tmp_path).train(2, live_log=True).train(3, live_log=True)
        tracker.one()
        training.resume(2).train(4, live_log=True).keep_checkpoints(6)
        self.assert_nothing_goes(tracker)
        assert len(tracker.runs()) == 2

    def test_a_persons_copy_of_a_curve(self, tracker, tmp_path):
        training = Training(tmp_path).train(6)
        tracker.add(tracker.one().run_id, training.losses, key="my_loss")
        training.train(1)
        self.assert_nothing_goes(tracker, force=True)

    def test_a_persons_point_where_the_files_now_have_one(self, tracker, tmp_path):
        training = Training(tmp_path).train(4)
        run_id = tracker.one().run_id
        tracker.add(run_id, [(5, 7.0)])
        training.train(2)
        (warning,) = tracker.one(force=True).warnings
        assert "may be wrong" in warning
        self.assert_nothing_goes(tracker, force=True)

    def test_a_persons_point_among_those_that_a_resume_has_lost(self, tracker, tmp_path):
        training = preempted(tmp_path)
        tracker.add(tracker.one().run_id, [(6, 7.0)])
        (tmp_path / "trainer_log.jsonl").unlink()
        training.resume().train(3).fall_silent(DAYS)
        assert tracker.points(tracker.one().run_id) == sorted([*training.losses, (6, 7.0)])


class TestReplacing:
    def test_a_job_that_is_preempted_ten_times_is_replaced_once(self, replacing, tmp_path):
        training, ids = Training(tmp_path, max_steps=33), []
        for _ in range(10):
            training.resume().train(3, live_log=True).train(2, save=False, live_log=True)
            ids.append(replacing.one().run_id)
        assert "a mend is due for 18 points" in replacing.one().warnings[0]
        assert "a mend is due for 18 points" in replacing.verify()[0].warnings[-1]
        training.resume().train(3, live_log=True)
        last = replacing.one()
        assert (set(ids), last.action, last.points_taken_back) == ({last.replaces}, "updated", 20)
        assert replacing.points(last.run_id) == training.losses
        replacing.assert_settled()

    def test_a_run_that_waits_is_not_read_back_as_it_grows(self, replacing, tmp_path):
        training = preempted(tmp_path)
        replacing.one()
        training.resume().train(3, live_log=True)
        replacing.one()
        training.train(2, live_log=True)
        counter = FaultySink(replacing.sink)
        assert replacing.one(through=counter).points_sent == 4
        assert counter.calls["read_points"] == 0

    @pytest.fixture
    def replaced(self, replacing, tmp_path):
        training = preempted(tmp_path / "out", max_steps=8)
        replacing.one()
        training.resume().train(4, live_log=True)
        return replacing.one()

    def test_force_does_not_revive_a_retired_run(self, replacing, replaced):
        assert (replacing.one(force=True).run_id, len(replacing.runs())) == (replaced.run_id, 1)

    def test_a_retired_run_that_someone_restores_is_left_alone(self, replacing, replaced, tmp_path):
        replacing.sink._stored(replacing.run(replaced.replaces)).run.deleted = False
        before = replacing.run(replaced.replaces)
        assert replacing.one(force=True).run_id == replaced.run_id
        assert replacing.run(replaced.replaces) == before

    def test_a_successor_that_was_deleted_stays_away(self, replacing, replaced):
        replacing.sink.delete(replacing.run(replaced.run_id))
        shutil.rmtree(os.environ["RUNBRIDGE_CACHE_DIR"])
        assert (replacing.actions(), replacing.runs()) == (["skipped"], [])

    def test_a_half_made_successor_that_a_further_resume_has_outdated(self, replacing, tmp_path):
        training = preempted(tmp_path)
        replacing.one()
        training.resume().train(3, save=False, live_log=True).fall_silent(DAYS)
        assert not replacing.sync(through=FaultySink(replacing.sink, "carry_over", for_good=True)).ok
        training.resume().train(4, live_log=True)
        assert_ends_up_right(replacing)
        assert len(replacing.runs()) == 1

    def test_an_edit_while_the_run_is_copied(self, replacing, tmp_path, monkeypatch):
        training = preempted(tmp_path, max_steps=8)
        old, carry_over = replacing.one().run_id, replacing.sink.carry_over

        def carry_over_and_edit(handover):
            carry_over(handover)
            replacing.add(old, [], tags={"note": "late"})

        monkeypatch.setattr(replacing.sink, "carry_over", carry_over_and_edit)
        training.resume().train(4, live_log=True)
        assert replacing.run(replacing.one().run_id).tags["note"] == "late"


class TestWhereItCannotBeMended:
    def assert_warned(self, tracker, training, cause, capsys=None, **options):
        for _ in range(2):
            report = tracker.sync(**options)
            assert report.ok
            assert [cause in loss for loss in report.losses] == [True]
            assert len(tracker.points(report[0].run_id)) == len(training.losses) + 2
        assert cause in tracker.verify(**options)[0].differences[-1]

    def resumed(self, tracker, **options):
        training = preempted(tracker.folder, max_steps=8)
        tracker.one(**options)
        return training.resume().train(4, live_log=True)

    def test_keep_ids(self, replacing):
        self.assert_warned(replacing, self.resumed(replacing), "--keep-ids", keep_ids=True)
        assert_ends_up_right(replacing)

    def test_a_sink_that_cannot(self, tmp_path):
        tracker = Harness(MemorySink(), tmp_path)
        self.assert_warned(tracker, self.resumed(tracker), "can neither remove a point nor replace a run")

    def test_a_registered_model(self, replacing, monkeypatch):
        monkeypatch.setattr(replacing.sink, "why_irreplaceable", lambda run: "a registered model points at it")
        self.assert_warned(replacing, self.resumed(replacing), "a registered model")

    def test_a_run_that_was_logged_live(self, tracker):
        live = tracker.log_live([])
        self.assert_warned(tracker, self.resumed(tracker, run_id=live), "logged live")

    def test_nothing_is_mended_where_it_cannot_be_saved(self, tracker, monkeypatch):
        training, append = self.resumed(tracker), tracker.sink.append

        def refuse_files(run, update, progress):
            if "runbridge/taken-back.json" in update.files:
                raise FileStoreError("the artifact store cannot be used")
            append(run, update, progress)

        with monkeypatch.context() as patch:
            patch.setattr(tracker.sink, "append", refuse_files)
            for _ in range(2):
                report = tracker.sync()
                assert "the artifact store" in report.losses[0]
                assert len(tracker.points(report[0].run_id)) == len(training.losses) + 2
        assert_ends_up_right(tracker)

    def test_files_that_cannot_be_carried(self, replacing, monkeypatch):
        def refuse(handover):
            raise FileStoreError("the artifact store cannot be used")

        self.resumed(replacing)
        monkeypatch.setattr(replacing.sink, "carry_over", refuse)
        report = replacing.sync()
        assert ("cannot be copied" in report.losses[0], len(replacing.runs())) == (True, 1)


@pytest.fixture
def reader(monkeypatch):
    """Makes today's reader of tables another one, which changes each series that it has read."""
    read = tables.Logs.read

    def change_to(name, change=lambda series: series):
        def read_otherwise(self, file):
            facts = read(self, file)
            facts.series = list(filter(None, map(change, facts.series)))
            return facts

        monkeypatch.setattr(tables.Logs, "read", read_otherwise)
        monkeypatch.setattr("bridge.identity.state.reader_digest", lambda: name)
        shutil.rmtree(os.environ["RUNBRIDGE_CACHE_DIR"], ignore_errors=True)

    return change_to


def renamed_and_shifted(series):
    return series.but(key=f"fit/{series.key}", chart_key=f"fit/{series.key}", steps=series.steps + 1)


def log(folder, steps=range(1, 9), seed=0):
    return write_lines(folder / "log.jsonl", [{"step": step, "loss": loss(step, seed), "lr": 0.01} for step in steps])


class TestAnotherReader:
    @pytest.mark.parametrize("since", ["unchanged", "grown", "moved"])
    @pytest.mark.parametrize(
        "change",
        [
            renamed_and_shifted,
            lambda series: series.but(steps=series.steps * 100),
            lambda one: one.but(steps=one.steps - 1),
        ],
        ids=["renamed and shifted", "scaled", "shifted down"],
    )
    def test_a_run_keeps_its_identity_and_is_mended(self, tracker, tmp_path, reader, since, change):
        log(tmp_path / "a")
        first = tracker.one()
        reader("next", change)
        if since == "grown":
            log(tmp_path / "a", range(1, 12))
        if since == "moved":
            (tmp_path / "a").rename(tmp_path / "b")
        (result,) = assert_ends_up_right(tracker)
        assert (result.action, result.replaces or result.run_id, len(tracker.runs())) == ("updated", first.run_id, 1)

    def test_a_deleted_run_stays_deleted(self, tracker, tmp_path, reader):
        log(tmp_path / "a")
        tracker.sink.delete(tracker.run(tracker.one().run_id))
        reader("next", renamed_and_shifted)
        log(tmp_path / "a", range(1, 12))
        assert tracker.actions() == ["skipped"]

    def test_a_rerun_with_the_same_seed_is_another_run(self, tracker, tmp_path, reader):
        log(tmp_path)
        tracker.one()
        reader("next", renamed_and_shifted)
        write_lines(tmp_path / "log.jsonl", [{"step": step, "loss": loss(step, step > 2)} for step in range(1, 9)])
        assert tracker.actions() == ["created"]

    def test_equal_epochs_join_no_trainings(self, tracker, tmp_path, reader):
        for seed in (0, 1):
            write_lines(
                tmp_path / "log.jsonl", [{"step": s, "epoch": s / 7, "loss": loss(s, seed)} for s in range(1, 9)]
            )
            assert tracker.actions() == ["created"]
            reader("next", renamed_and_shifted)

    def test_another_spelling_causes_no_replacement(self, replacing, tmp_path, reader):
        log(tmp_path)
        first = replacing.one()
        reader("next", lambda series: series.but(key=series.key.title(), chart_key=series.key.title()))
        for last in (10, 12):
            age(log(tmp_path, range(1, last + 1)).parent, DAYS)
            assert replacing.one().run_id == first.run_id
        assert {key: len(points) for key, points in curves(replacing, first.run_id).items()} == {"loss": 12, "lr": 12}

    @pytest.mark.parametrize(
        "bug",
        [
            lambda series: series.but(values=series.values * 2),
            lambda series: series.take(slice(3)),
            lambda series: series.take(slice(None, None, 2)),
            lambda series: series if series.key == "lr" else None,
            lambda series: series.but(values=series.values[::-1]),
            lambda series: series.but(steps=series.steps * 0),
        ],
        ids=["other values", "only the start", "half the rows", "a key lost", "reversed", "no steps"],
    )
    def test_a_broken_one_destroys_nothing(self, tracker, tmp_path, reader, bug):
        age(log(tmp_path).parent, DAYS)
        time.sleep(0.02)  # a file's ctime is coarse
        first = tracker.one()
        before = curves(tracker, first.run_id)
        reader("broken", bug)
        result = tracker.one()
        saved = json.loads(tracker.sink.read_file(tracker.run(result.run_id), "runbridge/taken-back.json") or "{}")
        kept = {key: set(points) for key, points in curves(tracker, result.run_id).items()}
        for entry in saved.get("taken_back", []):
            assert {round(value, 6) for value in entry["values"]} <= {value for _, value in kept[entry["key"]]}
            kept[entry["key"]] |= {
                (step, round(value, 6)) for step, value in zip(entry["steps"], entry["values"], strict=True)
            }
        assert all(set(points) <= kept[key] for key, points in before.items())
        assert len(tracker.runs()) == 1

    def test_an_older_one_never_mends(self, tracker, tmp_path, reader):
        reader("older")
        log(tmp_path)
        tracker.one()
        reader("newer", renamed_and_shifted)
        assert_ends_up_right(tracker)
        mended = every_run(tracker)
        reader("older")
        report = tracker.sync()
        assert (report[0].action, "a later runbridge" in report.losses[0]) == ("skipped", True)
        assert every_run(tracker) == mended

    def test_more_than_ten_runs_wait_for_yes(self, tracker, tmp_path, reader):
        for seed in range(11):
            log(tmp_path / str(seed), seed=seed)
        tracker.sync()
        before = every_run(tracker)
        reader("next", renamed_and_shifted)
        log(tmp_path / "new", seed=11)
        age(tmp_path, DAYS)
        report = tracker.sync()
        assert ([result.action for result in report], len(report.losses)) == (["skipped"] * 11 + ["created"], 11)
        assert "add --yes" in report.losses[0]
        assert all(run in every_run(tracker) for run in before)
        assert sum(result.points_taken_back > 0 for result in assert_ends_up_right(tracker, yes=True)) == 11


class TestWhatAnEarlierReleaseSent:
    def test_the_points_that_it_could_not_withdraw(self, tracker, release, tmp_path):
        training = preempted(tmp_path, max_steps=8)
        release.sync(tracker)
        training.resume().train(4, live_log=True)
        (before,) = release.sync(tracker)
        (result,) = assert_ends_up_right(tracker)
        assert (result.replaces or result.run_id, result.points_taken_back) == (before["run_id"], 2)

    def test_a_score_that_it_sent_early(self, tracker, release, tmp_path):
        table(tmp_path / "log.csv", range(1, 4), 0)
        write(tmp_path / "eval_results.json", {"eval_accuracy": 0.78})
        release.sync(tracker)
        table(tmp_path / "log.csv", range(1, 6), 0)
        assert_ends_up_right(tracker)


class TestTwoMachines:
    @pytest.fixture
    def machine(self, monkeypatch, tmp_path_factory):
        caches = tmp_path_factory.mktemp("caches")

        def go_to(name):
            monkeypatch.setattr("socket.gethostname", lambda: name)
            monkeypatch.setenv("RUNBRIDGE_CACHE_DIR", str(caches / name))

        return go_to

    @pytest.mark.parametrize("first", ["old", "new"])
    @pytest.mark.parametrize("keeps_its_log", [True, False])
    def test_with_copies_from_before_and_after_a_resume_they_settle(
        self, tracker, tmp_path, machine, first, keeps_its_log
    ):
        training = preempted(tmp_path / "new")
        shutil.copytree(training.folder, tmp_path / "old")
        if not keeps_its_log:
            (training.folder / "trainer_log.jsonl").unlink()
        training.resume().train(3, live_log=True)
        age(tmp_path, DAYS)

        def sync_on(name):
            """Each machine sees only its own copy, under the same path."""
            machine(name)
            (tmp_path / name).rename(tmp_path / "out")
            counter = FaultySink(tracker.sink)
            tracker.one(tmp_path / "out", through=counter)
            (tmp_path / "out").rename(tmp_path / name)
            return sum(counter.calls[call] for call in WRITES)

        writes = [sync_on(name) for name in [first, *({"old", "new"} - {first})] * 3]
        (run,) = tracker.runs()
        assert (writes[-2:], tracker.points(run.id)) == ([0, 0], training.losses)

    def test_with_other_options_they_settle(self, tracker, tmp_path, machine):
        Training(tmp_path).train(4, {"noise": 0.5}).fall_silent(DAYS)
        results = []
        for name, options in [("a", {"drop": "noise"}), ("b", {"rename": {"loss": "cost"}})] * 3:
            machine(name)
            results.append(tracker.one(**options))
        assert [(result.action, result.points_taken_back) for result in results[2:]] == [("unchanged", 0)] * 4

    def test_one_waits_while_the_other_writes(self, tracker, tmp_path, machine, monkeypatch):
        monkeypatch.setenv("RUNBRIDGE_RETRY_SECONDS", "0.3")
        training = Training(tmp_path).train(2)
        run_id = tracker.one().run_id
        training.train(2)
        tracker.sync(through=FaultySink(tracker.sink, "append", when="midway", for_good=True))
        machine("another")
        began = time.monotonic()
        tracker.one()
        assert time.monotonic() - began > 0.3
        assert tracker.points(run_id) == training.losses

    def test_of_two_that_begin_at_once_one_yields(self, tracker, tmp_path, monkeypatch):
        training = Training(tmp_path).train(2)
        run_id, set_tags, calls = tracker.one().run_id, tracker.sink.set_tags, []

        def let_the_other_go_first(run, tags):
            if not calls:
                calls.append(tags)
                tracker.add(run_id, training.losses[2:], tags={"runbridge.writer.other": "done 1"})
            set_tags(run, tags)

        training.train(2)
        monkeypatch.setattr(tracker.sink, "set_tags", let_the_other_go_first)
        tracker.one()
        assert tracker.points(run_id) == training.losses

    def test_what_both_have_sent_all_the_same_is_mended(self, tracker, tmp_path):
        training = Training(tmp_path, max_steps=4).train(4)
        tracker.add(tracker.one().run_id, training.losses[2:], tags={"runbridge.writer.slow": "done 1"})
        assert assert_ends_up_right(tracker)[0].points_taken_back == 2


class TestTheLastRow:
    def test_a_sync_as_a_jobs_last_step_waits_for_it(self, tracker, tmp_path, monkeypatch):
        monkeypatch.setattr("bridge.scan.roots.RESTING_SECONDS", 0.2)
        write(tmp_path / "log.csv", "step,loss\n1,0.5\n2,0.25")
        result = tracker.one()
        assert (result.points_sent, result.warnings) == (2, [])

    def test_one_that_is_still_being_written_is_left(self, tracker, tmp_path, monkeypatch):
        monkeypatch.setattr("bridge.scan.roots.RESTING_SECONDS", 0.6)
        file = write(tmp_path / "log.csv", "step,loss\n1,0.5\n2,0.2")
        sleep = time.sleep
        monkeypatch.setattr("time.sleep", lambda seconds: (file.write_text("step,loss\n1,0.5\n2,0.25"), sleep(0)))
        assert tracker.one().points_sent == 1


def test_an_edit_in_the_middle_of_a_buckets_file_shows_once_it_is_at_rest(tracker, unique, monkeypatch):
    lines, url = [f"{step},{1 / (1 + step):.12f}\n" for step in range(30_000)], f"memory://{unique}"
    fsspec.filesystem("memory").pipe(f"{url}/log.csv", ("step,loss\n" + "".join(lines)).encode())
    tracker.one(url)
    lines[1500] = "1500,0.777777777777\n"
    fsspec.filesystem("memory").pipe(f"{url}/log.csv", ("step,loss\n" + "".join(lines) + "30000,0.1\n").encode())
    assert tracker.actions(url) == ["updated"]
    monkeypatch.setattr("bridge.parsing.resuming._GROWING_SECONDS", 0)
    assert (1500, 0.777778) in curves(tracker, tracker.one(url).run_id)["loss"]


@pytest.mark.slow
def test_what_the_terminal_says(tmp_path, to, capsys):
    training = preempted(tmp_path / "out")
    call(capsys, "sync", tmp_path, *to)
    training.resume().train(3, live_log=True)
    what = "2 points of loss (trained over by a resume)"
    assert f"would take back {what}" in call(capsys, "sync", tmp_path, *to, "--dry-run").out
    assert f"a mend is due for {what}" in call(capsys, "verify", tmp_path, *to).out
    (result,) = call(capsys, "sync", tmp_path, *to, "--json").runs
    assert (result["action"], result["points_taken_back"], result["replaces"]) == ("updated", 2, None)
