"""The table of Chainer's functions in the manual is whole, and each of its recipes is right."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import portops as po

pytest.importorskip("scipy")

from tests.chainer_formulas import FORMULAS, RANDOM


def read_table():
    """Yield each of Chainer's names with its recipe, or with None if it is not offered."""
    page = (Path(__file__).parents[1] / "docs" / "migrating.md").read_text(encoding="utf-8")
    section = page.split("## Chainer's functions")[1].split("\n## ")[0]
    for first, second in re.findall(r"^\| (`.*?) \| (.*?) \|", section, re.MULTILINE):
        names, recipes = (re.findall("`(.*?)`", cell) for cell in (first, second))
        if second == "not offered":
            recipes = [None]
        elif second.startswith("the same name"):
            module = recipes[0] if recipes else "po"
            recipes = [f"{module}.{name}" for name in names]
        yield from zip(names, recipes * len(names) if len(recipes) == 1 else recipes, strict=True)


TABLE = list(read_table())
RECIPES = {name: recipe for name, recipe in TABLE if recipe is not None}


def test_each_of_the_216_names_stands_once():
    assert [name for name, count in Counter(name for name, _ in TABLE).items() if count > 1] == []
    assert len(TABLE) == 216


def test_each_recipe_has_a_formula():
    assert RECIPES.keys() == FORMULAS.keys()


def run(recipe, arguments):
    """Evaluate a recipe. One that only names a function is called on the arguments, in order."""
    scope = {"np": np, "po": po}
    if getattr(arguments.get("x"), "ndim", 0) == 4:
        scope.update(zip("NChw", arguments["x"].shape, strict=True))
    result = eval(recipe, scope | arguments)
    return result(*arguments.values()) if callable(result) else result


def run_traced(recipe, arguments):
    """The same while the floating-point arrays are being differentiated."""

    def is_floating(value):
        return all(getattr(leaf, "dtype", None) == np.float64 for leaf in po.tree.leaves(value))

    moving = {key: value for key, value in arguments.items() if is_floating(value)}
    return po.vjp(lambda moving: run(recipe, arguments | moving), moving)[0]


def assert_same(actual, expected):
    if isinstance(actual, (tuple, list)):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert np.shape(actual) == np.shape(expected)
        assert_allclose(actual, expected, rtol=1e-10, atol=1e-12)


def assert_same_distribution(actual, expected):
    """Compare three moments of each column, to 6 standard errors."""
    assert actual.shape == expected.shape
    for power in (1, 2, 3):
        gaps = actual**power - expected**power
        assert (abs(gaps.mean(0)) <= 6 * gaps.std(0) / np.sqrt(len(gaps))).all()


@pytest.mark.parametrize("runner", [run, run_traced])
@pytest.mark.parametrize("name", RECIPES)
def test_recipe_gives_what_chainer_does(name, runner):
    formula, arguments = FORMULAS[name]
    with po.using_config(jit=False):  # compiling would take most of the time
        actual = runner(RECIPES[name], arguments)
    compare = assert_same_distribution if name in RANDOM else assert_same
    compare(actual, formula(*arguments.values()))
