"""The shapes and dtypes of a primitive's results, found without the data."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from portops._core.backend import Backend, backend_named, is_array, is_scalar
from portops._core.cache import PlanCache
from portops._core.dtypes import Array, Device, DType, Shape
from portops._core.keys import describe, is_constant
from portops._core.kinds import Elementwise, Reduction
from portops._core.op import Op
from portops._core.results import list_outputs, map_outputs, wrap
from portops._core.shapes import broadcast_shapes
from portops._core.signature import Values
from portops._core.trace import Box, suspended, value_needed

_KNOWN: PlanCache[Any] = PlanCache(4096)


def blank(shape: Shape, dtype: DType) -> Array:
    """Return a NumPy array of zeros that takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def blank_like(value: Any) -> Any:
    """Return a box or an array as a blank one, a traced float as a float, and else `value`."""
    if is_scalar(value) and isinstance(value, Box):
        return 0.0 if value.value is None else value.value
    return blank(value.shape, value.dtype) if is_array(value) else value


def blank_results(op: Op[..., Any], values: Values) -> Any:
    """Return blank arrays like the results of a primitive."""
    # The shapes of a user's primitive may follow from more than a key holds.
    if not (op.builtin and all(is_array(x) or is_scalar(x) or is_constant(x) for x in values)):
        return _blank_results(op, values)
    parts = [(x.dtype, x.shape) if is_array(x) else describe(x) for x in values]
    if (found := _KNOWN.get(key := (op, *parts))) is None:
        found = _KNOWN.put(key, _blank_results(op, values))
    return found


def _blank_results(op: Op[..., Any], values: Values) -> Any:
    numpy, values = backend_named("numpy"), tuple(map(blank_like, values))
    if op.shape_rule is not None:
        described = op.shape_rule((), numpy.eager, values, None)
        if not isinstance(described, list):
            return blank(*described)
        return _as_annotated(op, [blank(*each) for each in described])
    if not isinstance(op, (Elementwise, Reduction)):
        # Not blank ones: foreign code may write to them, or take their strides for granted.
        return _probed(op, numpy, values, lambda x: np.zeros(x.shape, x.dtype))
    # The kind of op gives the shape, and one element is enough to tell the dtype.
    shape = _shape_by_kind(op, values)
    ones = [np.ones((1,) * x.ndim, x.dtype) if type(x) is np.ndarray else x for x in values]
    return map_outputs(lambda x: blank(shape, x.dtype), op.run_unfused(numpy, tuple(ones)))


def _has_empty(values: Values) -> bool:
    return any(is_array(each) and 0 in each.shape for each in values)


def _probed(op: Op[..., Any], backend: Backend, values: Values, zeros: Callable[..., Any]) -> Any:
    """Run a user's primitive that declares no shape rule."""
    given = tuple([zeros(x) if is_array(x) else blank_like(x) for x in values])
    try:
        out = op.run_unfused(backend, given)
        # Work on an empty result would be dropped, and with it the check of its shape.
        if _has_empty(list_outputs(out)) and not _has_empty(given):
            raise value_needed(f"a result of {op.name} is empty, so its shape depends on the data")
        return out
    except Exception as error:
        advice = (
            f"{op.name} was run on zeros, to learn the shapes of its results for fuse or a loop; "
            f"declare them instead, as in {op.name}.defshape(lambda x: (x.shape, x.dtype))"
        )
        if len(error.args) == 1 and isinstance(error.args[0], str):
            error.args = (f"{error.args[0]}. {advice}",)
        else:
            error.add_note(advice)
        raise


class _ResultLike:
    """The shape and dtype of a result. A `Spec`, being a tuple, would pass for two results."""

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype = tuple(shape), dtype


def results_in_library(op: Op[..., Any], backend: Backend, device: Device, values: Values) -> Any:
    """Like `blank_results`, for a library whose dtypes and promotion are not NumPy's."""
    native = backend.native
    with suspended():
        if op.shape_rule is not None:
            shown = tuple([wrap(x) if is_array(x) else blank_like(x) for x in values])
            described = op.shape_rule((), backend.eager, shown, None)
            if not isinstance(described, list):
                return _ResultLike(*described)
            return _as_annotated(op, [_ResultLike(*each) for each in described])
        if not isinstance(op, (Elementwise, Reduction)):
            zeros = partial(native.zeros, device=device)
            return _probed(op, backend, values, lambda x: zeros(tuple(x.shape), dtype=x.dtype))
        ones = partial(native.ones, device=device)
        given = [
            ones((1,) * x.ndim, dtype=x.dtype) if is_array(x) else blank_like(x) for x in values
        ]
        out = op.run_unfused(backend, tuple(given))
    return map_outputs(lambda x: _ResultLike(_shape_by_kind(op, values), x.dtype), out)


def _shape_by_kind(op: Op[..., Any], values: Values) -> Shape:
    if isinstance(op, Reduction):
        return op.result_shape(values, keepdims=values[op.keepdims_at])
    return broadcast_shapes(*[tuple(x.shape) for x in values if is_array(x)])


def _as_annotated(op: Op[..., Any], results: list[Array]) -> Any:
    """Return several results in the named tuple, if any, that the forward says it returns."""
    kind = op.forward.__annotations__.get("return")
    kind = op.forward.__globals__.get(kind) if isinstance(kind, str) else kind
    return getattr(kind, "_make", tuple)(results)
