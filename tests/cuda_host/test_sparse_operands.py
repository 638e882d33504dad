"""`matmul` with a double of CuPy's sparse matrices, which has their attributes and no code."""

import cupy
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import portops as po
from portops.testing._targets import TARGETS

DENSE = np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [0, -3, 4, 5]])
ARRAYS = {"csr": "indices indptr", "csc": "indices indptr", "coo": "row col", "dia": "offsets"}


def on_device(form):
    members = {"__module__": f"cupyx.scipy.sparse._{form}", "__hash__": None, "tocsr": None}
    double, host = type(f"{form}_matrix", (), members)(), sparse.coo_matrix(DENSE).asformat(form)
    double.format, double.shape = form, host.shape
    for name in ("data", *ARRAYS[form].split()):
        setattr(double, name, cupy.asarray(getattr(host, name)))
    return double


@pytest.mark.parametrize("form", ARRAYS)
def test_products_and_gradients_follow_the_matrix_without_waiting(form):
    s, x, target = on_device(form), cupy.asarray(np.arange(4.0)), TARGETS["cuda-host"]
    gradient = po.grad(lambda s, x: po.sum(po.matmul(s, x)), 1)
    passed, closed = po.fuse(po.matmul), po.fuse(lambda x: po.matmul(s, x))
    with target.running():
        for dense in (DENSE, 2 * DENSE, 4 * DENSE):
            with target.refusing_to_wait():
                products, slopes = (po.matmul(s, x), passed(s, x)), gradient(s, x)
            for product in (*products, closed(x)):
                assert_allclose(product.get(), dense @ np.arange(4.0))
            assert_allclose(slopes.get(), dense.sum(0))
            if dense is DENSE:
                s.data *= 2
            else:
                s.data = s.data * 2


def test_a_matrix_on_the_host_is_not_moved():
    with pytest.raises(TypeError, match=r"holds numpy arrays.*cupy array"):
        po.matmul(sparse.csr_array(DENSE), cupy.asarray(np.ones(4)))
