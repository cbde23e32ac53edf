"""Compressed files are read as what they hold, and archives as folders."""

import bz2
import gzip
import io
import lzma
import random
import shutil
import tarfile
import zipfile

import pytest

import bridge
from bridge.parsing import limits, packed
from tests.effort import FUZZ_ROUNDS
from tests.events import scalar, write_events
from tests.helpers import age, copy_fixture, history, read_one, write
from tests.printing import LOSS, SHAPES

LOG = "step,loss\n" + "".join(f"{step},{value}\n" for step, value in LOSS)


def zipped(files):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def tarred(files, mode="w:gz"):
    """A `TarInfo` in place of a file's content is added as it is."""
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            if isinstance(content, tarfile.TarInfo):
                archive.addfile(content)
            else:
                info = tarfile.TarInfo(name)
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content.encode()))
    return stream.getvalue()


def read(folder, files, **options):
    for name, content in files.items():
        write(folder / name, content)
    age(folder)
    return bridge.read(folder, **options)


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
@pytest.mark.parametrize("name", ["metrics.csv", "slurm-5.out", "events"])
def test_a_compressed_file(tmp_path, suffix, library, name):
    events = write_events(tmp_path / "plain", [scalar("loss", step, 1 / 2**step) for step in range(1, 11)])
    content = {"metrics.csv": LOG.encode(), "slurm-5.out": SHAPES["tails"][0].encode(), "events": events.read_bytes()}
    (run,) = read(
        tmp_path / "out", {f"{events.name if name == 'events' else name}.{suffix}": library.compress(content[name])}
    )
    assert history(run) == (history(read_one(events)) if name == "events" else {"loss": LOSS})


@pytest.mark.parametrize("format", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("fixture", ["hf-finished", "lightning"])
def test_an_archive_gives_the_runs_of_its_folder_and_nothing_is_unpacked(tmp_path, format, fixture):
    folder = copy_fixture(fixture, tmp_path / "plain/run")
    shutil.make_archive(tmp_path / "out/output", format, folder.parent)
    age(tmp_path)
    before = sorted(tmp_path.rglob("*"))
    plain, unpacked = (
        [(history(run), run.params, run.status) for run in bridge.read(one)] for one in (folder, tmp_path / "out")
    )
    assert (unpacked, sorted(tmp_path.rglob("*"))) == (plain, before)


def test_an_archive_is_synced_once_and_not_unpacked_again(tmp_path, tracker, monkeypatch):
    noise = random.Random(0).randbytes(100_000).hex()
    write(tmp_path / "output.tar.gz", tarred({"metrics.csv": LOG, "params.json": '{"lr": 0.1}', "noise.png": noise}))
    age(tmp_path)
    assert tracker.actions(files="auto") == ["created"]
    tracker.assert_settled(files="auto")
    monkeypatch.setattr(packed, "_unpacked", lambda archive: pytest.fail("it was unpacked"))
    assert tracker.actions(files="auto") == ["unchanged"]


@pytest.mark.slow
def test_workers_read_an_archive(tmp_path):
    files = {f"run_{n}/metrics.csv": f"step,loss\n1,{n}.5\n" for n in range(4)}
    assert [run.metrics["loss"].values[0] for run in read(tmp_path, {"a.zip": zipped(files)}, jobs=2)] == [
        0.5,
        1.5,
        2.5,
        3.5,
    ]


def test_a_packed_copy_is_no_second_run(tmp_path):
    earlier = LOG[: LOG.index("5,")]
    files = {"run/metrics.csv": LOG, "run/metrics.csv.gz": gzip.compress(LOG.encode())}
    files |= {"a.zip": zipped({"run/metrics.csv": LOG}), "b.tgz": tarred({"x/metrics.csv": earlier})}
    report = read(tmp_path, files)
    assert ([run.path for run in report], report.warnings) == ([str(tmp_path / "run")], [])


def test_a_log_that_is_compressed_later_stays_one_run(tmp_path, tracker):
    log = write(tmp_path / "slurm-5.out", SHAPES["tails"][0])
    run_id = tracker.one().run_id
    write(tmp_path / "slurm-5.out.gz", gzip.compress(log.read_bytes()))
    log.unlink()
    assert (tracker.one().run_id, len(tracker.runs())) == (run_id, 1)


def test_no_member_leads_outside(tmp_path):
    link = tarfile.TarInfo("linked/metrics.csv")
    link.type, link.linkname = tarfile.SYMTYPE, str(write(tmp_path / "private/metrics.csv", "step,loss\n1,9.5\n"))
    (run,) = read(tmp_path / "out", {"a.tar": tarred({"../../up/metrics.csv": LOG, "link": link}, "w")})
    assert (run.path, history(run)) == (str(tmp_path / "out/a.tar/up"), {"loss": LOSS})


def test_exclude_reaches_into_an_archive(tmp_path):
    files = {"a/metrics.csv": LOG, "old/metrics.csv": "step,loss\n1,9.5\n", "__MACOSX/a/metrics.csv": "x"}
    assert [run.name for run in read(tmp_path, {"runs.zip": zipped(files)}, exclude="old")] == ["a"]


BOMB = "step,loss\n" + "1,0.5\n" * 7_000_000


@pytest.mark.parametrize("name", ["metrics.csv.gz", "output.zip", "output.tar.gz"])
def test_a_bomb_is_refused(tmp_path, name):
    pack = {"zip": zipped, "tar.gz": tarred}.get(name.partition(".")[2], lambda _: gzip.compress(BOMB.encode()))
    with pytest.raises(bridge.UsageError, match=f"{name}: past the limit of 200 on the ratio"):
        read(tmp_path, {name: pack({"metrics.csv": BOMB})})


@pytest.mark.parametrize(("name", "pack"), [("images.zip", zipped), ("images.tgz", tarred)])
def test_a_data_sets_archive_is_not_read_through(tmp_path, name, pack):
    images = {f"{number}.jpg": "x" for number in range(limits.ARCHIVE_LOOK_MEMBERS + 1)}
    report = read(tmp_path, {"run/metrics.csv": LOG, name: pack(images)})
    assert ([one.reason for one in report.ignored], report.warnings) == (
        ["taken for a data set's archive, and not read through"],
        [],
    )


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"mlruns/1/meta.yaml": "name: a", "mlruns/1/abc/meta.yaml": ""}, "only unpacked"),
        ({"logs.zip": "x"}, "packed twice"),
    ],
)
def test_what_cannot_be_read_in_an_archive_is_named(tmp_path, files, cause):
    assert cause in read(tmp_path, {"run/metrics.csv": LOG, "output.zip": zipped(files)}).warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["output.zip", "output.tar.gz", "output.tar", "metrics.csv.xz"])
def test_a_damaged_archive_raises_nothing(tmp_path, name):
    files, chance = {"run/metrics.csv": LOG, "run/params.json": '{"lr": 0.1}'}, random.Random(name)
    whole = {
        "zip": zipped(files),
        "gz": tarred(files),
        "tar": tarred(files, "w")[:2600],
        "xz": lzma.compress(LOG.encode()),
    }
    for _ in range(5 * FUZZ_ROUNDS):
        content = bytearray(whole[name.rpartition(".")[2]])
        at = chance.randrange(len(content))
        content[at : at + chance.choice([1, 1, 1, 9999])] = chance.randbytes(1)
        report = read(tmp_path, {"good/log.csv": "step,loss\n1,0.5\n", name: bytes(content)})
        assert [run.error for run in report if "be read" in str(run.error)] == []
