"""Whatever changes around a traced function, it gives what the plain call gives."""

import collections
import contextvars
import dataclasses
import decimal
import enum
import functools
import itertools
import os
import sys
import types
import weakref
from collections import deque

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po

pytest.importorskip("llvmlite")

X = np.arange(1.0, 4.0)
RNG = np.random.default_rng(0)
SCALE = 2.0


def slope(f):
    return po.grad(lambda x, *args: po.sum(f(x, *args) * x))


@pytest.mark.parametrize("rows", [4, 5000])
@pytest.mark.parametrize("compose", [lambda f: po.fuse(po.grad(f)), lambda f: po.grad(po.fuse(f))])
def test_a_refilled_batch_is_live(compose, rows):
    data, labels, w = np.zeros((rows, 3)), np.zeros(rows, int), RNG.random((3, 3))

    def loss(w):
        return po.sum(po.cross_entropy(data @ w, labels)) + po.sum(w[labels] * (w @ data.T).T)

    step = compose(loss)
    for _ in range(3):
        data[...], labels[...] = RNG.random(data.shape), RNG.integers(3, size=rows)
        assert_allclose(step(w), po.grad(loss)(w))


def test_refilling_costs_no_new_trace():
    data, labels, traces = np.zeros((4, 3)), np.zeros(4, int), []
    step = po.fuse(
        po.grad(lambda w: traces.append(1) or po.sum(po.cross_entropy(data @ w, labels)))
    )
    for label in range(3):
        data[...], labels[...] = label, label
        step(np.eye(3))
    assert len(traces) == 1


def _assigned(x, values, index):
    y = x * 1
    y[index] = values
    return y


@pytest.mark.parametrize(
    "f",
    [
        lambda x, a, i: po.concat([x, a]),
        lambda x, a, i: po.stack([x, po.namespace(x).asarray(a)]),
        lambda x, a, i: po.namespace(x).asarray([x, a]),
        lambda x, a, i: x[:, None][i, i * 0] + x[i],
        _assigned,
        lambda x, a, i: po.vmap(po.exp)(a) * x,
        lambda x, a, i: po.grad(lambda a: po.sum(a * a))(a) * x,
        lambda x, a, i: po.grad(lambda x, a: po.sum(x * (a + 1)))(x, a),
        lambda x, a, i: po.repeat(x, i),
        lambda x, a, i: po.segment_sum(x, i),
        lambda x, a, i: x * (a + i).max(),
    ],
)
def test_what_is_done_to_other_arrays_follows_them(f):
    a, index = np.ones(3, np.float32), np.array([0, 1, 2])
    fused = po.fuse(lambda x: f(x, a, index))
    for new in ([0, 1, 2], [2, 0, 1], [1, 0, 0]):
        a[...], index[...] = RNG.random(3), new
        assert_allclose(fused(X), f(X, a, index), rtol=1e-6)


def test_one_element_of_a_large_mask_changes_the_shape():
    mask, x = np.ones(100_000, bool), np.arange(100_000.0)
    fused = po.fuse(lambda x: x[mask])
    for at in (1, 2):
        mask[at] = False
        assert_array_equal(fused(x), x[mask])


def _reuses_a_buffer(x):
    buffer, total = np.zeros(x.shape), 0.0
    for step in range(3):
        buffer[step:] = step + 1
        total = total + po.sum(buffer * x * x) + po.sum(buffer[::-1][:2] * x[:2])
    buffer[...] = np.nan
    return total


@pytest.mark.parametrize("size", [3, 1000, 2**16, 2**18])
def test_a_buffer_is_taken_as_it_was_at_each_use(size):
    x = RNG.random(size)
    expected = 2 * x * np.array([3, 5, *[6] * (size - 2)])
    expected[:2] += [6, 6 - (size == 3)]
    assert_allclose(po.fuse(_reuses_a_buffer)(x), _reuses_a_buffer(x))
    gradients = [po.fuse(po.grad(_reuses_a_buffer))]
    if size <= 2**16:
        wrappers = (po.fuse, po.checkpoint, lambda f: f)
        gradients += [po.grad(wrap(_reuses_a_buffer)) for wrap in wrappers]
    for gradient in gradients:
        assert_allclose(gradient(x), expected)


def test_a_buffer_that_outlives_the_call():
    scratch = np.zeros(3)

    def f(x):
        scratch[:] = 3
        return x * scratch

    fused = po.fuse(f)
    for _ in range(4):
        assert_array_equal(fused(X), 3 * X)
        assert_array_equal(fused(X), 3 * X)
        scratch[:] = 7


def test_a_loop_keeps_one_copy_of_its_matrix():
    import tracemalloc

    matrix = np.eye(200)
    tracemalloc.start()
    _held = po.vjp(lambda x: functools.reduce(lambda x, _: matrix @ x, range(50), x), np.ones(200))
    assert tracemalloc.get_traced_memory()[0] < 3 * matrix.nbytes
    tracemalloc.stop()


class Layer:
    bias = 0.0

    def __init__(self):
        self.w, self.settings, self.history = np.ones(3), {"gain": 1.0}, deque([1.0])

    def __getitem__(self, name):
        return self.settings[name]

    @property
    def last(self):
        return self.history[-1]

    def apply(self, x):
        return x * self.w * self["gain"] * self.last + self.bias * SCALE


class Slotted:
    __slots__ = ("layers",)


CHANGES = [
    lambda layer, patch: setattr(layer, "w", np.full(3, 2.0)),
    lambda layer, patch: setattr(layer, "w", np.full((2, 1), 3, np.int8)),
    lambda layer, patch: setattr(layer, "bias", 1.0),
    lambda layer, patch: patch.setattr(sys.modules[__name__], "SCALE", 5.0),
    lambda layer, patch: layer.settings.update(gain=-0.5),
    lambda layer, patch: setattr(layer, "settings", {"gain": 4}),
    lambda layer, patch: layer.history.append(7.0),
    lambda layer, patch: patch.setattr(Layer, "last", 9.0),
    lambda layer, patch: setattr(layer, "apply", lambda x: -x),
]


@pytest.mark.parametrize("outer", [lambda f: f, slope])
@pytest.mark.parametrize("way", ["argument", "closure", "nested", "method", "by name"])
def test_whatever_is_rebound_is_seen(way, outer, monkeypatch):
    layer, model = Layer(), Slotted()
    model.layers = [(layer,)]
    f, *args = {
        "argument": (lambda x, layer: layer.apply(x), layer),
        "closure": (lambda x: layer.apply(x),),
        "nested": (lambda x, model: model.layers[0][0].apply(x), model),
        "method": (lambda x, apply: apply(x), layer.apply),
        "by name": (lambda x, layer, name: getattr(layer, name)(x), layer, "apply"),
    }[way]
    fused = outer(po.fuse(f))
    for change in [lambda layer, patch: None, *CHANGES]:
        change(layer, monkeypatch)
        assert_array_equal(fused(X, *args), outer(f)(X, *args))


def test_what_is_not_read_costs_no_trace_and_flags_keep_theirs():
    layer, traces = Layer(), []
    fused = po.fuse(lambda x, layer: traces.append(1) or x * layer.bias)
    layer.step = layer.bias = 0
    for step in range(10):
        layer.step, layer.bias = step, step % 2
        assert_array_equal(fused(X, layer), X * (step % 2))
    assert len(traces) == 2


@dataclasses.dataclass
class Config:
    w: object

    def __post_init__(self):
        self.scale, self.table, self.seen = len(self.w) ** -0.5, np.arange(len(self.w)), set()
        self.doubled = self.w * 2

    @functools.cached_property
    def norm(self):
        return po.sum(self.w * self.w)


def test_attributes_of_a_dataclass_that_are_not_fields():
    def f(config):
        return po.sum(config.w * config.table) * config.scale + config.norm

    fused = po.fuse(f)
    for scale in (None, 3.0):
        config = Config(X)
        config.scale = scale or config.scale
        assert_allclose(fused(config), f(config))
        assert_allclose(po.vmap(lambda x, c: x * f(c), (0, None))(X, config), X * f(config))
        for gradient in (po.grad(f), po.grad(fused), po.fuse(po.grad(f))):
            assert_allclose(gradient(config).w, np.arange(3) * config.scale + 2 * X)
    for transform in (po.fuse, lambda f: lambda x: po.vjp(f, x)[0]):
        assert_array_equal(transform(Config)(X).doubled, 2 * X, strict=True)


class Pair:
    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return self.value == other.value

    def __hash__(self):
        return hash(self.value)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (2, 2.0),
        (1, True),
        (complex(-4, 0.0), complex(-4, -0.0)),
        ({2: 0}, {2.0: 0}),
        ({(0.0,): 0}, {(-0.0,): 0}),
        (frozenset([2]), frozenset([2.0])),
        (decimal.Decimal("0"), decimal.Decimal("-0")),
        (range(0, 3, 2), range(0, 4, 2)),
        (Pair(2), Pair(2.0)),
    ],
)
def test_arguments_that_are_equal_but_differ(first, second):
    def f(x, key):
        return x, type(key + 0) is int if isinstance(key, float) else repr(
            getattr(key, "value", key)
        )

    fused = po.fuse(f)
    for key in (first, second, first):
        assert fused(X, key)[1] == f(X, key)[1]


@pytest.mark.parametrize("size", [100, 2**16])
@pytest.mark.parametrize(
    "kind",
    ["global", "item", "array", "large array", "environment", "counter", "iterator", "object"],
)
def test_an_op_compiled_unasked_reads_what_the_plain_one_would(kind, size, monkeypatch):
    state, small, large = {"w": 0.0, "n": 0}, np.zeros(2), np.zeros(2**16)
    holder, numbers = types.SimpleNamespace(w=0.0), iter(range(1000))

    def counted():
        state["n"] += 1
        return state["n"] - 1

    read = {
        "global": lambda _: SCALE,
        "item": lambda _: state["w"],
        "array": lambda _: float(small[1]),
        "large array": lambda _: float(large[1]),
        "environment": lambda _: float(os.environ["PORTOPS_TEST_WEIGHT"]),
        "counter": lambda _: counted(),
        "iterator": lambda _: next(numbers),
        "object": lambda given: given.w,
    }[kind]
    scaled = po.elementwise(lambda xp, x, given: x * read(given) + 1)
    for step in range(3 if size > 100 else 150):
        state["w"] = small[1] = large[1] = holder.w = float(step)
        monkeypatch.setattr(sys.modules[__name__], "SCALE", float(step))
        monkeypatch.setenv("PORTOPS_TEST_WEIGHT", str(step))
        assert scaled(np.ones(size), holder if kind == "object" else None)[0] == step + 1


class _Elementwise:
    """Hashable, with an `==` that has no truth value."""

    def __init__(self, scale):
        self.scale = scale

    def __hash__(self):
        return hash(self.scale)

    def __eq__(self, other):
        return self is other or np.array([True, False])


def test_a_call_is_not_taken_for_the_one_before():
    def f(p, x, **named):
        first = next(iter(p.values())) if isinstance(p, dict) else p[0]
        first = first[0] if isinstance(first, tuple) else getattr(first, "scale", first)
        spelling = len(repr(list(p))) if isinstance(p, dict) else len(type(p).__name__)
        return x * first + spelling + sum(len(name) * each for name, each in named.items())

    x, y = np.arange(3.0), np.full(3, 2.0)
    calls = [
        (({"a": y, "b": x}, x), {}),
        (({"b": x, "a": y}, x), {}),
        (({"a": y}, x), {}),
        (({1: y}, x), {}),
        (({1.0: y}, x), {}),
        (([y], x), {}),
        (((y,), x), {}),
        ((((y, x),), x), {}),
        (((y[:1],), x), {}),
        (((y.astype("float32"),), x.astype("float32")), {}),
        (((2,), x), {}),
        (((3,), x), {}),
        (((3.5,), x), {}),
        (((_Elementwise(4),), x), {}),
        (((_Elementwise(5),), x), {}),
        (((y,), x), {"k": y}),
        (((y,), x), {"kk": y}),
    ]
    fused = po.fuse(f)
    for earlier, later in itertools.product(calls, repeat=2):
        for args, kwargs in (earlier, earlier, later):
            np.testing.assert_array_equal(fused(*args, **kwargs), f(*args, **kwargs), strict=True)


class Holder:
    gain = 1.0


@dataclasses.dataclass
class Point:
    height: float


def _in_mapping(wrap):
    table = {"gain": 1.0}
    view = wrap(table)
    return lambda: view["gain"], lambda new: table.update(gain=new)


def _in_user_dict():
    class Settings(collections.UserDict):
        pass

    settings = Settings(gain=1.0)
    return lambda: settings["gain"], lambda new: settings.update(gain=new)


def _through(make_reader):
    table = {"gain": 1.0}
    return make_reader(table), lambda new: table.update(gain=new)


def _bound_method(table):
    get = table.get
    return lambda: get("gain")


def _enum_method(table):
    class Mode(enum.Enum):
        ONLY = 1

        def read(self):
            return table["gain"]

    mode = Mode.ONLY
    return lambda: mode.read()


def _dispatched(table):
    read = functools.singledispatch(lambda _: 0.0)
    read.register(int, lambda _: table["gain"])
    return lambda: read(1)


def _remade(table):
    class Made:
        def __init__(self):
            self.value = table["gain"]

    first = Made()
    return lambda: type(first)().value


def _aliased(table):
    table["other"], same = 0.0, [table]
    return lambda: table["other"] + sum(same[0].values())


def _in_holder(wrap, find):
    holder = Holder()
    outer = wrap(holder)
    return lambda: find(outer).gain, lambda new: setattr(holder, "gain", new)


def _in_point(read):
    point = Point(1.0)
    return lambda: read(point), lambda new: setattr(point, "height", new)


def _matched(point):
    match point:
        case Point(found):
            return found


def _compared():
    point, other = Point(1.0), Point(2.0)
    return lambda: 5.0 if point == other else 7.0, lambda new: setattr(point, "height", new)


def _added_to(owner):
    return lambda: getattr(owner, "late", 1.0), lambda new: setattr(owner, "late", new)


def _overridden():
    kind = type("Derived", (Holder,), {})
    instance = kind()
    return lambda: instance.gain, lambda new: setattr(kind, "gain", new)


def _in_defaults():
    def read(gain=1.0):
        return gain

    return read, lambda new: setattr(read, "__defaults__", (new,))


def _in_keywords():
    read = functools.partial(lambda gain: gain, gain=1.0)
    return read, lambda new: read.keywords.update(gain=new)


def _in_context():
    variable = contextvars.ContextVar("gain", default=1.0)
    return lambda: variable.get(), variable.set


def _in_polynomial():
    polynomial = np.polynomial.Polynomial([1.0])
    return lambda: float(polynomial(0.0)), polynomial.coef.fill


def _beside_a_large_table():
    holder, words = Holder(), {str(at): at for at in range(4090)}
    outer = [[[holder]]]
    return lambda: len(words) * outer[0][0][0].gain, lambda new: setattr(holder, "gain", new)


def _imported():
    sys.modules["portops_probe.settings"] = settings = types.ModuleType("portops_probe.settings")
    settings.gain, scope = 1.0, {"__name__": "portops_probe.user", "__package__": "portops_probe"}
    exec("def read():\n    from .settings import gain\n    return gain", scope)
    return scope["read"], lambda new: setattr(settings, "gain", new)


WAYS = {
    "chain map": lambda: _in_mapping(collections.ChainMap),
    "mapping proxy": lambda: _in_mapping(types.MappingProxyType),
    "user dict": _in_user_dict,
    "bound method": lambda: _through(_bound_method),
    "enum": lambda: _through(_enum_method),
    "singledispatch": lambda: _through(_dispatched),
    "type(self)": lambda: _through(_remade),
    "alias": lambda: _through(_aliased),
    "set": lambda: _in_holder(lambda x: {x}, lambda found: next(iter(found))),
    "key": lambda: _in_holder(lambda x: {x: 0}, lambda found: next(iter(found))),
    "weak reference": lambda: _in_holder(weakref.ref, lambda found: found()),
    "weak proxy": lambda: _in_holder(weakref.proxy, lambda found: found),
    "astuple": lambda: _in_point(lambda point: dataclasses.astuple(point)[0]),
    "match": lambda: _in_point(_matched),
    "==": _compared,
    "module": lambda: _added_to(types.ModuleType("settings")),
    "function": lambda: _added_to(lambda: None),
    "class": _overridden,
    "defaults": _in_defaults,
    "partial": _in_keywords,
    "context variable": _in_context,
    "polynomial": _in_polynomial,
    "large table": _beside_a_large_table,
    "relative import": _imported,
}


@pytest.mark.parametrize("way", WAYS)
def test_a_change_is_seen_however_it_is_reached(way):
    read, change = WAYS[way]()
    fused, op = po.fuse(lambda x: x * read()), po.elementwise(lambda xp, x: x * read() + 1)
    for new in (1.0, 2.0, 3.0):
        assert_array_equal(fused(X), X * read())
        assert_array_equal(slope(fused)(X), 2 * X * read())
        assert op(np.ones(2**16))[0] == read() + 1
        change(new + 1)


def test_an_op_that_reads_a_record_is_not_compiled():
    table = np.ones(1, [("gain", float)])
    row = table[0]
    op = po.elementwise(lambda xp, x: x * float(row["gain"]) + 1)
    for table["gain"] in (1, 2):
        assert op(np.ones(2**16))[0] == table["gain"][0] + 1


def test_odd_objects_are_asked_for_nothing():
    class Strict:
        __slots__ = ("unset",)

        def __getattr__(self, name):
            asked.append(name)
            raise KeyError(name)

        def __call__(self, x):
            return x * 2 if asked is not None else (self.unset, dead)

    asked, dead, strict = [], weakref.proxy(Holder()), Strict()
    fused, op = po.fuse(lambda x: strict(x)), po.elementwise(lambda xp, x: strict(x))
    for _ in range(2):
        assert_array_equal(fused(X), 2 * X)
        assert op(np.ones(2**16))[0] == 2
    assert not asked


def test_neighbours_of_what_is_read_cost_no_trace():
    state, holder, traces = {"step": 0, "options": {"rate": 2.0, "seen": 0}}, Holder(), []
    fused = po.fuse(
        lambda x: traces.append(1) or po.sum(x) * state["options"]["rate"] * holder.gain
    )
    for step in range(4):
        holder.sum = state["step"] = state["options"]["seen"] = step
        assert fused(X) == 12
    assert len(traces) == 1
    state["options"] = {"rate": 3.0}
    assert fused(X) == 18


def test_counting_traces_costs_none():
    calls, counts, holder, log = 0, {"all": 0, 1: 0}, Holder(), {"shapes": []}
    holder.calls = holder.again = 0

    def f(x):
        nonlocal calls
        calls += 1
        counts["all"] += 1
        counts[x.ndim] += 1
        holder.calls += 1
        holder.again = holder.again + 1
        log["shapes"].append(x.shape)
        return x * holder.gain

    fused = po.fuse(f)
    for _ in range(3):
        assert_array_equal(fused(X), X)
    assert {calls, *counts.values(), holder.calls, holder.again, len(log["shapes"])} == {1}


@pytest.mark.parametrize("outer", [lambda f: f, lambda f: po.grad(lambda x: f(x) @ X)])
@pytest.mark.parametrize("kind", ["attribute", "new attribute", "item", "list"])
def test_state_that_the_function_changes_and_reads(kind, outer):
    holder, state, log = Holder(), {"steps": 0}, []
    holder.steps = 0

    def attribute(x):
        holder.steps += 1
        return x * holder.steps

    def new_attribute(x):
        holder.late = getattr(holder, "late", 0) + 1
        return x * holder.late

    def item(x):
        state["steps"] += 1
        return x * state["steps"]

    functions = {"attribute": attribute, "new attribute": new_attribute, "item": item}
    fused = outer(po.fuse(functions.get(kind, lambda x: log.append(1) or x * len(log))))
    for count in (1, 2, 3):
        assert_array_equal(fused(X), X * count)


def test_a_constant_beside_a_refilled_batch_soon_costs_no_trace():
    batch, traces = np.ones((4, 3)), []
    fused = po.fuse(lambda w: traces.append(1) or (batch @ w) * np.arange(4.0))
    for step in range(10):
        batch[0] = batch[1] = step
        assert_array_equal(fused(X), (batch @ X) * np.arange(4.0))
    assert len(traces) == 4


@pytest.mark.parametrize("way", range(4))
def test_an_array_that_both_ops_and_numpy_read(way):
    mask = np.array([1.0, 1.0, 0.0])
    f = [
        lambda x: x * mask / int(mask.sum()),
        lambda x: x * mask / float(np.sum(mask)),
        lambda x: x * mask if mask[2] else x + mask,
        lambda x: x * mask / (mask > 0).sum(),
    ][way]
    fused = po.fuse(f)
    for mask[...] in [[1, 1, 0], [2, 0, 0], [1, 1, 0], [0, 1, 1], [1, 0, 1], [0, 1, 1], [1, 1, 1]]:
        assert_allclose(fused(X), f(X))


def test_a_large_array_that_is_converted_or_indexed():
    table, x = np.ones(10_000, np.int32), np.ones(10_000)
    converted = po.fuse(lambda x: x * po.namespace(x).asarray(table, dtype=x.dtype))
    indexed = po.grad(po.fuse(lambda x: po.sum(x * table) * float(table[1])))
    for table[1] in (1, 5):
        assert_array_equal(converted(x), table)
        assert_array_equal(indexed(x), table * table[1])


def test_a_write_through_a_layer_of_unstack():
    def f(x):
        layer = po.unstack(y := x * 1)[0]
        layer += 1
        return y

    assert f(X).tolist() == po.fuse(f)(X).tolist() == [2, 2, 3]
