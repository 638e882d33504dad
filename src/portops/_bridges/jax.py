"""Ops as `jax.custom_jvp` functions.

JAX gets reverse mode by transposing the code of a JVP, which must look linear to it. Ours does
not, since it compares tangents with zero, and we have a VJP already. So the tangents go through
one JAX primitive, `_LINEAR`, whose `_LinearMap` carries both directions.

Inside `jax.shard_map`, an array's type also names the mesh axes along which it *varies* from device
to device. A tangent or cotangent must vary exactly as its array does.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend import core as jax_core
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from portops._bridges.autodiff import Bridge, BridgedCall, substituted
from portops._core.backend import Backend
from portops._core.derivatives import Positions
from portops._core.dtypes import Array
from portops._core.pullback import Pullback
from portops._core.shelter import imported
from portops._core.signature import Values
from portops._core.trace import suspended
from portops._transforms.boundary import is_inexact

Arrays = Sequence[Array]


@dataclass(frozen=True, eq=False, repr=False)
class _LinearMap:
    """The JVP ``push(point, tangents)``, and its transpose ``pull(point, cotangents)``.

    The point is where the derivative is taken: the op's arrays, followed by its results.
    """

    name: str
    push: Callable[[Arrays, Arrays], Arrays]
    pull: Callable[[Arrays, Arrays], Arrays]
    #: How many of the primitive's operands are the point; the tangents follow.
    split: int
    results: Sequence[Any]  # their abstract values

    def __call__(self, *operands: Array) -> Arrays:
        return self.push(operands[: self.split], operands[self.split :])

    def __repr__(self) -> str:
        return self.name


def _evaluate(*operands: Array, linear: _LinearMap) -> Arrays:
    return linear(*operands)


def _transpose(cotangents: Arrays, *operands: Any, linear: _LinearMap) -> list[Any]:
    pulled = linear.pull(operands[: linear.split], list(map(ad.instantiate_zeros, cotangents)))
    pairs = zip(operands, [*[None] * linear.split, *pulled], strict=True)
    return [cotangent if ad.is_undefined_primal(x) else None for x, cotangent in pairs]


def _differentiate(operands: Values, tangents: Values, *, linear: _LinearMap) -> tuple[Any, Any]:
    moving = [at for at, tangent in enumerate(tangents) if type(tangent) is not ad.Zero]
    _, pushed = jax.jvp(
        lambda *moved: linear(*substituted(operands, moving, moved)),
        [operands[at] for at in moving],
        [tangents[at] for at in moving],
    )
    return _LINEAR.bind(*operands, linear=linear), pushed


def _unmapped(*args: Any) -> Any:
    home = jax_core if hasattr(jax_core, "unmapped_aval") else jax._src.core  # before JAX 0.9
    return home.unmapped_aval(*args)


def _batch(operands: Values, axes: Values, *, linear: _LinearMap) -> tuple[Any, list[int]]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    split = linear.split
    tangents = [
        jnp.broadcast_to(x, (size, *jnp.shape(x))) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(operands[split:], axes[split:], strict=True)
    ]
    push, pull = (jax.vmap(each, (tuple(axes[:split]), 0)) for each in (linear.push, linear.pull))
    results = [_unmapped(size, 0, x) for x in linear.results]
    mapped = _LinearMap(linear.name, push, pull, split, results)
    return _LINEAR.bind(*operands[:split], *tangents, linear=mapped), [0] * len(results)


_LINEAR = Primitive("portops_linear")
_LINEAR.multiple_results = True
_LINEAR.def_impl(_evaluate)
_LINEAR.def_abstract_eval(lambda *operands, linear: linear.results)
mlir.register_lowering(_LINEAR, mlir.lower_fun(_evaluate, multiple_results=True))
ad.primitive_transposes[_LINEAR] = _transpose
ad.primitive_jvps[_LINEAR] = _differentiate
batching.primitive_batchers[_LINEAR] = _batch


def _varying_axes(*arrays: Array) -> frozenset[Any]:
    types = map(jax.typeof, arrays)  # before JAX 0.10, their attribute is `vma`
    axes = [x.manual_axis_type.varying if hasattr(x, "manual_axis_type") else x.vma for x in types]
    return frozenset().union(*axes)


def _varying_along(axes: frozenset[Any], x: Array) -> Array:
    """Mark `x` as varying. That costs nothing, and its transpose is a sum over the devices."""
    missing = axes - _varying_axes(x)
    return jax.lax.pcast(x, tuple(missing), to="varying") if missing else x


def _varying_as(like: Array, x: Array) -> Array:
    """Make `x` vary as `like` does. Where `like` is the same on each device, `x` must be too."""
    if extra := tuple(sorted(_varying_axes(x) - _varying_axes(like), key=str)):
        x = jax.lax.psum(jnp.where(jax.lax.axis_index(extra) == 0, x, 0), extra)
    return _varying_along(_varying_axes(like), x)


def _or_zeros(results: Sequence[Any], like: Arrays) -> Arrays:
    pairs = zip(results, like, strict=True)
    return [jnp.zeros_like(x) if result is None else _varying_as(x, result) for result, x in pairs]


def _linear_map(call: BridgedCall, positions: Positions, outs: Values) -> _LinearMap:
    """Return the derivative of the floating-point `outs` in the arguments at `positions`."""
    rules, count = call.op.derivatives, len(call.slots)
    present = [at for at, out in enumerate(outs) if out is not None]
    floating = [at for at in present if is_inexact(outs[at])]
    nothing = (None,) * len(outs)

    def unpack(point: Arrays) -> tuple[Values, Values]:
        point = list(map(jnp.asarray, point))
        return call.values(point[:count]), substituted(nothing, present, point[count:])

    def push(point: Arrays, tangents: Arrays) -> Arrays:
        values, outs = unpack(point)
        with suspended():
            given = tuple(map(jnp.asarray, tangents))
            pushed = rules.push(call.backend, positions, given, outs, values)
        return _or_zeros([pushed[at] for at in floating], [outs[at] for at in floating])

    def pull(point: Arrays, cotangents: Arrays) -> Arrays:
        values, outs = unpack(point)
        with suspended():
            given = substituted(nothing, floating, list(map(jnp.asarray, cotangents)))
            pullback = call.op.derived(Pullback, positions, len(values), len(outs))
            pulled = pullback.apply(call.backend, given + pullback.retain(values, outs))
        return _or_zeros(pulled, [values[at] for at in positions])

    results = [_tangent_type(outs[at]) for at in floating]
    return _LinearMap(call.op.name, push, pull, count + len(present), results)


def _tangent_type(x: Array) -> Any:
    return jax.typeof(x).to_tangent_aval().update(weak_type=False)


def _call(call: BridgedCall, values: Values) -> Any:
    # JAX hands on the numbers and NumPy arrays that it was given as they are.
    def forward(*arrays: Array) -> Values:
        return call.run(*map(jnp.asarray, arrays))

    forward.__name__ = call.op.name
    bridged: Any = jax.custom_jvp(forward)

    def push(arrays: Values, outs: Values, given: dict[int, Array], positions: Positions) -> Arrays:
        # The rules see one device's data. So every operand is first made to vary alike, out here,
        # where JAX will sum the cotangent of one that the devices share.
        axes = _varying_axes(*arrays, *[out for out in outs if out is not None])
        spread = [_varying_along(axes, x) for x in arrays]
        floating = list(filter(is_inexact, outs))
        if any(_varying_axes(out) != axes for out in floating):
            outs = bridged(*spread)  # a result of shared operands alone must now vary too
        point = (*spread, *[out for out in outs if out is not None])
        tangents = [_varying_along(axes, given[at]) for at in positions]
        moved = _LINEAR.bind(*point, *tangents, linear=_linear_map(call, positions, outs))
        return list(map(_varying_as, floating, moved))

    def rule(arrays: Values, tangents: Values) -> tuple[Values, Values]:
        outs: Values = bridged(*arrays)
        given = {
            at: tangent
            for at, tangent in zip(call.slots, tangents, strict=True)
            if type(tangent) is not SymbolicZero and jax.typeof(tangent).dtype != jax.dtypes.float0
        }
        pushed = tuple([None if out is None else SymbolicZero(_tangent_type(out)) for out in outs])
        floating = [at for at, out in enumerate(outs) if is_inexact(out)]
        if floating and (positions := call.op.derivatives.varying(list(given))):
            pushed = substituted(pushed, floating, push(arrays, outs, given, positions))
        return outs, pushed

    bridged.defjvp(rule, symbolic_zeros=True)
    return call.unflatten(bridged(*call.arrays(values)))


def _watches(values: Values) -> bool:
    # Any tracer counts: what `jit` or `vmap` records may be differentiated later.
    return any(isinstance(value, jax.core.Tracer) for value in values)


def _run_control(op: Any, values: Values) -> Any:
    return imported("portops._bridges.jax_loops").run_control(op, values)


def attach(backend: Backend) -> None:
    """Make JAX differentiate ops by their rules."""
    Bridge(backend, _watches, _call).attach()
    backend.run_control = _run_control
