"""`lstsq` on the matrices that random samples never give."""

import numpy as np
import pytest

import portops as po


def with_singular_values(values):
    real, imag = np.random.default_rng(0).normal(size=(2, 2, 4, 4))
    u, v = np.linalg.qr(real[0] + 1j * imag[0])[0], np.linalg.qr((real + 1j * imag)[1, :3, :3])[0]
    return u[:, :3] * values @ v


@pytest.mark.parametrize(
    ("values", "rtol"), [([2, 2, 2], None), ([2, 2, 0.5], 0.5), ([2, 0.5, 0.5], 0.5)]
)
@pytest.mark.parametrize("wide", [False, True])
def test_second_derivatives_at_repeated_singular_values(values, rtol, wide):
    a = with_singular_values(values)
    a = a.T if wide else a
    b = np.arange(len(a)) - 0.5j
    po.testing.check_op(po.linalg.lstsq, a, b, rtol=rtol, backends=["numpy"], dtypes=["float64"])


def test_the_residual_is_small_however_ill_conditioned():
    a = np.vander(np.linspace(0, 1, 60), 16)
    b = a.sum(axis=1)
    np.testing.assert_allclose(a @ po.linalg.lstsq(a, b), b, rtol=1e-13)
