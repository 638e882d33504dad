import numpy as np
import scipy.special
from robust_losses import pseudo_huber

import portops as po

X = np.linspace(-4, 4, 12).reshape(3, 4)


def test_values_and_derivatives():
    def reference(x, delta):
        return scipy.special.pseudo_huber(delta, x)

    po.testing.check_op(pseudo_huber, X, delta=1.5, reference=reference)


def test_the_slope_levels_off_at_delta(xp, device, dtype):
    x = xp.asarray(200.0, dtype=dtype, device=device)
    assert abs(float(po.grad(pseudo_huber)(x, delta=2.0)) - 2) < 0.02


def test_it_is_one_kernel_on_each_target():
    for target in ("cpu", "cuda"):
        assert len(po.explain(pseudo_huber, X, target=target).kernels) == 1
