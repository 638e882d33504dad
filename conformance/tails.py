"""The tails of the gamma and beta distributions in mpmath, whose own give up on large shapes.

They are sums of positive terms, or 1 less such a sum with enough bits to spare. Neither is how
portops finds them.
"""

import mpmath as mp

_PATIENT = {"maxterms": 10**6, "maxprec": 10**5}
#: A tail down to ``2 ** -_DEEP`` may be found as 1 less the other.
_DEEP = 3000


def gamma_tails(a, x):
    """Return the lower and the upper tail."""

    def front():
        return mp.exp(a * mp.log(x) - x - mp.loggamma(a))

    depth = max(-mp.mag(front()), 0) if x > a else 0
    with mp.extraprec(64 + (depth if depth < _DEEP else 0)):
        if depth < _DEEP:
            lower = front() / a * mp.hyper([1], [a + 1], x, force_series=True, **_PATIENT)
            return lower, 1 - lower
        total, term, k = 0, 1 / x, 1
        while abs(term) > mp.eps * total:  # asymptotic, and long settled before it would diverge
            total, term, k = total + term, term * (a - k) / x, k + 1
        return 1 - front() * total, front() * total


def beta_tails(a, b, x):
    """Return the lower and the upper tail."""
    y = mp.fsub(1, x, exact=True)

    def front():
        return x**a * y**b / mp.beta(a, b)

    depth, is_below = max(-mp.mag(front()), 0), x * b < y * a
    from_below = x < 0.5 if depth < _DEEP else is_below
    with mp.extraprec(64 + (0 if from_below == is_below else depth)):
        shape, point = (a, x) if from_below else (b, y)
        tail = front() / shape * mp.hyp2f1(a + b, 1, shape + 1, point, **_PATIENT)
        return (tail, 1 - tail) if from_below else (1 - tail, tail)


def in_form(tails, *, upper=False, log=False):
    """Return one of the two tails, or its logarithm."""
    tail, other = tails[::-1] if upper else tails
    if not log:
        return +tail
    return mp.log(tail) if tail < 0.5 else mp.log1p(-other)
