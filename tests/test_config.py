"""`runbridge.toml`."""

import logging
import os
from pathlib import Path

import pytest

import bridge
from tests.helpers import call, history, latest_values, losses, mlflow_runs, read_one, write, write_lines
from tests.proxy import refusal


@pytest.fixture
def tree():
    for name in ("vision/a", "vision/b", "nlp/c"):
        write_lines(
            Path("output", name, "metrics.jsonl"),
            [row | {"noise": 1.5} for row in losses([1, 2], len(name) + ord(name[-1]))],
        )
    return "output"


def configure(text):
    return write(Path("runbridge.toml"), text)


TEAM = """
to = "mlflow"
tracking_uri = "{}"
experiment = "team"
drop = ["noise"]
tags = {{ lab = "ours", topic = "any" }}

[params]
data.version = 3

[[path]]
glob = "vision"
experiment = "images"
tags = {{ topic = "vision" }}
rename = {{ loss = "train/loss" }}
"""


def assert_as_configured(database, names):
    found = {name: mlflow_runs(database, name) for name in names}
    assert {name: len(runs) for name, runs in found.items()} == names
    for name, runs in found.items():
        key, topic = ("train/loss", "vision") if name == "images" else ("loss", "any")
        for run in runs.values():
            assert [one for one in latest_values(run) if not one.startswith("system/")] == [key]
            assert (run.data.tags["lab"], run.data.tags["topic"], run.data.params["data.version"]) == (
                "ours",
                topic,
                "3",
            )


@pytest.mark.parametrize("way", ["shell", "python"])
def test_a_bare_sync_does_the_whole_job(tree, database, capsys, way):
    configure(TEAM.format(database))
    assert call(capsys, "sync", "./output").status == 0 if way == "shell" else bridge.sync(tree).ok
    assert_as_configured(database, {"images": 2, "team": 1})
    assert call(capsys, "verify", "output").status == 0
    assert [result.action for result in bridge.sync("output/vision/a")] == ["unchanged"]


def test_so_does_a_callback_even_after_a_change_of_directory(database, monkeypatch, tmp_path):
    configure("watch = true\n" + TEAM.format(database))
    recorder = bridge.record("output/vision/a")
    monkeypatch.chdir(tmp_path)
    with recorder:
        recorder.log({"loss": 0.5, "noise": 1})
    assert_as_configured(database, {"images": 1})


def test_a_callbacks_own_options_win(database):
    configure('name = "theirs"\n' + TEAM.format("sqlite:///elsewhere.db"))
    own = {"tracking_uri": database, "experiment": "mine", "name": "mine", "tags": {"topic": "mine"}, "drop": "a"}
    with bridge.record("output/vision/a", **own) as recorder:
        recorder.log({"loss": 0.5, "noise": 1, "a": 2})
    run = mlflow_runs(database, "mine")["mine"]
    assert (run.data.tags["topic"], run.data.tags["lab"]) == ("mine", "ours")
    assert {"noise", "a", "train/loss"} & run.data.metrics.keys() == {"train/loss"}
    assert not Path("elsewhere.db").exists()


def test_a_flag_wins_over_a_table_and_that_over_the_top(tree, capsys):
    configure(TEAM.format("") + 'name = "by table"\n')
    runs = call(capsys, "inspect", tree, "--json", "--tag", "lab=mine", "--drop", "loss").runs
    assert [(run["name"], run["tags"]["lab"], run["tags"]["topic"], run["metrics"]) for run in runs[:2]] == [
        ("c", "mine", "any", {}),
        ("by table", "mine", "vision", {}),
    ]
    assert {run.name for run in bridge.read(tree, name="flag")} == {"flag"}


def test_a_change_of_the_file_reaches_folders_that_have_not_changed(tree, tracker):
    tracker.sync(tree)
    configure('[[path]]\nglob = "nlp/*"\ntags = { new = 1 }')
    assert tracker.actions(tree) == ["updated", "unchanged", "unchanged"]


def test_a_table_chooses_files_within_its_part_only(tree):
    configure('[[path]]\nglob = "vision"\nexclude = ["b", "c"]')
    assert [run.name for run in bridge.read(tree)] == ["c", "a"]


@pytest.mark.parametrize("command", ["inspect", "sync"])
def test_a_table_that_matches_no_run_is_named_and_fails_nothing(tree, database, capsys, command):
    mistyped, for_data = 'glob = "npl"\nexperiment = "texts"', 'glob = "data"\nexclude = ["*"]'
    configure(f"{TEAM.format(database)}[[path]]\n{mistyped}\n[[path]]\n{for_data}")
    ran = call(capsys, command, tree, "--strict")
    assert ran.status == 0
    assert "No run here matches these [[path]] globs: `npl`\n" in ran.out


def test_such_a_table_disturbs_neither_cron_nor_a_training(tree, database, capsys, caplog):
    configure(TEAM.format(database))
    ran = call(capsys, "sync", "output/nlp", "--quiet")
    assert (ran.status, ran.out, ran.err) == (0, "", "")
    caplog.set_level(logging.INFO, "runbridge")
    with bridge.record("output/nlp/d") as recorder:
        recorder.log({"loss": 0.5})
    said = caplog.text + "".join(capsys.readouterr())
    assert "created" in said
    assert "[[path]]" not in said


def test_a_file_in_the_synced_tree_is_not_obeyed(tree, capsys, monkeypatch, caplog):
    write(Path("output/vision/a/runbridge.toml"), 'name = "planted"\nlr = 0.1\nseed = 1')
    planted = write(Path("output/runbridge.toml").resolve(), 'name = "planted"')
    assert [(run.name, run.params) for run in bridge.read(tree)] == [("c", {}), ("a", {}), ("b", {})]
    monkeypatch.chdir(tree)
    for path in (".", ".."):
        ran = call(capsys, "inspect", path)
        assert "planted" not in ran.out
        assert f"{planted} lies within PATH, so it is not obeyed" in ran.err
    assert "planted" in call(capsys, "inspect", ".", "--config", "runbridge.toml").out
    with caplog.at_level(logging.WARNING), bridge.record(".") as recorder:
        recorder.log({"loss": 1})
    assert "is obeyed only if named as `config`. The training is recorded, and not synced" in caplog.text
    assert not Path("mlflow.db").exists()


@pytest.mark.parametrize("command", ["sync", "verify"])
def test_a_sync_stops_beside_a_file_that_it_does_not_obey(tree, to, capsys, command):
    configure('exclude = ["nlp"]')
    ran = call(capsys, command, ".", *to)
    assert (ran.status, ran.out) == (2, "")
    assert "if it is yours, add --config runbridge.toml" in ran.err
    assert len(call(capsys, command, ".", *to, "--config", "runbridge.toml", "--json").runs) == 2
    assert len(call(capsys, command, ".", *to, "--config", os.devnull, "--json").runs) == 3


@pytest.mark.parametrize("link", [None, "output", "output/vision"])
@pytest.mark.parametrize("path", ["output", "output/vision", "output/vision/a", "the real one"])
@pytest.mark.parametrize(
    "text",
    [
        '[[path]]\nglob = "output/vision"\nexclude = ["config.yaml"]',
        '[[path]]\nglob = "output/vision/*"\nexclude = ["*.yaml"]',
        'exclude = ["output/vision/*/config.yaml"]',
    ],
    ids=["table", "table with a wildcard", "top"],
)
@pytest.mark.slow
def test_an_exclusion_holds_whatever_the_path_and_its_links(tree, tmp_path, link, path, text):
    for name in ("vision/a", "nlp/c"):
        write(Path("output", name, "config.yaml"), "lr: 0.1\nbatch_size: 8\n")
    if link:
        Path(link).rename(tmp_path / "scratch")
        Path(link).symlink_to(tmp_path / "scratch")
    configure(text)
    runs = bridge.read(Path("output/vision/a").resolve() if path == "the real one" else path)
    assert [run.name for run in runs if run.params] == (["c"] if path == "output" else [])


def test_a_table_holds_below_a_link_that_only_its_wildcard_names(tree, tmp_path):
    Path("output/vision").rename(tmp_path / "scratch")
    Path("output/vision").symlink_to(tmp_path / "scratch")
    configure('[[path]]\nglob = "output/*"\nexclude = ["b"]\ndrop = ["noise"]')
    assert [(run.name, list(run.metrics)) for run in bridge.read("output/vision")] == [("a", ["loss"])]


@pytest.mark.parametrize("way", ["shell", "callback"])
def test_a_login_goes_only_to_the_server_that_it_was_set_with(tree, proxy, monkeypatch, way):
    def logins_seen(**options):
        proxy.seen.clear()
        if way == "shell":
            assert bridge.sync("output/nlp", **options).ok
        else:
            with bridge.record("output/loop", **options) as recorder:
                recorder.log({"loss": 1})
        return {request.headers.get("Authorization") for request in proxy.seen}

    configure(f'tracking_uri = "{proxy.url}"')
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "mine")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:9")
    assert logins_seen() == {None}
    assert logins_seen(config="runbridge.toml") == {"Bearer mine"}
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{proxy.url}/")
    assert logins_seen() == {"Bearer mine"}


def test_a_server_that_wants_the_withheld_login_names_the_way_out(tree, proxy, monkeypatch):
    configure(f'tracking_uri = "{proxy.url}"')
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:9")
    proxy.rule = lambda request: refusal(401)
    assert bridge.sync("output/nlp")[0].error.endswith("add --config runbridge.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("experimnt = 'a'", "unknown key `experimnt`; did you mean `experiment`?"),
        ("tracking-uri = 'a'", "did you mean `tracking_uri`?"),
        ("tag = { a = 1 }", "did you mean `tags`?"),
        ("json = true", "did you mean `as_json`?"),
        ("[[paths]]", "did you mean `path`?"),
        ("[path]\nglob = 'a'", "write each table as [[path]]"),
        ("[[path]]\nname = 'a'", "[[path]] number 1: it needs a `glob`"),
        ("[[path]]\nglob = 'a'\ndorp = 'x'", "number 1: unknown key `dorp`; did you mean `drop`?"),
        ("[[path]]\nglob = 'a'\nto = 'wandb'", "`to` is one for the whole tree"),
        ("run_id = 'a'", "`run_id` cannot be set in a file"),
        ("since = 'a while'", "`since` takes a duration"),
        ("drop = 3", "`drop` is wrong"),
        ("tags = 3", "`tags` takes KEY=VALUE"),
        ("rename = { a = 1 }", "`rename` is wrong"),
        ("pattern = '('", "`pattern` is no regular expression"),
        ("pattern = '(?P<loss>.*)'", "`pattern` needs a step and a metric"),
        pytest.param("a = " + "[" * 5000 + "]" * 5000, "not valid TOML", id="nested"),
        pytest.param("jobs = " + "9" * 5000, "not valid TOML", id="a long number"),
        ("to = mlflow", "not valid TOML (Invalid value (at line 1, column 6))"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(tree, capsys, text, message):
    path = configure(text).resolve()
    ran = call(capsys, "sync", tree, "--to", "mlflow")
    assert ran.status == 2
    assert ran.err.startswith(f"error: {path}")
    assert message in ran.err


def test_a_named_file_must_exist_and_may_be_as_windows_saves_it(tree, capsys):
    assert "team.toml: cannot be read (No such file" in call(capsys, "inspect", tree, "--config", "team.toml").err
    write(Path("team.toml"), 'name = "größe"\r\n'.encode("utf-16"))
    assert read_one("output/nlp", config="team.toml").name == "größe"


class TestAPattern:
    ROWS = (
        "booting 1 of 2\n[10] L 0.50 | 1,200 tok/s\n[20] L nan | 1,300 tok/s\nscore => 0.7\n[30] L 0.25 | n/a tok/s\n"
    )
    PATTERNS = r"""pattern = ['\[(?P<step>\d+)\] L (?P<loss>\S+) \| (?P<speed>\S+) tok', 'score => (?P<score>\S+)']"""

    @pytest.mark.parametrize(("name", "glob"), [("job.out", "old"), ("trace.dat", "*.dat"), ("x.txt", "old/*")])
    def test_reads_a_home_made_log(self, name, glob):
        write(Path("output/old", name), self.ROWS.replace("nan", "0.4"))
        configure(f'[[path]]\nglob = "{glob}"\n{self.PATTERNS}')
        run = read_one("output")
        assert history(run) == {
            "loss": [(10, 0.5), (20, 0.4), (30, 0.25)],
            "speed": [(10, 1200), (20, 1300)],
            "score": [(20, 0.7)],
        }
        assert "what the pattern takes for speed is no number" in f"{run.notes} {run.warnings}"
        assert bridge.read("output").directions == []

    def test_is_noticed_though_the_file_has_not_changed(self, tracker):
        write(Path("output/job.out"), self.ROWS + "." * 300_000 + "\n")
        configure(self.PATTERNS.replace("(?P<speed>", "("))
        first = tracker.one("output")
        configure(self.PATTERNS)
        again = tracker.one("output")
        assert (again.run_id, again.points_sent) == (first.run_id, 2)

    def test_that_fits_no_line_is_said(self, tree):
        write(Path("output/job.out"), "nothing 1\n")
        configure(self.PATTERNS)
        assert [one.reason for one in bridge.read(tree).ignored] == ["no line of it fits the pattern"]


def test_with_a_root_one_file_serves_the_tree_a_subfolder_and_a_callback(tree, database, capsys):
    configure(f'to = "mlflow"\ntracking_uri = "{database}"\nroot = "output"\nexperiment = "{{1}}"')
    assert "a  in vision  finished" in call(capsys, "sync", tree, "--dry-run").out
    with bridge.record("output/nlp/d") as recorder:
        recorder.log({"loss": 0.5})
    assert [result.experiment for result in bridge.sync("output/vision")] == ["vision"] * 2
    assert bridge.read("output/nlp/c").ok
    assert [(result.experiment, result.action) for result in bridge.sync(tree)] == [
        ("nlp", "created"),
        ("nlp", "unchanged"),
        *[("vision", "unchanged")] * 2,
    ]
