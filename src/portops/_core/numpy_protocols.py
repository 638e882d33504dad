"""What NumPy's own functions do when they are handed a tracer."""

from __future__ import annotations

from typing import Any

import numpy as np

from portops._core.namespace import OPS

_STANDARD_NAMES = {
    "absolute": "abs",
    "fabs": "abs",
    "arccos": "acos",
    "arccosh": "acosh",
    "arcsin": "asin",
    "arcsinh": "asinh",
    "arctan": "atan",
    "arctan2": "atan2",
    "arctanh": "atanh",
    "conjugate": "conj",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
    "power": "pow",
    "rint": "round",
}
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


def _plain(value: Any, use: str) -> Any:
    """Replace tracers by their arrays, which raises if a transform is following one."""
    if type(value) in (tuple, list):
        return type(value)(_plain(each, use) for each in value)
    if not hasattr(value, "_reveal"):
        return value
    array = value._reveal(use, smooth=True)
    return value.__array__() if value._backend.on_host else array


def _call_on_plain(function: Any, use: str, args: Any, kwargs: dict[str, Any]) -> Any:
    return function(*_plain(args, use), **{key: _plain(each, use) for key, each in kwargs.items()})


def _is_for_floats_only(op: Any, inputs: tuple[Any, ...]) -> bool:
    """Tell whether `op` would refuse these arrays as integers, which NumPy converts."""
    arrays = [each for each in inputs if isinstance(getattr(each, "dtype", None), np.dtype)]
    integers = arrays and all(each.dtype.kind in "biu" for each in arrays)
    return bool(integers) and "signed" not in getattr(op, "kinds", ("signed",))


def call_ufunc(ufunc: Any, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Send a plain call of a ufunc to the op of the same meaning."""
    name = ufunc.__name__
    op = OPS.get(f"special.{name}") or OPS.get(_STANDARD_NAMES.get(name, name))
    if op and method == "__call__" and not kwargs and not _is_for_floats_only(op, inputs):
        if name in _COMPARISONS and type(inputs[0]) is np.ndarray and not inputs[0].ndim:
            # NumPy made this of the scalar in ``s < x``. Beside its own, an array may be refilled.
            return op(inputs[0] if inputs[1]._backend.on_host else inputs[0][()], inputs[1])
        return op(*inputs)
    use = f"the ufunc {name}" + ("" if method == "__call__" else f".{method}")
    use += " writing into a NumPy array" if "out" in kwargs else ""
    return _call_on_plain(getattr(ufunc, method), use, inputs, kwargs)


def _promotes_as(value: Any) -> Any:
    if not hasattr(value, "_reveal"):
        return value
    return 0.0 if value._weak else value.dtype


def array_function(self: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """Let NumPy's other functions run only on values that no transform is following."""
    if function.__name__ in ("shape", "ndim", "size") and len(args) == 1 and not kwargs:
        return getattr(self, function.__name__)
    if function.__name__ in ("iscomplexobj", "isrealobj"):
        return function(np.empty(0, self.dtype))
    if function.__name__ == "result_type":
        return function(*map(_promotes_as, args))
    use = f"numpy.{function.__name__}"
    return _call_on_plain(getattr(function, "_implementation", function), use, args, kwargs)
