"""The gamma function, its multivariate form, and the relative exponential."""

import math

import mpmath as mp
import numpy as np

import portops as po
from conformance.record import Call, Elementwise, inf, nan

NOT_INTEGERS = Call(np.array([1, 2], np.int32)).raises(TypeError, "floating")
BITS = 260


def _polygamma(n, x):
    if x > 0:
        return mp.psi(n, x)
    reflected = mp.pi / mp.sinpi(x)  # mpmath's recurrence is slow far to the left
    return reflected**2 - mp.psi(1, 1 - x) if n else mp.psi(0, 1 - x) - reflected * mp.cospi(x)


def _gamma(order):
    @mp.workprec(BITS)
    def derivative(x):
        value = mp.gamma(x)
        slope = _polygamma(0, x) if order else 1
        return value * (slope**2 + _polygamma(1, x) if order == 2 else slope)

    return derivative


def _exprel(order):
    return mp.workprec(BITS)(lambda x: mp.hyp1f1(order + 1, order + 2, x) / (order + 1))


def _multigammaln(d, *cases):
    def total(function):
        return mp.workprec(BITS)(lambda a: mp.fsum(function(a - j / 2) for j in range(d)))

    return Elementwise(
        "multigammaln",
        lambda a: total(mp.loggamma)(a) + d * (d - 1) / 4 * mp.log(mp.pi),
        [((d - 1) / 2, inf)],
        derivatives=(total(mp.digamma), total(lambda a: mp.psi(1, a))),
        call=lambda a, d=d: po.multigammaln(a, d),
        variant=f"d={d}",
        cases=cases,
    )


RECORDS = [
    Elementwise(
        "gamma",
        _gamma(0),
        derivatives=(_gamma(1), _gamma(2)),
        typical=[(0.5, 4)],
        near=[-174.123, -170.5, -38.15, -30.5, -3, -0.5, 0.5, 1.4616, 3, 35, 171.6],
        cases=[
            Call([1, 2, 5, 0.5]).gives([1, 1, 24, math.sqrt(math.pi)]),
            Call([0.0, -0.0, inf, 200]).gives([inf, -inf, inf, inf], grad=[-inf, -inf, inf, inf]),
            Call([-1, -2, -inf, nan]).gives(nan, grad=nan),
            NOT_INTEGERS,
        ],
    ),
    _multigammaln(
        3,
        Call([1, 0.25, -inf, nan]).gives(nan, grad=nan),
        Call([inf]).gives(inf),
        Call([2.0], 0).raises(ValueError, "at least 1"),
        Call([2.0], 1.5).raises(TypeError, "int"),
        NOT_INTEGERS,
    ),
    Elementwise(
        "exprel",
        _exprel(0),
        derivatives=(_exprel(1), _exprel(2)),
        near=[-4, -3, 3, 4, 64, 92, 715],
        cases=[
            Call([0.0, -0.0]).gives(1, grad=0.5, second=1 / 3),
            Call([-inf, inf, nan]).gives([0, inf, nan], grad=[0, inf, nan], second=[0, inf, nan]),
            NOT_INTEGERS,
        ],
    ),
]
