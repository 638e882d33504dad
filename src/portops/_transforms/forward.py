"""Forward mode: each value carries its tangent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from portops._core.backend import Backend, is_scalar
from portops._core.config import SETTINGS
from portops._core.op import Op
from portops._core.operation import Operation
from portops._core.results import list_outputs, rebuild_outputs
from portops._core.signature import Values
from portops._core.trace import Box, Trace
from portops._core.tree import flatten, flatten_like, unflatten
from portops._debug import checks
from portops._transforms import boundary
from portops._transforms.traps import check_escapes, positional_names


class Dual(Box):
    """A value with its tangent."""

    __slots__ = ("tangent",)

    def __init__(self, trace: Trace, backend: Backend, value: Any, tangent: Any) -> None:
        self.trace, self.backend, self.value, self.tangent = trace, backend, value, tangent
        self.shape, self.dtype, self.provenance = value.shape, value.dtype, None


class ForwardTrace(Trace):
    name = "jvp"
    differentiates = True

    def process(self, op: Operation, backend: Backend, values: Values) -> Any:
        own, below = self.unboxed(values)
        out = op.apply(backend, below)
        outs = list_outputs(out)
        positions = op.derivatives.varying(own)
        if not positions or not boundary.have_derivatives(op, outs):
            return out
        given = tuple([values[position].tangent for position in positions])
        tangents = op.derivatives.push(backend, positions, given, outs, below)
        duals = [
            value if tangent is None else Dual(self, backend, value, tangent)
            for value, tangent in zip(outs, tangents, strict=True)
        ]
        return rebuild_outputs(out, duals)


def _split(trace: Trace, leaf: Any, neighbours: list[Any]) -> tuple[Any, Any]:
    if trace.owns(leaf):
        return leaf.value, leaf.tangent
    if type(leaf) is float:
        leaf = boundary.scalar_to_array(leaf, neighbours, "jvp")
    like = boundary.outline(leaf)
    return leaf, like and like.full(0)


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """Return ``f(*primals)`` and its derivative in the direction of `tangents`.

    That is the Jacobian times the tangents, from one pass in forward mode. An integer result has
    the tangent None.

    Parameters
    ----------
    f
        A function of arrays, or of nested containers of them.
    primals
        A tuple of its arguments.
    tangents
        A tuple with the structure and the shapes of `primals`. None holds its argument constant.

    Examples
    --------
    >>> po.jvp(po.sqrt, (4.0,), (1.0,))
    (array(2.), array(0.25))
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError(
            "jvp: primals and tangents must be tuples, with one entry for each argument"
        )
    leaves, structure = flatten(tuple(primals))
    seeds = flatten_like(structure, tuple(tangents), "jvp: tangents")
    moving = [at for at, seed in enumerate(seeds) if seed is not None]
    arrays = [*leaves, *(seed for seed in seeds if not is_scalar(seed))]

    def names() -> list[str]:
        return list(map(positional_names(f, primals).__getitem__, moving))

    def name(index: int) -> str:
        return f"jvp: the tangent of {names()[index]}"

    entered = boundary.differentiable([leaves[at] for at in moving], arrays, "jvp", names)
    entered = list(map(checks.varying, entered)) if SETTINGS.get().debug else entered
    with ForwardTrace() as trace:
        trace.site = boundary.site_of([*entered, *leaves]) or trace.site
        for index, (at, value) in enumerate(zip(moving, entered, strict=True)):
            if (like := boundary.outline(value)) is not None:
                seeds[at] = boundary.match(seeds[at], like, partial(name, index))
                dual = Dual(trace, like.backend, value, seeds[at])
                leaves[at] = boundary.standing_for(leaves[at], dual)
        args = unflatten(structure, map(boundary.as_tracer, leaves))
        results, out_structure = boundary.results_of(f(*args))
    check_escapes(None, "jvp", results)
    pairs = [_split(trace, leaf, entered) for leaf in results]
    values = [value for value, _ in pairs]
    derivatives = boundary.unshared([tangent for _, tangent in pairs], [*seeds, *entered, *values])
    return (
        unflatten(out_structure, map(boundary.leave, values)),
        unflatten(out_structure, map(boundary.leave, derivatives)),
    )


def op_jvp(op: Op[..., Any], primals: Any, tangents: Any, params: dict[str, Any]) -> Any:
    """Do the work of `Op.jvp`."""
    return jvp(lambda *args: op(*args, **params), primals, tangents)
