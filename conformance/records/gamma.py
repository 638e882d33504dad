"""The gamma function's family, and the modified Bessel functions."""

import math

import mpmath as mp
import numpy as np

import portops as po
from conformance.record import Call, Data, Elementwise, Exact, Record, each, inf, nan

POSITIVE = (0, inf)
#: Enough for formulas that do not cancel. The sweep would ask for thousands at a huge argument.
BITS = 260
POLES = [-3, -1, 0]
NOT_INTEGERS = Call(np.array([1, 2], np.int32)).raises(TypeError, "floating")


def _lgamma(x):
    return mp.re(mp.loggamma(x))


def _betaln(a, b):
    low, high = sorted([a, b])
    if high > 2**128 * max(low, 1):  # the plain sum would cancel more bits than the sweep expects
        return _lgamma(low) - low * mp.log(high) - low * (low - 1) / (2 * high)
    with mp.extraprec(160):
        return _lgamma(a) + _lgamma(b) - _lgamma(a + b)


@mp.workprec(BITS)
def _zeta(s, q):
    """Sum the series directly, then by Euler and Maclaurin: mpmath's loses small results."""
    count = BITS // 8
    end = q + count + max(0, math.ceil(-q))
    terms = [(q + k) ** -s for k in range(int(mp.nint(end - q)))]
    corrections, term = [end / (s - 1), 0.5], s / (2 * end)
    for j in range(1, count):
        corrections.append(mp.bernoulli(2 * j) * term)
        term *= (s + 2 * j - 1) * (s + 2 * j) / ((2 * j + 1) * (2 * j + 2) * end**2)
    return mp.fsum(terms) + end**-s * mp.fsum(corrections)


@mp.workprec(BITS)
def _polygamma(n, x):
    if x > 0:
        return mp.digamma(x) if n == 0 else (-1) ** (n + 1) * mp.factorial(n) * _zeta(n + 1, x)
    if mp.isint(x):
        raise ValueError("a pole")
    # mpmath's recurrence is slow far to the left. The sum over all poles has period 1.
    offset = x - mp.nint(x)
    left, right = (offset, 1 - offset) if offset > 0 else (1 + offset, -offset)
    periodic = _polygamma(n, left) - (-1) ** n * _polygamma(n, right)
    return periodic + (-1) ** n * _polygamma(n, 1 - x)


def _from_order(n):
    """Return `polygamma` as a function of `x`, for this order and the next two."""
    return [lambda x, k=k: _polygamma(k, x) for k in range(n, n + 3)]


def _polygamma_record(n, *cases):
    formula, *derivatives = _from_order(n)
    pole = inf if n % 2 else -inf
    return Elementwise(
        "polygamma",
        formula,
        derivatives=derivatives,
        typical=[(1, 5)],
        near=[-7, -2.5, -1],
        call=lambda x: po.polygamma(n, x),
        variant=f"n={n}",
        cases=[
            Call(POLES).gives(pole, grad=-pole, second=pole),
            Call([inf, nan]).gives([0, nan], grad=[0, nan], second=[0, nan]),
            *cases,
        ],
    )


def _zeta_record(s, domain):
    s = mp.mpf(s)
    return Elementwise(
        "zeta",
        lambda q: _zeta(s, q),
        [domain],
        derivatives=(lambda q: -s * _zeta(s + 1, q), lambda q: s * (s + 1) * _zeta(s + 2, q)),
        typical=[(1, 4)],
        call=lambda q: po.zeta(float(s), q),
        variant=f"s={s}",
    )


@mp.workprec(BITS)
def _scaled_bessel(kind, x, order=0):
    """Return a derivative of `i0e` or `i1e`, through Kummer's function."""

    def of_i0e(n):
        return (-2) ** n * mp.rf(0.5, n) / mp.factorial(n) * mp.hyp1f1(n + 0.5, n + 1, -2 * abs(x))

    if order == 0:
        return mp.besseli(kind, x) * mp.exp(-abs(x))
    return (of_i0e(order) + (of_i0e(order + 1) if kind else 0)) * mp.sign(x) ** (kind + order)


def _bessel_record(kind, near, at_zero):
    return Elementwise(
        f"i{kind}e",
        lambda x: _scaled_bessel(kind, x),
        derivatives=[lambda x, n=n: _scaled_bessel(kind, x, n) for n in (1, 2)],
        near=[*near, 16, 32],
        cases=[
            Call([0]).gives(**at_zero),
            Call([-inf, inf, nan]).gives([0, 0, nan], grad=[0, 0, nan], second=[0, 0, nan]),
            NOT_INTEGERS,
        ],
    )


@mp.workprec(BITS)
def _i0_derivative(order, x):
    return (
        sum(math.comb(order, k) * mp.besseli(abs(order - 2 * k), x) for k in range(order + 1))
        / 2**order
    )


def _plain_bessel_record(kind, at_zero):
    odd, even = [-inf, inf, nan], [inf, inf, nan]
    value, slope = (odd, even) if kind else (even, odd)
    return Elementwise(
        f"i{kind}",
        lambda x: mp.besseli(kind, x),
        derivatives=[lambda x, n=n: _i0_derivative(kind + n, x) for n in (1, 2)],
        near=[4, 16, 32, 91, 713],
        cases=[
            Call([0]).gives(**at_zero),
            Call(odd).gives(value, grad=slope, second=value),
            Call([91.5]).gives(float(mp.besseli(kind, 91.5))),
            Call([713.5]).gives(float(mp.besseli(kind, 713.5)), dtype="float64"),
            NOT_INTEGERS,
        ],
    )


RECORDS = [
    Elementwise(
        "lgamma",
        _lgamma,
        derivatives=_from_order(0)[:2],
        typical=[(0.3, 5)],
        near=[-6, -2.457, -0.5, 0.5, 1, 2, 3],
        cases=[
            Call([1.000100016593933, 2.0000998973846436]).gives(
                [-5.772291842731647e-05, 4.223826908855699e-05], dtype="float32"
            ),
            Call([1, 2]).gives(0, grad=[-0.5772156649015329, 0.42278433509846713]),
            Call([*POLES, -inf, inf, -1e30]).gives(inf),
            Call([inf, nan]).gives([inf, nan], grad=[inf, nan], second=[0, nan]),
            NOT_INTEGERS,
        ],
    ),
    Elementwise(
        "digamma",
        _from_order(0)[0],
        derivatives=_from_order(0)[1:],
        typical=[(0.5, 5)],
        near=[-16.5, -3, -0.504, 1, 1.4616321449683623],
        cases=[
            Call([-16.5]).gives(grad=9.810797812993576),
            Call([0.0, -0.0, inf]).gives([-inf, inf, inf], grad=[inf, inf, 0]),
            Call([-inf, -2, nan]).gives(nan),
            NOT_INTEGERS,
        ],
    ),
    _polygamma_record(1, Call([0.5]).gives(math.pi**2 / 2)),
    _polygamma_record(6, Call([-1.5]).gives(-1.318006107550035)),
    Record(
        "polygamma",
        Exact(each(lambda n, x: _polygamma(int(n), x))),
        [Call(np.array([0, 1, 3], np.int32), Data(2, 1, low=1, high=4)), Call(0, Data(3, low=1))],
        cases=[
            Call(np.array([-1], np.int32), [1.0]).gives(nan),
            Call(100, [-0.5, -3.25, 1]).gives([-inf, inf, -inf], dtype="float32"),
            Call(np.int64(40), [30]).gives(-3.0429736e-13, dtype="float32"),
            Call(np.int64(-1), [1.0]).raises(ValueError, "from 0 to 170, got -1"),
            Call(-1, [1.0]).raises(ValueError, "from 0 to 170, got -1"),
            Call(1.5, [1.0]).raises(TypeError, "n must be an integer, got 1.5"),
            Call([1.0], [1.0]).raises(TypeError, "n must have an integer dtype"),
        ],
    ),
    Record(
        "zeta",
        Exact(each(_zeta)),
        [Call(Data(3, low=1.5, high=5), Data(2, 1, low=1, high=4))],
        wrt=[1],
        cases=[
            Call([2, 3, 2.5], [0, -2, -1]).gives(inf),
            Call([1, 0.5, 2.5, nan, 2], [1, 1, -0.5, 1, nan]).gives([inf, nan, nan, nan, nan]),
            Call([2], [inf]).gives(0, grad=0, second=0, wrt=1),
            Call([1e30, 1e30, inf, inf], [1, 2, 1, 2]).gives([1, 0, 1, 0]),
        ],
    ),
    _zeta_record(1.125, POSITIVE),
    _zeta_record(3, (-40, inf)),
    _zeta_record(20.5, POSITIVE),
    Elementwise(
        "betaln",
        _betaln,
        [POSITIVE, POSITIVE],
        near=[1, 3],
        cases=[
            Call([1], [1]).gives(0, grad=-1, second=1),
            Call([2.0**100], [1]).gives(-100 * math.log(2), grad=-(2.0**-100)),
            Call([2.0**124], [15 * 2.0**124]).gives(second=15 * 2.0**-128),
            Call([0.125], [2.0**127]).gives(-8.9842931338353354),  # their ratio is subnormal
            Call([0.125], [2.0**1023]).gives(-86.61677735654921, dtype="float64"),
            Call([-0.5], [1]).gives(math.log(2), grad=2, second=4),
            Call([-2.5], [0.5 - 2**-25]).gives(  # the sum rounds to a pole
                -16.119411, grad=-33554431.8, second=-1.1258999e15, dtype="float32"
            ),
            Call([5], [-1e-10]).gives(grad=2.2132296e-11, second=-4.8789733e-12, dtype="float32"),
            Call([0, 2, inf, nan], [2, inf, inf, 1]).gives([inf, -inf, -inf, nan]),
        ],
    ),
    _bessel_record(0, [], {"value": 1, "grad": 0, "second": 1.5}),
    _bessel_record(1, [1.545, 2.6], {"value": 0, "grad": 0.5, "second": 0}),
    _plain_bessel_record(0, {"value": 1, "grad": 0, "second": 0.5}),
    _plain_bessel_record(1, {"value": 0, "grad": 0.5, "second": 0}),
]
