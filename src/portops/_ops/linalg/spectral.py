"""A function of Hermitian matrices and its derivatives, as ops that hold the traced function.

The eigenvectors are constants here. A derivative in the matrix comes from Daleckii and Krein's
formula instead, with divided differences where a derivative of the eigenvectors has ``1 / gap``.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from portops._core import Array, Namespace, device_of, is_array
from portops._core.dtypes import Spec
from portops._core.op import Op
from portops._core.results import finish, wrap
from portops._core.trace import Box
from portops._loops.bodies import Site
from portops._loops.calculus import mapped, pullback_of, pushed
from portops._loops.control import shared
from portops._loops.trees import described
from portops._ops.linalg.divided_differences import divided_differences
from portops._ops.linalg.schur import in_basis
from portops._ops.linalg.stacks import finite_only
from portops._ops.validity import nan_unless
from portops._primitives.arrays.views import permute_dims
from portops._primitives.linalg.matrices import adjoint, chained
from portops._traced.function import Equation, TracedFunction, Variable, variables_in
from portops._transforms import boundary

NAME = "linalg.hermitian_function"
# These ops run along the last axis, and so have no parameter that names it.
_ALONG_LAST_AXIS = {"_logcumsumexp", "_running_max", "_running_prod"}
# Lengths by which an axis can be followed. No array's size is a multiple of them all.
_PRIMES = (1009, 1013, 1019, 1021, 1031, 1033, 1039)


class _Step(NamedTuple):
    """One differentiation, which adds its tangent or cotangent to the end of an op's `rest`."""

    is_reverse: bool
    #: The index in `rest` of the argument that it differentiates in; None for the matrix.
    position: int | None


def _derivative(site: Site, f: Callable[..., Any], position: int, *values: Any) -> list[Any]:
    """Return the derivative of `f` as all the elements of one argument grow together."""
    ones = site.xp.ones_like(wrap(values[position]))
    (value,), (tangent,) = pushed(site, f, values, {position: ones})
    return [site.or_zeros(tangent, value)]


class _Spectral(Op[..., Any]):
    """``op(a, w, v, *rest)`` is ``function(a)``, differentiated by `steps`.

    `w` and `v` are the eigenvalues and eigenvectors of `a`, which itself is there only to be
    differentiated. `rest` is what the function closes over, and then one array for each step.
    """

    def __init__(self, site: Site, steps: tuple[_Step, ...], function: TracedFunction) -> None:
        def forward(xp: Namespace, a: Array, w: Array, v: Array, /, *rest: Any) -> Array:
            return finish(self.evaluated(steps, wrap(w), wrap(v), [], list(map(wrap, rest))))

        super().__init__(forward, name=NAME, widen=False, fusible=False)
        self.site, self.steps, self.function = site, steps, function

        def further(step: _Step, *values: Any) -> Any:
            return shared(_Spectral, site, (*steps, step), function)(*values)

        def declare(rule: Callable[[str], Any], back: bool) -> None:
            rule("a")(lambda t, a, w, v, rest: further(_Step(back, None), a, w, v, *rest, t))
            rule("rest")(
                lambda t, a, w, v, rest, position: further(_Step(back, position), a, w, v, *rest, t)
            )

        declare(self.defjvp, False)
        declare(self.defvjp, True)
        self.defconstant("w", "v")

    def sources(self) -> list[Any]:
        return [each.op for each in self.function.equations if isinstance(each.op, Op)]

    def evaluated(
        self, steps: Sequence[_Step], w: Array, v: Array, directions: list[Array], rest: Any
    ) -> Array:
        """Return what `steps` give, differentiated further in the matrix along `directions`."""
        site = self.site
        if not steps:
            return self.along(w, v, directions, rest)
        (*earlier, (is_reverse, position)), (*rest, seed) = steps, rest
        if position is None and not is_reverse:
            return self.evaluated(earlier, w, v, [*directions, seed], rest)

        def varied(x: Any) -> list[Any]:
            if position is None:
                return [self.evaluated(earlier, w, v, [*directions, wrap(x)], rest)]
            changed = [*rest[:position], wrap(x), *rest[position + 1 :]]
            return [self.evaluated(earlier, w, v, directions, changed)]

        x = site.zeros(v) if position is None else rest[position]  # a direction enters linearly
        if is_reverse:
            return wrap(site.or_zeros(pullback_of(site, varied, [x], [0])([seed])[0], x))
        (value,), (tangent,) = pushed(site, varied, [x], {0: seed})
        return wrap(site.or_zeros(tangent, value))

    def sample(self, captured: Sequence[Any], order: int, x: Array) -> Array:
        """Return a derivative of the function at `x`, whose last axes are those of the stack.

        A function may be simple where its derivative in a closed-over value is not, as ``w ** p``
        is at ``p = 1``. So if there is such a derivative among the steps, it is sampled too.
        """
        site, xp, count = self.site, self.site.xp, len(captured)

        def function(*values: Any) -> list[Any]:
            return site.call(self.function, values)

        def in_each(f: Any, positions: Sequence[int]) -> Any:
            return reduce(lambda f, at: partial(_derivative, site, f, at), positions, f)

        shape = self.function.inputs[-1].shape
        size = math.prod(x.shape[: x.ndim + 1 - len(shape)])
        values = [*captured, xp.reshape(x, (size, *shape))]
        moving = [at for _, at in self.steps if at is not None and at < count]
        rows = []
        for positions in [[], moving] if moving else [[]]:
            (y,) = mapped(in_each(function, [count] * order + positions), values, [count], size)
            rows.append(xp.reshape(wrap(y), x.shape))
        return xp.stack([rows[0], *map(xp._stop_gradient, rows[1:])])

    def along(self, w: Array, v: Array, directions: list[Array], captured: Any) -> Array:
        """Return the mixed derivative of the function of the matrix, in these directions."""
        xp, order = self.site.xp, len(directions)
        sample, w = partial(self.sample, captured), xp.moveaxis(w, -1, 0)
        if not order:
            values = xp.moveaxis(sample(0, w)[0, ...], 0, -1)
            return xp.matmul(v * values[..., None, :], adjoint(xp, v))

        def placed(x: Array, first: int, count: int) -> Array:
            """Make the `count` leading axes of `x` some of the ``order + 1`` indices."""
            after = [1] * (order + 1 - first - count)
            return xp.reshape(x, (*[1] * first, *x.shape[:count], *after, *x.shape[count:]))

        points = xp.broadcast_arrays(*[placed(w, at, 1) for at in range(order + 1)])
        table = divided_differences(xp, sample, xp.stack(list(points)))
        turned = [xp.moveaxis(in_basis(xp, v, each), (-2, -1), (0, 1)) for each in directions]
        paths = [
            reduce(xp.chain, [placed(each, at, 2) for at, each in enumerate(arranged)])
            for arranged in itertools.permutations(turned)
        ]
        total = xp.sum(xp.chain(table, reduce(xp.add, paths)), axis=tuple(range(1, order)))
        return chained(xp, v, xp.moveaxis(total, (0, 1), (-2, -1)), adjoint(xp, v))


def _combines(equation: Equation, x: Variable, length: int) -> bool:
    """Tell whether an equation mixes or reorders the elements along the axis of this length."""
    if any(math.prod(each.shape) % length for each in variables_in(equation.results)):
        return True
    names = equation.op.parameters.names if isinstance(equation.op, Op) else ()
    named = dict(zip(names, equation.args, strict=False))
    pairs = zip(x.shape, named.get("ranges", ()), strict=False)  # those of a slice
    if any(size == length and taken != range(length) for size, taken in pairs):
        return True
    runs_along = getattr(equation.op, "name", None) in _ALONG_LAST_AXIS
    axes: Any = -1 if runs_along else named.get("axis", named.get("axes"))
    axes = (axes,) if type(axes) is int else axes or ()
    moves_only = equation.op is permute_dims
    return not moves_only and any(x.shape[axis:][:1] == (length,) for axis in axes)


def _check_is_elementwise(site: Site, f: Callable[[Array], Array], one_each: Spec) -> None:
    """Raise if `f` combines eigenvalues. It is given one at a time, so that would go unnoticed."""
    stack = one_each.shape[:-1]
    length = next(prime for prime in _PRIMES if all(size % prime for size in stack if size))
    body = site.trace(lambda x: [f(wrap(x))], [Spec((*stack, length), one_each.dtype)], users=NAME)
    following = {body.function.inputs[0]}
    for equation in body.function.equations:
        if read := following.intersection(variables_in(equation.args)):
            following.update(variables_in(equation.results))
            if any(_combines(equation, x, length) for x in read):
                raise ValueError(
                    f"{NAME}: f must act on each eigenvalue alone, but it combines them. Work out "
                    "what depends on all of them from portops.linalg.eigvalsh(a), outside f"
                )


def applied(xp: Namespace, f: Callable[[Array], Array], a: Array) -> Array:
    """Return ``f(a)``, for matrices that are exactly Hermitian."""
    site = Site(xp._backend, device_of(a))
    finite, is_finite = finite_only(xp, xp._stop_gradient(a))
    w, v = xp.linalg.eigh(finite)
    one_each = Spec((*a.shape[:-2], 1), w.dtype)

    def checked(x: Any) -> list[Array]:
        y = f(wrap(x))
        if not (is_array(y) and tuple(y.shape) == one_each.shape and site.is_inexact(y)):
            raise ValueError(
                f"{NAME}: f must act on each element and give floating-point values, but for "
                f"shape {one_each.shape} it gave {described(y)}"
            )
        return [y]

    body = site.trace(checked, [one_each], users=NAME)
    captured = [wrap(x) if isinstance(x, Box) else x for x in map(boundary.enter, body.captured)]
    op = shared(_Spectral, site, (), body.function)
    _check_is_elementwise(site, f, one_each)  # at every call, since what `f` calls may change
    return nan_unless(xp, is_finite, op(a, w, v, *captured))
