"""Bessel functions: `j0` and `j1`, and the modified ones of real order.

`conformance.accuracy.bessel` sweeps `ive` and `kve`, whose bounds are relative errors, not ULP.
"""

import mpmath as mp
import numpy as np

from conformance.record import Call, Data, Elementwise, Exact, Record, each, inf, nan

INTEGERS = np.array([1, 2], np.int32)
ENDS = Call([-inf, inf, nan]).gives([0, 0, nan], grad=[0, 0, nan], second=[0, 0, nan])


def exact_ive(v, x):
    return mp.besseli(v, x) * mp.exp(-x)


def exact_kve(v, x):
    return mp.besselk(v, x) * mp.exp(x)


def _first_kind(order, near, at_zero):
    return Elementwise(
        f"j{order}",
        lambda x: mp.besselj(order, x),
        typical=[(-8, 8)],
        derivatives=[lambda x, n=n: mp.besselj(order, x, derivative=n) for n in (1, 2)],
        near=[*near, 4],
        cases=[Call([0]).gives(**at_zero), ENDS, Call(INTEGERS).raises(TypeError, "floating")],
    )


def _of_any_order(name, formula, cases):
    samples = [
        Call(Data(2, 1, low=0.1, high=4), Data(2, low=0.5, high=4)),
        Call(1.25, Data(low=3, high=30)),
        Call(Data(0, 2), 2.0),
    ]
    errors = [
        Call(INTEGERS, INTEGERS).raises(TypeError, "floating"),
        Call([1.0], [1j]).raises(TypeError, "real floating"),
        Call(Data(2), Data(3)).raises(ValueError, "broadcast"),
    ]
    return Record(name, Exact(each(formula)), samples, cases=[*cases, *errors])


RECORDS = [
    _first_kind(0, [2.4048, 5.5201, 8.6537], {"value": 1, "grad": 0, "second": -0.5}),
    _first_kind(1, [3.8317, 7.0156, 10.1735], {"value": 0, "grad": 0.5, "second": 0}),
    _of_any_order(
        "ive",
        exact_ive,
        [
            Call([0, 0.5, 1, 2, 3, 1, 0.5, nan], [0, 0, 0, 0, 0, inf, -1, 1]).gives(
                [1, 0, 0, 0, 0, 0, nan, nan],
                grad=[-1, inf, 0.5, 0, 0, 0, nan, nan],
                second=[1.5, -inf, -1, 0.25, 0, 0, nan, nan],
                wrt=1,
            ),
            Call([0, 1, 1, -2, -1.5, 1, 1e30, 1], [0, 0, inf, 1, 1, nan, 1, -1]).gives(
                grad=[-inf, 0, 0, nan, nan, nan, 0, nan]
            ),
        ],
    ),
    _of_any_order(
        "kve",
        exact_kve,
        [
            Call([0, 1, 1, 1, nan, 1, 1e30, 1000], [0, 0, inf, -1, 1, nan, 1e-30, 1]).gives(
                [inf, inf, 0, nan, nan, nan, inf, inf],
                grad=[-inf, -inf, 0, nan, nan, nan, -inf, -inf],
                wrt=1,
            ),
            Call([0, 0, 1, -1, 1, 1, nan, inf], [1, 0, 0, 0, inf, -1, 1, 1]).gives(
                grad=[0, 0, inf, -inf, 0, nan, nan, inf]
            ),
        ],
    ),
]
