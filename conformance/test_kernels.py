"""Each op that should run as kernels does. The other tests would pass if none ever did."""

import pytest

import portops as po
from conformance.driver import all_trials, only, sampled, usual_precision
from portops._core import plan
from portops._core.cache import definitions_changed
from portops._core.config import override
from portops._core.namespace import OPS
from portops.testing._compare import in_precision
from portops.testing._targets import CheckedBackend

_MOVE_DATA = "astype broadcast_arrays broadcast_shapes broadcast_to concat conj expand_dims flip"
_MOVE_DATA += " getitem imag linalg.diagonal linalg.matrix_transpose matrix_transpose meshgrid"
_MOVE_DATA += " moveaxis permute_dims positive real repeat reshape setitem sliding_window split"
_MOVE_DATA += " squeeze tile unstack"
_LIBRARYS_OWN = "argsort chain_matmul einsum matmul nextafter searchsorted sort tensordot"
#: The ops whose first sample need not give a kernel that computes; nor need `linalg` and `fft`.
MAY_HAVE_NO_KERNEL = {*_MOVE_DATA.split(), *_LIBRARYS_OWN.split()}
# A small function with a loop is one routine; tests/ops/test_draws.py checks that for these.
MAY_HAVE_NO_KERNEL |= {f"random.{name}" for name in ("gamma", "beta", "dirichlet", "poisson")}
#: Those whose rules give zero, or hand a tangent on as it is.
_TRIVIAL_RULES = {"add", "ceil", "floor", "product_error", "round", "sign", "sum_error", "trunc"}
_TRIVIAL_RULES |= {"floor_divide"}


def _computing(launches):
    return [x for x in launches if any(each.name != "load" for each in x.body.instrs)]


def _should_compile(record):
    in_extension = record.name.startswith(("linalg.", "fft."))
    return not (record.data_dependent or in_extension or record.name in MAY_HAVE_NO_KERNEL)


@pytest.mark.compiled_only
@only(_should_compile)
def test_is_compiled(record, portops_target, launches, exhaustive):
    trial, target = all_trials(record)[0], portops_target
    precision = usual_precision(trial, target)

    def kernels(function, inputs):
        arrays = [target.from_host(x, in_precision(x.dtype.name, precision)) for x in inputs]
        launches.clear()
        function(*arrays)
        return len(_computing(launches))

    value, *derivatives = trial.probes[: 3 if exhaustive else 1]
    if record.topic == "incomplete" and target.library == "numpy":
        # On the CPU, a small function with loops is one routine, which launches no kernel.
        for probe in (value, *derivatives):
            text = str(po.explain(probe.function, *probe.inputs))
            assert "as native code" in text, text
            assert "numpy:" not in text, text
        return
    whole = kernels(po.fuse(value.function), value.inputs)
    if not whole and target.library == "numpy":  # on small arrays, an op with a loop is one routine
        steps = po.explain(value.function, *value.inputs).steps
        assert steps == ["the whole function as native code"], "it was not compiled under fuse"
        return
    assert whole, "it was not compiled under fuse"
    if getattr(OPS.get(record.name), "fusible", False):
        plain = kernels(value.function, value.inputs)
        assert plain == whole or (record.call and plain >= whole), "it was not one program"
        for probe in derivatives:
            fused = kernels(po.fuse(probe.function), probe.inputs)
            # Its forward runs first, so its rules have kernels only if there are more.
            wanted = plain + (record.name not in _TRIVIAL_RULES and fused > 0)
            assert kernels(probe.function, probe.inputs) >= wanted, f"the {probe.label} ran unfused"


class _Frequent(CheckedBackend):
    def running(self):
        return override(jit=True)


@sampled
def test_frequent_calls_give_what_the_first_did(record, monkeypatch):
    pytest.importorskip("llvmlite")
    target = _Frequent("numpy, called often", "numpy")
    monkeypatch.setattr(plan, "WORTH_COMPILING", 1)
    try:
        for trial in all_trials(record):
            trial.check_on(target, usual_precision(trial, target), order=1)
    finally:
        definitions_changed()
