"""The elementwise ops of the log domain."""

import mpmath as mp
import numpy as np

import portops as po
from conformance.record import Call, Elementwise, inf, nan

LINE, POSITIVE = (-inf, inf), (0, inf)
ENDS = [-inf, inf]
INTEGERS = np.array([1, 2], np.int32)


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def bell(x):
    return sigmoid(x) * sigmoid(-x)


def softplus(x):
    return max(x, 0) + mp.log1p(mp.exp(-abs(x)))


def _with_beta(beta):
    return Elementwise(
        "softplus",
        lambda x: softplus(beta * x) / beta,
        derivatives=(lambda x: sigmoid(beta * x), lambda x: beta * bell(beta * x)),
        call=lambda x: po.softplus(x, beta=beta),
        variant=f"beta={beta}",
        cases=[Call([*ENDS, 3e38]).gives([0, inf, 3e38], grad=[0, 1, 1], second=0)],
    )


RECORDS = [
    Elementwise(
        "sigmoid",
        sigmoid,
        derivatives=(bell, lambda x: -mp.tanh(x / 2) * bell(x)),
        cases=[
            Call([20, -20]).gives(grad=2.061153613941849e-09),
            Call([1e-5]).gives(second=[-1.249999968422344e-06], dtype="float32"),
            Call(ENDS).gives([0, 1], grad=0, second=0),
            Call([0, nan]).gives([0.5, nan], grad=[0.25, nan], second=[0, nan]),
            Call(INTEGERS).raises(TypeError, "floating"),
        ],
    ),
    Elementwise(
        "log_sigmoid",
        lambda x: -softplus(-x),
        derivatives=(lambda x: sigmoid(-x), lambda x: -bell(x)),
        cases=[
            Call([0, 40]).gives(second=[-0.25, -4.248354255291589e-18]),
            Call(ENDS).gives([-inf, 0], grad=[1, 0], second=0),
        ],
    ),
    Elementwise(
        "softplus",
        softplus,
        derivatives=(sigmoid, bell),
        cases=[
            Call([0]).gives(grad=0.5, second=0.25),
            Call([25]).gives(second=[1.388794386457827e-11]),
            Call([*ENDS, nan]).gives([0, inf, nan], grad=[0, 1, nan], second=[0, 0, nan]),
            Call([1], beta=0).raises(ValueError, "beta must be positive"),
            Call([1], beta=[1]).raises(TypeError, "beta must be a real number"),
        ],
    ),
    _with_beta(0.3),
    _with_beta(50),
    Elementwise(
        "logit",
        lambda x: mp.log(x / (1 - x)),
        [(0, 1)],
        near=[0.5],
        cases=[
            Call([0, 0.5, 1]).gives([-inf, 0, inf], grad=[inf, 4, inf], second=[-inf, 0, inf]),
            Call([-inf, -1, 2, inf, nan]).gives(nan),
        ],
    ),
    Elementwise(
        "log1mexp",
        lambda x: mp.log(-mp.expm1(x)) if x > -1 else mp.log1p(-mp.exp(x)),
        [(-inf, 0)],
        near=[-0.6931471805599453],
        cases=[
            Call([-1e-10, -40, -800]).gives(second=[-1e20, -4.248354255291589e-18, 0]),
            Call([-inf, -0.0, 0]).gives(
                [0, -inf, -inf], grad=[0, -inf, -inf], second=[0, -inf, -inf]
            ),
            Call([1]).gives(nan),
        ],
    ),
    Elementwise(
        "xlogy",
        lambda x, y: x * mp.log(y),
        [LINE, POSITIVE],
        near=[1],
        cases=[
            Call([0], [0]).gives(0, grad=0, second=0, wrt=1),
            Call([0], [0]).gives(grad=-inf),
            Call([0, 0, 0, nan], [inf, -1, nan, 1]).gives([0, 0, nan, nan]),
        ],
    ),
    Elementwise(
        "xlog1py",
        lambda x, y: x * mp.log1p(y),
        [LINE, (-1, inf)],
        cases=[
            Call([0, 2], [-1, 1e-30]).gives([0, 2e-30], grad=[0, 2], wrt=1),
            Call([0, 0], [-1, nan]).gives([0, nan], grad=[-inf, nan]),
        ],
    ),
    Elementwise(
        "entr",
        lambda x: -x * mp.log(x),
        [POSITIVE],
        near=[0.36787944117144233, 1],
        cases=[
            Call([0, 1, inf]).gives([0, 0, -inf], grad=[inf, -1, -inf], second=[-inf, -1, 0]),
            Call([-1, nan]).gives([-inf, nan], grad=nan),
        ],
    ),
    Elementwise(
        "rel_entr",
        lambda x, y: x * mp.log(x / y),
        [POSITIVE, POSITIVE],
        cases=[
            Call([0, 0, 1], [1, 0, 0]).gives([0, 0, inf], grad=[-inf, inf, inf]),
            Call([0, 0, 1], [1, 0, 0]).gives(grad=[0, 0, -inf], wrt=1),
            Call([-1, 1, 0, 0, nan], [1, -1, -1, nan, -1]).gives([inf, inf, inf, nan, nan]),
            # The ratio overflows; and then its rounding is all of its logarithm's digits.
            Call([2.0**100], [2.0**-100]).gives(2.0**100 * 138.62943611198907),
            Call([3 + 2.0**-22], [3]).gives(2.384185885754654e-07),
        ],
    ),
]
