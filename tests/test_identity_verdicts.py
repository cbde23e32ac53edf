"""The verdicts of identity/resolve.py and moves.py, asked for directly, also with a listing that is out of date."""

import itertools
import shutil
import time
import uuid
from dataclasses import replace

import pytest

from bridge import NewRun, Series
from bridge.compose.assembly import read_root
from bridge.identity import moves
from bridge.identity.disk_run import DiskRun
from bridge.identity.listing import Listing
from bridge.identity.moves import Folders, Moves
from bridge.identity.resolve import Continues, Deleted, LoggedLive, New, ReadOtherwise, Request, resolve
from bridge.identity.state import state_of
from bridge.model.own_tags import LOCATION_TAG, PATH_TAG, SUPERSEDED_TAG, location_of
from bridge.scan.discovery import discover
from bridge.testing import MemorySink
from bridge.testing.harness import Harness
from bridge.testing.training import Training
from tests import stores
from tests.helpers import LIKE_MLFLOW, LIKE_WANDB, age, write, write_lines

LOSSES = stores.curve(8)
SECRET_SHAPED = "hf_" + "aB3xQ9" * 6


class Lab(Harness):
    def __init__(self, top, limits=LIKE_MLFLOW):
        super().__init__(MemorySink(limits), top)

    def record(self, folder="a", run_id="abcd1234", losses=LOSSES, **config):
        records = [stores.opening(run_id, config=config), *stores.rows(losses), stores.ending()]
        stores.wandb_run(self.folder / folder, records, run_id)
        age(self.folder / folder)
        return self.folder / folder

    def output(self, folder="a", losses=LOSSES, began=None, **settings):
        times = ({} if began is None else {"timestamp": began + step} for step in range(len(losses)))
        rows = [{"step": step, "loss": loss} | at for step, (loss, at) in enumerate(zip(losses, times, strict=True))]
        write_lines(self.folder / folder / "metrics.jsonl", rows)
        if settings:
            write(self.folder / folder / "config.json", settings)
        age(self.folder / folder)
        return self.folder / folder

    def send(self, path, deleted=False, **options):
        run_id = self.one(path, **options).run_id
        if deleted:
            self.sink.delete(self.run(run_id))
        return run_id

    def listing(self, volatile=False):
        return Listing(self.sink, self.collection, self.sink.find_runs(self.collection), [], volatile)

    def sent(self, path):
        """Sends a run, and gives it as a listing has it."""
        run_id = self.send(path)
        return self.listing().listed(run_id)

    def resolved(self, path, listing=None, changed=lambda run: run, times=1, **asked):
        (root,) = roots = discover([path]).roots
        disks = [DiskRun(changed(run), root) for run in read_root(root).runs * times]
        request = Request(time.time(), Folders(roots), **{"moves": Moves()} | asked)
        return resolve(disks, listing or self.listing(), request)

    def verdicts(self, path, listing=None, **how):
        """Each as its kind and its run's id."""
        return [(type(one), getattr(one, "run", None) and one.run.id) for one in self.resolved(path, listing, **how)]

    def double(self, run_id, tags=None, **state):
        """Makes a second run like it, as two machines that race may."""
        run = self.run(run_id)
        later = state_of(run).model_copy(update={"created": time.time(), **state})
        new = NewRun("", run.name, 0, run.tags | later.as_tags() | (tags or {}), "")
        return self.sink.create(self.collection, new).id

    def send_as_read_before(self, path, changed, deleted=False):
        """An earlier reader has sent `changed` of these very files."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("bridge.identity.state.reader_digest", lambda: "earlier")
            patch.setattr("bridge.compose.assembly.redact", lambda run, _: changed(run))
            return self.send(path, deleted)


def with_losses(losses, key="loss"):
    metrics = {key: Series.of(key, range(len(losses)), losses)} if losses else {}
    return lambda run: run.model_copy(update={"metrics": metrics, "params": {"lr": 9}})


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


NEW = [(New, None)]


class TestARecordedRun:
    def test_another_process_has_sent_it_since_the_listing(self, lab):
        record, listing = lab.record(), lab.listing(volatile=True)
        sent = lab.send(record)
        assert lab.verdicts(record, listing) == [(Continues, sent)]

    def test_another_process_has_sent_it_again_after_a_deletion(self, lab):
        lab.send(record := lab.record(), deleted=True)
        listing = lab.listing(volatile=True)
        again = lab.send(record, force=True)
        assert lab.verdicts(record, listing) == [(Continues, again)]

    def test_no_listing_shows_it_yet(self, tmp_path):
        lab = Lab(tmp_path, LIKE_WANDB)
        record, listing = lab.record(), lab.listing()
        sent = lab.send(record)
        assert lab.verdicts(record, listing) == [(Continues, sent)]

    @pytest.mark.parametrize("asked", ["force", "resends"])
    def test_a_deleted_one_stays_away_unless_asked_for(self, lab, asked):
        sent = lab.send(record := lab.record(), deleted=True)
        assert lab.verdicts(record) == [(Deleted, sent)]
        assert lab.verdicts(record, **{asked: True}) == NEW

    def test_only_a_live_run_with_its_key_is_a_twin(self, lab):
        sent = lab.send(record := lab.record())
        twin = lab.double(sent)
        lab.double(sent, key="another"), lab.double(sent, {SUPERSEDED_TAG: sent})
        assert [run.id for run in lab.resolved(record)[0].twins] == [twin]

    def test_even_by_force_it_continues_the_run_of_its_output_folder(self, lab):
        sent = lab.send(lab.output("b"))
        assert lab.verdicts(lab.record(), force=True) == [(Continues, sent)]

    def test_one_that_runbridge_made_of_a_folder_whose_run_is_deleted_here(self, lab):
        sent = lab.send(lab.output("b"), deleted=True)
        state = lab.listing().states[sent]

        def copied(run):
            origin = state.locations[-1], state.key
            return run.model_copy(update={"recording": replace(run.recording, copied_from=origin)})

        record = lab.record()
        assert lab.verdicts(record, changed=copied) == [(Deleted, sent)]
        assert lab.verdicts(record, changed=copied, force=True) == NEW


@pytest.mark.parametrize("with_its_output", [False, True])
class TestUnderItsOwnId:
    @pytest.fixture
    def lab(self, tmp_path, with_its_output):
        lab = Lab(tmp_path)
        lab.sink.name = "wandb"
        lab.id = lab.log_live(list(enumerate(LOSSES)))
        lab.record(run_id=lab.id)
        if with_its_output:
            lab.output("a/out")
        return lab

    def test_it_is_sent_only_by_force(self, lab):
        assert lab.verdicts(lab.folder) == lab.verdicts(lab.folder, resends=True) == [(LoggedLive, lab.id)]
        assert lab.verdicts(lab.folder, force=True) == NEW

    def test_a_deleted_one_is_sent_only_when_asked_for(self, lab):
        lab.sink.delete(lab.run(lab.id))
        assert lab.verdicts(lab.folder) == [(Deleted, lab.id)]
        assert lab.verdicts(lab.folder, resends=True) == NEW


class TestAFolderWithItsRecord:
    def test_a_deleted_run_stays_away(self, lab):
        lab.record(), lab.output("a/out")
        sent = lab.send(lab.folder, deleted=True)
        assert lab.verdicts(lab.folder) == [(Deleted, sent)]
        assert lab.actions() == ["skipped"]

    def test_so_does_one_that_was_sent_of_the_record_alone(self, lab):
        sent = lab.send(lab.record(), deleted=True)
        lab.output("a/out")
        assert lab.verdicts(lab.folder) == [(Deleted, sent)]

    def test_a_half_that_was_superseded_is_not_so_again(self, lab):
        sent = lab.send(lab.record())
        half = lab.double(sent)
        lab.double(sent, {SUPERSEDED_TAG: sent})
        lab.send(lab.output("a/out", stores.curve(8, 2)) / "metrics.jsonl")
        lab.output("a/out")
        assert [run.id for run in lab.resolved(lab.folder)[0].supersedes] == [half]

    def test_its_id_settles_it_without_a_look_at_the_whole_tree(self, lab):
        lab.record(), lab.output("a/out")
        sent = lab.send(lab.folder)
        later = {"metrics": {"loss": Series.of("loss", [8, 9], [0.1, 0.05])}}
        assert lab.verdicts(lab.folder, changed=lambda run: run.model_copy(update=later), moves=None) == [
            (Continues, sent)
        ]


class TestTheVeryFilesThatAnotherReaderSent:
    OTHERS = tuple(stores.curve(8, 2))

    def test_with_other_values_it_is_left_alone_or_stays_deleted(self, lab):
        sent = lab.send_as_read_before(folder := lab.output(lr=1), with_losses(self.OTHERS))
        assert lab.verdicts(folder) == [(ReadOtherwise, sent)]
        assert lab.verdicts(folder, times=2) == NEW * 2
        lab.sink.delete(lab.run(sent))
        assert (lab.verdicts(folder), lab.verdicts(folder, force=True)) == ([(Deleted, sent)], NEW)

    @pytest.mark.parametrize("losses", [[], LOSSES], ids=["without points", "under another key"])
    def test_with_other_settings_it_goes_on(self, lab, losses):
        sent = lab.send_as_read_before(folder := lab.output(lr=1), with_losses(losses, "cost"))
        assert lab.verdicts(folder) == [(Continues, sent)]

    def test_it_goes_on_where_todays_reader_finds_no_history(self, lab):
        sent = lab.send_as_read_before(folder := lab.output(lr=1), lambda run: run)
        assert lab.verdicts(folder, changed=with_losses([])) == [(Continues, sent)]

    @pytest.mark.parametrize("has_moved", [False, True])
    def test_a_second_run_of_them_is_superseded_unless_it_has_moved(self, lab, has_moved):
        sent = lab.send_as_read_before(folder := lab.output(), lambda run: run)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("bridge.identity.state.reader_digest", lambda: "earlier")
            other = lab.double(sent, points=1)
        moved = Moves([((), ("elsewhere", 0), other)] * has_moved)
        (verdict,) = lab.resolved(folder, moves=moved)
        assert (verdict.run.id, [run.id for run in verdict.supersedes]) == (sent, [other] * (not has_moved))


def test_a_twin_is_of_this_folder_and_has_the_same_history_at_the_same_times(lab):
    sent = lab.send(folder := lab.output(began=stores.BEGAN))
    twin, inner = lab.double(sent, created=0), location_of(str(folder / "metrics.jsonl"))
    lab.double(sent, history="", points=0, sample=[], last_step=None, ends=[])
    lab.double(sent, first_logged={"table": (0, 5.0)})
    lab.double(sent, {LOCATION_TAG: inner}, created=0, locations=[inner])
    assert [run.id for run in lab.resolved(folder)[0].twins] == [twin]


class TestASupersededRun:
    def test_it_gives_way_even_to_a_deleted_successor(self, lab):
        old = lab.send(folder := lab.output())
        new = lab.double(old)
        lab.sink.set_tags(lab.run(old), {SUPERSEDED_TAG: new})
        lab.sink.delete(lab.run(new))
        assert lab.verdicts(folder) == [(Deleted, new)]

    def test_but_not_to_another_training(self, lab):
        old = lab.send(lab.output())
        lab.send(lab.output(losses=stores.curve(3, 2)))
        assert lab.verdicts(lab.output()) == [(Continues, old)]


def test_a_run_that_was_to_move_here_may_be_gone_or_stand_for_the_folders_own(lab):
    own = lab.send(folder := lab.output(lr=1, losses=LOSSES[:1]))
    retired = lab.double(own, {LOCATION_TAG: "elsewhere", "runbridge.retired": lab.collection, SUPERSEDED_TAG: own})

    def rotated(run):
        return run.model_copy(update={"metrics": {"loss": Series.of("loss", [1, 2, 3], LOSSES[1:4])}})

    here = location_of(str(folder))
    moved = Moves([((), (here, 0), "gone"), ((), (here, 1), retired)])
    moved.run_ids.clear()
    found = lab.verdicts(folder, changed=rotated, times=2, moves=moved)
    assert found == [(Continues, own), *NEW]


def test_a_run_that_was_logged_live_elsewhere_is_sent_where_a_copy_is_asked_for(lab):
    training = Training(lab.folder / "out", report_to=["memory"]).train(3)
    live = lab.log_live(training.losses, output_dir="output")
    lab.renew()
    assert lab.verdicts(lab.folder, others=lambda _: []) == [(LoggedLive, live)]
    assert lab.resolved(lab.folder)[0].logged_elsewhere.id == live


class TestACopy:
    def test_of_a_deleted_run_stays_away(self, lab):
        sent = lab.send(lab.output(began=stores.BEGAN), deleted=True)
        copy = shutil.copytree(lab.folder / "a", lab.folder / "b")
        assert lab.verdicts(copy) == [(Deleted, sent)]
        assert lab.verdicts(copy, force=True) == NEW

    def test_of_a_run_that_was_purged_since_the_listing_is_new(self, lab, monkeypatch):
        lab.send(lab.output(began=stores.BEGAN))
        copy, listing = shutil.copytree(lab.folder / "a", lab.folder / "b"), lab.listing()
        monkeypatch.setattr(lab.sink, "get_run", lambda *_: None)
        assert lab.verdicts(copy, listing) == NEW

    def test_in_the_same_folder_is_another_run(self, lab):
        sent = lab.send(folder := lab.output(began=stores.BEGAN))
        assert lab.verdicts(folder, times=2) == [(Continues, sent), *NEW]

    def test_with_another_recorded_id_is_none(self, lab):
        for folder in "ab":
            lab.record(folder, run_id=folder * 8), lab.output(f"{folder}/out", began=stores.BEGAN + 1)
        lab.send(lab.folder / "a")
        assert lab.verdicts(lab.folder / "b") == NEW


class TestAnotherExperiment:
    def others(self, lab):
        other = lab.listing()
        lab.renew()
        return lambda _: [other]

    def test_only_one_folder_takes_its_run(self, lab):
        sent = lab.send(lab.output("gone"))
        shutil.rmtree(lab.folder / "gone")
        others = self.others(lab)
        assert [lab.verdicts(lab.output(folder), others=others) for folder in "ab"] == [[(Continues, sent)], NEW]

    @pytest.mark.parametrize("with_its_output", [False, True])
    def test_a_recorded_id_is_enough(self, lab, with_its_output):
        sent = lab.send(lab.record())
        lab.record(losses=stores.curve(8, 2))
        if with_its_output:
            lab.output("a/out", stores.curve(8, 2))
        assert lab.verdicts(lab.folder, others=self.others(lab)) == [(Continues, sent)]

    def test_a_deleted_run_stays_away_but_for_force(self, lab):
        sent = lab.send(folder := lab.output(), deleted=True)
        others = self.others(lab)
        assert lab.verdicts(folder, others=others) == [(Deleted, sent)]
        assert lab.verdicts(folder, others=others, force=True) == NEW

    def gone(self, lab, folder, **how):
        """Sends a run whose folder then goes."""
        sent = lab.send(lab.output(folder, how.pop("losses", LOSSES)), **how)
        return sent, lab.folder / folder

    @pytest.mark.parametrize(
        ("better", "worse"),
        [
            ({"folder": "x/other"}, {"folder": "y/a", "deleted": True}),
            ({"folder": "x/a", "losses": LOSSES[:4]}, {"folder": "y/other"}),
            ({"folder": "x/one"}, {"folder": "y/two", "losses": LOSSES[:4]}),
        ],
        ids=["a live one", "a like path", "the nearest in length"],
    )
    @pytest.mark.parametrize("order", [1, -1])
    def test_which_of_two_is_taken(self, lab, monkeypatch, better, worse, order):
        ids = (uuid.UUID(int=number) for number in itertools.count())
        monkeypatch.setattr("bridge.testing.memory.uuid.uuid4", lambda: next(ids))
        sent, folders = zip(*[self.gone(lab, **how) for how in (better, worse)[::order]][::order], strict=True)
        for folder in folders:
            shutil.rmtree(folder)
        assert lab.verdicts(lab.output(), others=self.others(lab)) == [(Continues, sent[0])]


class TestWhetherARunHasLeftItsFolder:
    @pytest.mark.parametrize(
        ("steps", "stays"),
        [(range(4, 8), False), (range(8), True), (range(2, 4), True)],
        ids=["a later part", "the whole", "no further than the folder"],
    )
    def test_one_that_still_holds_its_beginning(self, lab, steps, stays):
        tracker = lab.sent(lab.output())
        roots = discover([lab.output(losses=LOSSES[:4]), lab.output("b")]).roots
        run = read_root(roots[1]).runs[0]
        run.metrics = {"loss": run.metrics["loss"].take(list(steps))}
        assert moves.stays(tracker, DiskRun(run, roots[1]), Folders(roots)) is stays

    def test_one_of_its_own_files_is_no_other_folder(self, lab):
        tracker = lab.sent(folder := lab.output())
        (whole,) = discover([folder]).roots
        part = replace(whole, path=str(folder / "metrics.jsonl"))
        assert not moves.stays(tracker, DiskRun(read_root(whole).runs[0], part), Folders([whole]))

    def test_a_record_in_the_tree_has_not_moved_to_another_folder(self, lab):
        tracker = lab.sent(lab.record())
        roots = discover([lab.record(), lab.output("b", stores.curve(8, 2))]).roots
        (other,) = (root for root in roots if root.entries)
        assert moves.stays(tracker, DiskRun(read_root(other).runs[0], other), Folders(roots))

    @pytest.mark.parametrize("sent", [SECRET_SHAPED, "a/metrics.jsonl"], ids=["a redacted path", "now a part"])
    def test_a_folder_of_the_tree_is_not_searched_for(self, lab, monkeypatch, sent):
        folder = lab.output(sent.partition("/")[0])
        tracker = lab.sent(folder)
        if "/" in sent:
            tracker.listed.tags[PATH_TAG] = str(lab.folder / sent)
            tracker.state.locations[-1] = "a file"
        monkeypatch.setattr(moves, "discover", None)
        assert Folders(discover([folder]).roots).holders_of(tracker)

    def test_of_many_like_runs_those_that_stay_are_not_compared(self, lab, monkeypatch):
        ids = [lab.send(lab.output(name)) for name in "abcd"]
        roots = discover([lab.output("e").parent]).roots
        monkeypatch.setattr(moves, "merit_of", None)
        disks = [DiskRun(read_root(roots[-1]).runs[0], roots[-1])]
        assert list(moves.offers(disks, ids, lab.listing(), Folders(roots))) == []


def test_the_runs_near_a_folder_are_the_readable_others_beside_it(lab):
    for name in ("lab/a", "lab/b", "other/c"):
        lab.output(name)
    age(write(lab.folder / "lab/damaged/trainer_state.json", "{").parent)
    roots = discover([lab.folder]).roots
    assert [one.run.name for one in Folders(roots).runs_near(DiskRun(read_root(roots[0]).runs[0], roots[0]))] == ["b"]


def test_a_recorded_run_is_no_folder(lab):
    (root,) = roots = discover([lab.record()]).roots
    assert location_of(root.path) not in Folders(roots)
