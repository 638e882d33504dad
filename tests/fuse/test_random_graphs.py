import numpy as np
import pytest

import portops as po
from tests.fuse.random_graphs import random_case

pytest.importorskip("llvmlite")


@pytest.mark.parametrize("seed", range(60))
def test_fused_equals_unfused(seed):
    function, args = random_case(seed)
    with po.using_config(jit=False):
        expected = function(*args)
    for got, want in zip(po.fuse(function)(*args), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-10, atol=1e-10, strict=True)
