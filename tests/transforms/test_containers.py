"""`po.tree`, and containers as the arguments of transforms and ops."""

import pickle
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po

X = np.array([1.0, 2.0])


class Named(dict):
    def __init__(self, name, **items):
        super().__init__(items)
        self.name = name


class OwnAttributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Mirrored(OrderedDict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        setattr(self, key, value)


class Fallback(defaultdict):
    __getattr__ = defaultdict.__getitem__


class Layers(list):
    def first(self):
        return self[0]


class Point(tuple):
    def __new__(cls, x, y):
        return super().__new__(cls, (x, y))


class Module:
    def __init__(self, w, power):
        self.w, self.power = w, power


po.tree.register(Module, lambda m: ((m.w,), m.power), lambda power, ws: Module(*ws, power))


@dataclass(frozen=True)
class Model:
    w: object
    power: int = po.tree.static(default=2)


@dataclass
class Aliased:
    w: object

    def __post_init__(self):
        self.same, self.call = self.w, self.times

    def times(self, x):
        return self.w * x


CONTAINERS = [
    (Aliased, lambda p: p.call(p.same)),
    (lambda x: Named("a", w=x), lambda p: p["w"] ** (2 * len(p.name))),
    (lambda x: OwnAttributes(w=x), lambda p: p.w * p["w"]),
    (lambda x: Mirrored(w=x), lambda p: p.w * p["w"]),
    (lambda x: Fallback(int, w=x), lambda p: p.w**2 + p.default_factory()),
    (lambda x: Counter(w=x), lambda p: p["w"] ** 2 + p["absent"]),
    (lambda x: Layers([x]), lambda p: p.first() ** 2),
    (lambda x: Point(x, None), lambda p: p[0] ** 2),
    (lambda x: Module(x, 2), lambda p: p.w**p.power),
    (Model, lambda p: p.w**p.power),
]


@pytest.mark.parametrize(("make", "square"), CONTAINERS)
def test_each_kind_goes_through_each_transform(make, square):
    gradient = po.grad(lambda p: square(p).sum())
    fused = po.fuse(gradient)
    for run in (
        gradient,
        fused,
        fused,
        fused,
        po.vmap(gradient),
        po.grad(po.fuse(lambda p: square(p).sum())),
    ):
        found = run(make(X))
        assert po.tree.flatten(found)[1] == po.tree.flatten(make(X))[1]
        assert_array_equal(square(found), 4 * X**2)
    assert_array_equal(po.jvp(square, (make(X),), (make(X),))[1], 2 * X**2)
    looped = po.fori_loop(0, 2, lambda i, p: po.tree.map(lambda x: 2 * x, p), make(X))
    assert_array_equal(square(looped), 16 * X**2)


@pytest.mark.parametrize("make", [Module, Model])
def test_a_fused_function_follows_the_settings(make):
    f = po.fuse(lambda p: p.w * p.power)
    counts = np.arange(2)
    for power in (2, 2, 2, 3, 3.0, 2):
        assert_array_equal(f(make(counts, power)), counts * power, strict=True)


def test_a_fused_function_follows_what_a_setting_holds():
    class Options:
        scale = 2

    options, f = Options(), po.fuse(lambda p: p.w * p.power.scale)
    f(Model(X, options))
    options.scale = 5
    assert_array_equal(f(Model(X, options)), 5 * X)


def test_a_setting_that_cannot_be_hashed_is_refused_by_fuse_alone():
    pytest.importorskip("llvmlite")
    assert po.grad(lambda p: p.w * p.power[0])(Model(1.0, [3])) == Model(3.0, [3])
    with pytest.raises(TypeError, match="a setting of Model cannot be hashed"):
        po.fuse(lambda p: p.w)(Model(X, [3]))


def test_map_flatten_and_unflatten():
    tree = {"b": [1, None], "a": Model(2, 7)}
    leaves, structure = po.tree.flatten(tree)
    assert leaves == po.tree.leaves(tree) == [1, 2]
    assert po.tree.unflatten(structure, leaves) == tree
    assert {structure: 1}[po.tree.flatten(po.tree.map(str, tree))[1]]
    assert structure != po.tree.flatten({"b": [1, None], "a": Model(2, 8)})[1]
    other = {"a": Model(20), "b": [10, None]}
    assert po.tree.map(lambda x, y: x + y, tree, other) == {"b": [11, None], "a": Model(22, 7)}


def test_ravel():
    tree = {"w": np.ones((2, 2), np.float32), "z": np.array([1j]), "empty": X[:0], "b": X}
    vector, unravel = po.tree.ravel(tree)
    assert_array_equal(vector, np.array([1, 1, 1, 1, 1j, 1, 2]), strict=True)
    again = pickle.loads(pickle.dumps(unravel))(vector)
    po.tree.map(lambda x, y: assert_array_equal(x, y, strict=True), again, tree)
    assert not np.shares_memory(again["z"], vector)
    assert not np.shares_memory(po.tree.ravel(X)[0], X)
    assert po.tree.ravel({})[1](np.zeros(0)) == {}


def test_ravel_and_unravel_are_differentiable():
    def f(p):
        vector, unravel = po.tree.ravel(p)
        return unravel(vector * vector[0])["b"].sum()

    for gradient in (po.grad(f), po.fuse(po.grad(f))):
        assert po.tree.map(np.ndarray.tolist, gradient({"a": 3.0, "b": X})) == {"a": 3, "b": [3, 3]}


def misplaced(params):
    return params["layers"][0]


BAD = {"layers": [X, Named("", steps=3)]}
GOOD = {"layers": [X, X]}
BAD_CALLS = [
    (
        lambda: po.grad(misplaced)(BAD),
        TypeError,
        r"params\['layers'\]\[1\]\['steps'\] is 3.*static",
    ),
    (lambda: po.vjp(misplaced, [Module(object(), 1)]), TypeError, r"params\[0\]\[0\] is.*register"),
    (lambda: po.jvp(misplaced, (BAD,), (BAD,)), TypeError, r"\['steps'\] is 3"),
    (lambda: po.vmap(misplaced)(BAD), TypeError, r"3 in params\['layers'\]\[1\]\['steps'\]"),
    (
        lambda: po.jvp(misplaced, (GOOD,), ({"layers": [X, X[:1]]},)),
        ValueError,
        r"tangent of params\['layers'\]\[1\] has shape",
    ),
    (lambda: po.vjp(lambda x: [x, x], X)[1]([X, 1j]), TypeError, r"cotangent of out\[1\]"),
    (lambda: po.tree.map(max, GOOD, {"layers": [X]}), ValueError, r"at \['layers'\].*2 entries"),
    (lambda: po.tree.unflatten(po.tree.flatten(GOOD)[1], [X]), ValueError, "2 leaves, got 1"),
    (lambda: po.tree.ravel({"name": "a"}), TypeError, r"tree\['name'\]"),
    (lambda: po.tree.ravel(X)[1](X[:1]), ValueError, r"shape \(2,\)"),
    (lambda: po.tree.register(np.ndarray, list, list), TypeError, "ndarray"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS)
def test_an_error_names_the_leaf(call, error, message):
    with pytest.raises(error, match=message):
        call()


def affine(kind):
    def forward(xp, p, x, /):
        return p["w"] * xp.sin(x) + p["b"][0]

    if kind == "composite":
        return po.op(composite=True)(forward)
    if kind == "partials":
        op = po.elementwise(forward)
        op.defpartials(
            p=lambda xp, x: {"b": [1, None], "w": xp.sin(x)}, x=lambda xp, p, x: p["w"] * xp.cos(x)
        )
        return op
    op = po.op(primitive=kind == "primitive")(forward)
    op.defvjp("p")(lambda g, xp, x: {"b": [g, None], "w": g * xp.sin(x)})
    op.defjvp("p")(lambda t, xp, x: t["w"] * xp.sin(x) + t["b"][0])
    op.defsymmetric("x")(lambda t, xp, p, x: t * p["w"] * xp.cos(x))
    return op


@pytest.mark.parametrize("kind", ["composite", "partials", "rules", "primitive"])
def test_an_op_takes_a_container(kind):
    op, p = affine(kind), {"w": X, "b": [np.array(0.5), np.arange(3)]}
    po.testing.check_op(op, p, X, reference=lambda p, x: X * np.sin(x) + 0.5, backends=["numpy"])

    def loss(w, x):
        return op({"w": w, "b": [0.5, "unused"]}, x).sum()

    assert_allclose(po.fuse(po.grad(loss))(X, X), np.sin(X))
    assert_allclose(po.vmap(po.grad(loss), (None, 0))(X, np.eye(2)), np.sin(np.eye(2)))
    assert_allclose(op.vjp(p, X)[1](X)[0]["b"][0], 3)


def test_a_rule_runs_once_for_a_whole_container():
    calls = []

    @po.linear_op
    def total(xp, parts, /, *, options=None):
        return sum(parts) * options["scale"]

    total.deftranspose("parts")(lambda g, options: calls.append(g) or [g * options["scale"]] * 3)
    f = lambda *parts: total(list(parts), options={"scale": 2})  # noqa: E731
    assert po.grad(f, (0, 1, 2))(1.0, 2.0, 3.0) == (2, 2, 2)
    assert len(calls) == 1
    assert po.jvp(f, (1.0, 2.0, 3.0), (None, 1.0, None))[1] == 2
    with pytest.raises(TypeError, match="parts must be an array, got list"):
        total([1.0, 2.0])
