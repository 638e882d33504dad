"""``x[mask]`` where shapes must be known before the mask is, as under `fuse`.

Its length is unknown, so it is kept as the whole of `x` and the mask. That serves elementwise work
whose result is written back through the same mask, or is summed.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import TracebackType
from typing import Any, NoReturn, Self

import numpy as np

from portops._core.dtypes import DType
from portops._core.namespace import OPS, Namespace
from portops._core.numpy_protocols import LikeNdarray
from portops._core.shapes import normalize_axes
from portops._core.trace import surely_equal, value_needed
from portops._core.tracer import Tracer
from portops._core.warn import frames_to_caller

_REFUSAL = (
    "the shape of boolean indexing (getitem or setitem) depends on the data, which is not "
    "supported under fuse, under vmap or in a loop's body. There x[mask] can only go through "
    "elementwise work, into sum, mean or max(initial=...), or into y[mask] = ... with the same "
    "mask; otherwise select with where instead"
)


def refuse(*ignored: Any, **also: Any) -> NoReturn:
    """Raise for a use of a selection that needs its length."""
    raise value_needed(_REFUSAL)


def _operator(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    return lambda *operands: elementwise(function, *operands[:: -1 if reflected else 1])


def _in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    def update(self: Selection, other: Any) -> Selection:
        self.values = elementwise(function, self, other).values
        return self

    return update


class Selection(LikeNdarray):
    """The elements of `values` where `mask` holds. Its elements lie along `axis`, in order."""

    __slots__ = ("_made_at", "axis", "mask", "values")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, values: Tracer, mask: Tracer, axis: int) -> None:
        """`axis` counts from the back, so that it survives broadcasting."""
        self.values, self.mask, self.axis = values, mask, axis
        *_, frame = frames_to_caller()
        self._made_at = TracebackType(None, frame, frame.f_lasti, frame.f_lineno)

    def refuse_to_leave(self) -> NoReturn:
        """Raise for a selection that a function returns, showing the line that made it."""
        raise value_needed(_REFUSAL).with_traceback(self._made_at)

    @property
    def condition(self) -> Tracer:
        """The mask, in a shape that broadcasts against `values`."""
        return OPS["reshape"](self.mask, (self.mask.size, *[1] * (-1 - self.axis)))

    def lines_up_with(self, mask: Tracer, axis: int) -> bool:
        """Tell whether this is sure to have the elements that `mask` would pick at `axis`."""
        return self.axis == axis and surely_equal(self.mask._read(), mask._read())

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return self.values.ndim

    @property
    def device(self) -> Any:
        return self.values.device

    def copy(self) -> Self:
        return type(self)(self.values.copy(), self.mask, self.axis)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Namespace:
        return self.values.__array_namespace__(api_version=api_version)

    def __getitem__(self, index: Any) -> Selection:
        """Take ints, slices and None for the axes that follow the selected one."""
        items = index if isinstance(index, tuple) else (index,)
        leading = self.ndim + self.axis + 1
        if not all(x is None or x is Ellipsis or type(x) in (int, slice) for x in items):
            refuse()
        if Ellipsis in items:
            at, used = items.index(Ellipsis), sum(x is not None for x in items) - 1
            items = (*items[:at], *[slice(None)] * (self.ndim - used), *items[at + 1 :])
        if items[:leading] != (slice(None),) * leading:
            refuse()
        view = self.values[items]
        return Selection(view, self.mask, leading - 1 - view.ndim)

    def __matmul__(self, other: Any) -> Selection:
        if self.axis == -1 or type(other) is Selection or not 0 < np.ndim(other) <= 2:
            refuse()
        return Selection(self.values @ other, self.mask, self.axis + 2 - np.ndim(other))

    def along_other_axes(self, function: Callable[[Tracer], Tracer], axis: Any) -> Selection | None:
        """Apply a function that works along `axis`; return None if that has the selected axis."""
        own, axes = self.axis + self.ndim, normalize_axes(axis, self.ndim)
        if own in axes:
            return None
        result = function(self.values)
        gone = sum(each > own for each in axes) if result.ndim < self.ndim else 0
        return Selection(result, self.mask, self.axis + gone)

    shape = size = property(refuse)
    __rmatmul__ = refuse
    __len__ = __iter__ = __bool__ = __array__ = __setitem__ = __float__ = __int__ = refuse

    def __repr__(self) -> str:
        return f"Selection(dtype={self.dtype}, ndim={self.ndim})"


for _name in ("neg", "pos", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Selection, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    setattr(Selection, f"__{_name}__", _operator(_function := getattr(operator, f"__{_name}__")))
    setattr(Selection, f"__r{_name}__", _operator(_function, reflected=True))
    setattr(Selection, f"__i{_name}__", _in_place(getattr(operator, f"__i{_name}__")))


def elementwise(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Apply a function of matching elements to selections, and to what broadcasts against any."""
    first = next(x for x in (*args, *kwargs.values()) if type(x) is Selection)

    def whole(value: Any) -> Any:
        if type(value) is Selection:
            return value.values if value.lines_up_with(first.mask, first.axis) else refuse()
        shape = np.shape(value) if type(value) is list else getattr(value, "shape", ())
        is_long = type(shape) is tuple and len(shape) >= -first.axis and shape[first.axis] != 1
        return refuse() if is_long or type(value) is tuple else value

    def selected(result: Any) -> Selection:
        return Selection(result, first.mask, first.axis)

    out = function(*map(whole, args), **{key: whole(each) for key, each in kwargs.items()})
    return tuple(map(selected, out)) if isinstance(out, tuple) else selected(out)
