"""The manual's commands work, and print what it shows."""

import graphlib
import re
import shutil
import time
from pathlib import Path

import grimp
import pytest

from bridge.commands import keywords
from bridge.commands.options import Options
from tests import stores
from tests.helpers import PROJECT, call, mlflow_runs, write
from tests.manual import PAGES, blocks, in_a_terminal, transcript

EXAMPLES = PROJECT / "examples/output"


def without_ids(text):
    return re.sub(r"\b[0-9a-f]{32}\b", "ID", text)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_a_page_shows_what_its_commands_print(page):
    Path("examples").symlink_to(EXAMPLES.parent)
    steps = transcript(PROJECT / page)
    assert steps
    for command, shown in steps:
        assert without_ids(in_a_terminal(command)) == without_ids(shown)


def commands_of(page):
    lines = (line for block in blocks(PROJECT / page, "sh") for line in block.splitlines())
    return [line for line in lines if re.match("runbridge (?!ui)", line)]  # test_ui.py starts that


@pytest.fixture
def lab(standin, s3):
    """The folders that the manual speaks of."""
    for name in ("output", "sweep"):
        shutil.copytree(EXAMPLES, name)
    shutil.copytree(EXAMPLES / "regression", "data/vision/resnet")
    stores.wandb_run(Path(), [stores.opening(), *stores.rows([0.5, 0.25]), stores.ending()])
    write(Path("train.py"), "for step in range(1, 9): print(f'step {step} loss {0.9 ** step:.4f}')")
    s3[0].mkdir("lab")
    s3[0].put(str(EXAMPLES / "regression"), "lab/runs/tabular", recursive=True)
    return f"sqlite:///{Path.cwd()}/mlflow.db"


def test_the_readmes_other_commands(lab, standin):
    for command in commands_of("README.md"):
        in_a_terminal(command)
    assert len(standin.runs()) == 5
    assert [len(mlflow_runs(lab, name)) for name in ("tabular", "vision")] == [1, 1]


def test_the_guides_commands(lab, standin, server, unique):
    def here(text):
        text = text.replace("https://mlflow.example.org", server).replace("/data/runs", "data").replace("/etc/", "etc/")
        return text.replace("wandb://lab/", "wandb://standin/").replace("vision", unique).replace("0/16", "0/1")

    Path("data/vision").rename(f"data/{unique}")
    write(
        Path(f"data/{unique}/resnet/version_0/metrics.csv"), f"step,loss\n1,{time.time()}\n2,0.5\n"
    )  # new to the server
    write(Path("etc/runbridge.toml"), here(blocks(PROJECT / "docs/guides.md", "toml")[0]))
    write(Path("mlruns/1/meta.yaml"), "experiment_id: '1'\nname: old\nlifecycle_stage: active\n")
    write(Path(f"mlruns/1/{'a' * 32}/meta.yaml"), f"run_id: {'a' * 32}\nrun_name: moved\nstatus: 3\n")
    write(Path(f"mlruns/1/{'a' * 32}/metrics/loss"), "1700000000000 0.5 1\n")
    for command in commands_of("docs/guides.md"):
        in_a_terminal(here(command))
    assert [len(standin.runs(project)) for project in ("my-project", unique)] == [1, 1]
    assert [len(mlflow_runs(f"sqlite:///{Path.cwd()}/new.db", name)) for name in ("old", unique)] == [1, 1]
    assert [list(mlflow_runs(lab, name)) for name in ("nlp", "tabular")] == [["tiny-gpt-lr0.02"], ["tabular/version_0"]]
    assert sorted(path.stem for path in Path("tables").iterdir()) == ["points", "runs"]


def test_the_first_python_example(standin):
    shutil.copytree(EXAMPLES, "output")
    exec(blocks(PROJECT / "docs/python.md", "python")[0], names := {})
    assert (len(names["report"]), len(names["loss"].steps)) == (8, 3)


@pytest.mark.parametrize(
    ("command", "known"),
    [
        ("inspect", keywords.ReadKeywords),
        ("sync", keywords.SyncKeywords),
        ("verify", keywords.VerifyKeywords),
        ("status", keywords.StatusKeywords),
        ("resend", keywords.UndoKeywords),
        ("retract", keywords.UndoKeywords),
        (None, keywords.CallbackKeywords),
    ],
)
def test_an_editor_knows_each_keyword(command, known):
    flags = Options.flags().items()
    taken = {name for name, flag in flags if (flag.python and command in flag.only if command else flag.callbacks)}
    assert known.__optional_keys__ == taken - {"to"}


def test_each_options_file_in_the_manual_is_valid(capsys):
    files = [block for page in PAGES for block in blocks(page, "toml") if "entry-points" not in block]
    assert files
    for text in files:
        ran = call(capsys, "inspect", EXAMPLES / "regression", "--config", write(Path("shown.toml"), text))
        assert (ran.status, ran.err) == (0, "")


def test_each_message_that_troubleshooting_quotes_is_one():
    source = re.sub(r'"\s*\n\s*f?"', "", "".join(path.read_text() for path in (PROJECT / "bridge").rglob("*.py")))
    cells = re.findall(r"^\| (`.*?`) \|", (PROJECT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    assert len(cells) > 20
    assert [words for cell in cells for words in re.findall("`(.*?)`", cell) if words not in source] == []


def test_the_reference_has_every_option():
    reference = (PROJECT / "docs/commands.md").read_text()
    offered = [Options.spelled(name) for name, flag in Options.flags().items() if flag.help]
    assert [flag for flag in offered if flag not in reference] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    def anchors(target):
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    prose = re.sub(r"^ *```.*?```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("bridge", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules
