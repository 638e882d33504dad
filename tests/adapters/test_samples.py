"""Each adapter gives what NumPy does, and the derivatives of that."""

import ast
import contextlib
import functools
import warnings

import numpy
import pytest

import portops as po
import portops.numpy
from portops._core.backend import is_array
from portops._core.config import override
from portops._core.tracer import Tracer
from portops.testing._probe import on_tracers
from portops.testing._targets import to_host
from tests.adapters.samples import ARRAYS, CONSTANTS, DATA, SAMPLES

IS_OLD = numpy.lib.NumpyVersion(numpy.__version__) < "2.4.0"
#: In these, whether a result shares memory with an argument depends on layouts, or is not followed.
LOUD_VIEWS = "ravel reshape contiguous fortran require broadcast diag einsum real imag view window"


class Sample:
    def __init__(self, number, marks, code):
        self.number, self.marks, self.code = number, marks, code
        tree = ast.parse(code)
        self.names = sorted({x.id for x in ast.walk(tree) if type(x) is ast.Name} & ARRAYS.keys())
        self.names = self.names or ["s"]  # which says where the arrays are
        self._function = compile(f"lambda {', '.join(self.names)}: ({code})", "<sample>", "eval")

    def function(self, module, *, overwriting=False):
        """Return the line as a function that gives a flat list: its results, then its arguments.

        With `overwriting`, it writes to its results and gives only the arguments.
        """
        line = eval(self._function, {"np": module, **CONSTANTS})

        def function(*arrays):
            arrays = [each.copy() for each in arrays]
            results = po.tree.leaves(line(*arrays))
            if not overwriting:
                return [*results, *arrays]
            for at in self._writable:
                results[at][...] = 1
            return arrays

        return function

    @functools.cached_property
    def _writable(self):
        results = self.function(numpy)(*self.arrays("float64"))[: -len(self.names)]
        return [
            at for at, x in enumerate(results) if type(x) is numpy.ndarray and x.flags.writeable
        ]

    @property
    def traced(self):
        return self.function(portops.numpy if "+" in self.marks else numpy)

    def arrays(self, dtype):
        def converted(x):
            if dtype == "complex128":
                return numpy.asarray(x + 0.1j * numpy.cos(3 * x))
            return numpy.asarray(
                x > 0 if dtype == "bool" else numpy.round(x) if "int" in dtype else x, dtype
            )

        return [converted(DATA[x]) if x in DATA else ARRAYS[x] for x in self.names]

    def expected(self, *arrays):
        with numpy.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return self.function(numpy)(*arrays)


def pytest_generate_tests(metafunc):
    samples = [Sample(at, *x) for at, x in enumerate(SAMPLES) if not (IS_OLD and "2" in x[0])]
    metafunc.parametrize("sample", samples, ids=[each.code[:48] for each in samples])


def assert_same(found, expected, tolerance=None):
    assert len(found) == len(expected)
    for at, (one, other) in enumerate(zip(found, expected, strict=True)):
        if not (is_array(one) or is_array(other)):
            assert one == other, f"result {at}"
            continue
        one, other = to_host(one) if is_array(one) else numpy.asarray(one), numpy.asarray(other)
        assert (one.dtype, one.shape) == (other.dtype, other.shape), (
            f"result {at}: {one!r}, {other!r}"
        )
        if other.dtype.kind in "fc":
            error = tolerance or 200 * float(numpy.finfo(other.dtype).eps)
            size = numpy.abs(other[numpy.isfinite(other)]).max(initial=0)
            numpy.testing.assert_allclose(one, other, 0, error * size, err_msg=f"result {at}")
        else:
            numpy.testing.assert_array_equal(one, other, f"result {at}")


def mapped(function, arrays):
    """Call `function` under `vmap`, where NumPy's own cannot stand in for an adapter."""

    def arrays_only(*members):
        return [x if type(x) is Tracer else None for x in function(*members)]

    return po.tree.map(lambda x: x[0], po.vmap(arrays_only)(*[x[None] for x in arrays]))


@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128", "int64", "int16"])
def test_values_shapes_and_dtypes(sample, dtype):
    if {"complex128": "R", "int64": "F", "int16": "F"}.get(dtype, " ") in sample.marks:
        dtype = "float64"
    arrays = sample.arrays(dtype)
    expected = sample.expected(*arrays)
    tolerance = 2e-5 if dtype in ("float32", "int16") else None  # some compute in float32 first
    assert_same(on_tracers(sample.traced)(*arrays), expected, tolerance)
    assert_same(on_tracers(sample.function(portops.numpy))(*arrays), expected, tolerance)
    if "?" not in sample.marks and dtype != "float32":
        assert_same_values(mapped(sample.traced, arrays), expected, tolerance)


def assert_same_values(found, expected, tolerance):
    pairs = [(a, b) for a, b in zip(found, expected, strict=True) if is_array(a) and is_array(b)]
    assert_same(*zip(*pairs, strict=True), tolerance)


def test_a_result_shares_memory_where_numpys_does(sample):
    arrays = sample.arrays("float64")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        expected = sample.function(numpy, overwriting=True)(*arrays)
    is_loud = any(word in sample.code for word in LOUD_VIEWS.split())
    with contextlib.suppress(*[RuntimeError] * is_loud):
        assert_same(on_tracers(sample.function(portops.numpy, overwriting=True))(*arrays), expected)


def _is_floating(value):
    return is_array(value) and value.dtype.kind in "fc"


class Slope:
    """A random weighted sum of a sample's results, and its slope by NumPy's differences."""

    def __init__(self, sample, dtype):
        rng = numpy.random.default_rng(0)
        self.arrays = sample.arrays(dtype)
        self.moving = tuple([at for at, name in enumerate(sample.names) if name in DATA])
        self.results = sample.expected(*self.arrays)
        self.weights = {
            at: numpy.where(numpy.isfinite(x), rng.uniform(0.5, 1.5, x.shape), 0)
            for at, x in enumerate(self.results)
            if _is_floating(x)
        }
        self.directions = [
            numpy.asarray(
                rng.uniform(-1, 1, self.arrays[at].shape) * (1 - 0.7j if "c" in dtype else 1)
            )
            for at in self.moving
        ]
        ends = [self._total(sample.expected(*self._moved(step))) for step in (-1e-6, 1e-6)]
        self.expected = (ends[1] - ends[0]) / 2e-6
        self.noise = 1e-8 * sum(
            abs(numpy.nan_to_num(self.results[at] * x)).sum() for at, x in self.weights.items()
        )

    def _moved(self, step):
        moves = dict(zip(self.moving, self.directions, strict=True))
        return [
            numpy.asarray(x + step * moves[at]) if at in moves else x
            for at, x in enumerate(self.arrays)
        ]

    def _total(self, results, weights=None):
        pairs = (weights or self.weights).items()
        terms = [numpy.sum(numpy.where(x != 0, results[at], 0) * x) for at, x in pairs]
        return sum((x.real + 0.6 * x.imag for x in terms), 0.0)

    def with_gradient(self, function):
        def loss(arrays, others, weights):
            merged = dict(enumerate(others)) | dict(zip(self.moving, arrays, strict=True))
            results = function(*merged.values())
            # What NumPy works out alone, such as indices, must join the device's results.
            on_host = numpy.ndarray, numpy.generic
            moved = [portops.numpy.asarray(x) if isinstance(x, on_host) else x for x in results]
            return self._total(results, weights), moved

        return lambda arrays, weights: po.grad(loss, has_aux=True)(
            [arrays[at] for at in self.moving], arrays, weights
        )

    def check(self, gradient):
        pairs = zip(gradient, self.directions, strict=True)
        found = sum(numpy.vdot(to_host(each), direction).real for each, direction in pairs)
        assert found == pytest.approx(self.expected, rel=1e-6, abs=self.noise + 1e-9)


def test_complex_gradients(sample):
    slope = Slope(sample, "float64" if "R" in sample.marks else "complex128")
    slope.check(slope.with_gradient(sample.traced)(slope.arrays, slope.weights)[0])


def test_gradients_plain_and_fused(sample, portops_target):
    target, slope = portops_target, Slope(sample, "float64")
    run = slope.with_gradient(sample.traced)
    with override(compile_all=False):
        arrays, weights = po.tree.map(
            lambda x: target.from_host(x, x.dtype.name), (slope.arrays, slope.weights)
        )
        if "?" in sample.marks:
            if target.compiled:
                with pytest.raises(TypeError, match="fuse"):
                    po.fuse(run)(arrays, weights)
                return
            gradient, results = run(arrays, weights)
        else:
            may_wait = "W" in sample.marks and not target.compiled
            with contextlib.nullcontext() if may_wait else target.refusing_to_wait():
                gradient, results = (po.fuse(run) if target.compiled else run)(arrays, weights)
    assert_same_values(results, slope.results, None)
    slope.check(gradient)
