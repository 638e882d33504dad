"""`xp.special` answers as SciPy does."""

import numpy as np
import pytest

import portops as po

special = pytest.importorskip("scipy.special")

X = np.array([[0.1, 0.5, 0.9], [0.3, 0.2, 0.7]])
xp = po.namespace(X)
ARGUMENTS = {
    **dict.fromkeys(["betaln", "xlogy", "xlog1py", "rel_entr"], (X, X[0])),
    **dict.fromkeys(["ive", "kve", "chdtr", "chdtrc", "stdtr"], (X, X[0])),
    **dict.fromkeys(["gammainc", "gammaincc", "log_gammainc", "log_gammaincc"], (X, X[0])),
    **dict.fromkeys(["betainc", "betaincc", "fdtr", "fdtrc"], (X, X[0], X[1])),
    "multigammaln": (X + 1, 3),
    "polygamma": (2, X),
    "zeta": (2.5, X),
}


@pytest.mark.parametrize("name", dir(xp.special))
def test_each_name_agrees_with_scipy(name):
    args = ARGUMENTS.get(name, (X,))
    if hasattr(special, name):
        expected = getattr(special, name)(*args)
    else:  # SciPy lacks the logarithms of the tails
        expected = np.log(getattr(special, name.removeprefix("log_"))(*args))
    np.testing.assert_allclose(getattr(xp.special, name)(*args), expected, rtol=1e-13)


def test_integers_are_converted():
    counts = np.array([0, 1, 5])
    np.testing.assert_allclose(xp.special.gammaln(counts), special.gammaln(counts), rtol=1e-15)
    assert xp.special.xlogy(counts, X.astype(np.float32)).dtype == np.float32


def test_scipy_ufuncs_reach_the_ops():
    np.testing.assert_allclose(po.grad(lambda x: special.gammaln(x).sum())(X), special.psi(X))
    slope = po.grad(lambda q: special.zeta(2.0, q).sum())(X)
    np.testing.assert_allclose(slope, -2 * special.zeta(3.0, X))


def test_riemann_zeta_is_refused():
    with pytest.raises(TypeError, match="q is required"):
        xp.special.zeta(X)


@pytest.mark.parametrize("b", [None, 2.0, np.array([1.0, -3.0, 0.0]), np.array([1.0, 0.0, -1.0])])
@pytest.mark.parametrize("a", [X, 300 + X, np.ones((2, 3)), np.full((2, 3), -np.inf)])
@pytest.mark.parametrize("options", [{}, {"axis": 1, "keepdims": True}, {"axis": 0}])
@pytest.mark.parametrize("return_sign", [False, True])
def test_logsumexp_takes_signed_weights(a, b, options, return_sign):
    with np.errstate(all="ignore"):
        expected = special.logsumexp(a, b=b, return_sign=return_sign, **options)
    found = xp.special.logsumexp(a, b=b, return_sign=return_sign, **options)
    np.testing.assert_allclose(found, expected, rtol=1e-14)


def test_logsumexp_ignores_a_huge_term_of_weight_zero():
    assert xp.special.logsumexp(np.array([1e8, 2.0]), b=np.array([0.0, 1.0])) == 2
    assert xp.special.logsumexp(np.array([1e8]), b=np.array([0.0])) == -np.inf


def test_logsumexp_is_differentiable_in_signed_weights():
    b = np.array([3.0, -1.0, 0.0])
    slopes = po.grad(lambda a, b: xp.special.logsumexp(a, b=b), argnums=(0, 1))(X[0], b)
    shares = np.exp(X[0]) / (b @ np.exp(X[0]))
    np.testing.assert_allclose(slopes, [b * shares, shares], rtol=1e-14)


@pytest.mark.parametrize("b", [None, np.array([1.0, -3.0, 0.0]), np.array([1j, 2.0, -1.0])])
@pytest.mark.parametrize("return_sign", [False, True])
def test_logsumexp_takes_complex_numbers(b, return_sign):
    options = {"axis": 1, "b": b, "return_sign": return_sign}
    a = 800 + X + 9j * X[::-1]
    expected = special.logsumexp(a, **options)
    np.testing.assert_allclose(xp.special.logsumexp(a, **options), expected, rtol=1e-14)
