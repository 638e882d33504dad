"""The standard's exponential, logarithmic, circular and hyperbolic functions."""

from functools import partial
from math import pi

import mpmath as mp
import numpy as np

from conformance.record import Call, Elementwise, inf, nan

PLANE, POSITIVE, UNIT = [(-inf, inf)] * 2, [(0, inf)], [(-1, 1)]
ENDS = [-inf, inf]
INTEGERS = np.array([1, 2], np.int32)
Analytic = partial(Elementwise, dtypes="real complex")


def _logarithm(name, base, *cases):
    limits = Call([0, -0.0, inf]).gives(
        [-inf, -inf, inf], grad=[inf, inf, 0], second=[-inf, -inf, 0]
    )
    return Analytic(name, lambda x: mp.log(x, base), POSITIVE, near=[1], cases=[limits, *cases])


def _slope_and_curvature(sign, power):
    """Return ``sign * (1 - x * x) ** power`` and its derivative."""
    return (
        lambda x: sign * (1 - x * x) ** power,
        lambda x: -2 * sign * power * x * (1 - x * x) ** (power - 1),
    )


def _logaddexp(x, y):
    return max(x, y) + mp.log1p(mp.exp(-abs(x - y)))


RECORDS = [
    Analytic(
        "exp",
        mp.exp,
        cases=[
            Call(ENDS).gives([0, inf], grad=[0, inf], second=[0, inf]),
            Call(INTEGERS).raises(TypeError, "floating"),
        ],
    ),
    Analytic(
        "expm1",
        mp.expm1,
        derivatives=(mp.exp, mp.exp),
        cases=[Call([-inf, -40]).gives([-1, -1], grad=[0, 4.248354255291589e-18])],
    ),
    _logarithm("log", None, Call([-1]).gives([nan])),
    _logarithm("log2", 2, Call([8, 2.0**-100]).gives([3, -100])),
    _logarithm("log10", 10, Call([1000]).gives([3])),
    Analytic(
        "log1p",
        mp.log1p,
        [(-1, inf)],
        cases=[Call([-1, 1e-30, inf]).gives([-inf, 1e-30, inf], grad=[inf, 1, 0])],
    ),
    Elementwise(
        "logaddexp",
        _logaddexp,
        PLANE,
        cases=[
            Call([2, 1e8], [2, 1e8]).gives(grad=0.5, second=0.25),
            Call([40], [0]).gives(second=[4.248354255291589e-18]),
            Call([-inf, inf], [-inf, inf]).gives(ENDS, grad=[0, 0.5], second=0),
            Call([-inf, 1, inf, 1], [1, -inf, 1, inf]).gives(
                [1, 1, inf, inf], grad=[0, 1, 1, 0], second=0
            ),
            Call([nan, inf], [inf, nan]).gives(nan),
            # In float32 the difference rounds to -64.
            Call([-64], [2.0**-18]).gives(grad=[1.6038047725072883e-28]),
        ],
    ),
    Analytic(
        "sin", mp.sin, near=[pi / 2, pi], cases=[Call([0, inf]).gives([0, nan], grad=[1, nan])]
    ),
    Analytic("cos", mp.cos, near=[pi / 2, pi], cases=[Call([0]).gives(1, grad=0, second=-1)]),
    Analytic(
        "tan",
        mp.tan,
        typical=[(-1.2, 1.2)],
        near=[pi / 2, pi],
        cases=[Call([20j]).gives([1j], grad=[1.6993417021166355e-17])],
    ),
    Analytic(
        "asin",
        mp.asin,
        UNIT,
        derivatives=_slope_and_curvature(1, -0.5),
        near=[0.7],
        cases=[
            Call([-1, 0, 1]).gives([-pi / 2, 0, pi / 2], grad=[inf, 1, inf], second=[-inf, 0, inf])
        ],
    ),
    Analytic(
        "acos",
        mp.acos,
        UNIT,
        derivatives=_slope_and_curvature(-1, -0.5),
        near=[0.7],
        cases=[Call([-1, 1, 2]).gives([pi, 0, nan], grad=[-inf, -inf, nan])],
    ),
    Analytic(
        "atan",
        mp.atan,
        typical=[(0.3, 3)],
        near=[0.5, 1, 2],
        cases=[
            Call(ENDS).gives([-pi / 2, pi / 2], grad=0, second=0),
            Call([2.0**40]).gives(grad=[2.0**-80], second=[-(2.0**-119)]),
        ],
    ),
    Elementwise(
        "atan2",
        mp.atan2,
        PLANE,
        typical=[(0.3, 3), (-3, 3)],
        cases=[
            Call([0], [0]).gives(0, grad=0, second=0),
            Call([inf, 1, inf], [1, -inf, inf]).gives([pi / 2, pi, pi / 4], grad=0, second=0),
            Call([1e-30, 1e30], [1e-30, 1e30]).gives(pi / 4, grad=[5e29, 5e-31]),
            Call([0, -0.0], [-1, -0.0]).gives([pi, -pi]),
            Call([1j], [1]).raises(TypeError, "real floating"),
        ],
    ),
    Elementwise(
        "hypot",
        mp.hypot,
        PLANE,
        cases=[
            Call([0], [0]).gives(0, grad=0, second=0),
            Call([0, 1], [2, 1]).gives(second=[0.5, 0.3535533905932738]),
            Call([3e38, 1e-30], [3e38, 1e-30]).gives(grad=0.5**0.5),
            Call([-inf, 1, inf], [1, inf, inf]).gives(inf, grad=[-1, 0, 0.5**0.5], second=0),
            Call([inf], [nan]).gives(inf),
        ],
    ),
    Analytic(
        "sinh",
        mp.sinh,
        near=[89, 710],
        cases=[Call(ENDS).gives(ENDS, grad=inf), Call([89]).gives(2.2448064095871726e38)],
    ),
    Analytic(
        "cosh",
        mp.cosh,
        near=[89, 710],
        cases=[Call(ENDS).gives(inf, grad=ENDS), Call([-89]).gives(2.2448064095871726e38)],
    ),
    Analytic(
        "tanh",
        mp.tanh,
        typical=[(-1.2, 1.2)],
        derivatives=(lambda x: mp.sech(x) ** 2, lambda x: -2 * mp.tanh(x) * mp.sech(x) ** 2),
        cases=[
            Call([5, 10]).gives(grad=[0.0001815832309438067, 8.244614455767397e-09]),
            Call([0, 20]).gives(second=[0, -3.398683404233271e-17]),
            Call(ENDS).gives([-1, 1], grad=0, second=0),
        ],
    ),
    Analytic(
        "asinh",
        mp.asinh,
        typical=[(0.3, 3)],
        cases=[
            Call([1e25]).gives(grad=[1e-25]),
            Call(ENDS).gives(ENDS, grad=0, second=0),
        ],
    ),
    Analytic(
        "acosh",
        mp.acosh,
        [(1, inf)],
        cases=[
            Call([1.0002]).gives(grad=[49.993350982666016], dtype="float32"),
            Call([1, 1e30, inf]).gives(grad=[inf, 1e-30, 0]),
            Call([1, inf]).gives([0, inf], second=[-inf, 0]),
            Call([0.5, -2, -1e30]).gives(nan),
        ],
    ),
    Analytic(
        "atanh",
        mp.atanh,
        UNIT,
        derivatives=_slope_and_curvature(1, -1),
        near=[0.7],
        cases=[Call([-1, 1]).gives(ENDS, grad=inf, second=ENDS), Call([2, -inf]).gives(nan)],
    ),
]
