"""Scans and long products in CUDA kernels, against mpmath."""

import cupy
import pytest

from portops.testing._targets import TARGETS
from tests.fuse.scans import SCANS, check_scan


@pytest.mark.parametrize("name", SCANS)
def test_a_value_and_its_pullback(name):
    with TARGETS["cuda-host"].running():
        check_scan(name, (2, 300), "float64", asarray=cupy.asarray)
