"""Ways to run a fused function with no kernels, which spare its arguments all the same."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from portops._core.backend import Backend, backend_of
from portops._core.trace import Trace
from portops._core.tree import flatten, if_traced, unflatten
from portops._core.warn import Warner
from portops._transforms import boundary
from portops._transforms.traps import check_escapes, lost_writes

#: Is given the position of an argument whose new contents were not returned.
Lost = Callable[[int], None]


class _OpByOp(Trace):
    name = "fuse"


def op_by_op(function: Callable[..., Any], warner: Warner, lost: Lost, *leaves: Any) -> Any:
    """Run a function on tracers."""
    tracers = list(map(boundary.as_tracer, leaves))
    with _OpByOp() as trace:
        trace.site = boundary.site_of(leaves) or trace.site
        results, structure = flatten(function(*tracers), if_traced)
    for at in lost_writes(tracers, results):
        lost(at)
    check_escapes(warner, "fuse", results)
    return unflatten(structure, map(boundary.leave, results))


def on_copies(
    backend: Backend, function: Callable[..., Any], lost: Lost, leaves: Sequence[Any]
) -> Any:
    """Run a function on copies of a library's own arrays, so that it may use that library."""
    assert backend.count_writes is not None
    places = [at for at, leaf in enumerate(leaves) if backend_of(leaf) is backend]
    copies = {at: backend.native.astype(leaves[at], leaves[at].dtype, copy=True) for at in places}
    counts = {at: backend.count_writes(copy) for at, copy in copies.items()}
    out = function(*[copies.get(at, leaf) for at, leaf in enumerate(leaves)])
    returned = set(map(id, flatten(out)[0]))
    for at, copy in copies.items():
        if id(copy) not in returned and backend.count_writes(copy) != counts[at]:
            lost(at)
    return out
