"""Every public docstring names its parameters and has an example, which the doctests run."""

import inspect
import re

import pytest

import portops as po
from portops._core.kinds import Elementwise, Linear
from portops._core.namespace import FUNCTIONS, load_every_member


def _public():
    load_every_member()
    for module in (po, po.linalg, po.fft, po.random, po.tree, po.testing):
        for name in module.__all__:
            if inspect.isfunction(value := getattr(module, name)) or isinstance(value, po.Op):
                yield f"{module.__name__}.{name}", value
    for name, function in FUNCTIONS.items():
        if not name.startswith(("_", "random.")):  # a draw only hands on to `po.random`
            yield f"xp.{name}", function
    for name in po.stats.__all__:
        distribution = getattr(po.stats, name)
        methods = [each for each in dir(distribution) if each[0] != "_" and each.endswith("f")]
        yield from ((f"stats.{name}.{each}", getattr(distribution, each)) for each in methods)
    for name in dir(po.exp):
        if not name.startswith("_") and name != "name":
            yield f"Op.{name}", getattr(Elementwise, name)
    yield "Op.deftranspose", Linear.deftranspose


PUBLIC = dict(_public())


def _documented_parameters(text):
    section = re.search(r"^Parameters\n-+\n(.*?)(?=^\w+\n-+$|\Z)", text, re.MULTILINE | re.DOTALL)
    entries = re.findall(r"^([\w*, ]+?)(?: :.*)?$", section[1] if section else "", re.MULTILINE)
    return {name.strip("* ") for entry in entries if entry[0] != " " for name in entry.split(",")}


@pytest.mark.parametrize("name", PUBLIC)
def test_it_has_parameters_and_an_example(name):
    text, parameters = inspect.getdoc(PUBLIC[name]), inspect.signature(PUBLIC[name]).parameters
    assert set(parameters) - {"self", "xp"} <= _documented_parameters(text)
    assert re.search(r"^Examples\n-+\n.*>>> ", text, re.MULTILINE | re.DOTALL)
