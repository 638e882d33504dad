"""The benchmark's programs, built small."""

import numpy as np
import pytest

import portops as po
from benchmarks.libraries import Portops
from benchmarks.program_cases import CASES, build


@pytest.mark.parametrize("name", CASES)
def test_a_program_gives_the_same_fused_and_unfused(name):
    pytest.importorskip("llvmlite")
    library = Portops()
    function, arrays, count = build(name, library.lib, longest=24)
    fused = library.derivative(function, count)(*arrays)
    library.compiled = lambda function: function
    with po.using_config(jit=False):
        unfused = library.derivative(function, count)(*arrays)
    for got, want in zip(fused, unfused, strict=True):
        tolerance = 1000 * np.finfo(want.dtype).eps * abs(want).max()
        assert tolerance > 0
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, strict=True)
