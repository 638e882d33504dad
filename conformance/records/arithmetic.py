"""Arithmetic, powers, signs, rounding and selection."""

import operator

import mpmath as mp
import numpy as np

import portops as po
from conformance.record import Call, Data, Elementwise, Exact, Record, each, inf, nan

LINE, POSITIVE = (-inf, inf), (0, inf)
PLANE = [LINE, LINE]
AWAY_FROM_ZERO = [(-3, 3), (0.5, 3)]
INTEGERS = np.array([1, 2], np.int32)
MASK = np.array([True, False, True, False])
NUMBERS = "real complex integer"


def _power(exponent, domain=LINE, **options):
    """The record of ``x ** exponent``, for a Python number."""
    return Elementwise(
        "pow",
        lambda x: x**exponent,
        [domain],
        typical=[(0.5, 3)],
        call=lambda x: po.pow(x, exponent),
        variant=str(exponent),
        **options,
    )


def _step(name, at_halves):
    return Elementwise(
        name,
        getattr(np, "rint" if name == "round" else name),
        cases=[
            Call([-1.5, -0.5, 0.5, 2.5]).gives(at_halves, grad=0),
            Call([1, inf, -inf, nan]).gives([1, inf, -inf, nan], grad=0),
            Call(INTEGERS).gives([1, 2]),
        ],
    )


RECORDS = [
    Elementwise(
        "add",
        operator.add,
        PLANE,
        dtypes=NUMBERS,
        cases=[
            Call([inf, inf], [1, -inf]).gives([inf, nan], grad=1),
            Call([1, 2], [1, 2, 3]).raises(ValueError, "broadcast"),
        ],
    ),
    Elementwise("subtract", operator.sub, PLANE, dtypes=NUMBERS),
    Elementwise(
        "multiply",
        operator.mul,
        PLANE,
        dtypes=NUMBERS,
        cases=[Call([1, 1], [inf, 2]).gives(grad=[0, 2], weights=[0, 1])],
    ),
    Elementwise(
        "divide",
        operator.truediv,
        PLANE,
        typical=AWAY_FROM_ZERO,
        dtypes="real complex",
        cases=[
            Call([1e-30, 1e30], [1e-30, 1e30]).gives([1, 1], grad=[-1e30, -1e-30], wrt=1),
            Call([1e-15], [1e-15]).gives(second=[2e30], wrt=1),
            Call([1, 0, 1], [0, 1, inf]).gives([inf, 0, 0], grad=[-inf, 0, 0], wrt=1),
        ],
    ),
    Elementwise("negative", operator.neg, dtypes=NUMBERS),
    Elementwise("positive", operator.pos, dtypes=NUMBERS),
    Elementwise("square", lambda x: x * x, dtypes=NUMBERS),
    Elementwise(
        "reciprocal",
        lambda x: 1 / x,
        typical=[(0.5, 3)],
        dtypes="real complex",
        cases=[Call([0, inf]).gives([inf, 0], grad=[-inf, 0], second=[inf, 0])],
    ),
    Elementwise(
        "pow",
        mp.power,
        [POSITIVE, LINE],
        typical=[(0.5, 3), (-2, 2)],
        near=[1],
        dtypes="real complex",
        cases=[
            Call([0, 0, 0], [0, 1, 2]).gives([1, 0, 0], grad=[0, 1, 0], second=[0, 0, 2]),
            Call([0, 0], [0.5, 1.5]).gives([0, 0], grad=[inf, 0], second=[-inf, inf]),
            Call([0, 0], [0, 2]).gives(grad=0, second=0, wrt=1),
            Call([-2], [2]).gives([4], grad=[nan], wrt=1),
            Call([-2, -2, -2], [3, -2, 0.5]).gives(grad=[12, 0.25, nan], second=[-12, 0.375, nan]),
            Call([inf, inf, 0.5], [0.5, 1, inf]).gives(grad=[0, 1, 0], second=0),
            Call([inf, 0.5], [-1, inf]).gives(grad=0, second=0, wrt=1),
            # The value underflows, and then overflows, but the slope does not.
            Call([2.0**-100, 2.0**100], [2, 2]).gives(grad=[2.0**-99, 2.0**101], dtype="float32"),
            Call(2.0, [3]).gives([8], grad=[5.545177444479562], wrt=1),
            Call([0, 2], 0).gives([1, 1], grad=0, second=0),
            Call([0, 2], 1).gives([0, 2], grad=1, second=0),
            Call([0, -2], 2).gives([0, 4], grad=[0, -4], second=2),
            Call(INTEGERS, 3).gives([1, 8]),
        ],
    ),
    _power(3, dtypes="real complex"),
    _power(-2),
    _power(7),
    _power(1.5, POSITIVE, cases=[Call([0, 4]).gives([0, 8], grad=[0, 3], second=[inf, 0.375])]),
    _power(-0.5, POSITIVE, cases=[Call([0, inf]).gives([inf, 0], grad=[-inf, 0], second=[inf, 0])]),
    Elementwise(
        "abs",
        abs,
        dtypes=NUMBERS,
        cases=[
            Call([-inf, 0, 2]).gives([inf, 0, 2], grad=[-1, 0, 1], second=0),
            Call([0j, 3 + 4j]).gives([0, 5], grad=[0, 0.6 + 0.8j]),
            Call([(3 + 4j) * 7 * 2.0**123]).gives(inf, grad=0.6 + 0.8j, dtype="complex64"),
        ],
    ),
    Elementwise(
        "sign",
        mp.sign,
        dtypes=NUMBERS,
        cases=[Call([-inf, 0, 2, nan]).gives([-1, 0, 1, nan], grad=0), Call([0j]).gives(0, grad=0)],
    ),
    Elementwise(
        "copysign",
        lambda x, y: abs(x) * mp.sign(y),
        PLANE,
        cases=[Call([2, 0, -2], [-0.0, 1, -1]).gives([-2, 0, -2], grad=[-1, 0, 1])],
    ),
    Elementwise("conj", mp.conj, dtypes="complex real"),
    Elementwise("real", mp.re, dtypes="complex real"),
    Elementwise("imag", mp.im, dtypes="complex real"),
    _step("ceil", [-1, 0, 1, 3]),
    _step("floor", [-2, -1, 0, 2]),
    _step("round", [-2, 0, 0, 2]),
    _step("trunc", [-1, 0, 0, 2]),
    Elementwise(
        "floor_divide", np.floor_divide, PLANE, typical=AWAY_FROM_ZERO, dtypes="real integer"
    ),
    Elementwise(
        "remainder",
        np.remainder,
        PLANE,
        typical=AWAY_FROM_ZERO,
        dtypes="real integer",
        cases=[Call([7, -7, 7], [2, 2, -2]).gives([1, 1, -1], grad=[-3, 4, 4], wrt=1)],
    ),
    Elementwise(
        "nextafter",
        np.nextafter,
        PLANE,
        cases=[Call([1, 2], [2, 2]).gives([1 + 2.0**-23, 2], grad=1, dtype="float32")],
    ),
    Elementwise(
        "maximum",
        max,
        PLANE,
        dtypes="real integer",
        cases=[
            Call([1, 0, 2, -inf], [1, 1, 1, -inf]).gives([1, 1, 2, -inf], grad=[0.5, 0, 1, 0.5]),
            Call([nan, 1], [1, nan]).gives(nan),
            Call([1j], [1j]).raises(TypeError, "real"),
        ],
    ),
    Elementwise(
        "minimum",
        min,
        PLANE,
        dtypes="real integer",
        cases=[
            Call([1, 0, 2], [1, 1, 1]).gives([1, 0, 1], grad=[0.5, 0, 1], wrt=1),
            Call([nan, 1], [1, nan]).gives(nan),
        ],
    ),
    Record(
        "where",
        Exact(each(lambda condition, x, y: x if condition else y)),
        [
            Call(MASK, Data(3, 4), Data(3, 4)),
            Call(MASK, Data(2, 1), 1),
            Call(np.array(True), Data(), Data()),
            Call(MASK, Data(0, 4), Data(4)),
        ],
        dtypes=NUMBERS,
        cases=[Call([True, False], [1, nan], [inf, 2]).gives([1, 2], grad=[1, 0], wrt=1)],
    ),
]
