"""Each record's edge inputs, and its inputs that must fail."""

import re

import numpy as np
import pytest

import portops as po
from conformance.driver import Refusals, noting, only, sampled_except_on
from conformance.record import KINDS, Edge, Failure, realize
from portops._core.dtypes import DTYPES
from portops._core.tree import tree_map
from portops.testing._compare import assert_close, failing_as, in_precision, is_floating, limits
from portops.testing._probe import arrays_in
from portops.testing._targets import dtype_name, to_host

ULPS = 8
#: Libraries that flush subnormal numbers to zero.
FLUSHING = ("cupy", "jax")


def _cases(record, kind):
    return [case for case in record.cases if isinstance(case, kind)]


def _arguments(call, dtype, target):
    """Return a call's arguments on `target`, as a dict by position and keyword."""
    info = DTYPES[dtype]
    precision = dtype if info.kind == "real" else f"float{info.bits if info.inexact else 32}"
    host = "float64" if info.kind == "real" else dtype
    given = realize(
        {**dict(enumerate(call.args)), **call.params}, host, np.random.default_rng(0), host
    )

    def move(leaf):
        if not isinstance(leaf, np.ndarray):
            return leaf
        with np.errstate(over="ignore"):
            return target.from_host(leaf, in_precision(leaf.dtype.name, precision))

    return tree_map(move, given)


def _call(function, arguments):
    args = [value for key, value in arguments.items() if isinstance(key, int)]
    params = {key: value for key, value in arguments.items() if isinstance(key, str)}
    return function(*args, **params)


def _assert_right(result, expected, what, target):
    dtype, actual = dtype_name(result), to_host(result)
    expected, tolerance = np.asarray(expected), 0
    if is_floating(actual):
        with np.errstate(all="ignore"):
            expected = expected.astype(
                np.result_type(actual, 1j if expected.dtype.kind == "c" else 0)
            )
            size = np.where(np.isfinite(expected), abs(expected), 0)
            epsilon, tiny = limits(dtype)
            spacing = np.ldexp(epsilon, np.frexp(np.maximum(size, tiny).astype(float))[1] - 1)
        tolerance = np.where(size == 0, 0, ULPS * spacing)
        if target.library in FLUSHING:
            tolerance = np.where((size > 0) & (size < tiny), tiny, tolerance)
    if expected.ndim == 0:
        expected = np.broadcast_to(expected, actual.shape)
    assert_close(actual, expected, tolerance, what, "the expected one")


def _forward_gradient(f, x, target):
    """Return the gradient of a scalar function, from one JVP for each element."""
    dtype, shape = dtype_name(x), tuple(x.shape)
    gradient = np.zeros(shape, complex if "complex" in dtype else float)
    for element in np.ndindex(shape):
        for unit in (1, 1j) if "complex" in dtype else (1,):
            tangent = np.zeros_like(gradient)
            tangent[element] = unit
            slope = to_host(po.jvp(f, (x,), (target.from_host(tangent, dtype),))[1])
            (gradient.imag if unit == 1j else gradient.real)[element] = slope
    return target.from_host(gradient, dtype)


def _check_edge(record, edge, dtype, target):
    arguments = _arguments(edge.call, dtype, target)
    function = record.function  # `fuse` would search a whole record, and mpmath behind it
    wrappers = {"": lambda f: f}
    if target.compiled and not record.data_dependent:
        wrappers[" under fuse"] = po.fuse

    if edge.value is not None:
        expected = edge.value if isinstance(edge.value, tuple) else (edge.value,)
        for how, wrap in wrappers.items():
            results = arrays_in(wrap(lambda given: _call(function, given))(arguments))
            for result, wanted in zip(results, expected, strict=True):
                _assert_right(result, wanted, f"the value{how}", target)

    def total(x):
        out = _call(function, {**arguments, edge.wrt: x})
        return _real_sum(out if weights is None else po.multiply(weights, out))

    def total_gradient(x):
        return _real_sum(po.grad(total)(x))

    weights = None if edge.weights is None else target.from_host(np.asarray(edge.weights), dtype)
    for name, f, expected in (
        ("gradient", total, edge.grad),
        ("second derivative", total_gradient, edge.second),
    ):
        if expected is not None:
            x = arguments[edge.wrt]
            for how, wrap in wrappers.items():
                _assert_right(wrap(po.grad(f))(x), expected, f"the {name}{how}", target)
            forward = _forward_gradient(f, x, target)
            _assert_right(forward, expected, f"the {name} in forward mode", target)


def _real_sum(out):
    sums = [po.sum(each) for each in arrays_in(out) if DTYPES[dtype_name(each)].inexact]
    total = sum(sums[1:], sums[0])
    return po.real(total) if "complex" in dtype_name(total) else total


@only(lambda record: _cases(record, Edge))
@sampled_except_on("numpy")
def test_edges(record, portops_target):
    target, refusals = portops_target, Refusals(record, portops_target)
    for edge in _cases(record, Edge):
        assert not (edge.value is None and edge.grad is None and edge.second is None)
        for dtype in filter(target.has, [edge.dtype] if edge.dtype else ["float64", "float32"]):
            with (
                refusals.allowed(),
                noting(f"arguments: {edge.call.args} {edge.call.params}"),
                failing_as(f"{record.label} on {target.name}, {dtype}"),
            ):
                _check_edge(record, edge, dtype, target)


@only(lambda record: _cases(record, Failure))
def test_bad_input(record, portops_target):
    dtype = KINDS[record.dtypes.split()[0]]
    dtype = {"float64": "float32", "complex128": "complex64"}.get(dtype, dtype)
    for failure in _cases(record, Failure):
        arguments = _arguments(failure.call, dtype, portops_target)
        with noting(f"arguments: {failure.call.args} {failure.call.params}"):
            with pytest.raises(failure.error) as caught:
                _call(record.function, arguments)
            assert re.search(failure.match, str(caught.value))
            # Operators and indexing have no name of their own to give.
            assert record.call or record.name.rpartition(".")[2] in str(caught.value)
