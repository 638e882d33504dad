"""Compare a fused function with the same unfused, and look at its steps."""

import math

import numpy as np

import portops as po
from portops._core.tree import flatten
from portops._fuse.api import entered
from portops._fuse.compile import program_for, record, target_named


def assert_in_kernels(f, *args, rtol=1e-12, atol=1e-12):
    """Check that `f` is only kernels on both targets, and gives the same. Return it fused."""
    for target in ("cpu", "cuda"):
        report = po.explain(f, *args, target=target)
        assert len(report.steps) == len(report.kernels), report
    with po.using_config(jit=False):
        expected = flatten(f(*args))[0]
    fused = po.fuse(f)
    for got, want in zip(flatten(fused(*args))[0], expected, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(1.0 * got, 1.0 * want, rtol, atol)
    return fused


def elements_passed_over(f, *args):
    """Return the size of all the loops of a function's program, or inf if it copies an array."""
    leaves, backend = entered(list(args), "explain")
    program = program_for(record(backend, f, leaves), target_named("cpu"), leaves)
    copies = ".copy()" in program._source("")
    return math.inf if copies else sum(launch.size for launch in program.launches)
