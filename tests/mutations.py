"""Removes each condition from the files that decide in turn, and lists those that no test misses.

python -m tests.mutations [FILE...]      such as link/relate.py; or link/relate.py:120 for one line
"""

import ast
import copy
import multiprocessing
import os
import shutil
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).parents[1]
LINK_TESTS = ("tests/test_link.py",)
IDENTITY_TESTS = (
    *(f"tests/test_{name}.py" for name in ("identity", "one_run", "stored_formats", "recorded_twins", "mending")),
    "tests/test_contract.py::TestMemory",
)
DECIDING = {
    **{f"link/{name}.py": LINK_TESTS for name in ("relate", "link", "cut", "steps")},
    **{f"identity/{name}.py": IDENTITY_TESTS for name in ("rules", "matching", "resolve", "moves")},
}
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


def mutants(name):
    tree = ast.parse((PROJECT / "bridge" / name).read_text())
    line = 0
    for index, node in enumerate(ast.walk(tree)):
        line = getattr(node, "lineno", None) or getattr(getattr(node, "target", None), "lineno", line)
        for what, field, value in changes(node, name.endswith(("rules.py", "relate.py", "steps.py"))):
            mutant = copy.deepcopy(tree)
            setattr(list(ast.walk(mutant))[index], field, value)
            yield name, f"{name}:{line}: {what}", ast.unparse(mutant)


def passes(job):
    """In a process of its own, which has the libraries loaded but nothing of runbridge."""
    import pytest

    top, (name, _, source) = job
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(top / "bridge", Path(folder, "bridge"), copy_function=os.link)
        for part in ("tests", "docs", "pyproject.toml"):
            Path(folder, part).symlink_to(top / part)
        Path(folder, "bridge", name).unlink()
        Path(folder, "bridge", name).write_text(source)
        os.chdir(folder)
        sys.path.insert(0, folder)
        del sys.modules["tests"]
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        options = ["-x", "-q", "-m", "quick", "-p", "no:cacheprovider", f"--basetemp={folder}/tmp"]
        return pytest.main([*options, *DECIDING[name]]) == 0


def main():
    import hypothesis, numpy, pydantic, pytest, requests, rich.console, sqlalchemy, yaml  # noqa: E401, F401, I001

    asked = [f"{word}:" for word in sys.argv[1:] or DECIDING]
    every = [one for name in DECIDING for one in mutants(name) if one[1].startswith(tuple(asked))]
    unchanged = {DECIDING[name]: (name, "", (PROJECT / "bridge" / name).read_text()) for name, *_ in every}
    survivors = 0
    with tempfile.TemporaryDirectory() as top, multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        for part in ("bridge", "tests", "docs"):  # a copy, so that work can go on meanwhile
            shutil.copytree(PROJECT / part, Path(top, part))
        shutil.copy(PROJECT / "pyproject.toml", top)
        assert all(pool.imap(passes, [(Path(top), one) for one in unchanged.values()])), "the tests fail as they are"
        for (_, what, _), survived in zip(every, pool.imap(passes, [(Path(top), one) for one in every]), strict=True):
            survivors += survived
            if survived:
                print("no test misses", what, flush=True)
    print(f"{len(every) - survivors} of {len(every)} removals fail a test")
    sys.exit(survivors > 0)


if __name__ == "__main__":
    main()
