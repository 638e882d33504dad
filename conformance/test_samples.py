"""Each record's samples: against the truth on NumPy, and then against NumPy everywhere."""

import functools

import numpy as np
import pytest

import portops as po
from conformance.driver import (
    Refusals,
    all_trials,
    make_trial,
    noting,
    sampled,
    sampled_except_on,
    trials,
    usual_precision,
)
from conformance.exact import check_exactly
from conformance.record import Exact, all_records
from portops._core.namespace import OPS, load_every_member
from portops.testing._compare import assert_close, failing_as, is_floating
from portops.testing._trial import Trial


def test_every_public_op_has_a_record():
    load_every_member()
    public = {name for name in OPS if not name.rpartition(".")[2].startswith("_")}
    public -= {name for name in public if name.startswith("special.")}  # other names for ops
    assert sorted(public - {record.name for record in all_records()}) == []


def test_truth(record, exhaustive):
    assert record.samples
    for trial in all_trials(record)[: None if exhaustive else 1]:
        trial.check_derivatives()
        if isinstance(record.reference, Exact):
            check_exactly(trial, record.reference)
        elif record.reference is not None:
            trial.check_reference(record.reference)
        else:
            assert trial.random, "only a random op may go without a reference"


def _runs(record, target, thorough):
    """Yield each ``(trial, precision, order)`` to check.

    Kernels take long to compile, so unless `thorough` they see each sample to first order in
    float32, and only the first sample in float64 too. JAX compiles and Dask plans every step,
    so they stop at first order as well.
    """
    order_of_first = 1 if target.library in ("jax", "dask") else 2
    for kind in record.dtypes.split():
        for index, trial in enumerate(trials(record, kind)):
            for precision in trial.precisions(target):
                if thorough or (index == 0 and not target.compiled):
                    yield trial, precision, 2 if thorough else order_of_first
                elif precision == usual_precision(trial, target) or (precision, index) == (
                    "float64",
                    0,
                ):
                    yield trial, precision, 1


@sampled_except_on("numpy")
def test_back_end(record, portops_target, thorough):
    refusals = Refusals(record, portops_target)
    for trial, precision, order in _runs(record, portops_target, thorough):
        with refusals.allowed():
            trial.check_on(portops_target, precision, order=order, may_wait=record.data_dependent)
    refusals.require_one()


def _strided(x):
    """Return `x` with its axes in the opposite order in memory, backwards and with gaps."""
    room = np.zeros([2 * length for length in x.shape], x.dtype, order="F")
    view = room[(*[slice(None, None, -2)] * x.ndim, ...)]
    view[...] = x
    return view


def _read_only(x):
    x.flags.writeable = False
    return x


def _unaligned(x):
    view = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    view[...] = x
    return view


def _byte_swapped(x):
    return x.astype(x.dtype.newbyteorder())


def _repeating_first_row(x):
    return np.broadcast_to(x[:1], x.shape) if is_floating(x) and x.ndim else x


def _broadcast(x):
    repeated = _repeating_first_row(x)
    return repeated if np.array_equal(repeated, x) else x


def _strided_on(target):
    def strided(x):
        xp = target.backend.native
        return xp.stack([x, x], axis=-1)[..., 1] if x.ndim else x

    return strided


@sampled
def test_layouts(record, portops_target, thorough):
    target, refusals = portops_target, Refusals(record, portops_target)
    trial = all_trials(record)[0]
    runs = [(trial, _strided_on(target))]
    if target.library == "numpy":
        runs = [(trial, each) for each in (_strided, _read_only, _unaligned, _byte_swapped)]
        if not record.name.startswith("linalg."):  # equal rows would make a matrix singular
            args, params = trial.arguments(list(map(_repeating_first_row, trial.value.inputs)))
            runs.append(
                (
                    Trial(record.function, args, params, order=trial.order, wrt=record.wrt),
                    _broadcast,
                )
            )
    if not thorough and (target.compiled or target.library != "numpy"):
        runs = runs[:1]
    for trial, layout in runs:
        orders = dict.fromkeys(trial.precisions(target) if thorough else (), 0)
        orders[usual_precision(trial, target)] = 2 if thorough else 0 if target.compiled else 1
        for precision, order in orders.items():
            with refusals.allowed(), noting(f"layout: {layout.__name__}"):
                trial.check_on(
                    target, precision, order=order, may_wait=record.data_dependent, layout=layout
                )


@sampled
@pytest.mark.compiled_only
def test_fuse(record, portops_target, thorough):
    target, refusals = portops_target, Refusals(record, portops_target)
    for trial in all_trials(record)[: None if thorough else 1]:
        precision = usual_precision(trial, target)
        if record.data_dependent:
            arrays = [target.from_host(each, each.dtype.name) for each in trial.value.inputs]
            with pytest.raises(TypeError, match="depend"):
                po.fuse(trial.value.function)(*arrays)
        else:
            with refusals.allowed():
                trial.check_on(target, precision, order=2 if thorough else 1, transform=po.fuse)


def _in_a_loop(function):
    """Return `function` as the second of two steps of a scan."""

    def looped(*arrays):
        xs = [po.stack([each, each]) for each in arrays]
        _, ys = po.scan(lambda _, step: (None, function(*step)), None, xs, length=2)
        return type(ys)(each[1, ...] for each in ys)

    return looped


def _gradient(probe, function):
    def loss(*arrays):
        outs = function(*arrays)
        return sum(po.sum(po.sin(po.real(outs[at]))) for at in probe.floating)

    return po.grad(loss, argnums=probe.moving)(*probe.inputs)


@sampled
def test_in_a_loop(record, portops_target):
    trial = all_trials(record)[0]
    probe, looped = trial.value, _in_a_loop(trial.value.function)
    if record.data_dependent:
        with pytest.raises(TypeError, match="depend"):
            looped(*probe.inputs)
    elif trial.random:  # each step draws afresh
        assert [x.shape for x in looped(*probe.inputs)] == [x.shape for x in probe.outputs]
    else:
        precision = usual_precision(trial, portops_target)
        trial.check_on(portops_target, precision, order=0, transform=_in_a_loop)
        if probe.moving and probe.floating:
            pairs = zip(_gradient(probe, looped), _gradient(probe, probe.function), strict=True)
            for got, want in pairs:
                assert_close(got, want, 1e-9, "the gradient through a loop", "that without one")


test_in_a_loop.backends = ("numpy-jit",)


def _check_vmap(trial, other, mapped):
    """Map over the inputs at `mapped`, which take their values from two draws of a sample."""
    for probe in trial.probes[:3]:
        count = len(other.value.inputs)
        second = [
            other.value.inputs[at] if at in mapped and at < count else each
            for at, each in enumerate(probe.inputs)
        ]
        members = [probe.inputs, second, probe.inputs]
        axes = [0 if at in mapped else None for at in range(len(second))]
        inputs = [
            np.stack(each) if axis == 0 else each[0]
            for axis, *each in zip(axes, *members, strict=True)
        ]
        found = probe.under(functools.partial(po.vmap, in_axes=tuple(axes))).on_host(inputs)
        looped = zip(probe.outputs, probe.on_host(second), probe.outputs, strict=True)
        for index, (actual, expected) in enumerate(zip(found, looped, strict=True)):
            dtype = actual.dtype.name if is_floating(actual) else "float64"
            tolerance = max(each.tolerance(probe, dtype) for each in (trial, other))
            what = f"{probe.describe(index)}, mapped over inputs {mapped},"
            assert actual.dtype == expected[0].dtype, what
            assert_close(actual, np.stack(expected), tolerance, what, "a loop's")


@sampled
def test_vmap(record):
    kind = record.dtypes.split()[0]
    for index, (sample, trial) in enumerate(zip(record.samples, trials(record, kind), strict=True)):
        everything = list(range(len(trial.value.inputs)))
        if record.data_dependent:
            with pytest.raises(TypeError):
                po.vmap(trial.value.function)(*[each[None] for each in trial.value.inputs])
            return
        other = make_trial(record, sample, kind, seed=1)
        alone = [[at] for at in everything] if index == 0 and len(everything) > 1 else []
        for mapped in [everything, *alone] if everything else []:
            with failing_as(f"vmap of {trial.where()}"):
                _check_vmap(trial, other, mapped)
