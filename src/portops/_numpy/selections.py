"""NumPy's functions of a `Selection`.

That is what ``x[mask]`` gives where its length cannot be known, as under `fuse`: the whole of `x`,
together with the mask.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import portops as po
from portops._core.selection import Selection, elementwise, refuse
from portops._numpy.adapter import Adapter

#: In these, each element of the result depends on the matching one of each argument.
_ELEMENTWISE = {
    *("where", "clip", "round", "fix", "real", "imag", "angle", "sinc", "i0", "nan_to_num"),
    *("isclose", "isposinf", "isneginf", "isreal", "iscomplex", "astype", "copy", "conj"),
    *("asarray", "array", "zeros_like", "ones_like", "empty_like", "full_like"),
}
#: These are elementwise in one argument, and take the others whole.
_ELEMENTWISE_IN = {"interp": "x", "polyval": "x"}
#: These work on each line along `axis` by itself.
_ALONG_LINES = {
    *("sum", "prod", "mean", "var", "std", "any", "all", "max", "min", "ptp", "median"),
    *("nansum", "nanprod", "nanmean", "nanvar", "nanstd", "nanmax", "nanmin", "nanmedian"),
    *("argmax", "argmin", "count_nonzero", "cumsum", "cumprod", "linalg.norm"),
}


def call(
    adapter: Adapter, run: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Work out ``run(*args, **kwargs)`` from whole arrays and their masks, or else raise."""
    name = adapter.name.removeprefix("ndarray.")
    if name in _ELEMENTWISE and (name != "where" or len(args) == 3):
        return elementwise(run, *args, **kwargs)
    if name not in _ELEMENTWISE_IN and name not in _ALONG_LINES:
        refuse()
    signature = inspect.signature(adapter.function)
    named = signature.bind(*args, **kwargs).arguments
    first = _ELEMENTWISE_IN.get(name) or next(iter(named))
    if type(x := named.pop(first)) is not Selection or named.get("out") is not None:
        refuse()
    if name in _ELEMENTWISE_IN:
        return elementwise(lambda values: run(**{first: values}, **named), x)
    if "where" not in named:
        found = x.along_other_axes(lambda values: run(values, **named), named.get("axis"))
        if found is not None:
            return found
    if name == "linalg.norm" and named.get("ord") is None:
        return run(po.where(x.condition, x.values, 0), **named)
    # NumPy's max and min raise if nothing is selected, which cannot be known here.
    lacks_initial = name.endswith(("max", "min")) and named.get("initial") is None
    if lacks_initial or "where" in named or "where" not in signature.parameters:
        refuse()
    return run(x.values, **named, where=x.condition)
