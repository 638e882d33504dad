"""The kinds of op whose structure saves their authors work: elementwise, reduction, linear."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate, Unpack

import numpy as np

from portops._core.array_op import ArrayOp
from portops._core.backend import Backend, device_of, is_array, is_scalar
from portops._core.derivatives import Derivatives, Positions, times_partial
from portops._core.namespace import Namespace
from portops._core.op import F, Op, Options, P, R
from portops._core.operation import Tier
from portops._core.plan import Run
from portops._core.selection import Selection, elementwise
from portops._core.shapes import broadcast_shapes, normalize_axes, reduced_shape
from portops._core.signature import Rule, Values
from portops._core.tree import flatten, flatten_like, is_container, tree_map, unflatten


class _Partial(Rule):
    """A partial derivative, serving as both the VJP and the JVP."""

    def __call__(self, given: Values, xp: Any, values: Values, out: Any, position: int = 0) -> Any:
        seed, slope = given[0], Rule.__call__(self, (), xp, values, out, position)
        if not is_container(type(slope)):
            return times_partial(xp, seed, slope)
        # The argument is a container. So is its tangent, but not the result's cotangent.
        slopes, structure = flatten(slope)
        seeds = flatten_like(structure, seed, "the partial derivative", spread=True)
        terms = [
            None if t is None or each is None else times_partial(xp, t, each)
            for t, each in zip(seeds, slopes, strict=True)
        ]
        if is_container(type(seed)):
            return sum(each for each in terms if each is not None)
        return unflatten(structure, terms)


class _Broadcasting(ArrayOp[P, R]):
    """An op whose arrays broadcast against each other."""

    default_accepts = "floating"
    is_looped_over = False

    def defpartials(self, **partials: Callable[..., Any]) -> None:
        """Declare the VJP and the JVP at once, by each argument's partial derivative.

        An exactly zero tangent, cotangent or partial wins over an infinity or a NaN.

        Parameters
        ----------
        **partials
            For each parameter, a function that names what it needs, as any rule does, and returns
            an array or a number. For a reduction, that is the derivative of the result in each
            element of the argument.

        Examples
        --------
        >>> @po.elementwise
        ... def ratio(xp, a, b, /):
        ...     return a / b
        >>> ratio.defpartials(a=lambda b: 1 / b, b=lambda b, out: -out / b)
        >>> po.grad(ratio, argnums=(0, 1))(1.0, 2.0)
        (array(0.5), array(-0.25))
        """
        for name, function in partials.items():
            rule = _Partial(function, self.parameters, 0)
            for table in (self.derivatives.vjps, self.derivatives.jvps):
                self.derivatives.enter(table, (name,), rule)

    def reword(self, error: Exception, given: Values) -> None:
        shapes = {
            self.parameters.name_at(position): tuple(value.shape)
            for position, value in enumerate(given)
            if type(value) is not Selection and isinstance(getattr(value, "shape", None), tuple)
        }
        try:
            broadcast_shapes(*shapes.values())
        except ValueError:
            listed = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
            raise ValueError(f"{self.name}: the shapes of {listed} do not broadcast") from None
        super().reword(error, given)


class _ElementwiseDerivatives(Derivatives):
    def widens_rules(self) -> bool:
        # A library's own function rounds once by itself, but its rules take several steps.
        return self.op.widen or self.op.tier is Tier.PRIMITIVE


class Elementwise(_Broadcasting[P, R]):
    """An op of which each result depends on the matching element of each argument."""

    derivatives_type: type[Derivatives] = _ElementwiseDerivatives

    def on_selections(self, *values: Any) -> Any:
        return elementwise(partial(self.parameters.call, _ignoring_xp(self), None), *values)


class LibraryFunction(Elementwise[P, R]):
    """An elementwise primitive that is the library's own function of the same name."""

    def __init__(
        self, forward: Callable[Concatenate[Namespace, P], R], **options: Unpack[Options]
    ) -> None:
        defaults: Options = {"primitive": True, "widen": False}
        super().__init__(forward, **(defaults | options))

    def gains_when_small(self, backend: Backend, values: Values) -> bool:
        return not isinstance(self.in_forward(backend), np.ufunc)

    def runner(self, backend: Backend, values: Values) -> Run:
        return self.in_forward(backend)

    def in_forward(self, backend: Backend) -> Callable[..., Any]:
        self.used, own = True, self.own_function(backend)
        if not backend.takes_scalars:
            return partial(self.compute, own or self.forward, backend.eager)
        return super().in_forward(backend) if own else getattr(backend.native, self.name)

    def compute(self, forward: Callable[..., Any], xp: Namespace, *values: Any) -> Any:
        if not xp._backend.takes_scalars:
            values = self._without_scalars(xp, values)
        return forward(xp, *values)

    def _without_scalars(self, xp: Namespace, values: Values) -> Values:
        arrays = [
            each for at, each in enumerate(values) if is_array(each) and at not in self.discrete
        ]
        if not arrays:
            return values
        return tuple(
            xp.scalar_like(each, arrays[0]) if is_scalar(each) else each for each in values
        )


class _ReductionDerivatives(Derivatives):
    op: Reduction[..., Any]

    def _with_kept_dims(self, xp: Namespace, value: Any, values: Values) -> Any:
        if values[self.op.keepdims_at] or not is_array(value):
            return value
        return xp.reshape(value, self.op.result_shape(values, keepdims=True))

    def vjp_shares(
        self, xp: Namespace, positions: Positions, g: Any, values: Values, out: Any
    ) -> list[Any]:
        g, out = self._with_kept_dims(xp, g, values), self._with_kept_dims(xp, out, values)
        shares = super().vjp_shares(xp, positions, g, self.op.keeping_dims(values), out)
        shape = self.op.input_shape(values)
        return [  # an argument that was broadcast gets a share from each copy, to be summed
            x if x is None or values[at].shape == shape else xp.broadcast_to(x, shape)
            for at, x in zip(positions, shares, strict=True)
        ]

    def jvp_shares(
        self, xp: Namespace, positions: Positions, tangents: Values, values: Values, out: Any
    ) -> list[Any]:
        op, shape = self.op, self.op.input_shape(values)
        kept = self._with_kept_dims(xp, out, values)
        shares = super().jvp_shares(xp, positions, tangents, op.keeping_dims(values), kept)
        for index, position in enumerate(positions):
            if isinstance(self.rule(self.jvps, position), _Partial):
                terms = xp.broadcast_to(shares[index], shape)
                shares[index] = xp.sum(terms, axis=values[op.axis_at], keepdims=True)
        return [None if share is None else xp.reshape(share, tuple(out.shape)) for share in shares]


class Reduction(_Broadcasting[P, R]):
    """An op that reduces its arrays, broadcast together, over `axis`."""

    derivatives_type = _ReductionDerivatives
    takes_containers = False  # `axis` counts in the shape of its arrays

    def __init__(
        self, forward: Callable[Concatenate[Namespace, P], R], **options: Unpack[Options]
    ) -> None:
        super().__init__(forward, **options)
        self.parameters.slot("axis")
        self.parameters.slot("keepdims")
        self.axis_at = self.parameters.names.index("axis")
        self.keepdims_at = self.parameters.names.index("keepdims")
        self.checked += [self.axis_at, self.keepdims_at]

    def input_shape(self, values: Values) -> tuple[int, ...]:
        """Return the shape that is reduced."""
        shapes = [shape for each in values if isinstance(shape := getattr(each, "shape", 0), tuple)]
        return tuple(shapes[0]) if len(shapes) == 1 else broadcast_shapes(*map(tuple, shapes))

    def result_shape(self, values: Values, *, keepdims: bool) -> tuple[int, ...]:
        """Return the shape that is left."""
        return reduced_shape(self.input_shape(values), values[self.axis_at], keepdims)

    def keeping_dims(self, values: Values) -> Values:
        """Return `values` with ``keepdims=True``."""
        return (*values[: self.keepdims_at], True, *values[self.keepdims_at + 1 :])

    def normalize(self, backend: Backend, values: Values) -> Values:
        axes = normalize_axes(values[self.axis_at], len(self.input_shape(values)))
        if type(values[self.keepdims_at]) not in (bool, int):
            raise TypeError(f"keepdims must be True or False, got {values[self.keepdims_at]!r}")
        values = (*values[: self.axis_at], tuple(sorted(axes)), *values[self.axis_at + 1 :])
        return super().normalize(backend, values)

    def needs_compute(self, backend: Backend, values: Values) -> bool:
        return self.tier is not Tier.PRIMITIVE or super().needs_compute(backend, values)

    def compute(self, forward: Callable[..., Any], xp: Namespace, *values: Any) -> Any:
        if self.tier is Tier.PRIMITIVE:
            return super().compute(forward, xp, *values)
        out = super().compute(forward, xp, *self.keeping_dims(values))
        shape = self.result_shape(values, keepdims=values[self.keepdims_at])
        return out if out.shape == shape else xp.reshape(out, shape)


class _LinearDerivatives(Derivatives):
    def jvp_shares(
        self, xp: Namespace, positions: Positions, tangents: Values, values: Values, out: Any
    ) -> list[Any]:
        for position in positions:
            self.rule(self.vjps, position)  # raises unless the op is declared linear in it
        given = dict(zip(positions, tangents, strict=True))
        arguments = [
            given[at] if at in given else self._zero_tangent(xp, at, value)
            for at, value in enumerate(values)
        ]
        return [self.op.parameters.call(_ignoring_xp(self.op), xp, *arguments)]

    def _zero_tangent(self, xp: Namespace, position: int, value: Any) -> Any:
        if self.op.parameters.name_at(position) not in self.vjps:
            return value
        return tree_map(partial(_zero_like, xp), value)


def _zero_like(xp: Namespace, value: Any) -> Any:
    if is_array(value):
        return xp.zeros(value.shape, dtype=value.dtype, device=device_of(value))
    return 0 if is_scalar(value) else value


def _ignoring_xp(op: Op[..., Any]) -> Callable[..., Any]:
    return lambda xp, /, *args, **kwargs: op(*args, **kwargs)


class Linear(Op[P, R]):
    """An op that is jointly linear in some arguments, and so is its own JVP."""

    derivatives_type = _LinearDerivatives

    def deftranspose(self, *names: str) -> Callable[[F], F]:
        """Return a decorator for ``rule(g, ...)``, the transpose of the op as a linear map.

        That is its VJP. Its JVP is the op itself, applied to the tangents.

        Parameters
        ----------
        *names
            The parameters that the rule is for. The op must be jointly linear in all that have one.

        Examples
        --------
        >>> @po.linear_op
        ... def delay(xp, x, /, steps):
        ...     return xp.roll(x, steps)
        >>> @delay.deftranspose("x")
        ... def _(g, steps):
        ...     return delay(g, -steps)
        >>> po.grad(lambda x: delay(x, 1)[0])(np.zeros(3))
        array([0., 0., 1.])
        """
        return self.defvjp(*names)
