"""What reverse mode keeps, in bytes that tracemalloc counts.

It sees only NumPy's allocations, so the loops run without the compiler.
"""

import tracemalloc

import numpy as np
from numpy.testing import assert_allclose

import portops as po

X = np.linspace(0.1, 1, 20_000)


def peak_of_gradient(f, x=X):
    """Return the gradient of ``sum(f(x))``, and the most memory that it took, in copies of `x`."""
    with po.using_config(jit=False):
        tracemalloc.start()
        try:
            slope = po.grad(lambda x: po.sum(f(x)))(x)
            return slope, tracemalloc.get_traced_memory()[1] / x.nbytes
        finally:
            tracemalloc.stop()


def test_with_checkpoint_memory_grows_as_the_root_of_the_length():
    def run(length, checkpoint):
        return peak_of_gradient(
            lambda x: po.scan(lambda c, _: (c * x, None), x, length=length, checkpoint=checkpoint)[
                0
            ]
        )

    (_, whole), (slope, blocks), (_, longer) = run(100, False), run(100, True), run(400, True)
    assert_allclose(slope, 101 * X**100, rtol=1e-12)
    assert whole > 100
    assert blocks < 4 * 10 + 12
    assert longer < 2 * blocks


def test_fixed_point_keeps_nothing_for_its_steps():
    def run(rate):
        return peak_of_gradient(lambda a: po.fixed_point(lambda x: rate * x + a, a))

    (_, few), (slope, many) = run(0.1), run(0.9)  # about 12 steps, and 230
    assert_allclose(slope, 10, rtol=1e-9)
    assert many < few + 2 < 25


def test_a_large_root_forms_no_jacobian():
    def f(a):
        return po.root(lambda x: 2 * x - a, a, lambda f, x: x / 2)

    slope, peak = peak_of_gradient(f)
    assert_allclose(slope, 0.5)
    assert peak < 50


def test_element_writes_keep_only_elements():
    def f(x):
        def body(i, y):
            y[i] = y[i] * y[i - 1]
            return y

        return po.fori_loop(1, 200, body, x)

    slope, peak = peak_of_gradient(f, np.ones_like(X))
    assert_allclose(slope[:201], [*range(200, 0, -1), 1])
    assert peak < 15
