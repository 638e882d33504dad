"""The error function, the normal distribution, their inverses, and `gelu`."""

import mpmath as mp
import numpy as np

import portops as po
from conformance.record import Call, Elementwise, inf, nan

ENDS = [-inf, inf]
NOT_INTEGERS = Call(np.array([1, 2], np.int32)).raises(TypeError, "floating")
FAR = 10**4


def _bell(x):
    return 2 / mp.sqrt(mp.pi) * mp.exp(-x * x)


def _erfc(x):
    # mpmath's own fails for a huge argument.
    return mp.exp(-x * x) * _erfcx(x) if x > FAR else mp.erfc(max(x, -FAR))


def _erfcx(x, order=0):
    """Return a derivative of ``exp(x**2) * erfc(x)``."""
    if x > FAR:  # the asymptotic series, of which each term gains 24 bits or more
        terms = [
            (-1) ** (k + order) * mp.rf(0.5, k) * mp.rf(2 * k + 1, order) / x ** (2 * k + 1 + order)
            for k in range(12)
        ]
        return mp.fsum(terms) / mp.sqrt(mp.pi)
    with mp.extraprec(64):
        tower = [mp.exp(x * x) * _erfc(x)]
        tower.append(2 * x * tower[0] - 2 / mp.sqrt(mp.pi))
        tower.append(2 * x * tower[1] + 2 * tower[0])
    return tower[order]


def _ndtr(x):
    return _erfc(-x / mp.sqrt(2)) / 2


def _log_ndtr(x):
    return mp.log(_ndtr(x)) if x < 0 else mp.log1p(-_ndtr(-x))


def _log_ndtr_slope(x):
    return mp.sqrt(2 / mp.pi) / _erfcx(-x / mp.sqrt(2))


def _log_ndtr_curvature(x):
    z = -x / mp.sqrt(2)
    return _erfcx(z, 1) / _erfcx(z) ** 2 / mp.sqrt(mp.pi)


def _erfcinv(q):
    if q > 1:
        return -_erfcinv(2 - q)
    if q > 0.01:
        return mp.erfinv(1 - q)
    return mp.findroot(lambda x: mp.log(mp.erfc(x) / q), mp.sqrt(-mp.log(q)), verify=False)


def _inverse(name, inverse, slope, domain, near, cases):
    """The record of the inverse of a function whose derivative is a bell curve, `slope`."""
    rate = 1 if name == "ndtri" else 2
    return Elementwise(
        name,
        inverse,
        [domain],
        derivatives=(
            lambda y: 1 / slope(inverse(y)),
            lambda y: rate * (x := inverse(y)) / slope(x) ** 2,
        ),
        near=near,
        cases=[*cases, Call([-inf, -1.5, 2.5, inf, nan]).gives(nan, grad=nan), NOT_INTEGERS],
    )


def _tanh_gate(x, order=0):
    """Return a derivative of the sigmoid of a cubic that stands for `ndtr`."""
    x, scale, cubic = max(min(x, FAR), -FAR), mp.sqrt(8 / mp.pi), mp.mpf("0.044715")
    logit, rate = scale * (x + cubic * x**3), scale * (1 + 3 * cubic * x * x)
    gate, rest = 1 / (1 + mp.exp(-logit)), 1 / (1 + mp.exp(logit))
    bend = (rest - gate) * rate**2 + 6 * scale * cubic * x
    return (gate, gate * rest * rate, gate * rest * bend)[order]


GELU_LIMITS = [
    Call([*ENDS, nan]).gives([0, inf, nan], grad=[0, 1, nan], second=[0, 0, nan]),
    Call([-1e20, 1e20]).gives([0, 1e20], grad=[0, 1], second=0),
    Call([0]).gives(0, grad=0.5, second=0.7978845608028654),
]

RECORDS = [
    Elementwise(
        "erf",
        mp.erf,
        derivatives=(_bell, lambda x: -2 * x * _bell(x)),
        near=[-1, 1],
        cases=[
            Call([*ENDS, nan]).gives([-1, 1, nan], grad=[0, 0, nan], second=[0, 0, nan]),
            Call([0]).gives(0, grad=1.1283791670955126, second=0),
            NOT_INTEGERS,
        ],
    ),
    Elementwise(
        "erfc",
        _erfc,
        derivatives=(lambda x: -_bell(x), lambda x: 2 * x * _bell(x)),
        cases=[Call([*ENDS, -1e30, 1e30]).gives([2, 0, 2, 0], grad=0, second=0), NOT_INTEGERS],
    ),
    Elementwise(
        "erfcx",
        _erfcx,
        derivatives=(lambda x: _erfcx(x, 1), lambda x: _erfcx(x, 2)),
        typical=[(-1.5, 4)],
        cases=[
            Call([26.6]).gives(0.021195178159166477, dtype="float64"),
            Call(ENDS).gives([inf, 0], grad=[-inf, 0], second=[inf, 0]),
            Call([0]).gives(1, grad=-1.1283791670955126, second=2),
        ],
    ),
    Elementwise(
        "ndtr",
        _ndtr,
        derivatives=(mp.npdf, lambda x: -x * mp.npdf(x)),
        cases=[Call([*ENDS, -1e30]).gives([0, 1, 0], grad=0, second=0), NOT_INTEGERS],
    ),
    Elementwise(
        "log_ndtr",
        _log_ndtr,
        derivatives=(_log_ndtr_slope, _log_ndtr_curvature),
        near=[10],
        cases=[
            Call([-20]).gives(grad=20.049753189086914, dtype="float32"),
            Call([-1000]).gives(second=-0.999999000006, dtype="float64"),
            Call([10]).gives(-7.619853024160525e-24),
            Call(ENDS).gives([-inf, 0], grad=[inf, 0], second=[-1, 0]),
            Call([-3e38, nan]).gives(grad=[3e38, nan], second=[-1, nan]),
        ],
    ),
    _inverse(
        "erfinv",
        mp.erfinv,
        _bell,
        (-1, 1),
        [-0.75, 0.75],
        [Call([-1, 1]).gives(ENDS, grad=inf, second=ENDS), Call([0]).gives(0, second=0)],
    ),
    _inverse(
        "erfcinv",
        _erfcinv,
        lambda x: -_bell(x),
        (0, 2),
        [0.25, 1, 1.75],
        [Call([2, 0]).gives(ENDS, grad=-inf, second=ENDS), Call([1]).gives(0, second=0)],
    ),
    _inverse(
        "ndtri",
        lambda p: -mp.sqrt(2) * _erfcinv(2 * p),
        mp.npdf,
        (0, 1),
        [0.125, 0.5, 0.875],
        [Call([0, 1]).gives(ENDS, grad=inf, second=ENDS), Call([0.5]).gives(0, second=0)],
    ),
    Elementwise(
        "gelu",
        lambda x: x * _ndtr(x),
        derivatives=(lambda x: _ndtr(x) + x * mp.npdf(x), lambda x: (2 - x * x) * mp.npdf(x)),
        near=[-0.7517915, -1.4142136, 1.4142136],
        cases=[
            *GELU_LIMITS,
            Call([-10]).gives(grad=-7.618400096464814e-22),
            Call([1], approximate="tanh").raises(TypeError, "True or False, got 'tanh'"),
            NOT_INTEGERS,
        ],
    ),
    Elementwise(
        "gelu",
        lambda x: x * _tanh_gate(x),
        derivatives=[
            lambda x, n=n: n * _tanh_gate(x, n - 1) + x * _tanh_gate(x, n) for n in (1, 2)
        ],
        call=lambda x: po.gelu(x, approximate=True),
        variant="approximate",
        near=[-0.7525, -1.4185, 1.4185, -10, -21],
        cases=GELU_LIMITS,
    ),
]
