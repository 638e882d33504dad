"""What ops take and return, and the error for each kind of bad input."""

import array_api_strict as strict
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import portops as po

X = np.array([[1.0, 4.0], [9.0, 16.0]])
INTEGERS = np.arange(3)


def on(device):
    return strict.ones(2, device=strict.Device(device))


BAD_TYPES = {
    r"sqrt: x must have a floating dtype, got int64": lambda: po.sqrt(INTEGERS),
    r"softmax: x must have a real floating dtype": lambda: po.softmax(X * 1j),
    r"sqrt: x must be an array, got list": lambda: po.sqrt([1.0]),
    r"sqrt: x must be an array, got NoneType": lambda: po.sqrt(None),
    r"add: x2 is a array_api_strict array.*numpy": lambda: po.add(X, strict.ones(2)),
    r"sqrt: matrix": lambda: po.sqrt(X.view(np.matrix)),
    r"sqrt: MaskedArray": lambda: po.sqrt(np.ma.array(X)),
    r"sqrt: the dtype object": lambda: po.sqrt(X.astype(object)),
    r"logsumexp: axis must be .* got 1.0": lambda: po.logsumexp(X, 1.0),
    r"logsumexp: axis must be .* got \[0\]": lambda: po.logsumexp(X, [0]),
    r"logsumexp: keepdims must be": lambda: po.logsumexp(X, keepdims="yes"),
    r"logsumexp.*'axes'": lambda: po.logsumexp(X, axes=0),
    r"sqrt.vjp: only floating-point.*int64": lambda: po.sqrt.vjp(INTEGERS),
    r"namespace: expected arrays, got list": lambda: po.namespace([1.0]),
    r"namespace: .*more than one library": lambda: po.namespace(X, strict.ones(2)),
}
BAD_VALUES = {
    r"add: the shapes of x1 \(2, 2\) and x2 \(3,\)": lambda: po.add(X, np.ones(3)),
    r"logsumexp: axis 2 is out of range": lambda: po.logsumexp(X, 2),
    r"logsumexp: axis \(0, -2\) repeats": lambda: po.logsumexp(X, (0, -2)),
    r"clip: min \(2.0\) must not exceed max \(1.0\)": lambda: po.clip(X, 2.0, 1.0),
    r"rrelu: .*l=0.5 and u=0.25": lambda: po.rrelu(X, 0.5, 0.25),
    r"add: x2 is on .*device2.*x1 is on .*device1": lambda: po.add(on("device1"), on("device2")),
}


@pytest.mark.parametrize("message", BAD_TYPES)
def test_bad_types(message):
    with pytest.raises(TypeError, match=message):
        BAD_TYPES[message]()


@pytest.mark.parametrize("message", BAD_VALUES)
def test_bad_values(message):
    with pytest.raises(ValueError, match=message):
        BAD_VALUES[message]()


def test_python_scalars_are_weak_and_numpy_scalars_are_not():
    narrow = X.astype(np.float32)
    assert po.multiply(narrow, 2.0).dtype == np.float32
    assert po.multiply(narrow, np.float64(2)).dtype == np.float64
    assert po.linear_interpolate(0.5, narrow, 1).dtype == np.float32


@pytest.mark.parametrize("x", [4.0, np.float32(4), np.array(4.0)])
def test_results_are_arrays(x):
    results = [po.sqrt(x), po.mean(x), po.grad(po.sqrt)(x), *po.jvp(po.sqrt, (x,), (1.0,))]
    assert [type(result) for result in results] == [np.ndarray] * 5


def test_byte_swapped_input():
    swapped = X.astype(X.dtype.newbyteorder())
    assert_array_equal(po.sqrt(swapped), np.sqrt(X), strict=True)
    assert_array_equal(po.grad(lambda x: po.sum(x * x))(swapped), 2 * X, strict=True)


def test_no_step_warns_or_changes_numpys_error_state():
    with np.errstate(all="raise"):
        assert po.logsumexp(np.array([-np.inf, -np.inf])) == -np.inf
        assert po.grad(po.sqrt)(0.0) == np.inf
        assert set(np.geterr().values()) == {"raise"}


def test_there_is_one_namespace_for_each_library():
    assert po.namespace(X) is po.namespace(INTEGERS, 1.0, None) is po.namespace()
    assert po.namespace(strict.ones(1)) is not po.namespace(X)
    assert type(po.namespace(strict.ones(1)).zeros(2)) is type(strict.ones(1))
