"""The elementwise losses. `cross_entropy` is with `softmax`."""

import math

import mpmath as mp
import numpy as np

import portops as po
from conformance.record import Call, Elementwise, inf, nan

REALS = (-inf, inf)
INTEGERS = np.array([0, 1], np.int32)
TINY = 4.248354255291589e-18  # exp(-40)
HALF_LOG_2_PI = 0.5 * math.log(2 * math.pi)


def _binary_cross_entropy(logit, target):
    return target * mp.log1p(mp.exp(-logit)) + (1 - target) * mp.log1p(mp.exp(logit))


def _gaussian_nll(x, mean, ln_var):
    return (mp.log(2 * mp.pi) + ln_var + (x - mean) ** 2 * mp.exp(-ln_var)) / 2


def _huber(x, target):
    size = abs(x - target)
    return size**2 / 2 if size <= 1.5 else 1.5 * (size - 0.75)


RECORDS = [
    Elementwise(
        "binary_cross_entropy",
        _binary_cross_entropy,
        [REALS, (0, 1)],
        near=(0, -0.5, 0.5),
        cases=[
            Call([40, -40], [1, 0]).gives(TINY, grad=[-TINY, TINY], second=TINY),
            Call([0, 2**-30], 0.5).gives(grad=[0, 2**-32], second=0.25),
            Call([-inf, inf], INTEGERS).gives(0, grad=0, second=0),
            Call([inf, -inf], [False, True]).gives(inf, grad=[1, -1]),
            Call([nan], [1]).gives(nan, grad=nan),
            Call([0.0], [1j]).raises(TypeError, "targets must be real"),
            Call(INTEGERS, [0, 1]).raises(TypeError, "floating"),
        ],
    ),
    Elementwise(
        "poisson_nll",
        lambda log_rate, counts: mp.exp(log_rate) - counts * log_rate,
        [REALS, (0, inf)],
        near=(0, -0.5, 0.5),
        cases=[
            Call([-inf, -inf], INTEGERS).gives([0, inf], grad=[0, -1], second=0),
            Call([inf, inf], INTEGERS).gives(inf, grad=inf),
            Call([2**-60], 1.0).gives(1, grad=2**-60, second=1),
            Call([97], [1e38]).gives(inf, dtype="float32"),
            Call(1.0, INTEGERS).raises(TypeError, "counts"),
        ],
    ),
    Elementwise(
        "gaussian_nll",
        _gaussian_nll,
        [REALS, REALS, REALS],
        cases=[
            Call([1], [1], [0]).gives(HALF_LOG_2_PI, grad=0, second=1),
            Call([0, 1], 0.0, -inf).gives([-inf, inf], grad=[0, inf]),
            Call([1], [0], [inf]).gives(inf, grad=0.5, second=0, wrt=2),
            Call([0], [0], [-1000]).gives(HALF_LOG_2_PI - 500, grad=0.5, second=0, wrt=2),
            Call([2.0**100], 0.0, 128.0).gives(20731.824, grad=3.2606628e-26, dtype="float32"),
            Call([2.0**127], [-(2.0**127)], 160.0).gives(
                18859651, grad=1.1084659e-31, dtype="float32"
            ),
            Call(INTEGERS, 0.0, 0.0).raises(TypeError, "floating"),
        ],
    ),
    Elementwise(
        "gaussian_kl_divergence",
        lambda mean, ln_var: (mean**2 + mp.expm1(ln_var) - ln_var) / 2,
        [REALS, REALS],
        near=(0, -1, 1),
        cases=[
            Call(0.0, [0, 2**-56]).gives([0, 2**-114], grad=[0, 2**-57], second=0.5, wrt=1),
            Call(0.0, [-inf, inf]).gives(inf, grad=[-0.5, inf], second=[0, inf], wrt=1),
            Call(0.0, [89]).gives(
                2.2448064e38, grad=2.2448064e38, second=2.2448064e38, wrt=1, dtype="float32"
            ),
            Call(INTEGERS, 0.0).raises(TypeError, "floating"),
        ],
    ),
    Elementwise(
        "huber_loss",
        _huber,
        [REALS, REALS],
        call=lambda x, target, delta=1.5: po.huber_loss(x, target, delta),
        cases=[
            Call([0, 1, -3], 0.0, 1).gives([0, 0.5, 2.5], grad=[0, 1, -1], second=[1, 1, 0]),
            Call([-inf, 2.0**100], 0.0, 2).gives([inf, 2.0**101], grad=[-2, 2], second=0),
            Call([2.0**127], [-(2.0**127)], 0.25).gives(2.0**126, grad=0.25, dtype="float32"),
            Call([nan], 0.0).gives(nan, grad=nan),
            Call([0.0], 0.0, 0).raises(ValueError, "delta must be positive"),
            Call([0.0], 0.0, [1.0]).raises(TypeError, "delta"),
        ],
    ),
    Elementwise(
        "hinge_loss",
        lambda score, target: max(1 - score * target, 0),
        [REALS, (-1, 1)],
        cases=[
            Call([1, 0.5, inf], 1).gives([0, 0.5, 0], grad=[0, -1, 0], second=0),
            Call([0, 0], 2 * INTEGERS - 1, margin=2).gives(2, grad=[1, -1]),
            Call([1 - 2**-20], [1 + 2**-20]).gives(2**-40, dtype="float32"),
            Call([0, 0], [True, False]).raises(TypeError, "-1 or 1"),
            Call([0.0], 1, margin="wide").raises(TypeError, "margin must be a number"),
        ],
    ),
]
