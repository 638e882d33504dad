"""Ops are defined on first use. The other tests run with all loaded, so they cannot check that."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import portops as po
from portops._core.namespace import FUNCTIONS, LAZY, OPS, load_every_member

PACKAGE = Path(po.__file__).parent


def defined_by_importing(module):
    code = f"import {module}; from portops._core.namespace import *; print(*OPS, *FUNCTIONS)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


@pytest.fixture(scope="module")
def late():
    """The members of `xp` that `import portops` does not define, by name."""
    load_every_member()
    early = defined_by_importing("portops")
    return {name: each for name, each in (FUNCTIONS | OPS).items() if name not in early}


def imports_of(module):
    """Yield the modules of portops that a module imports at its top."""
    path = PACKAGE.parent.joinpath(*module.split("."))
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("portops"):
            names = [node.module, *[f"{node.module}.{each.name}" for each in node.names]]
            yield from [name for name in names if name in sys.modules]


def test_each_listed_op_is_defined_where_the_table_says(late):
    listed = LAZY.keys() - {"fft", "linalg", "random", "special"}
    assert {name: late[name].__module__ for name in listed} == {
        name: f"portops.{LAZY[name]}" for name in listed
    }


def test_each_public_op_is_listed_or_comes_with_its_submodule(late):
    for name in late.keys() - LAZY.keys():
        if not name.startswith("_"):  # asking for one of those loads everything
            submodule = name.partition(".")[0]
            assert submodule in LAZY, f"topics.py does not list {name}"
            home = f"portops.{LAZY[submodule]}"
            assert late[name].__module__ in (home, *imports_of(home)), name


def strings_near_lookups(tree):
    """Yield the constants of each top-level statement that names `OPS`, or a function that does."""

    def names_in(node):
        return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}

    readers = {"OPS"}
    readers |= {
        x.name for x in tree.body if isinstance(x, ast.FunctionDef) and "OPS" in names_in(x)
    }
    for statement in tree.body:
        if readers & names_in(statement):
            yield from [x.value for x in ast.walk(statement) if isinstance(x, ast.Constant)]


SOURCES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): source
    for path in sorted(PACKAGE.rglob("*.py"))
    if "OPS[" in (source := path.read_text(encoding="utf-8"))
}


@pytest.mark.parametrize("module", SOURCES)
def test_no_module_looks_up_an_op_that_it_has_not_loaded(late, module):
    pytest.importorskip(module)  # a bridge needs its library
    if needed := late.keys() & strings_near_lookups(ast.parse(SOURCES[module])):
        assert needed <= defined_by_importing(module)
