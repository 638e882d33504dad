"""Find an array that is overwritten while a pullback holds it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from portops._core.backend import Backend, backend_of
from portops._core.dtypes import Array
from portops._core.operation import Operation
from portops._core.signature import Values
from portops._debug.checks import plain_below, unchecked
from portops._debug.sites import call_site_of, in_rules_of


def same_values(backend: Backend, first: Array, second: Array) -> bool:
    """Compare plain arrays of any library, taking NaN to equal itself."""
    if (tuple(first.shape), first.dtype) != (tuple(second.shape), second.dtype):
        return False

    def compare() -> bool:
        return bool(backend.native.all((first == second) | ((first != first) & (second != second))))

    return unchecked(compare, (first,))()


class Witness:
    """Where an op was taped, and copies of the arrays that were kept for its rules."""

    def __init__(self, op: Operation, backend: Backend, saved: Values) -> None:
        self._site, self._backend = call_site_of(op), backend
        arrays = [x for x in map(plain_below, saved) if backend_of(x) is backend]
        copy = unchecked(lambda x: backend.native.astype(x, x.dtype, copy=True), tuple(arrays))
        self._copies = [(x, copy(x)) for x in arrays if backend.has_elements(x)]
        # A write gives one of Dask's arrays a new graph, and with it a new name.
        self._names = [(x, x.name) for x in arrays if backend.chunked]

    def pull(self, pullback: Callable[..., Any], *given: Any) -> Any:
        """Run the op's rules, unless what they need has changed."""
        is_renamed = any(x.name != name for x, name in self._names)
        if is_renamed or not all(same_values(self._backend, *pair) for pair in self._copies):
            raise RuntimeError(
                f"portops: an array that {self._site} kept for its derivative has since been "
                "overwritten; give it a copy, or write to a new array"
            )
        with in_rules_of(self._site):
            return pullback(*given)
