"""Cached plans give what the first call did, and never outlive what they rest on."""

import contextvars
import dataclasses
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import portops as po
from portops._core.kinds import Elementwise, Reduction
from portops._core.namespace import OPS, load_every_member
from portops._core.operation import Tier

OFTEN = 150  # calls, after which one on a small array has been compiled
SIZES = [3, 5000, 2**16]
SCALE = 2.0


def often(function, *args):
    return [function(*args) for _ in range(OFTEN)][-1]


def gradient_of(op):
    return po.grad(lambda x: po.sum(op(x)))


@pytest.fixture
def restored():
    """Take back, afterwards, what a test declares for built-in ops."""
    rules = dict(po.tanh.derivatives.vjps), dict(po.tanh.derivatives.jvps)
    yield
    for op in (po.tanh, po.softmax):
        op.stand_ins.clear()
    po.tanh.derivatives.vjps, po.tanh.derivatives.jvps = rules
    po.tanh.derivatives.same_as_library = None
    po.tanh.definition_changed()


@pytest.mark.parametrize("size", SIZES)
def test_a_new_rule_takes_effect_at_once_and_everywhere(size):
    cube, x = po.elementwise(lambda xp, x: x * x * x), np.ones(size)
    cube.defpartials(x=lambda x: 2 * x * x)
    fused = po.fuse(cube)
    ways = [gradient_of(cube), po.fuse(gradient_of(cube)), gradient_of(fused)]
    ways += [lambda x: po.jvp(fused, (x,), (x,))[1], po.vmap(po.grad(cube))]
    assert [set(often(way, x)) for way in ways] == [{2}] * 5
    cube.defpartials(x=lambda x: 3 * x * x)
    assert [set(way(x)) for way in ways] == [{3}] * 5


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", ["own", "tanh", "softmax"])
@pytest.mark.usefixtures("restored")
def test_a_new_stand_in_takes_effect_at_once_and_everywhere(name, size):
    op = po.elementwise(lambda xp, x: x + x) if name == "own" else getattr(po, name)
    caller = po.op(lambda xp, x: getattr(xp, name, op)(x) + 0)
    ways, x = [op, caller, po.fuse(op), po.fuse(caller)], np.zeros(size)
    assert all(7 not in often(way, x) for way in ways)
    op.register("numpy")(lambda x, *args, **kwargs: np.full_like(x, 7))
    assert [set(way(x)) for way in ways] == [{7}] * 4
    assert [set(often(way, x)) for way in ways] == [{7}] * 4


@pytest.mark.usefixtures("restored")
def test_a_built_in_op_takes_a_new_rule():
    x = np.zeros(3)
    assert set(often(gradient_of(po.tanh), x)) == {1}
    po.tanh.defpartials(x=lambda: 5)
    assert set(gradient_of(po.tanh)(x)) == {5}


def test_a_new_check_takes_effect_at_once():
    scaled = po.elementwise(lambda xp, x, by: x * by)
    scaled(np.ones(2), -1.0)

    @scaled.defcheck
    def _(by):
        if by < 0:
            raise ValueError("by is negative")

    often(scaled, np.ones(2), 1.0)
    with pytest.raises(ValueError, match="by is negative"):
        scaled(np.ones(2), -1.0)


def test_a_check_that_names_an_array_or_an_object_runs_at_every_call():
    seen, op = [], po.elementwise(lambda xp, x, options: x + 1)
    op.defcheck(lambda x: seen.append(x[0]))
    for value in (1.0, 2.0):
        op(np.full(2, value), None)
    op.defcheck(lambda options: seen.append(options[0]))
    options = [3]
    for options[0] in (3, 4):
        op(np.ones(2), options)
    assert seen == [1, 2, 3, 4]


def test_equal_parameters_of_other_types_have_their_own_plans():
    x = np.ones((2, 2), np.int8)
    assert [often(po.add, x, n).dtype for n in (1, True, 1.0)] == [np.int8, np.int8, np.float64]
    po.sum(x, 1)
    with pytest.raises(TypeError, match="axis"):
        po.sum(x, True)


def test_an_op_that_is_called_often_is_compiled_for_each_layout_and_float(launches):
    pytest.importorskip("llvmlite")
    blend, x = po.elementwise(lambda xp, x, a: xp.exp(x) * a + x), np.arange(6.0).reshape(3, 2)
    blend(x, 0.5)
    assert not launches
    often(blend, x, 0.5)
    launches.clear()
    assert_allclose(blend(x, 3.0), np.exp(x) * 3 + x)
    assert len(launches) == 1
    for other in (np.asfortranarray(x), x[::-1], np.broadcast_to(x[0], x.shape)):
        assert_allclose(blend(other, 3.0), np.exp(other) * 3 + other)
        assert_allclose(often(blend, other, 3.0), np.exp(other) * 3 + other)


@pytest.mark.parametrize("size", SIZES)
def test_what_a_forward_or_a_rule_reads_around_it_stays_live(size, monkeypatch):
    class Settings:
        weight = 1.0

    factor, table, x = 1.0, {"shift": 0.0}, np.ones(size)
    ops = [
        po.elementwise(lambda xp, x: x * factor + x),
        po.elementwise(lambda xp, x: x * SCALE + 0 * x),
        po.elementwise(lambda xp, x: x + x + table["shift"]),
        po.elementwise(lambda xp, x: x * Settings.weight + x),
    ]
    ops[0].defpartials(x=lambda x: factor * x + 1)
    ways = [*ops, gradient_of(ops[0])]
    assert [set(often(way, x)) for way in ways] == [{2}] * 5
    factor, table["shift"], Settings.weight = 2.0, 1.0, 2.0
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert [set(way(x)) for way in ways] == [{3}] * 5


def test_a_small_call_that_has_effects_or_reads_an_array_is_never_compiled():
    calls, weights, x = [], np.ones(3), np.ones(3)
    counted = po.elementwise(lambda xp, x: calls.append(1) or x * x + x)
    weighted = po.elementwise(lambda xp, x: x * (weights + 1) + x)
    noisy = po.elementwise(lambda xp, x: x * x + np.random.default_rng().random())
    for op in (counted, weighted, noisy):
        often(op, x)
    weights[:] = 2
    assert (len(calls), set(weighted(x))) == (OFTEN, {4})
    assert noisy(x)[0] != noisy(x)[0]


def test_a_forward_sees_the_callers_context_variables():
    variable = contextvars.ContextVar("variable")
    op = po.elementwise(lambda xp, x: x * variable.get() + x)
    for value in (1.0, 2.0):
        variable.set(value)
        assert set(often(op, np.ones(2))) == {value + 1}


@pytest.mark.parametrize("view", [po.flip, po.matrix_transpose, lambda x: po.unstack(x)[1]])
def test_a_view_is_still_one_after_many_calls(view):
    x = np.ones((2, 3))
    assert np.shares_memory(often(view, x), x)


@pytest.mark.parametrize("copy", [po.positive, lambda x: po.concat([x]), po.conj])
def test_a_copy_is_still_one_after_many_calls(copy):
    x = np.ones((2, 3))
    assert not np.shares_memory(often(copy, x), x)


def test_a_planned_step_follows_a_shape_that_depends_on_data():
    positives = po.op(primitive=True)(lambda xp, x: x[x > 0])
    positives.defvjp("x")(lambda g, x: np.where(x > 0, g[np.cumsum(x > 0) - 1], 0))
    for x in (np.array([1.0, -1, 2]), np.array([1.0, 2, 3])):
        assert_array_equal(often(gradient_of(positives), x), x > 0)


def test_plans_keep_no_array_alive():
    x = np.ones(2)
    reference = weakref.ref(x)
    often(gradient_of(po.softmax), x)
    often(po.concat, [x, x])
    out, _pullback = po.vjp(po.sqrt, x)
    del x
    assert reference() is None
    assert_array_equal(out, [1, 1])


def test_errors_name_the_op_under_a_transform():
    with pytest.raises(ValueError, match="add: the shapes"):
        po.vjp(po.add, np.ones(2), np.ones(3))
    with pytest.raises(ValueError, match="matmul: the inner dimensions"):
        po.vjp(po.matmul, np.ones(2), np.ones(3))


def test_an_op_in_use_can_be_pickled_by_value():
    pytest.importorskip("cloudpickle")
    cube = po.elementwise(lambda xp, x: x * x * x)
    cube.defpartials(x=lambda x: 3 * x * x)
    often(gradient_of(cube), np.ones(2))
    assert po.grad(pickle.loads(pickle.dumps(cube)))(2.0) == 12


def test_one_rule_serves_both_modes():
    relu = po.elementwise(lambda xp, x: xp.maximum(x, 0))
    relu.defsymmetric("x")(lambda t, xp, x: xp.where(x > 0, t, 0))
    x, t = np.array([-1.0, 1]), np.array([np.inf, 2])
    assert_array_equal([relu.jvp((x,), (t,))[1], *relu.vjp(x)[1](t)], [[0, 2]] * 2)


def test_no_built_in_primitive_is_run_on_zeros_for_its_shape():
    load_every_member()
    primitives = [x for x in OPS.values() if getattr(x, "tier", None) is Tier.PRIMITIVE]
    has_none = [x.name for x in primitives if not isinstance(x, (Elementwise, Reduction))]
    assert len(has_none) > 30
    assert [name for name in has_none if OPS[name].shape_rule is None] == []


def test_a_constant_from_a_rule_is_the_callers_to_overwrite():
    trace = po.op(lambda xp, x: xp.linalg.trace(x))
    trace.defvjp("x")(lambda g, xp: xp.eye(2))
    often(po.grad(trace), np.ones((2, 2)))[:] = 9
    assert_array_equal(po.grad(trace)(np.ones((2, 2))), np.eye(2))


def _with_fallback(xp, x, k):
    try:
        return x / float(xp.max(x)) + 1
    except TypeError:
        return x + 1


@pytest.mark.parametrize(
    "forward",
    [
        lambda xp, x, k: x * 2 + 1 if isinstance(x, np.ndarray) else x * 0 - 1,
        lambda xp, x, k: x * 2 + 1 if type(k) is float else x * 0 - 1,
        lambda xp, x, k: (x[1:], x * 2 + 1)[0],
        _with_fallback,
    ],
)
def test_a_forward_that_acts_otherwise_on_tracers_is_never_compiled(forward):
    op, x = po.op(forward), np.arange(1.0, 4)
    first, last = op(x, 2.0), often(op, x, 2.0)
    assert_array_equal(last, first)
    assert np.shares_memory(last, x) == np.shares_memory(first, x)


def test_a_forward_that_writes_or_draws_goes_on_doing_so():
    def fill(xp, x, out):
        out[...] = x * 2 + 1
        return x + 0

    def noisy(xp, x):
        import random

        return x * x + random.random()

    out, x = np.zeros(2), np.ones(2)
    often(op := po.op(fill), x, out)
    op(2 * x, out)
    assert_array_equal(out, [5, 5])
    op = po.op(noisy)
    assert often(op, x)[0] != op(x)[0]


@pytest.mark.parametrize("size", SIZES)
def test_an_object_parameter_is_read_at_each_call(size):
    @dataclasses.dataclass(frozen=True)
    class Frozen:
        by: object

    class Options:
        by = 1

    scaled, x = po.op(lambda xp, x, options: x * options.by + 1), np.ones(size, int)
    often(scaled, x, Options)
    Options.by = 5
    assert set(scaled(x, Options)) == {6}
    assert [often(scaled, x, Frozen(by)).dtype for by in (2, 2.0)] == [np.int64, np.float64]


def test_a_check_that_reads_around_it_runs_at_every_call():
    limit, op = 5, po.elementwise(lambda xp, x, n: x + n)

    @op.defcheck
    def _(n):
        if n > limit:
            raise ValueError("n is too large")

    op(np.ones(2), 3)
    limit = 2
    with pytest.raises(ValueError, match="too large"):
        op(np.ones(2), 3)
