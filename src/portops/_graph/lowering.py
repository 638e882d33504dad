"""Declare a primitive's *lowering*: the rule that builds its result from a graph's instructions.

The instructions are: add sub mul div neg abs sqrt rsqrt muladd fma max min copysign signbit,
eq ne lt le, and or xor not shl shr, select cast, floor ceil rint trunc, exp expm1 log log1p log2
log10 tanh sin cos tan pow, and fmod and quotient. The last two are C's `fmod` of floats and `/` of
integers, except that a quotient by zero is 0, and one that overflows wraps. A bitcast turns
floats into signed integers of their width, or back. `picking` and `matrices` use a few more, which
read at indices or check their argument.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from portops._core.dtypes import Spec
from portops._core.op import F, Op
from portops._core.signature import Rule, Values
from portops._graph.graph import BOOL, FLOAT32, Graph, Kind, Node, is_half, is_host

#: The name of an instruction, or ``function(graph, *operands)``.
Formula: TypeAlias = str | Callable[..., Node]


class NoKernelError(Exception):
    """The library must run this call of a primitive. The message says why, for `explain`."""


def require_held(g: Graph, *values: Any) -> None:
    """Raise unless kernels can hold each node or `Spec` among `values`."""
    for value in values:
        if isinstance(value, (Node, Spec)):
            if 0 in value.shape:
                raise NoKernelError("an array is empty")
            if not g.holds(value.dtype):
                raise NoKernelError(f"kernels cannot hold {value.dtype}")


def require_program(g: Graph) -> None:
    """Raise in a loop's body, which has no gathers, writes or scans in its kernels."""
    if g.for_body:
        raise NoKernelError("kernels in a loop have no form of it")


class _InKernel(Rule):
    def __call__(self, given: Values, xp: Any, values: Values, out: Any, position: int = 0) -> Any:
        require_held(given[0], *values, out)
        return super().__call__(given, xp, values, out)


def lowering(op: Op[..., Any], *, computes: bool = True) -> Callable[[F], F]:
    """Declare ``rule(g, ...)``, which returns the node of a primitive's result in the graph `g`.

    It names what it needs, as any rule does. Arrays come as nodes, and `out` as a `Spec`. Unless
    it `computes`, it only re-indexes an array, and so is asked even if kernels cannot hold that.
    """

    def declare(rule: F) -> F:
        op.lowering = (_InKernel if computes else Rule)(rule, op.parameters, 1)
        return rule

    return declare


def as_operand(g: Graph, value: Any, dtype: np.dtype[Any]) -> Node:
    """Return an array's node, a HOST node or a Python number as an array of `dtype`."""
    if not isinstance(value, Node):
        try:
            return g.literal(value, dtype)
        except (OverflowError, TypeError, ValueError):  # the library knows what it does with these
            raise NoKernelError(f"{dtype} cannot hold the number {value}") from None
    if is_host(value):
        # A launch converts the number only to float32 or float64; the rest is an ordinary cast.
        given = FLOAT32 if is_half(dtype) else dtype if dtype.kind == "f" else np.dtype(float)
        value = g.add(Kind.SCALAR, (value,), None, (), given)
    return g.cast(value, dtype)


def as_wide_operands(g: Graph, values: Values, dtype: np.dtype[Any]) -> list[Node]:
    """Round `values` to `dtype`, and then widen them to the 32 bits or more that kernels use."""
    return [g.cast(as_operand(g, x, dtype), FLOAT32 if is_half(dtype) else dtype) for x in values]


def _compared_in(values: Values) -> np.dtype[Any]:
    """Return the dtype that the operands of a comparison are promoted to."""
    dtypes = [x.dtype for x in values if isinstance(x, Node) and not is_host(x)]
    scalars = [
        0.0 if isinstance(x, Node) else x for x in values if not isinstance(x, Node) or is_host(x)
    ]
    if len(set(dtypes)) == 1 and (dtypes[0].kind == "f" or is_half(dtypes[0]) or not scalars):
        return dtypes[0] if complex not in map(type, scalars) else np.dtype(complex)
    dtype = np.result_type(*dtypes, *scalars)
    if (
        dtype.kind == "f"
        and all(x.kind in "iub" for x in dtypes)
        and float not in map(type, scalars)
    ):
        raise NoKernelError("the library compares int64 with uint64 exactly")
    return dtype


class _ByFormula(Rule):
    def __init__(self, op: Op[..., Any], formulas: dict[str, Formula], logical: bool) -> None:
        self._op, self._formulas, self._logical = op, formulas, logical

    def __call__(self, given: Values, xp: Any, values: Values, out: Any, position: int = 0) -> Any:
        (g,), masks = given, len(self._op.discrete)
        require_held(g, *values, out)
        dtype = (
            _compared_in(values[masks:]) if out.dtype == BOOL and not self._logical else out.dtype
        )
        require_held(g, Spec((), dtype))
        formula = self._formulas.get("f" if is_half(dtype) else dtype.kind)
        if formula is None:
            raise NoKernelError(f"kernels have no {self._op.name} for {dtype}")
        operands = [as_operand(g, mask, BOOL) for mask in values[:masks]]
        operands += as_wide_operands(g, values[masks:], dtype)
        build = partial(g.map, formula) if isinstance(formula, str) else partial(formula, g)
        return g.cast(build(*operands), out.dtype)


def lower_elementwise(
    op: Op[..., Any],
    *,
    numbers: Formula | None = None,
    floats: Formula | None = None,
    integers: Formula | None = None,
    booleans: Formula | None = None,
    truth_values: Formula | None = None,
) -> None:
    """Declare an elementwise primitive's formula for each kind of dtype that kernels take.

    Its operands come promoted to one dtype, after any masks. `numbers` are floats and integers.
    A formula for `truth_values` takes operands of any dtype, as whether they are not zero.
    """
    integers = integers or numbers
    formulas = {"f": floats or numbers, "i": integers, "u": integers, "b": booleans or truth_values}
    op.lowering = _ByFormula(op, {k: x for k, x in formulas.items() if x}, bool(truth_values))


def unchanged(g: Graph, x: Node) -> Node:
    """The formula of an op that leaves such an operand as it is."""
    return x


def converted(g: Graph, x: Node, dtype: np.dtype[Any]) -> Node:
    """Cast `x` as the library would."""
    if is_half(dtype) and x.dtype == np.float64:
        raise NoKernelError(f"a kernel would round twice from float64 to {dtype}")
    return g.cast(x, dtype)
