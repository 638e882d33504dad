"""Lower ops on complex numbers to work on their real and imaginary parts, which kernels hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from portops._core.dtypes import Array, Spec
from portops._core.namespace import Namespace
from portops._core.signature import Values
from portops._graph.graph import BOOL, Graph, Kind, Node, is_host
from portops._graph.lowering import NoKernelError, as_operand, require_held, require_program


class Parts(NamedTuple):
    real: Array
    imag: Array


def is_complex(value: Any) -> bool:
    """Tell whether this is a complex number, node or `Spec`."""
    return type(value) is complex or (isinstance(value, (Node, Spec)) and value.dtype.kind == "c")


def _real_dtype(g: Graph, dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype not in (np.complex64, np.complex128):
        raise NoKernelError(f"kernels cannot hold {dtype}")
    return np.finfo(dtype).dtype


def _part(g: Graph, z: Node, which: int) -> Node:
    """Return the real or the imaginary part: of a view, the same view of that part."""
    views = []
    while z.kind in (Kind.AXES, Kind.SLICE, Kind.WINDOWS, Kind.RESHAPE):
        views.append(z)
        z = z.inputs[0]
    if z.kind is Kind.COMPLEX:
        x = z.inputs[which]
    else:
        x = g.add(Kind.PART, (z,), which, z.shape, _real_dtype(g, z.dtype))
    for view in reversed(views):
        if view.kind is Kind.AXES:
            x = g.axes(x, view.attr, view.shape)
        elif view.kind is Kind.WINDOWS:
            x = g.add(view.kind, (x,), view.attr, view.shape, x.dtype)
        else:
            x = g.slice(x, view.attr) if view.kind is Kind.SLICE else g.reshape(x, view.shape)
    return x


def _parts(g: Graph, value: Any, dtype: np.dtype[Any]) -> list[Node]:
    """Return both parts of any number or array, in a real `dtype`."""
    if not is_complex(value):
        require_held(g, value)
        return [as_operand(g, value, dtype), g.literal(0, dtype)]
    both = [_part(g, value, 0), _part(g, value, 1)] if isinstance(value, Node) else None
    require_held(g, *both or ())
    return [as_operand(g, each, dtype) for each in both or (value.real, value.imag)]


def _joined(g: Graph, parts: Sequence[Node], out: Spec) -> Node:
    return g.add(Kind.COMPLEX, tuple([g.broadcast(x, out.shape) for x in parts]), None, *out)


def _product(xp: Namespace, z: Parts, w: Parts) -> Parts:
    real = xp.multiply_add(z.real, w.real, -(z.imag * w.imag))
    return Parts(real, xp.multiply_add(z.real, w.imag, z.imag * w.real))


def _quotient(xp: Namespace, z: Parts, w: Parts) -> Parts:
    """Smith's method, which squares nothing."""
    is_flat = xp.abs(w.real) >= xp.abs(w.imag)
    large, small = _where(xp, is_flat, w, Parts(w.imag, w.real))
    first, second = _where(xp, is_flat, z, Parts(z.imag, z.real))
    ratio = small / large
    length, turned = large + small * ratio, second - first * ratio
    usual = Parts((first + second * ratio) / length, xp.where(is_flat, turned, -turned) / length)
    return _where(xp, _is_zero(w), Parts(z.real * xp.inf, z.imag * xp.inf), usual)


def _where(xp: Namespace, condition: Array, z: Any, w: Any) -> Parts:
    return Parts(xp.where(condition, z[0], w[0]), xp.where(condition, z[1], w[1]))


def _is_zero(z: Parts) -> Array:
    return (z.real == 0) & (z.imag == 0)


def _exp(xp: Namespace, z: Parts) -> Parts:
    # The magnitude may overflow where a part does not, so a large one goes in by thirds.
    is_large = z.real > 80 * z.real.dtype.itemsize // 4
    step = xp.where(is_large, xp.round(xp.minimum(z.real, 3000) * (1 / 3)), 0)
    first, extra = xp.exp(z.real - 2 * step), xp.exp(step)
    real, imag = (first * wave(z.imag) * extra * extra for wave in (xp.cos, xp.sin))
    has_no_angle = xp.isinf(z.real) & ~xp.isfinite(z.imag)
    imag = xp.where(has_no_angle & (z.real < 0), 0, imag)
    return Parts(xp.where(has_no_angle, first, real), xp.where(z.imag == 0, z.imag, imag))


def _sign(xp: Namespace, z: Parts) -> Parts:
    usual = xp._direction(z.real, z.imag), xp._direction(z.imag, z.real)
    return _where(xp, xp.isfinite(z.real) & xp.isfinite(z.imag), usual, (xp.nan, xp.nan))


def _power(xp: Namespace, z: Parts, exponent: int) -> Parts:
    result = z
    for digit in f"{abs(exponent):b}"[1:]:
        result = _product(xp, result, result)
        result = _product(xp, result, z) if digit == "1" else result
    return result if exponent > 0 else _reciprocal(xp, result)


def _reciprocal(xp: Namespace, z: Parts) -> Parts:
    return _quotient(xp, Parts(xp.scalar_like(1, z.real), xp.scalar_like(0, z.real)), z)


#: For each elementwise op, ``formula(xp, *operands)``. Masks come as they are.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "add": lambda xp, z, w: (z.real + w.real, z.imag + w.imag),
    "subtract": lambda xp, z, w: (z.real - w.real, z.imag - w.imag),
    "multiply": _product,
    "divide": _quotient,
    "reciprocal": _reciprocal,
    "square": lambda xp, z: _product(xp, z, z),
    "chain": lambda xp, z, w: _where(xp, _is_zero(z) | _is_zero(w), (0, 0), _product(xp, z, w)),
    "positive": lambda xp, z: tuple(z),
    "negative": lambda xp, z: (-z.real, -z.imag),
    "conj": lambda xp, z: (z.real, -z.imag),
    "_imaginary": lambda xp, z: (z.imag, z.real),  # of a real number
    "abs": lambda xp, z: xp.hypot(*z),
    "sign": _sign,
    "exp": _exp,
    "where": _where,
    "equal": lambda xp, z, w: (z.real == w.real) & (z.imag == w.imag),
    "not_equal": lambda xp, z, w: (z.real != w.real) | (z.imag != w.imag),
    "isnan": lambda xp, z: xp.isnan(z.real) | xp.isnan(z.imag),
    "isinf": lambda xp, z: xp.isinf(z.real) | xp.isinf(z.imag),
    "isfinite": lambda xp, z: xp.isfinite(z.real) & xp.isfinite(z.imag),
}
#: The ops that do the same to each part.
_LINEAR = {"sum", "_running_sum", "_concat", "_set_slice", "_unslice", "_gather", "_ungather"}
_LINEAR |= {"_scatter", "_add_at"}
_LONGEST_POWER = 16


def _by_formula(
    g: Graph, formula: Callable[..., Any], masks: Values, operands: Values, out: Spec
) -> Node:
    dtypes = [x.dtype for x in operands if isinstance(x, Node) and not is_host(x)]
    real = _real_dtype(
        g, np.result_type(*dtypes, 1j) if out.dtype == BOOL else np.result_type(out.dtype, 1j)
    )
    nodes = [as_operand(g, mask, BOOL) for mask in masks]
    nodes += [part for each in operands for part in _parts(g, each, real)]

    def function(xp: Namespace, *arrays: Array) -> Any:
        flat = arrays[len(masks) :]
        return formula(xp, *arrays[: len(masks)], *map(Parts, flat[::2], flat[1::2]))

    results = g.traced(function, *nodes)
    return _joined(g, results, out) if is_complex(out) else g.broadcast(results[0], out.shape)


def in_parts(g: Graph, op: Any, args: Values, out: Spec) -> Node | None:
    """Return the node of a built-in op that meets complex numbers, if it has a form in parts."""
    name, first = op.name, args[0]
    if name in ("real", "imag"):
        require_program(g)
        return _part(g, first, int(name == "imag"))
    if name in _FORMULAS:
        require_program(g)
        masks = len(op.discrete)
        return _by_formula(g, _FORMULAS[name], args[:masks], args[masks:], out)
    if name == "pow" and type(args[1]) is int and 0 < abs(args[1]) <= _LONGEST_POWER:
        require_program(g)
        return _by_formula(g, lambda xp, z: _power(xp, z, args[1]), (), args[:1], out)
    if not is_complex(out) or g.for_body or 0 in out.shape:
        return None
    real = Spec(out.shape, _real_dtype(g, out.dtype))
    if name in ("astype", "_full"):
        return _joined(g, _parts(g, args[name == "_full"], real.dtype), out)
    if name in _LINEAR and op.lowering and any(map(is_complex, args)):
        halves = [[_part(g, x, at) if is_complex(x) else x for x in args] for at in (0, 1)]
        return _joined(g, [op.lowering((g,), None, tuple(each), real) for each in halves], out)
    return None
