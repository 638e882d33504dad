"""The incomplete gamma and beta functions. `conformance/test_incomplete.py` sweeps their range."""

import math

import numpy as np

from conformance.record import Call, Data, Exact, Number, Record, each, inf, nan
from conformance.tails import beta_tails, gamma_tails, in_form

INTEGERS = np.array([1, 2], np.int32)


def _shapes(*shape):
    return Data(*shape, low=0.3, high=4)


def _chances(*shape):
    return Data(*shape, low=0.05, high=0.95)


def _gamma_record(name, *cases, **form):
    return Record(
        name,
        Exact(each(lambda a, x: in_form(gamma_tails(a, x), **form))),
        [
            Call(_shapes(2, 3), _shapes(2, 3)),
            Call(_shapes(), _shapes()),
            Call(_shapes(0, 2), _shapes(0, 2)),
            Call(_shapes(2, 1), _shapes(2)),
            Call(Number(0.3, 4), _shapes(3)),
        ],
        cases=[
            Call([-1, 1, 0, inf, nan, 1], [1, -1, 0, inf, 1, nan]).gives(nan, grad=nan),
            Call(INTEGERS, INTEGERS).raises(TypeError, "floating"),
            *cases,
        ],
    )


# A shape and a point for which all the mass is above the point, and then all below.
ENDS = Call([2, inf, 2, 0], [0, 3, inf, 3])
AT_ZERO = Call([0.5, 1, 2, 2], [0, 0, 0, inf])

RECORDS = [
    _gamma_record(
        "gammainc",
        ENDS.gives([0, 0, 1, 1]),
        AT_ZERO.gives(grad=[inf, 1, 0, 0], wrt=1),
        AT_ZERO.gives(grad=0),
    ),
    _gamma_record(
        "gammaincc",
        ENDS.gives([1, 1, 0, 0]),
        Call([1], [60]).gives(math.exp(-60), grad=-math.exp(-60), wrt=1),
        upper=True,
    ),
    _gamma_record(
        "log_gammainc",
        ENDS.gives([-inf, -inf, 0, 0]),
        AT_ZERO.gives(grad=[inf, inf, inf, 0], wrt=1),
        AT_ZERO.gives(grad=0),
        Call([1], [60]).gives(-math.exp(-60)),
        log=True,
    ),
    _gamma_record(
        "log_gammaincc",
        ENDS.gives([0, 0, -inf, -inf]),
        AT_ZERO.gives(grad=[-inf, -1, 0, -1], wrt=1),
        AT_ZERO.gives(grad=0),
        Call([1, 1], [1e4, 1e30]).gives([-1e4, -1e30], grad=-1, second=0, wrt=1),
        upper=True,
        log=True,
    ),
    Record(
        "betainc",
        Exact(each(lambda a, b, x: in_form(beta_tails(a, b, x)))),
        [
            Call(_shapes(2, 3), _shapes(2, 3), _chances(2, 3)),
            Call(_shapes(), _shapes(), _chances()),
            Call(_shapes(0, 2), _shapes(0, 2), _chances(0, 2)),
            Call(_shapes(2, 1), Number(0.3, 4), _chances(2)),
        ],
        cases=[
            Call([2, 2, 0, 2], [3, 3, 3, 0], [0, 1, 0.5, 0.5]).gives([0, 1, 1, 0]),
            Call([0.5, 1, 2, 3], [3, 3, 3, 1], [0, 0, 0, 1]).gives(grad=[inf, 3, 0, 3], wrt=2),
            Call([0.5, 2], [3, 0.5], [0, 1]).gives(grad=0),
            Call([-1, 1, 1, 0], [1, 1, 1, 0], [0.5, 2, nan, 0.5]).gives(nan, grad=nan),
            # A whole shape ends the continued fraction, but not its derivatives.
            Call([2], [1], [0.5]).gives(0.25, grad=0.75 * math.log(2) - 0.25, wrt=1),
            Call(INTEGERS, INTEGERS, INTEGERS).raises(TypeError, "floating"),
        ],
    ),
]
