"""Images, texts and histograms from event files, and `--files`."""

import json
import os
import shutil
import struct
import tracemalloc
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

import bridge
from bridge.parsing import limits
from bridge.testing import MemorySink, media
from bridge.testing.faults import FaultySink
from bridge.testing.harness import Harness
from bridge.testing.training import Training
from tests.events import START, purge, scalar, tensor, write_events
from tests.helpers import SECRET, mlflow_runs, read_one, write

CURVE = [scalar("loss", step, 1 / step) for step in range(1, 21)]


def write_media(folder, *records, curve=CURVE, started=START):
    with open(path := write_events(folder, curve, started), "ab") as file:
        file.writelines(records)
    return path


def image(step, tag="sample", seed=None, started=START):
    return media.image(tag, step, started + step, media.png(step if seed is None else seed))


def attached(run, kind):
    return {(one.key, one.step): one.read() for one in run.attachments if one.kind == kind}


def files_of(folder, *globs):
    run = read_one(folder, files=globs or "auto")
    return {one.key: one.read() for one in run.attachments}, run


def artifacts(database):
    (run,) = mlflow_runs(database).values()
    return run, Path(urlsplit(run.info.artifact_uri).path)


@pytest.fixture
def case(shared):
    folder = shared / "cases" / "recorded" / "tensorboard-media"
    (answers,) = folder.parent.glob("tensorboard-media*.json")
    return folder, json.loads(answers.read_text())


def test_the_media_case_on_mlflow(case, database):
    folder, answers = case
    (result,) = bridge.sync(folder, tracking_uri=database)
    run, top = artifacts(database)
    assert result.notes == ["left out 3 histograms, as this tracker has none"]
    assert sorted(file.name.rpartition("+")[0] for file in top.glob("images/*.png")) == sorted(
        f"{one['key'].replace('/', '~')}+step+{one['step']}+timestamp+{one['time']:.0f}000" for one in answers["images"]
    )
    assert (len(list(top.glob("images/*+compressed.webp"))), run.data.tags["mlflow.loggedImages"]) == (4, "True")
    tables = [
        json.loads((top / one["path"]).read_text()) for one in json.loads(run.data.tags["mlflow.loggedArtifacts"])
    ]
    texts = [[one["step"], one["text"].replace(SECRET, "[redacted]")] for one in answers["texts"]]
    assert sorted(row for table in tables for row in table["data"]) == sorted(texts)
    stored = [file for file in Path(database.removeprefix("sqlite:///")).parent.rglob("*") if file.is_file()]
    assert not any(SECRET.encode() in file.read_bytes() for file in [*stored, *top.glob("*/*")])
    assert bridge.verify(folder, tracking_uri=database).ok


def test_the_media_case_on_wandb(case, standin):
    folder, answers = case
    assert bridge.sync(folder, "wandb").ok
    (run,) = standin.runs()
    cells = [
        (key, row["global_step"], cell) for row in run["history"] for key, cell in row.items() if isinstance(cell, dict)
    ]
    images = [(key, step, one["width"], one["height"]) for key, step, one in cells if one["_type"] == "image-file"]
    assert sorted(images) == sorted((one["key"], one["step"], one["width"], one["height"]) for one in answers["images"])
    histograms = [
        (step, sum(one["values"]), one["bins"][0], one["bins"][-1]) for _, step, one in cells if "bins" in one
    ]
    assert histograms == [(one["step"], one["count"], one["min"], one["max"]) for one in answers["histograms"]]
    assert {one["path"] for *_, one in cells if "path" in one} <= run["files"].keys()
    assert (SECRET in json.dumps(run), run["summary"]["global_step"]) == (False, 19)
    assert bridge.verify(folder, "wandb").ok
    assert [result.action for result in bridge.sync(folder, "wandb", force=True)] == ["unchanged"]


def test_verify_finds_a_missing_or_changed_file_and_force_mends_it(tmp_path, database):
    write_media(tmp_path, image(1), image(2), image(3), media.text("notes", 1, START, "a\nb"))
    write(tmp_path / "README.md", "abc")
    options = {"tracking_uri": database, "files": "auto"}
    bridge.sync(tmp_path, **options)
    _, top = artifacts(database)
    first, second, _ = sorted(top.glob("images/*.png"))
    first.unlink()
    second.write_bytes(second.read_bytes()[::-1])
    (top / "files/README.md").write_text("abd")
    (top / "tables/notes.json").unlink()
    assert sorted(bridge.verify(tmp_path, **options)[0].differences) == [
        "file README.md: changed",
        "sample: 1 image(s) changed, the first at step 2",
        "sample: 1 image(s) incomplete, the first at step 1",
        "table notes: missing",
    ]
    assert bridge.sync(tmp_path, force=True, **options)[0].action == "updated"
    assert bridge.verify(tmp_path, **options).ok


def test_an_image_whose_upload_was_lost_keeps_its_one_row(tmp_path, standin, monkeypatch):
    write_media(tmp_path, image(1), image(2))
    monkeypatch.setenv("RUNBRIDGE_RETRY_SECONDS", "0")
    standin.faults({"match": "upload", "status": 403, "times": -1})
    assert not bridge.sync(tmp_path, "wandb").ok
    standin.faults()
    assert bridge.sync(tmp_path, "wandb").ok
    (run,) = standin.runs()
    assert [row["sample"]["path"] in run["files"] for row in run["history"] if "sample" in row] == [True, True]


@pytest.mark.parametrize("to", ["mlflow", "wandb"])
def test_any_name_arrives_and_stays_in_its_folder(tmp_path, server, standin, unique, to):
    names = ["../../up", "/top", "a+b", "a#b", "a%2Fb", "a?b", "a\\b", "[x]*", "é" * 300]
    texts = (media.text(f"{name} text", 1, START, "a\nb") for name in names)
    write_media(tmp_path, *(image(1, name) for name in names), *texts)
    write(tmp_path / "plots" / "50% [a]+#.png", media.png(0))
    options = {"tracking_uri": server, "experiment": unique, "files": "auto"}
    assert bridge.sync(tmp_path, to, strict=True, **options).ok
    assert bridge.verify(tmp_path, to, **options).ok


def test_an_unchanged_run_asks_for_no_attachment_even_without_its_cache(tracker, monkeypatch):
    training = Training(tracker.folder / "out").train(3).log_media()
    write(training.folder / "README.md", "text")
    tracker.one(files="auto")
    monkeypatch.setenv("RUNBRIDGE_CACHE_DIR", "another")
    training.train(1)
    watched = FaultySink(tracker.sink)
    assert tracker.one(through=watched, files="auto").points_sent == 2
    assert (watched.calls["lacking_attachments"], watched.attachments) == (0, [])


def test_an_older_copy_takes_no_file_back_and_doubles_no_image(tracker, tmp_path_factory):
    training = Training(tracker.folder / "out").train(3).log_media()
    write(training.folder / "README.md", "old")
    older = shutil.copytree(training.folder, tmp_path_factory.mktemp("copy") / "out")
    write(training.train(3).log_media().folder / "README.md", "new")
    newer, watched = shutil.copytree(training.folder, older.with_name("newer")), FaultySink(tracker.sink)
    for copy in (newer, older, newer):
        shutil.rmtree(training.folder)
        shutil.copytree(copy, training.folder)
        tracker.one(through=watched, files="auto")
    assert [one.step for one in watched.attachments if one.kind == "image"] == [3, 6]
    assert [one.read() for one in watched.attachments if one.kind == "file"] == [b"new"]


@pytest.mark.slow
def test_images_stay_on_disk_until_they_are_sent(tmp_path):
    write_media(tmp_path, *(media.image("sample", step, START, media.png(step, 200)) for step in range(300)))
    tracemalloc.start()
    run = read_one(tmp_path)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < sum(one.size for one in run.attachments) / 4


def test_a_file_that_changes_under_a_sync_is_named_and_sent_by_the_next(tracker, monkeypatch):
    path = write_media(tracker.folder, image(1))
    create = tracker.sink.create
    monkeypatch.setattr(
        tracker.sink, "create", lambda *args: (write_media(path.parent, image(1, seed=9)), create(*args))[1]
    )
    assert tracker.one().warnings == [f"left out sample: {path.name} has changed since it was read"]
    assert tracker.lacking(tracker.one().run_id) == {}


def test_a_sink_of_release_1_gets_no_attachments_and_says_so(tmp_path):
    write_media(tmp_path, image(1))
    notes = Harness(MemorySink(), tmp_path).one(group="g").notes
    assert notes == ["left out 1 image, as this tracker has none", "left out the group, as this tracker has none"]


def test_no_media_leaves_files_in(tmp_path):
    write_media(tmp_path, image(1))
    write(tmp_path / "README.md", "text")
    assert [one.key for one in read_one(tmp_path, no_media=True, files="auto").attachments] == ["README.md"]
    assert [one.key for one in read_one(tmp_path).attachments] == ["sample"]


def test_tensorflows_summaries(tmp_path):
    shape = {"dim": [{"size": 2}, {"size": 2}]}
    events = [
        tensor("pair", 3, "images", dtype=7, string_val=[b"4", b"4", media.png(1), media.png(2)]),
        tensor("w", 3, "histograms", dtype=2, tensor_content=struct.pack("<6d", 0, 1, 5, 1, 2, 7)),
        tensor("grid", 3, "text", dtype=7, string_val=[b"a", b"b", b"c", b"d"], tensor_shape=shape),
        tensor("voice", 3, "audio", dtype=7, string_val=[b"RIFF"]),
    ]
    write_events(tmp_path, CURVE + events)
    run = read_one(tmp_path)
    assert attached(run, "image") == {("pair/0", 3): media.png(1), ("pair/1", 3): media.png(2)}
    assert json.loads(attached(run, "histogram")["w", 3]) == {"values": [5, 7], "bins": [0, 1, 2]}
    assert json.loads(attached(run, "table")["grid", 3])["data"] == [[3, "a", "b"], [3, "c", "d"]]
    assert run.notes == ["left out summaries of a kind that is not read, such as audio: voice"]


def test_a_markdown_table_keeps_its_columns_and_loses_its_secrets(tmp_path):
    table = f"| who | said |\n|---|---|\n| me | hello |\n| api_key | {SECRET} |"
    write_media(tmp_path, media.text("chat", 2, START, table), media.text("hf_token", 2, START, SECRET))
    tables = {key: json.loads(content) for (key, _), content in attached(read_one(tmp_path), "table").items()}
    assert tables["chat"] == {
        "columns": ["step", "who", "said"],
        "data": [[2, "me", "hello"], [2, "api_key", "[redacted]"]],
    }
    assert tables["hf_token"]["data"] == [[2, "[redacted]"]]


def test_a_resume_replaces_the_images_that_it_trains_over(tmp_path):
    write_media(tmp_path, image(5), image(15))
    later = [purge(11), *(scalar("loss", step, 2 / step, START + 100 + step) for step in range(11, 31))]
    write_media(tmp_path, image(15, seed=0, started=START + 100), curve=later, started=START + 100)
    assert attached(read_one(tmp_path), "image") == {("sample", 5): media.png(5), ("sample", 15): media.png(0)}


def test_two_trainings_in_one_file_each_keep_their_images(tmp_path):
    again = [scalar("loss", step, 2 / step, START + 100 + step) for step in range(1, 21)]
    write_media(tmp_path, image(5), image(5, seed=0, started=START + 100), curve=CURVE + again)
    assert [list(attached(run, "image").values()) for run in bridge.read(tmp_path)] == [[media.png(5)], [media.png(0)]]


def test_media_without_a_run_are_a_warning(tmp_path):
    write_media(tmp_path / "a")
    write_media(tmp_path / "b", image(1), curve=[])
    assert "it has media, but no metrics" in bridge.read(tmp_path).warnings[0]


def test_media_past_the_budget_are_named(tmp_path, monkeypatch):
    write_media(tmp_path, *map(image, range(1, 6)))
    monkeypatch.setattr(limits, "MEDIA_BYTES", 3 * len(media.png(1)))
    run = read_one(tmp_path)
    assert [one.step for one in run.attachments] == [1, 2, 3]
    assert run.warnings[0].startswith("left out 2 images of sample, from step 4: past the budget of")


@pytest.fixture
def folder(tmp_path):
    return Training(tmp_path / "out", hub_token="a-known-token-value").train(3).folder


def test_auto_takes_what_a_person_would_look_at(folder):
    taken = ["config.yaml", "README.md", "plots/loss.png", "eval_samples.jsonl", "train.log"]
    left = ["model.safetensors", "model.pt", "optimizer.bin", "checkpoint-3/README.md", "data/cat.png", ".env"]
    for name in [*taken, *left, "secrets.yaml", "tokenizer.json", "vocab.txt", "train.py"]:
        write(folder / name, "a: 1\n")
    assert sorted(files_of(folder)[0]) == sorted(taken)
    assert sorted(files_of(folder, "*.pt", "data")[0]) == ["data/cat.png", "model.pt"]
    assert read_one(folder).attachments == []


def test_a_run_takes_no_file_of_another(folder):
    write(Training(folder / "ablation", seed=1).train(3).folder / "README.md", "inner")
    write(folder / "README.md", "outer")
    found = [[one.read() for one in run.attachments] for run in bridge.read(folder, files="*.md")]
    assert sorted(found) == [[b"inner"], [b"outer"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_is_redacted_and_stays_valid(folder, encoding):
    config = f"lr: 0.1\napi_key: {SECRET}\ncredentials:\n  - first-of-a-list\neos_token: </s>\n"
    write(folder / "config.yaml", config.encode(encoding))
    write(
        folder / "train.log",
        f"logging in with a-known-token-value and {SECRET}\n--password hunter2 --lr 3\n".encode(encoding),
    )
    files, run = files_of(folder)
    assert run.notes == ["masked what is private in config.yaml, train.log"]
    assert yaml.safe_load(files["config.yaml"]) == {
        "lr": 0.1,
        "api_key": "[redacted]",
        "credentials": ["[redacted]"],
        "eos_token": "</s>",
    }
    assert files["train.log"] == b"logging in with [redacted] and [redacted]\n--password [redacted] --lr 3\n"


def test_a_binary_file_with_a_known_secret_stays_behind(folder):
    files, run = files_of(folder, "*.bin")
    assert (files, "training_args.bin: it holds a secret" in run.warnings[0]) == ({}, True)


def test_zero_bytes_hide_no_secret(folder):
    for name in ("train.log", "notes.md"):
        write(folder / name, "started\0\0\npassword=hunter2hunter2\n")
    files, run = files_of(folder)
    assert files == {"train.log": b"started\npassword=[redacted]\n"}
    assert "notes.md: it holds a secret" in run.warnings[0]


def test_auto_takes_the_tail_of_a_long_log(folder):
    write(folder / "train.log", "".join(f"line {number}\n" for number in range(100_000)))
    tail = files_of(folder)[0]["train.log"]
    assert (tail[:11], tail[-11:], len(tail) <= limits.LOG_TAIL_BYTES + 6) == (b"[...]\nline ", b"line 99999\n", True)


def test_no_link_leads_out_of_the_run(folder, tmp_path_factory):
    outside = write(tmp_path_factory.mktemp("outside") / "notes.md", "private")
    os.symlink(outside, folder / "README.md")
    os.symlink(outside.parent, folder / "plots")
    os.symlink(write(folder / "real.md", "public"), folder / "alias.md")
    files, run = files_of(folder, "auto", "*.md")
    assert files == {"alias.md": b"public", "real.md": b"public"}
    assert run.warnings == ["--files left out README.md: it is a link out of the run's folder"]


def test_files_past_the_budget_are_named(folder, monkeypatch):
    monkeypatch.setattr(limits, "AUTO_FILES", limits.Budget(1, 100, 10))
    for name, size in {"a.md": 5, "b.md": 5, "large.png": 11}.items():
        write(folder / name, "x" * size)
    files, run = files_of(folder, "auto", "nothing.*")
    assert (list(files), run.notes) == (["a.md"], ["--files nothing.* matches no file"])
    assert [warning.partition(":")[0] for warning in run.warnings] == [
        "--files left out b.md",
        "--files left out large.png",
    ]


@pytest.mark.parametrize("glob", ["/etc/*", "../*", "~/x", ""])
def test_a_glob_stays_within_the_run(folder, glob):
    with pytest.raises(bridge.UsageError, match="--files takes"):
        bridge.read(folder, files=glob)


@pytest.mark.parametrize("glob", ["plots", "plots/", "plots/*", "plots/**"])
def test_each_way_to_name_a_folder_takes_its_files(tmp_path, glob):
    write(Training(tmp_path).train(3).folder / "plots/a.txt", "text")
    run = read_one(tmp_path, files=glob)
    assert (len(attached(run, "file")), run.notes + run.warnings) == (1, [])


def test_a_copy_adds_the_images_that_its_original_lacks(tmp_path, database):
    write_media(tmp_path / "a")
    write_media(tmp_path / "b", image(1), image(2))
    actions = [bridge.sync(tmp_path / name, tracking_uri=database)[0].action for name in "abab"]
    assert actions == ["created", "updated", "unchanged", "unchanged"]
    assert bridge.verify(tmp_path / "b", tracking_uri=database).ok
