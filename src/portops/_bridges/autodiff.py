"""What the bridges to PyTorch and JAX share: when to step in, and rules as ops.

The library's autodiff sees an op as one opaque function, whose derivatives are its rules. Those
run as ops again, so the library never differentiates any code of ours, at any order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from portops._core.backend import Backend, backend_of
from portops._core.derivatives import Derivatives, Positions
from portops._core.dtypes import Array
from portops._core.kinds import Linear
from portops._core.namespace import Namespace
from portops._core.op import Op
from portops._core.operation import Operation, Tier
from portops._core.results import list_outputs, map_outputs, rebuild_outputs, run_traced, wrap
from portops._core.signature import Values
from portops._core.trace import Trace, suspended
from portops._transforms.boundary import conjugated, leave
from portops._transforms.forward import jvp
from portops._transforms.reverse import vjp

_OUT_OF_SIGHT = ContextVar("portops_out_of_sight", default=False)


@contextmanager
def out_of_sight() -> Iterator[None]:
    """Run ops as the library's own functions, where neither it nor portops differentiates them."""
    token = _OUT_OF_SIGHT.set(True)
    try:
        with suspended():
            yield
    finally:
        _OUT_OF_SIGHT.reset(token)


def _library_agrees(op: Operation) -> bool:
    """Tell whether the library's own derivative of this op is the same as ours."""
    if not (isinstance(op, Op) and op.builtin and op.tier is Tier.PRIMITIVE):
        return False
    rules = op.derivatives
    if rules.same_as_library is not None:
        return rules.same_as_library
    return isinstance(op, Linear) or not (rules.vjps or rules.constant)


class BridgedCall:
    """A call of an op without its arrays: the library must be handed those itself."""

    def __init__(self, op: Op[..., Any], backend: Backend, values: Values) -> None:
        self.op, self.backend = op, backend
        #: The positions of the arrays among the arguments.
        self.slots = [at for at, value in enumerate(values) if backend_of(value)]
        self._others = tuple([None if backend_of(value) else value for value in values])
        self._container: Any = None

    def arrays(self, values: Values) -> list[Array]:
        """Return the arrays among the call's values."""
        return [values[at] for at in self.slots]

    def values(self, arrays: Sequence[Any]) -> Values:
        """Undo `arrays`."""
        return substituted(self._others, self.slots, arrays)

    def flatten(self, out: Any) -> Values:
        """Return the op's results as a tuple, and remember their container."""
        self._container = map_outputs(lambda _: None, out)
        return list_outputs(out)

    def unflatten(self, outs: Sequence[Any]) -> Any:
        """Undo `flatten`."""
        return rebuild_outputs(self._container, list(outs))

    def run(self, *arrays: Array) -> Values:
        """Run the forward, where the library has promised not to differentiate it."""
        with out_of_sight():
            return self.flatten(self.op.run_unfused(self.backend, self.values(arrays)))


def substituted(values: Values, positions: Sequence[int], new: Sequence[Any]) -> Values:
    """Return `values` with those at `positions` replaced."""
    changed = list(values)
    for position, value in zip(positions, new, strict=True):
        changed[position] = value
    return tuple(changed)


class _ByTracing(Derivatives):
    """The derivatives of a forward that is made of ops, from portops' own transforms."""

    def needs(self, positions: Positions, count: int) -> tuple[set[int], bool]:
        return set(range(count)), False

    def transposed(self, positions: Positions, count: int, xp: Namespace, *flat: Any) -> Values:
        _, pullback = vjp(*self._of(xp, positions, flat[2 * count :]))
        pulled = pullback(tuple(map(conjugated, flat[:count])))
        return tuple([leave(conjugated(each)) for each in pulled])

    def linearized(self, positions: Positions, count: int, xp: Namespace, *flat: Any) -> Values:
        function, *primals = self._of(xp, positions, flat[len(positions) + count :])
        return jvp(function, primals, flat[: len(positions)])[1]

    def _of(self, xp: Namespace, positions: Positions, values: Values) -> Values:
        """Return the forward as a function of the values at `positions`, followed by those."""

        def function(*moving: Any) -> Any:
            given = map(wrap, substituted(values, positions, moving))
            return self.op.forward(xp._backend.namespace, *given)

        return function, *[values[at] for at in positions]


class _Opaque(Op[..., Any]):
    """Another op's rules, as an op that the library sees whole."""

    derivatives_type = _ByTracing

    def __init__(self, rules: Operation) -> None:
        def forward(xp: Namespace, /, *values: Any) -> Any:
            return rules.evaluate(xp, *values)

        super().__init__(forward, name=rules.name, widen=False)


class _Composite(Trace):
    """Makes the arrays that a composite op creates tracers, as they are under a transform."""

    name = "a composite op"


class Bridge:
    """Decides, for each call on plain arrays, whether the library must be told our rules."""

    def __init__(
        self, backend: Backend, watches: Callable[[Values], bool], call: Callable[..., Any]
    ) -> None:
        """Take the two functions that differ between libraries.

        ``watches(values)`` tells whether the library may differentiate a call with these
        arguments, and ``call(BridgedCall, values)`` runs it with the op's rules attached.
        """
        self._backend, self._watches, self._call = backend, watches, call

    def run_op(self, op: Any, values: Values) -> Any:
        """Serve as `Backend.intercept`."""
        backend = self._backend
        if _OUT_OF_SIGHT.get() or not self._watches(values) or _library_agrees(op):
            return op.run_unfused(backend, values)
        if op.tier is Tier.DERIVED:
            op = op.derived(_Opaque)
        if op.tier is Tier.COMPOSITE:  # on tracers, its operators are ops too
            with _Composite():
                return run_traced(backend, op.evaluate, values)
        return self._call(BridgedCall(op, backend, values), values)

    def attach(self) -> None:
        """Take over the back end's calls."""
        self._backend.intercept = self.run_op
