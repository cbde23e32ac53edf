"""A sync parses only what a file has gained, and gets what reading it once gives."""

import json
import os
import random
import shutil
import uuid
from pathlib import Path

import fsspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bridge
from bridge.compose.assembly import read_root
from bridge.parsing import pickles, resuming
from bridge.scan.discovery import discover
from bridge.support.cache import Cache
from bridge.support.parsed_cache import ParsedCache
from bridge.testing import media
from tests import consoles, events, stores
from tests.effort import effort
from tests.helpers import PROJECT, SECRET, age, call, losses, write, write_lines

pytestmark = pytest.mark.slow

ROWS = 1500
SMALL_BLOCK = 4096


def steps_with_a_resume(rng):
    stop = rng.randrange(200, ROWS)
    return [*range(1, stop), *range(stop - rng.choice([0, 0, 30, stop - 1]), ROWS)]


def damaged(rng, lines):
    for at in rng.sample(range(20, len(lines)), rng.choice([0, 1, 3])):
        lines[at] = rng.choice([lines[at][:9], lines[at][:1] + lines[at], f'"{lines[at]}', "", f'{lines[at]},"a\nb"'])
    return rng.choice(["\n", "\r\n", "\r"]).join([*lines, ""]).encode(rng.choice(["utf-8", "utf-8", "utf-16"]))


def table(rng):
    mark, decimal = rng.choice([",.", "\t.", ";,"])
    lines = [mark.join(["step", "split", "loss", "größe"])]
    for step in steps_with_a_resume(rng):
        numbers = (f"{rng.random():.12f}".replace(".", decimal) for _ in range(2))
        lines.append(mark.join([str(step), "val" if step % 9 == 0 else "train", *numbers]))
    lines.insert(rng.randrange(1, ROWS), mark.join(["step", "split", "loss", rng.choice(["größe", "later"])]))
    return damaged(rng, lines)


def json_lines(rng):
    rows = [
        {"step": step, "epoch": step // 100, "loss": rng.random(), "timestamp": 1.7e9 + step}
        | ({"eval": {"acc": rng.choice([0, 0.5, None])}, "note": "é"} if step % 40 == 0 else {})
        for step in steps_with_a_resume(rng)
    ]
    return damaged(rng, [json.dumps(row, ensure_ascii=False) for row in rows])


def event_file(rng):
    records = [events.framed(events.trainer_arguments(seed=rng.randrange(9)))]
    for step in steps_with_a_resume(rng):
        records.append(events.framed(events.scalar("train/loss", step, rng.random())))
        if step % 400 == 0:
            image = media.image("sample", step, events.START + step, media.png(step, 60))
            records.append(rng.choice([image, image[:50], events.framed(events.purge(step - 5))]))
    return b"".join(records)


def console_log(rng):
    stop, scale = rng.randrange(50, 200), rng.random()
    ends = consoles.traceback(consoles.OUT_OF_MEMORY), consoles.cancelled()
    jobs = range(1, stop), range(stop - 10, 300)
    start = consoles.banner(gpus=60), consoles.megatron_start(**{f"option_{n}": n for n in range(60)})
    return consoles.text(
        *(part for job in jobs for part in (*start, consoles.megatron_rows(job, scale), rng.choice(ends)))
    ).encode()


def wandb_log(rng):
    records = [stores.opening(config={"lr": rng.random()}), *stores.rows([rng.random() for _ in range(ROWS)])]
    for extra in (stores.printed("x" * 40_000), stores.summary({"best": rng.random()}), b"\xff\xff"):
        records.insert(rng.randrange(1, ROWS), extra)
    return stores.framed([*records, stores.ending()])


KINDS = {
    "metrics.csv": table,
    "metrics.jsonl": json_lines,
    "events.out.tfevents.1700000000.node": event_file,
    "slurm-77.out": console_log,
    "wandb/offline-run-20231114_000000-abcd1234/run-abcd1234.wandb": wandb_log,
}
every_kind = pytest.mark.parametrize("name", KINDS, ids=lambda name: KINDS[name].__name__)


def block_for(name):
    return stores.BLOCK if name.endswith(".wandb") else SMALL_BLOCK


def reading(top, block, cache):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resuming, "BLOCK_BYTES", block)
        roots = discover([top], for_tracker=True, parsed_cache=cache).roots
        runs = [run for root in roots for run in read_root(root).runs]
    return [(run.model_dump_json(), [(one.id, one.read()) for one in run.attachments]) for run in runs]


def once(top):
    return reading(top, 1 << 30, None)


@pytest.fixture
def parsed(monkeypatch):
    """The size of each block that a parser is fed."""
    sizes, fed = [], resuming.blocks_of

    def counting(stream, end, **options):
        for block in fed(stream, end, **options):
            sizes.append(len(block))
            yield block

    def pass_over(self, cursor):
        for block in fed(self._stream, cursor):
            self.add(block)

    monkeypatch.setattr(resuming, "blocks_of", counting)
    monkeypatch.setattr(resuming._Checksummed, "pass_over", pass_over)
    return sizes


CHANGES = st.tuples(st.sampled_from(["grow", "grow", "grow", "cut", "replace", "edit", "diverge"]), st.integers(0, 999))


@pytest.mark.slow
@every_kind
@settings(max_examples=effort(6, 25))
@given(seed=st.integers(0, 999), changes=st.lists(CHANGES, min_size=3, max_size=6))
def test_reading_in_pieces_gives_what_reading_once_gives(tmp_path_factory, name, seed, changes):
    top, cache, rng = tmp_path_factory.mktemp("run"), ParsedCache("1"), random.Random(seed)
    whole = KINDS[name](rng)
    size = len(whole) // 2
    for change, amount in [("grow", 0), *changes]:
        if change == "grow":
            size += (len(whole) - size) * amount // 999
        elif change == "cut":
            size = size * amount // 999
        elif change == "edit":
            at = size * amount // 1000
            whole = whole[:at] + b"7" + whole[at + 1 :]
        else:
            shared = size * amount // 1000 if change == "diverge" else 0
            whole = whole[:shared] + KINDS[name](rng)[shared:]
        write(top / name, whole[:size])
        age(top)
        assert reading(top, block_for(name), cache) == once(top)


@every_kind
def test_only_what_was_added_is_parsed(tmp_path, name, parsed):
    whole, cache, block = KINDS[name](random.Random(1)), ParsedCache("1"), block_for(name)
    write(tmp_path / name, whole[:-500])
    reading(tmp_path, block, cache)
    assert sum(parsed) >= len(whole) - 500 > 3 * block
    write(tmp_path / name, whole)
    parsed.clear()
    resumed = reading(tmp_path, block, cache)
    assert 0 < sum(parsed) < block + 500
    assert resumed == once(tmp_path) != []


@pytest.mark.parametrize("name", [name for name in KINDS if "tfevents" not in name][:3])
def test_a_parser_can_be_cached_wherever_it_stands(tmp_path, name, monkeypatch):
    """Such as within a quoted cell, a list of arguments or a traceback."""
    whole, cache = KINDS[name](random.Random(2))[:40_000], ParsedCache("1")
    for size in range(997, len(whole), 2 * 997):
        file = write(tmp_path / name, whole[:size])
        if reading(tmp_path, 997, cache):
            assert cache.cursor(str(file)) == size


@pytest.mark.parametrize("log", consoles.LOGS)
def test_each_kind_of_console_log_goes_on_from_the_cache(tmp_path, log):
    whole, cache = consoles.LOGS[log].text.encode(), ParsedCache("1")
    for size in (*range(len(whole) // 2, len(whole), len(whole) // 7), len(whole)):
        age(write(tmp_path / "slurm-1.out", whole[:size]).parent)
        assert reading(tmp_path, 61, cache) == once(tmp_path)
    assert cache.cursor(str(tmp_path / "slurm-1.out")) > len(whole) - 61


def test_a_decimal_comma_that_shows_late_holds_for_the_first_rows_too(tmp_path):
    rows = [f"{step};{1 + step % 9}.{100 + step % 900}" for step in range(1, 5000)] + ["5000;0,25", "5001;0,5"]
    write(tmp_path / "metrics.csv", consoles.text("step;loss", rows))
    assert reading(tmp_path, SMALL_BLOCK, ParsedCache("1")) == once(tmp_path)
    assert bridge.read(tmp_path)[0].metrics["loss"].values[[0, -1]].tolist() == [2101, 0.5]


class TestInABucket:
    @pytest.fixture
    def top(self):
        return f"memory://{uuid.uuid4().hex}"

    @every_kind
    @pytest.mark.parametrize("change", ["grow", "replace", "edit"])
    def test_a_change_is_noticed(self, top, name, change, parsed, monkeypatch):
        monkeypatch.setattr(resuming, "_SAMPLE_BYTES", 64)
        whole, other = (KINDS[name](random.Random(seed)) for seed in (1, 2))
        first, at, cache = whole[:-500], len(whole) // 2 + 1, ParsedCache("1")
        later = {"grow": whole, "replace": other + other, "edit": first[:at] + bytes(8) + first[at + 8 :]}[change]
        for content in (first, later):
            parsed.clear()
            fsspec.filesystem("memory").pipe(f"{top}/{name}", content)
            resumed = reading(top, block_for(name), cache)
        assert (sum(parsed) < block_for(name) + 500) == (change == "grow")
        assert resumed == once(top)

    def test_little_of_a_grown_file_is_fetched(self, s3, tracker, monkeypatch):
        import s3fs

        records = [events.framed(events.scalar("loss", step, 1 / step)) for step in range(1, 60_000)]
        fetched, fetch = [], s3fs.S3File._fetch_range
        monkeypatch.setattr(s3fs.S3File, "_fetch_range", lambda file, a, b: fetched.append(b - a) or fetch(file, a, b))
        for some in (records[:-100], records):
            fetched.clear()
            s3[0].pipe("bucket/run/events.out.tfevents.1700000000.node", b"".join(some))
            result = tracker.one("s3://bucket")
        assert result.points_sent == 100
        assert sum(fetched) < 600_000 < sum(map(len, records)) / 3
        tracker.assert_settled("s3://bucket")


def entries():
    return sorted(Path(os.environ["RUNBRIDGE_CACHE_DIR"]).glob("parsed-1/*"))


def long_log(folder, rows=12_000, **more):
    return write_lines(folder / "metrics.jsonl", [row | more for row in losses(range(1, rows + 1))])


class TestTheCache:
    @pytest.mark.parametrize("fate", ["kept", "deleted", "damaged", "cut", "a file in its place"])
    def test_what_becomes_of_it_changes_no_result(self, tracker, tmp_path, fate):
        long_log(tmp_path)
        first = tracker.one()
        (entry,) = entries()
        content = entry.read_bytes()
        if fate in ("damaged", "cut"):
            entry.write_bytes(content[:-99] + bytes(99) if fate == "damaged" else content[:11])
        elif fate != "kept":
            shutil.rmtree(entry.parent)
            entry.parent.touch() if fate != "deleted" else None
        long_log(tmp_path, 12_010)
        grown = tracker.one()
        assert (grown.run_id, grown.points_sent) == (first.run_id, 10)
        tracker.assert_settled()

    def test_it_holds_no_secret(self, tracker, tmp_path):
        long_log(tmp_path / "a", config={"api_key": SECRET})
        start = consoles.megatron_start(wandb_api_key=SECRET)
        write(tmp_path / "b/slurm-1.out", consoles.text(start, consoles.megatron_rows(range(1, 3000))))
        stores.wandb_run(tmp_path / "c", [stores.opening(config={"token": SECRET}), *stores.rows(range(9000))])
        assert tracker.actions() == ["created"] * 3
        assert [SECRET.encode() in entry.read_bytes() for entry in entries()] == [False] * 3

    def test_only_a_sync_writes_it_and_force_and_verify_do_without(self, tracker, tmp_path, parsed):
        size = long_log(tmp_path).stat().st_size
        bridge.read(tmp_path), tracker.sync(dry_run=True), tracker.verify()
        assert entries() == []
        tracker.one()
        parsed.clear()
        tracker.one(force=True), tracker.verify()
        assert sum(parsed) == 2 * size

    def test_another_version_or_user_is_not_believed(self, monkeypatch):
        key = bytes(32)
        ParsedCache("1").save("name", key, "value")
        assert (ParsedCache("1").load("name", key), ParsedCache("2").load("name", key)) == ("value", None)
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert ParsedCache("1").load("name", key) is None

    def test_it_stays_within_its_limit_and_keeps_the_newest(self, tracker, tmp_path, monkeypatch):
        monkeypatch.setenv("RUNBRIDGE_CACHE_MB", "1")
        for number in range(6):
            newest = long_log(tmp_path / f"run-{number}", loss_2=number + 0.5)
            tracker.sync(newest.parent)
        files = [path for path in Path(os.environ["RUNBRIDGE_CACHE_DIR"]).rglob("*") if path.is_file()]
        assert sum(path.stat().st_size for path in files) <= 1_000_000
        assert ParsedCache("1").cursor(str(newest)) > 0

    def test_the_small_entries_give_way_too_but_for_what_cannot_be_worked_out(self, monkeypatch):
        monkeypatch.setenv("RUNBRIDGE_CACHE_MB", "1")
        cache = Cache()
        cache.put("sent", "a run")
        for number in range(3000):
            cache.put(str(number), "x" * 300, "stamp")
        cache.close()
        assert Path(os.environ["RUNBRIDGE_CACHE_DIR"], "cache-1.sqlite").stat().st_size < 250_000
        cache = Cache()
        assert cache.get("sent") == "a run"
        assert (cache.get("0", "stamp"), cache.get("2999", "stamp")) == (None, "x" * 300)

    def test_a_limit_that_is_no_number_is_a_usage_error(self, tmp_path, capsys, monkeypatch):
        monkeypatch.setenv("RUNBRIDGE_CACHE_MB", "1 GB")
        ran = call(capsys, "sync", long_log(tmp_path, 3), "--to", "mlflow")
        assert (ran.status, "RUNBRIDGE_CACHE_MB must be a whole number of megabytes" in ran.err) == (2, True)


@pytest.mark.parametrize("case", ["dcp-hsdp", "dcp-rank-metadata", "megatron-tp2-pp2"])
def test_a_checkpoints_metadata_is_parsed_again_only_where_it_has_changed(tmp_path, case, monkeypatch):
    monkeypatch.setattr(resuming, "_LEAST_WORTH_KEEPING_BYTES", 0)
    top, cache = shutil.copytree(PROJECT / "tests/cluster" / case, tmp_path / "run"), ParsedCache("1")
    loads, load = [], pickles.load
    monkeypatch.setattr(pickles, "load", lambda data, limit, slim=None: loads.append(slim) or load(data, limit, slim))
    first = reading(top, SMALL_BLOCK, cache)
    loads.clear()
    assert (reading(top, SMALL_BLOCK, cache), any(loads)) == (first, False)
    changed = max(top.rglob("*.metadata"))
    changed.write_bytes(changed.read_bytes())
    reading(top, SMALL_BLOCK, cache)
    assert sum(map(bool, loads)) == 1
