"""Each of NumPy's functions and methods is adapted, passed through, or refused with a reason.

Run this file to rewrite the manual's table.
"""

import ast
import inspect
import pickle
import re
import textwrap
from collections import defaultdict
from pathlib import Path

import numpy
import pytest

import portops as po
import portops.numpy
from portops._core.tracer import Tracer
from portops._numpy import methods, ufuncs
from portops._numpy.adapter import ADAPTERS
from portops._numpy.catalogue import PASSED_THROUGH, REFUSED
from tests.adapters.samples import SAMPLES

PAGE = Path(__file__).parents[2] / "docs/numpy.md"
MODULES = {"": numpy, "linalg.": numpy.linalg, "fft.": numpy.fft}
FUNCTIONS = {
    prefix + name: value
    for prefix, module in MODULES.items()
    for name in module.__all__
    if name[0] != "_" and callable(value := vars(module).get(name)) and not inspect.isclass(value)
}
MEMBERS = [f"ndarray.{name}" for name in dir(numpy.ndarray) if not name.startswith("_")]
REMOVED = "newshape", "bias"  # parameters that only older versions of NumPy have there
X = numpy.array([1.0, 2.0, 4.0])


def is_adapted(name):
    if isinstance(FUNCTIONS.get(name), numpy.ufunc):
        return ufuncs.is_adapted(FUNCTIONS[name])
    member = name.removeprefix("ndarray.")
    return name in ADAPTERS or (member != name and member in {*vars(Tracer), *methods.ATTRIBUTES})


def test_each_name_has_one_fate():
    for name in (*FUNCTIONS, *MEMBERS):
        assert is_adapted(name) + (name in PASSED_THROUGH) + (name in REFUSED) == 1, name


def test_each_adapter_has_a_sample():
    code = "\n".join(code for _, code in SAMPLES)
    for name in filter(is_adapted, FUNCTIONS):
        assert f"np.{name}(" in code, name
    for name in filter(is_adapted, MEMBERS):
        member = name.removeprefix("ndarray.")
        assert member in vars(Tracer) or re.search(rf"(?<!np)\.{member}\b", code), name


def _parameters(function):
    try:
        return inspect.signature(function).parameters
    except ValueError:  # older versions of NumPy have no signature for what is written in C
        return {}


@pytest.mark.parametrize("name", [name for name in ADAPTERS if name in FUNCTIONS])
def test_parameters_are_numpys_and_none_is_ignored(name):
    function = ADAPTERS[name].function
    ours, theirs = _parameters(function), _parameters(FUNCTIONS[name])
    if not any(each.kind is each.VAR_KEYWORD for each in ours.values()):
        positional = [x for x in theirs.values() if x.kind <= x.POSITIONAL_OR_KEYWORD]
        for one, other in zip(ours.values(), positional, strict=False):
            assert other.kind is other.POSITIONAL_ONLY or other.name in (one.name, *REMOVED)
    body = ast.parse(textwrap.dedent(inspect.getsource(function.__code__)))
    used = {each.id for each in ast.walk(body) if type(each) is ast.Name}
    kinds = function.__annotations__
    unused = {x for x in kinds if x not in used and kinds[x] not in ("Out", "Layout", "Leeway")}
    assert unused == {"return"}


@pytest.mark.parametrize("name", [name for name in REFUSED if name in (*FUNCTIONS, *MEMBERS)])
def test_a_refusal_gives_its_reason(name):
    def call(x):
        if name in MEMBERS:
            return getattr(x, name.removeprefix("ndarray."))
        function = getattr(portops.numpy, name)
        count = getattr(
            function, "nin", 2 if "save" in name or "share" in name or name == "in1d" else 1
        )
        return function(*[x] * count)

    with pytest.raises((TypeError, AttributeError), match=re.escape(REFUSED[name])):
        po.grad(call)(X)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: numpy.ravel(x[None], order="K"),
        lambda x: numpy.quantile(x, 0.5, weights=X, method="inverted_cdf"),
        lambda x: numpy.pad(x, 1, "reflect", reflect_type="odd"),
        lambda x: numpy.pad(x, 1, lambda *args: None),
        lambda x: numpy.histogram(x, "auto"),
        lambda x: numpy.linalg.qr(x[None], "raw"),
        lambda x: numpy.matmul(x, x, axes=[(0,), (0,), ()]),
        lambda x: numpy.clip(x, 0, 1, where=X > 1),
        lambda x: numpy.negative.at(x, [0]),
        lambda x: numpy.power.at(x, [0, 0], 0.5),  # (x ** a) ** b need not be x ** (a * b)
        lambda x: x.sum(misspelt=1),
    ],
)
def test_a_keyword_that_is_not_honoured_raises(call):
    with pytest.raises(
        (TypeError, NotImplementedError), match=r"traced arrays|depends on the data"
    ):
        po.jvp(call, (X,), (X,))


def test_outside_a_transform_each_name_behaves_as_numpys():
    ours = portops.numpy
    assert set(dir(ours)) >= set(numpy.__all__) == set(ours.__all__)
    for name in ("pi", "ndarray", "float32", "random", "testing", "triu_indices", "newaxis"):
        assert getattr(ours, name) is getattr(numpy, name)
    assert type(ours.zeros(2)) is type(ours.r_[1, 2]) is type(ours.fft.fft([1])) is numpy.ndarray
    assert type(ours.sum([1.0])) is type(ours.add.reduce([1.0])) is numpy.float64
    assert isinstance(ours.add, numpy.ufunc)
    assert (ours.add.nin, ours.add) == (2, numpy.add)
    assert inspect.signature(ours.sum) == inspect.signature(numpy.sum)
    assert pickle.loads(pickle.dumps([ours.linalg.norm, ours.exp])) == [ours.linalg.norm, ours.exp]


def table():
    groups = defaultdict(list)
    for name in sorted([*FUNCTIONS, *MEMBERS]):
        if isinstance(FUNCTIONS.get(name), numpy.ufunc) and is_adapted(name):
            groups["Adapted: ufuncs"].append(name)
        elif is_adapted(name):
            module, _, own = name.rpartition(".")
            groups[f"Adapted: `{'.'.join(filter(None, ['numpy', module]))}`"].append(own)
        else:
            groups[f"Refused: {REFUSED[name]}" if name in REFUSED else "Passed through"].append(
                name
            )
    rows = [
        f"| {fate} | {' '.join(f'`{x}`' for x in names)} |"
        for fate, names in sorted(groups.items())
    ]
    return "\n".join([f"| In NumPy {VERSION} | Names |", "| --- | --- |", *rows])


VERSION = ".".join(numpy.__version__.split(".")[:2])
_TABLE = re.compile(r"(?<=<!-- names -->\n\n).*?(?=\n\n<!-- end -->)", re.DOTALL)


def test_the_manual_has_this_table():
    found = _TABLE.search(PAGE.read_text())[0]
    if f"In NumPy {VERSION} " in found:
        assert found == table()
    else:  # another version has a few other names, but those that both have must agree
        rows = [
            {x.split(" | ")[0]: set(re.findall("`(.*?)`", x)) for x in each.splitlines()[2:]}
            for each in (found, table())
        ]
        shared = set().union(*rows[0].values()) & set().union(*rows[1].values())
        assert all(
            rows[1].get(fate, set()) & shared <= names
            for fate, names in rows[0].items()
            if "Adapted" not in fate
        )


if __name__ == "__main__":
    PAGE.write_text(_TABLE.sub(lambda _: table(), PAGE.read_text()))
