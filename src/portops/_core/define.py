"""The decorators that turn a forward into an op."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate, Protocol, TypeAlias, Unpack, overload

from portops._core.kinds import Elementwise, Linear, Reduction
from portops._core.namespace import Namespace
from portops._core.op import Op, Options, P, R

Forward: TypeAlias = Callable[Concatenate[Namespace, P], R]


class MakesOp(Protocol):
    def __call__(self, forward: Forward[P, R], /) -> Op[P, R]: ...


class MakesElementwise(Protocol):
    def __call__(self, forward: Forward[P, R], /) -> Elementwise[P, R]: ...


class _MakesReduction(Protocol):
    def __call__(self, forward: Forward[P, R], /) -> Reduction[P, R]: ...


class _MakesLinear(Protocol):
    def __call__(self, forward: Forward[P, R], /) -> Linear[P, R]: ...


def _define(kind: type[Op[..., Any]], forward: Any, options: Options) -> Any:
    return partial(kind, **options) if forward is None else kind(forward, **options)


@overload
def op(forward: Forward[P, R], /) -> Op[P, R]: ...
@overload
def op(**options: Unpack[Options]) -> MakesOp: ...
def op(forward: Any = None, /, **options: Unpack[Options]) -> Any:
    """Define an op from ``forward(xp, ...)``, a pure function written against the standard.

    Give it rules with `Op.defvjp` and `Op.defjvp`, or both with `Op.defsymmetric`. A rule's
    first parameter is the cotangent or the tangent. The others name what it needs: ``xp``,
    ``out``, any parameter of the op, or ``<parameter>_shape``. Only the arrays that it names are
    kept for the backward pass.

    Parameters
    ----------
    forward
        Its first parameter is `xp`, the namespace of the arrays, which callers do not pass. Leave
        it out to get a decorator with options, as in ``@op(primitive=True)``.
    **options
        Any of the keywords below.

    Other Parameters
    ----------------
    name : str
        The name in errors; by default the function's.
    accepts : str
        The dtypes of its arrays: "any", "numeric", "real", "floating", "real floating",
        "integer", "integer or bool" or "bool". Others raise TypeError.
    discrete : tuple of str
        Parameters, such as masks and indices, to which `accepts` does not apply.
    composite : bool
        Differentiate through the ops that the forward calls, instead of taking rules.
    primitive : bool
        Never trace the forward, which may therefore call the library itself (``xp.native``), or
        any other code. So may the rules, which then have no derivatives themselves.
    widen : bool
        Bring floating arrays to one precision of 32 bits or more, and round once. Default True.
    lift_scalars : bool
        Hand the forward and the rules 0-d arrays where callers pass Python numbers for arrays.
    fusible : bool
        Compile the forward by itself, on large arrays or once it is called often. Default True.
    view : bool or rule
        Whether the result may share memory with the first argument.

    Examples
    --------
    >>> @po.op
    ... def unit(xp, x, /):
    ...     return x / xp.sqrt(xp.sum(x * x))
    >>> @unit.defsymmetric("x")
    ... def _(t, xp, x, out):
    ...     return (t - xp.sum(t * out) * out) / xp.sqrt(xp.sum(x * x))
    >>> po.grad(lambda x: unit(x)[1])(np.array([2.0, 0.0]))
    array([0. , 0.5])
    """
    return _define(Op, forward, options)


@overload
def elementwise(forward: Forward[P, R], /) -> Elementwise[P, R]: ...
@overload
def elementwise(**options: Unpack[Options]) -> MakesElementwise: ...
def elementwise(forward: Any = None, /, **options: Unpack[Options]) -> Any:
    """Define an op that acts on each element, and give it both rules with ``defpartials``.

    Parameters
    ----------
    forward
        ``forward(xp, ...)``, of whose result each element depends only on the matching elements of
        the arguments, broadcast together.
    **options
        Those of `op`. Here `accepts` is "floating" by default.

    Examples
    --------
    >>> @po.elementwise
    ... def cube(xp, x, /):
    ...     return x * x * x
    >>> cube.defpartials(x=lambda x: 3 * x * x)
    >>> po.grad(cube)(2.0)
    array(12.)
    """
    return _define(Elementwise, forward, options)


@overload
def reduction(forward: Forward[P, R], /) -> Reduction[P, R]: ...
@overload
def reduction(**options: Unpack[Options]) -> _MakesReduction: ...
def reduction(forward: Any = None, /, **options: Unpack[Options]) -> Any:
    """Define an op that reduces over its ``axis`` parameter, and has a ``keepdims``.

    The forward and the rules see ``axis`` as a sorted tuple of non-negative ints, and
    ``keepdims=True``; so ``out`` and the cotangent broadcast against the input.

    Parameters
    ----------
    forward
        ``forward(xp, ...)``, with parameters named ``axis`` and ``keepdims``. Its arrays are
        broadcast together, and ``axis`` counts in that shape.
    **options
        Those of `op`. Here `accepts` is "floating" by default.

    Examples
    --------
    >>> @po.reduction
    ... def energy(xp, x, /, axis=None, *, keepdims=False):
    ...     return xp.sum(x * x, axis=axis, keepdims=keepdims)
    >>> energy.defpartials(x=lambda x: 2 * x)
    >>> po.grad(energy)(np.array([1.0, 2.0]))
    array([2., 4.])
    """
    return _define(Reduction, forward, options)


@overload
def linear_op(forward: Forward[P, R], /) -> Linear[P, R]: ...
@overload
def linear_op(**options: Unpack[Options]) -> _MakesLinear: ...
def linear_op(forward: Any = None, /, **options: Unpack[Options]) -> Any:
    """Define an op that is linear in the arguments given a transpose, and so is its own JVP.

    Parameters
    ----------
    forward
        ``forward(xp, ...)``, which is jointly linear in the arguments named to ``deftranspose``.
    **options
        Those of `op`.

    Examples
    --------
    >>> @po.linear_op
    ... def center(xp, x, /):
    ...     return x - xp.sum(x) / x.size
    >>> @center.deftranspose("x")
    ... def _(g):
    ...     return center(g)
    >>> po.grad(lambda x: center(x)[0])(np.zeros(2))
    array([ 0.5, -0.5])
    """
    return _define(Linear, forward, options)
