"""Turn primitives into the few instructions that kernels have.

Those are: add sub mul div neg abs sqrt rsqrt muladd fma max min copysign signbit, eq ne lt le,
and or xor not shl shr, select cast, floor ceil rint trunc, and `kernel.ELEMENTARY`;
pow and tan are for float32 only.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from portops._core.shapes import (
    reduced_shape,
    resolve_broadcast,
    resolve_order,
    resolve_shape,
)
from portops._fuse.graph import BOOL, FLOAT32, Graph, Kind, Node, is_half, is_host, literal_value
from portops._fuse.kernel import ELEMENTARY, Target
from portops._fuse.placing import assigned, joined

Lowering = Callable[..., Node | None]


def _instruction(name: str, g: Graph, *inputs: Node) -> Node:
    return g.map(name, *inputs)


def _compare(name: str, g: Graph, a: Node, b: Node) -> Node:
    return g.map(name, a, b, dtype=BOOL)


def _equals(g: Graph, x: Node, value: float) -> Node:
    return _compare("eq", g, x, g.literal(value, x.dtype))


def _chain(g: Graph, a: Node, b: Node) -> Node:
    product = g.map("mul", a, b)
    if any(value and math.isfinite(value) for value in map(literal_value, (a, b))):
        return product
    zero = g.map("or", _equals(g, a, 0), _equals(g, b, 0))
    return g.map("select", zero, g.literal(0, a.dtype), product)


def _sign(g: Graph, x: Node) -> Node:
    zero, one = g.literal(0, x.dtype), g.literal(1, x.dtype)
    result = g.map("select", _compare("lt", g, zero, x), one, g.map("add", x, zero))
    return g.map("select", _compare("lt", g, x, zero), g.map("neg", one), result)


def _root_base(g: Graph, x: Node) -> Node:
    """Drop the sign of -0.0 and of -inf, which `pow` ignores and a square root does not."""
    unsigned_zero = g.map("add", x, g.literal(0, x.dtype))
    return g.map("select", _equals(g, x, -math.inf), g.literal(math.inf, x.dtype), unsigned_zero)


def _power(g: Graph, x: Node, exponent: Node) -> Node | None:
    """Expand the powers that take at most three roundings."""
    value, one = literal_value(exponent), g.literal(1, x.dtype)
    expansions: dict[Any, Callable[[], Node]] = {
        0: lambda: g.broadcast(one, x.shape),
        1: lambda: x,
        2: lambda: g.map("mul", x, x),
        3: lambda: g.map("mul", g.map("mul", x, x), x),
        4: lambda: g.map("mul", square := g.map("mul", x, x), square),
        -1: lambda: g.map("div", one, x),
        -2: lambda: g.map("div", g.map("div", one, x), x),
        0.5: lambda: g.map("sqrt", x),
        1.5: lambda: g.map("mul", g.map("sqrt", base := _root_base(g, x)), base),
        -1.5: lambda: g.map("div", g.map("rsqrt", base := _root_base(g, x)), base),
        -0.5: lambda: g.map("rsqrt", _root_base(g, x)),
    }
    if value in expansions and not exponent.shape and (x.dtype.kind == "f" or value >= 0):
        return expansions[value]()
    return g.map("pow", x, exponent) if x.dtype == FLOAT32 else None


def _isfinite(g: Graph, x: Node) -> Node:
    return _compare("lt", g, g.map("abs", x), g.literal(math.inf, x.dtype))


def _product_error(g: Graph, a: Node, b: Node) -> Node:
    return g.map("fma", a, b, g.map("neg", g.map("mul", a, b)))


def _same(g: Graph, x: Node) -> Node:
    return x


def _table(kinds: str, **entries: str | Lowering) -> dict[tuple[str, str], Lowering]:
    return {
        (primitive, kind): partial(_instruction, entry) if isinstance(entry, str) else entry
        for primitive, entry in entries.items()
        for kind in kinds
    }


#: By primitive and by the NumPy kind of the dtype that its operands are promoted to.
_ELEMENTWISE = {
    **_table("fiu", add="add", subtract="sub", multiply="mul", negative="neg", pow=_power),
    **_table("fiu", maximum="max", minimum="min", positive=_same, conj=_same, real=_same),
    **_table("fiu", _chain=_chain, square=lambda g, x: g.map("mul", x, x)),
    **_table("fiu", less=partial(_compare, "lt"), greater=lambda g, a, b: _compare("lt", g, b, a)),
    **_table("fiu", less_equal=partial(_compare, "le")),
    **_table("fiu", greater_equal=lambda g, a, b: _compare("le", g, b, a)),
    **_table("fiub", equal=partial(_compare, "eq"), not_equal=partial(_compare, "ne")),
    **_table("fiub", where="select", isnan=lambda g, x: _compare("ne", g, x, x)),
    **_table("fi", abs="abs", sign=_sign),
    **_table("f", divide="div", sqrt="sqrt", copysign="copysign"),
    **_table("f", **{name: name for name in ELEMENTARY}),
    **_table("f", tan=lambda g, x: g.map("tan", x) if x.dtype == FLOAT32 else None),
    **_table("f", floor="floor", ceil="ceil", round="rint", trunc="trunc"),
    **_table("f", reciprocal=lambda g, x: g.map("div", g.literal(1, x.dtype), x)),
    **_table("f", signbit=lambda g, x: g.map("signbit", x, dtype=BOOL), _multiply_add="muladd"),
    **_table("f", isinf=lambda g, x: _equals(g, g.map("abs", x), math.inf)),
    **_table("f", isfinite=_isfinite, _product_error=_product_error),
    **_table("iub", bitwise_and="and", bitwise_or="or", bitwise_xor="xor", bitwise_invert="not"),
    **_table("iu", bitwise_left_shift="shl", bitwise_right_shift="shr"),
    **_table("b", logical_and="and", logical_or="or", logical_xor="xor", logical_not="not"),
    **_table("b", add="or", multiply="and", maximum="or", minimum="and"),
}  # fmt: skip
_LOWERED = {primitive for primitive, _ in _ELEMENTWISE}


def as_operand(g: Graph, value: Any, dtype: np.dtype[Any]) -> Node:
    """Return an array's node, a HOST node or a Python number as an array of `dtype`."""
    if not isinstance(value, Node):
        return g.literal(value, dtype)
    if is_host(value):
        # A launch converts the number only to float32 or float64; the rest is an ordinary cast.
        given = FLOAT32 if is_half(dtype) else dtype if dtype.kind == "f" else np.dtype(float)
        value = g.add(Kind.SCALAR, (value,), None, (), given)
    return g.cast(value, dtype)


def _common_dtype(values: tuple[Any, ...]) -> np.dtype[Any]:
    dtypes = [x.dtype for x in values if isinstance(x, Node) and not is_host(x)]
    scalars = [
        0.0 if isinstance(x, Node) else x for x in values if not isinstance(x, Node) or is_host(x)
    ]
    if len(set(dtypes)) == 1 and (dtypes[0].kind == "f" or is_half(dtypes[0]) or not scalars):
        return dtypes[0] if complex not in map(type, scalars) else np.dtype(complex)
    return np.result_type(*dtypes, *scalars)


def _elementwise(g: Graph, target: Target, name: str, values: tuple[Any, ...]) -> Node | None:
    conditions, values = (values[:1], values[1:]) if name == "where" else ((), values)
    dtype = BOOL if name.startswith("logical_") else _common_dtype(values)
    inexact = any(
        type(x) is float or (isinstance(x, Node) and x.dtype.kind not in "iub") for x in values
    )
    if dtype.kind == "f" and not inexact:  # int64 beside uint64, which NumPy compares exactly
        return None
    if name == "divide" and dtype.kind in "iub":
        dtype = np.dtype(float)
    wide = FLOAT32 if is_half(dtype) else dtype
    lowering = _ELEMENTWISE.get((name, wide.kind))
    if lowering is None or not target.takes(dtype):
        return None
    try:
        operands = [g.cast(as_operand(g, value, dtype), wide) for value in values]
    except OverflowError:  # NumPy knows whether this integer is an error or just large
        return None
    result = lowering(g, *[as_operand(g, each, BOOL) for each in conditions], *operands)
    return result if result is None or result.dtype == BOOL else g.cast(result, dtype)


def _cast(g: Graph, target: Target, x: Node, dtype: Any) -> Node | None:
    dtype = np.dtype(dtype)
    rounds_twice = is_half(dtype) and x.dtype == np.float64
    return g.cast(x, dtype) if target.takes(dtype) and not rounds_twice else None


def _reduction(
    g: Graph, target: Target, name: str, x: Node, axes: tuple[int, ...], dtype: Any, keepdims: bool
) -> Node | None:
    if name in ("any", "all"):
        name, dtype = "max" if name == "any" else "min", BOOL
    elif dtype is None:
        widened = {"b": np.int64, "i": np.int64, "u": np.uint64} if name == "sum" else {}
        dtype = widened.get(x.dtype.kind, x.dtype)
    converted = _cast(g, target, x, dtype)
    if converted is None or (name == "sum" and converted.dtype == BOOL):
        return None
    dtype = converted.dtype
    wide = FLOAT32 if is_half(dtype) else np.dtype(np.uint8) if dtype == BOOL else dtype
    result = g.cast(g.reduce(name, g.cast(converted, wide), axes), dtype)
    return g.reshape(result, reduced_shape(x.shape, axes, keepdims))


def _view(g: Graph, name: str, x: Node, argument: Any) -> Node:
    if name == "reshape":
        return g.reshape(x, resolve_shape(argument, x.size))
    if name == "_slice":
        return g.slice(x, argument)
    if name == "permute_dims":
        return g.permute(x, resolve_order(argument, len(x.shape)))
    return g.broadcast(x, resolve_broadcast(x.shape, argument))


def _filled(g: Graph, target: Target, shape: Any, value: Any, dtype: Any) -> Node | None:
    dtype = np.dtype(_common_dtype((value,)) if dtype is None else dtype)
    if not target.takes(dtype) or min(shape, default=1) <= 0:
        return None
    return g.broadcast(as_operand(g, value, dtype), shape)


def lower(g: Graph, target: Target, name: str, values: tuple[Any, ...]) -> Node | None:
    """Return the node for a built-in primitive, or None if the back end must run it.

    `values` are the primitive's, with nodes for its arrays and its run-time numbers.
    """
    first = values[0]
    if name == "_stop_gradient":
        return first
    if name in ("reshape", "permute_dims", "broadcast_to", "_slice"):
        return _view(g, name, first, values[1])
    if name == "_full":
        return _filled(g, target, *values[:3])
    if name == "_iota":
        return g.add(Kind.INDEX, (), None, first, np.dtype(values[1])) if all(first) else None
    if any(isinstance(x, Node) and (0 in x.shape or not target.takes(x.dtype)) for x in values):
        return None
    if name == "_unslice":
        return assigned(g, g.broadcast(g.literal(0, first.dtype), values[2]), *values[:2])
    if name == "_set_slice":
        return assigned(g, *values)
    if name == "_concat":
        return joined(g, *values)
    if name == "astype":
        return _cast(g, target, first, values[1]) if values[3] in (None, "cpu") else None
    if name in ("sum", "max", "min", "any", "all"):
        dtype = values[2] if name == "sum" else None
        return _reduction(g, target, name, first, values[1], dtype, values[-1])
    return _elementwise(g, target, name, values) if name in _LOWERED else None
