"""One call under test: its derivatives are checked once on NumPy, then compared everywhere."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from portops._core.backend import backend_of, device_of, is_array
from portops._core.dtypes import DTYPES, Array
from portops._core.op import Op
from portops._core.tree import flatten, paths, unflatten
from portops.testing._compare import (
    MismatchError,
    assert_close,
    failing_as,
    in_precision,
    is_floating,
    limits,
    magnitude,
    rounded,
)
from portops.testing._numerical import check_derivatives
from portops.testing._probe import Probe, arrays_in
from portops.testing._targets import TARGETS, CheckedBackend, dtype_name, to_host

#: Results may differ by this many epsilons, times the size of the largest.
ULPS = 128


def _positional_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [*names, *map(str, range(len(names), count))][:count]


def _in_double(array: Array) -> Array:
    host = to_host(array)
    return host.astype(in_precision(dtype_name(array), "float64"))


class Trial:
    """``function(*args, **params)``, with its derivatives up to `order`."""

    #: The share of `ulps` that 16-bit results are allowed: an op computes them in 32 bits.
    narrow_share = 1 / 16

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        params: dict[str, Any],
        *,
        order: int,
        wrt: Collection[int | str] | None = None,
        name: str | None = None,
        ulps: float = ULPS,
        may_cast: bool = False,
    ) -> None:
        self.may_cast = may_cast or params.get("dtype") is not None
        self.function, self.order, self.ulps = function, order, ulps
        self.name = name or getattr(function, "name", getattr(function, "__name__", "function"))
        # The bits that a seed gives depend on the precision asked for.
        self.random = "rng" in params
        self._leaves, self._structure = flatten((tuple(args), params))
        self._slots = [at for at, leaf in enumerate(self._leaves) if is_array(leaf)]
        inputs = tuple(_in_double(self._leaves[at]) for at in self._slots)
        names: list[str] = []
        moving = []
        labels = [*_positional_names(function, len(args)), *params]
        keys = [*range(len(args)), *params]
        for key, label, value in zip(keys, labels, [*args, *params.values()], strict=True):
            leaves, structure = flatten(value)
            for path in itertools.compress(paths(structure, label), map(is_array, leaves)):
                if is_floating(inputs[len(names)]) and (wrt is None or {key, label} & {*wrt}):
                    moving.append(len(names))
                names.append(path)
        if unknown := set(wrt or ()) - {*keys, *labels}:
            raise ValueError(f"wrt names {unknown.pop()!r}, but {self.name} was given {labels}")
        self.value = Probe(self._flat_call, inputs, tuple(names), tuple(moving))
        self._probes: list[Probe] = []
        self._baselines: dict[tuple[str, int], list[Array]] = {}

    def arguments(self, arrays: Sequence[Array]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the call's arguments, with `arrays` in the place of its own."""
        given = dict(zip(self._slots, arrays, strict=True))
        leaves = [given.get(at, leaf) for at, leaf in enumerate(self._leaves)]
        return unflatten(self._structure, leaves)

    def _flat_call(self, *arrays: Array) -> list[Array]:
        args, params = self.arguments(arrays)
        return arrays_in(self.function(*args, **params))

    def where(self, target: str = "numpy", precision: str = "float64") -> str:
        """Return how a failure starts."""
        given = [each.dtype.name for each in self.value.inputs]
        dtypes = dict.fromkeys(in_precision(dtype, precision) for dtype in given)
        return f"{self.name} on {target}, {' and '.join(dtypes) or precision}"

    @property
    def probes(self) -> list[Probe]:
        """The call and its derivatives, the lowest order first."""
        if not self._probes:
            self._probes = list(self.value.with_derivatives(self.order, np.random.default_rng(0)))
        return self._probes

    def precisions(self, target: CheckedBackend) -> list[str]:
        """Return the real dtypes in which the call can be made on `target`."""
        kinds = {each.dtype.kind for each in (*self.value.inputs, *self.value.outputs)}
        if not any(map(is_floating, self.value.inputs)):
            return list(target.floats[:1])
        fewest_bits = 32 if "c" in kinds else 16
        usable = [name for name in target.floats if DTYPES[name].bits >= fewest_bits]
        return [name for name in usable if not (self.random and name == "bfloat16")]

    def check_derivatives(self) -> None:
        """Check every derivative against finite differences of the one below it."""
        with failing_as(self.where()):
            # A write to an input, or a wrong dtype, would show as a puzzling numerical error.
            self._run(self.value, TARGETS["numpy"], "float64")
            for probe in self.probes[1:3]:
                self._run(probe, TARGETS["numpy"], "float64")
            check_derivatives(self.probes, np.random.default_rng(1))

    def check_reference(self, reference: Callable[..., Any]) -> None:
        """Check the value against a function of NumPy arrays."""
        args, params = self.arguments([each.copy() for each in self.value.inputs])
        with np.errstate(all="ignore"):
            result = reference(*args, **params)
        self.check_results(self.value, [each for each in flatten(result)[0] if each is not None])

    def check_results(self, probe: Probe, expected: Sequence[Any]) -> None:
        """Check a probe's results on NumPy against ones from outside."""
        with failing_as(self.where()):
            self._compare(probe, probe.outputs, list(map(np.asarray, expected)), "the reference")

    def check_on(
        self,
        target: CheckedBackend,
        precision: str,
        *,
        order: int | None = None,
        may_wait: bool = False,
        transform: Callable[[Any], Any] | None = None,
        layout: Callable[[Array], Array] | None = None,
    ) -> None:
        """Check that `target` gives what unfused NumPy does in double precision.

        `transform` wraps each function first, and `layout` rearranges each input in memory.
        """
        with failing_as(self.where(target.name, precision)):
            for index, probe in enumerate(self.probes):
                if order is None or len(probe.modes) <= order:
                    found = self._run(probe, target, precision, may_wait, transform, layout)
                    baseline = self._baseline(index, precision)
                    self._compare(probe, found, baseline, "NumPy's in float64", precision)

    def _baseline(self, index: int, precision: str) -> list[Array]:
        probe = self.probes[index]
        if precision == "float64":
            return probe.outputs
        if (precision, index) not in self._baselines:
            narrow = np.ndarray.astype if self.random else rounded
            inputs = [narrow(x, in_precision(x.dtype.name, precision)) for x in probe.inputs]
            self._baselines[precision, index] = probe.on_host(inputs)
        return self._baselines[precision, index]

    def _run(
        self,
        probe: Probe,
        target: CheckedBackend,
        precision: str,
        may_wait: bool = False,
        transform: Callable[[Any], Any] | None = None,
        layout: Callable[[Array], Array] | None = None,
    ) -> list[Array]:
        """Return the results on the host, having checked all about them but their values."""
        with target.running():
            dtypes = [in_precision(each.dtype.name, precision) for each in probe.inputs]
            arrays = [
                target.from_host(rounded(each, dtype), dtype)
                for each, dtype in zip(probe.inputs, dtypes, strict=True)
            ]
            arrays = arrays if layout is None else list(map(layout, arrays))
            before = list(map(to_host, arrays))
            with nullcontext() if may_wait else target.refusing_to_wait():
                results = (probe if transform is None else probe.under(transform)).call(*arrays)
            for name, array, original in zip(probe.names, arrays, before, strict=True):
                what = f"the {probe.label} modified its input: argument {name}"
                assert_close(to_host(array), original, 0, what, "what was passed")
            for index, result in enumerate(results):
                self._check_kept(probe, index, result, target, precision)
            return list(map(to_host, results))

    def _check_kept(
        self, probe: Probe, index: int, result: Array, target: CheckedBackend, precision: str
    ) -> None:
        """Raise unless a result has the array type, the device and the dtype of the inputs."""
        what = probe.describe(index)
        if backend_of(result) is not target.backend or (
            isinstance(result, np.generic) and isinstance(self.function, Op)
        ):
            raise MismatchError(f"{what} is a {type(result)}, not an array of {target.library}")
        if target.library != "dask" and device_of(result) != target.device:
            raise MismatchError(f"{what} is on the device {device_of(result)}, not {target.device}")
        found, wanted = dtype_name(result), probe.outputs[index].dtype.name
        if DTYPES[wanted].bits == 64 or (DTYPES[wanted].inexact and not self.may_cast):
            if not any(map(is_floating, probe.inputs)) or not DTYPES[wanted].inexact:
                # Libraries may differ in their default dtypes, but not in kind.
                wanted = found if DTYPES[found].kind == DTYPES[wanted].kind else wanted
            else:
                wanted = in_precision(wanted, precision)
        if found != wanted:
            raise MismatchError(f"{what} has dtype {found}, not {wanted}")

    def tolerance(self, probe: Probe, dtype: str) -> float:
        """Return the error allowed in a probe's results, in a floating dtype.

        A result may be small by cancellation, so the first derivatives, which tell the size
        of its terms, and all lower orders count towards the scale.
        """
        order = max(len(probe.modes), 1)
        scale = max(magnitude(each.outputs) for each in self.probes if len(each.modes) <= order)
        epsilon, tiny = limits(dtype)
        ulps = self.ulps * (self.narrow_share if DTYPES[dtype].bits == 16 else 1)
        return ulps * epsilon * scale + tiny

    def _compare(
        self,
        probe: Probe,
        found: Sequence[Array],
        expected: Sequence[Array],
        source: str,
        precision: str = "float64",
    ) -> None:
        if len(found) != len(expected):
            raise MismatchError(f"there are {len(found)} results, but {source} has {len(expected)}")
        for index, (actual, wanted) in enumerate(zip(found, expected, strict=True)):
            tolerance = 0.0
            if is_floating(actual):
                dtype = max(precision, actual.dtype.name, key=lambda name: limits(name)[0])
                tolerance = self.tolerance(probe, dtype)
                if is_floating(wanted):  # what overflows must be infinite
                    wanted = rounded(wanted, in_precision(wanted.dtype.name, precision))
            assert_close(actual, wanted, tolerance, probe.describe(index), source)
