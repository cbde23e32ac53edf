"""Removes each condition from the files that decide in turn, and lists those that no test misses.

python -m tests.mutations [FILE...]      such as link/relate.py; or link/relate.py:120 for one line
"""

import ast
import copy
import importlib
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import threading
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytest

PROJECT = Path(__file__).parents[1]
LINK_TESTS = ("tests/test_link.py",)
DIRECT_IDENTITY_TESTS = ("tests/test_identity_rules.py", "tests/test_identity_verdicts.py")
IDENTITY_TESTS = (
    *DIRECT_IDENTITY_TESTS,
    *(
        f"tests/test_{name}.py"
        for name in (
            "identity",
            "one_run",
            "stored_formats",
            "recorded_twins",
            "mending",
            "undoing",
            "upgrade",
        )
    ),
    "tests/test_upgrade_cases.py::test_what_a_release_linked_otherwise_is_mended",
    "tests/test_contract.py::TestMemory",
)
DECIDING = {
    **{f"link/{name}.py": LINK_TESTS for name in ("relate", "link", "cut", "steps")},
    **{f"identity/{name}.py": IDENTITY_TESTS for name in ("rules", "matching", "resolve", "moves")},
}
LIBRARIES = ("hypothesis", "numpy", "pydantic.main", "requests", "rich.table", "sqlalchemy", "tensorboard.compat.proto")
"""Loaded once, and not for each mutant."""
TRUE, FALSE = ast.Constant(True), ast.Constant(False)


def changes(node, in_rules):
    """Each is what it removes, a field of the node, and the field's new value."""

    def without(field):
        parts = getattr(node, field)
        return [(ast.unparse(part), field, [other for other in parts if other is not part]) for part in parts]

    match node:
        case ast.FunctionDef(returns=ast.Name("bool")) if in_rules:
            return [(f"{node.name} -> {one.value}", "body", [ast.Return(one)]) for one in (TRUE, FALSE)]
        case ast.BoolOp(values=[_, ast.Constant()]):  # a default, and no condition
            return []
        case ast.BoolOp():
            return [(what, field, rest * 2) for what, field, rest in without("values")]
        case ast.comprehension():
            return without("ifs")
        case ast.If():
            return [(f"if {ast.unparse(node.test)}", "test", FALSE)]
        case ast.Tuple(elts=[ast.Compare() | ast.UnaryOp() | ast.Call(), *_]) if len(node.elts) > 2:  # a merit
            return without("elts")
    return []


class Mutant(NamedTuple):
    name: str
    what: str
    source: str
    lines: range


def mutants(name):
    tree = ast.parse((PROJECT / "bridge" / name).read_text())
    for index, node in enumerate(ast.walk(tree)):
        for what, field, value in changes(node, name.endswith(("rules.py", "relate.py", "steps.py"))):
            mutant = copy.deepcopy(tree)
            setattr(list(ast.walk(mutant))[index], field, value)
            first, last = (node.target, node.ifs[-1]) if isinstance(node, ast.comprehension) else (node, node)
            lines = range(first.lineno, last.end_lineno + 1)
            yield Mutant(name, f"{name}:{lines[0]}: {what}", ast.unparse(mutant), lines)


class Tracer:
    """A pytest plugin that notes which tests pass each deciding line, so that a mutant needs only those."""

    def __init__(self):
        self.tests_at, self._test = defaultdict(set), None

    def pytest_runtest_setup(self, item):
        self._test = item.nodeid
        sys.settrace(self._on_call)
        threading.settrace(self._on_call)

    def pytest_runtest_logreport(self, report):
        if report.failed:  # pytest's own output is not shown
            print(report.nodeid, report.longrepr, sep="\n", file=sys.stderr)

    def _on_call(self, frame, event, argument):
        name = frame.f_code.co_filename.rpartition("/bridge/")[2]
        return partial(self._on_line, name) if name in DECIDING else None

    def _on_line(self, name, frame, event, argument):
        self.tests_at[name, frame.f_lineno].add(self._test)


def passes(top, tests, mutant=None, plugins=()):
    """Call it in a process of its own, which has the libraries loaded but nothing of runbridge."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(top / "bridge", Path(folder, "bridge"), copy_function=os.link)
        for part in ("tests", "docs", "pyproject.toml"):
            Path(folder, part).symlink_to(top / part)
        if mutant:
            Path(folder, "bridge", mutant.name).unlink()
            Path(folder, "bridge", mutant.name).write_text(mutant.source)
        os.chdir(folder)
        sys.path.insert(0, folder)
        del sys.modules["tests"]
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        options = ["-x", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={folder}/tmp"]
        status = pytest.main([*options, "-m", "not service", *tests], list(plugins))
        assert status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.INTERRUPTED), status
        return status == pytest.ExitCode.OK


def traced(top, tests):
    tracer = Tracer()
    assert passes(top, tests, plugins=[tracer]), "the tests fail as they are"
    return tracer.tests_at


def survives(top, tests_at, mutant):
    tests = sorted({test for line in mutant.lines for test in tests_at[mutant.name, line]})
    random.Random(0).shuffle(tests)  # neighbours are alike, so a mixed order fails sooner
    tests.sort(key=lambda test: not test.startswith(DIRECT_IDENTITY_TESTS))
    return not tests or passes(top, tests, mutant)


def main():
    for library in LIBRARIES:
        importlib.import_module(library)
    asked = tuple(f"{word}:" for word in sys.argv[1:] or DECIDING)
    every = [one for name in DECIDING for one in mutants(name) if one.what.startswith(asked)]
    survivors, processes = 0, multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as top, processes.Pool(2, maxtasksperchild=1) as pool:
        for part in ("bridge", "tests", "docs"):  # a copy, so that work can go on meanwhile
            shutil.copytree(PROJECT / part, Path(top, part))
        shutil.copy(PROJECT / "pyproject.toml", top)
        tests = dict.fromkeys(test for one in every for test in DECIDING[one.name])
        tests_at = pool.apply(traced, (Path(top), list(tests)))
        for mutant, survived in zip(every, pool.imap(partial(survives, Path(top), tests_at), every), strict=True):
            survivors += survived
            if survived:
                print("no test misses", mutant.what, flush=True)
    print(f"{len(every) - survivors} of {len(every)} removals fail a test")
    sys.exit(survivors > 0)


if __name__ == "__main__":
    main()
