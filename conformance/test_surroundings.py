"""Ops beside values that are not traced: closed-over arrays, and NumPy's scalars."""

import numpy as np
import pytest

import portops as po
from conformance.driver import all_trials, sampled
from portops._core.config import override
from portops.testing._targets import dtype_name, to_host


def _refill(array):
    """Move the elements about, in a way that keeps them valid for most ops."""
    if array.ndim:
        array[...] = np.flip(array, 0).copy()
    if array.dtype.kind in "fc":
        array *= 0.875


@sampled
def test_closed_over_arrays_are_live(record):
    """It is not enough to notice the change and trace again: these arrays are hidden from that."""
    pytest.importorskip("llvmlite")
    for trial in all_trials(record)[:3]:
        for probe in trial.probes[:3]:
            if len(probe.inputs) > 1 and not record.data_dependent:
                _check_is_live(probe, traced=(*probe.moving, 0)[0])


def _check_is_live(probe, traced):
    arrays = list(map(np.array, probe.inputs))
    hidden = iter(lambda: lambda x: probe.function(*arrays[:traced], x, *arrays[traced + 1 :]), 0)
    fused = po.fuse(lambda x: next(hidden)(x))
    fused(arrays[traced])
    for array in arrays[:traced] + arrays[traced + 1 :]:
        _refill(array)
    try:
        with override(jit=False):
            expected = probe.function(*arrays)
    except np.linalg.LinAlgError:
        with pytest.raises(np.linalg.LinAlgError):
            fused(arrays[traced])
        return
    for found, wanted in zip(fused(arrays[traced]), expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-7, 1e-9, err_msg=probe.label)


ROOT = np.sqrt(2)


def _assigned(x, scalar):
    y = x * 1
    y[0] = scalar
    return y


WITH_A_SCALAR = {
    "operators": lambda x, s: (s * x - x / s) ** (s * s),
    "ops": lambda x, s: po.where(x > s, s, po.maximum(x, s / 2)) + po.clip(x, s / 2, s),
    "comparisons": lambda x, s: po.where((s < x) | (s == x), x, 0.5 * x) * po.where(s >= x, x, s),
    "integers": lambda x, s: x * np.int8(2) + s,
    "assignment": _assigned,
    "full_like": lambda x, s: po.full_like(x, s) * x,
    "namespace": lambda x, s: po.namespace(x, s).exp(x) * s,
}


@pytest.mark.parametrize("name", WITH_A_SCALAR)
def test_numpy_scalars_may_stand_beside_any_array(name, portops_target):
    f, host, scalar = WITH_A_SCALAR[name], np.array([1.0, 2.0]), np.float32(ROOT)
    x = portops_target.from_host(host, "float32")

    def total(x, s):
        return po.sum(f(x, s))

    transforms = [po.grad, lambda g: po.fuse(po.grad(g)), lambda g: po.grad(po.fuse(g))]
    # Elsewhere, `fuse` alone leaves the operators to the library.
    for transform in transforms + [po.fuse] * bool(portops_target.backend.target):
        expected = transform(total)(host, scalar)
        with portops_target.refusing_to_wait():
            results = transform(total)(x, scalar), transform(lambda x: total(x, scalar))(x)
        for result in results:
            assert (type(result), dtype_name(result)) == (type(x), "float32")
            np.testing.assert_allclose(to_host(result), expected, rtol=1e-5)


def test_a_numpy_scalar_promotes_as_in_the_library(portops_target):
    x = portops_target.from_host(np.ones(2), "float32")
    expected = x.dtype if portops_target.library == "array_api_strict" else (x / ROOT).dtype
    assert po.divide(x, ROOT).dtype == po.vjp(lambda x: x / ROOT, x)[0].dtype == expected


def test_a_numpy_scalar_can_be_differentiated(portops_target):
    x = portops_target.from_host(np.array([1.0, 2.0]), "float32")
    assert to_host(po.grad(lambda s, x: po.sum(s * x))(np.float32(5), x)) == 3
