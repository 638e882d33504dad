"""Powers of two, cube roots, the cardinal sine and the angle of a complex number."""

from math import log, pi

import mpmath as mp
import numpy as np

from conformance.record import Call, Elementwise, inf, nan

BOTH, ENDS = "real complex", [-inf, inf]
NOT_INTEGERS = Call(np.array([1, 2], np.int32)).raises(TypeError, "floating")


def _exp2(x):
    return mp.exp(x * mp.ln2)


def _cbrt(x):
    return mp.sign(x) * mp.cbrt(abs(x))


def _sinc(x):
    return mp.sinpi(x) / (mp.pi * x)


def _sinc_slope(x):
    with mp.extraprec(-2 * min(mp.mag(x), 0)):  # what the difference cancels
        return (mp.cospi(x) - _sinc(x)) / x


RECORDS = [
    Elementwise(
        "exp2",
        _exp2,
        derivatives=[lambda x, n=n: mp.ln2**n * _exp2(x) for n in (1, 2)],
        near=[128, -126, -149, 1024, -1022, -1074],
        dtypes=BOTH,
        cases=[
            Call([*ENDS, nan]).gives([0, inf, nan], grad=[0, inf, nan], second=[0, inf, nan]),
            Call([128]).gives([inf], grad=[log(2) * 2.0**128], dtype="float32"),
            Call([100 + 0j, inf + 0j, -inf + 1j]).gives([2.0**100, inf, 0]),
            NOT_INTEGERS,
        ],
    ),
    Elementwise(
        "cbrt",
        _cbrt,
        typical=[(0.3, 3)],
        derivatives=[lambda x: _cbrt(x) / (3 * x), lambda x: -2 * _cbrt(x) / (3 * x) ** 2],
        near=[1],
        cases=[
            Call([-8]).gives([-2], grad=[1 / 12], second=[1 / 144]),
            Call([0, -0.0]).gives(0, grad=inf, second=ENDS),
            Call([*ENDS, nan]).gives([*ENDS, nan], grad=[0, 0, nan], second=[0, 0, nan]),
            Call([1j]).raises(TypeError, "real floating"),
        ],
    ),
    Elementwise(
        "sinc",
        _sinc,
        typical=[(-1.5, 1.5)],
        derivatives=[_sinc_slope, lambda x: -(mp.pi**2) * _sinc(x) - 2 * _sinc_slope(x) / x],
        near=[0.5, 2 / pi, 3 / pi, 1, 2, 1000],
        dtypes=BOTH,
        cases=[
            Call([0]).gives(1, grad=0, second=-(pi**2) / 3),
            Call([0j]).gives(1, grad=0),
            Call([1, -2, 2.0**60]).gives(0, grad=[-1, -0.5, 2.0**-60]),
            Call([*ENDS, nan]).gives([0, 0, nan], grad=[0, 0, nan], second=[0, 0, nan]),
            NOT_INTEGERS,
        ],
    ),
    Elementwise(
        "angle",
        mp.arg,
        dtypes="complex real",
        cases=[
            Call([2, -2, 0, -0.0, -inf]).gives([0, pi, 0, pi, pi], grad=0, second=0),
            Call([0j, 2j, 1e30 + 0j]).gives([0, pi / 2, 0], grad=[0, -0.5, 1e-30j]),
            Call([complex(-1, 0), complex(-1, -0.0), complex(inf, inf)]).gives([pi, -pi, pi / 4]),
            NOT_INTEGERS,
        ],
    ),
]
