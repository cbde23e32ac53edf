"""The verdicts of identity/resolve.py, asked for directly, also with a listing that is out of date."""

import shutil
import time
from dataclasses import replace

import pytest

from bridge.compose.assembly import read_root
from bridge.identity.disk_run import DiskRun
from bridge.identity.listing import Listing
from bridge.identity.moves import Folders, Moves
from bridge.identity.resolve import Continues, Deleted, LoggedLive, New, Request, resolve
from bridge.scan.discovery import discover
from bridge.testing import MemorySink
from bridge.testing.harness import Harness
from tests import stores
from tests.helpers import LIKE_MLFLOW, LIKE_WANDB, age, write, write_lines

LOSSES = stores.curve(8)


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

    def verdicts(self, path, listing=None, changed=lambda run: run, times=1, **asked):
        """Each as its kind and its run's id."""
        (root,) = roots = discover([path]).roots
        disks = [DiskRun(changed(run), root) for run in read_root(root).runs * times]
        request = Request(time.time(), Folders(roots), Moves(), **asked)
        found = resolve(disks, listing or self.listing(), request)
        return [(type(one), getattr(one, "run", None) and one.run.id) for one in found]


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


class TestACopy:
    def test_of_a_deleted_run_stays_away(self, lab):
        sent = lab.send(lab.output(began=stores.BEGAN), deleted=True)
        copy = shutil.copytree(lab.folder / "a", lab.folder / "b")
        assert lab.verdicts(copy) == [(Deleted, sent)]
        assert lab.verdicts(copy, force=True) == NEW

    def test_in_the_same_folder_is_another_run(self, lab):
        sent = lab.send(folder := lab.output(began=stores.BEGAN))
        assert lab.verdicts(folder, times=2) == [(Continues, sent), *NEW]

    def test_with_another_recorded_id_is_none(self, lab):
        for folder in "ab":
            lab.record(folder, run_id=folder * 8), lab.output(f"{folder}/out", began=stores.BEGAN + 1)
        lab.send(lab.folder / "a")
        assert lab.verdicts(lab.folder / "b") == NEW


def test_only_one_folder_takes_a_run_of_another_experiment(lab):
    sent = lab.send(lab.output("gone"))
    shutil.rmtree(lab.folder / "gone")
    other = lab.listing()
    lab.renew()
    first, second = (lab.verdicts(lab.output(folder), others=lambda _: [other]) for folder in "ab")
    assert (first, second) == ([(Continues, sent)], NEW)
