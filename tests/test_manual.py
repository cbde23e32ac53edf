"""The manual's commands work, and print what it shows."""

import graphlib
import re
import shutil
from pathlib import Path

import grimp
import pytest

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


def test_the_readmes_other_commands(standin, s3):
    for name in ("output", "sweep"):
        shutil.copytree(EXAMPLES, name)
    stores.wandb_run(Path(), [stores.opening(), *stores.rows([0.5, 0.25]), stores.ending()])
    s3[0].mkdir("lab")
    s3[0].put(str(EXAMPLES / "regression"), "lab/runs/tabular", recursive=True)
    lines = [line for block in blocks(PROJECT / "README.md", "sh") for line in block.splitlines()]
    for command in (line for line in lines if re.match("runbridge (?!ui|run)", line)):
        in_a_terminal(command)
    assert len(standin.runs()) == 4
    database = f"sqlite:///{Path.cwd()}/mlflow.db"
    assert [len(mlflow_runs(database, name)) for name in ("tabular", "vision")] == [1, 1]


def test_each_settings_file_in_the_manual_is_valid(capsys):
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
