"""Gradients, Jacobians and Hessians: conveniences over `vjp`, `jvp` and `vmap`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from portops._core import execute
from portops._core.backend import is_array
from portops._core.dtypes import Array
from portops._core.namespace import OPS
from portops._core.tree import flatten, flatten_like, tree_map, unflatten
from portops._transforms import boundary
from portops._transforms.batch import vmap
from portops._transforms.forward import jvp
from portops._transforms.reverse import Recording

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]


class _Call:
    """A call of `f`, seen as a function of the leaves of the arguments at `argnums`."""

    def __init__(
        self, f: Function, argnums: Argnums, has_aux: bool, caller: str, args: Any, kwargs: Any
    ) -> None:
        self.f, self.has_aux, self.caller, self.args, self.kwargs = f, has_aux, caller, args, kwargs
        self.single = not isinstance(argnums, (tuple, list))
        numbers: Any = (argnums,) if self.single else argnums
        for number in numbers:
            if type(number) is not int:
                raise TypeError(f"{caller}: argnums must be an int or a tuple of ints: {argnums!r}")
            if not -len(args) <= number < len(args):
                raise ValueError(f"{caller}: argnums is {argnums}, but got {len(args)} arguments")
        self.positions = [number % len(args) for number in numbers]
        if len(set(self.positions)) < len(self.positions):
            raise ValueError(f"{caller}: argnums {argnums} repeats an argument")
        leaves, self.structure = flatten(tuple([args[at] for at in self.positions]))
        everything = () if all(map(is_array, leaves)) else flatten((args, kwargs))[0]
        self.inputs = boundary.differentiable(leaves, everything, caller)

    def __call__(self, tracers: list[Any]) -> tuple[Any, Any]:
        chosen = dict(zip(self.positions, unflatten(self.structure, tracers), strict=True))
        args = [
            chosen[at] if at in chosen else boundary.as_tracers(arg)
            for at, arg in enumerate(self.args)
        ]
        out = self.f(*args, **(self.kwargs and boundary.as_tracers(self.kwargs)))
        if not self.has_aux:
            return out, None
        if not isinstance(out, (tuple, list)) or len(out) != 2:
            raise TypeError(f"{self.caller}: with has_aux, the function must return (value, aux)")
        return out[0], out[1]

    def like_arguments(self, leaves: list[Any]) -> Any:
        """Arrange one value for each input as the arguments were."""
        arranged = unflatten(self.structure, leaves)
        return arranged[0] if self.single else arranged


def _value_and_grad(call: _Call) -> tuple[Any, Any, Any]:
    recording = Recording(call, call.inputs)
    assert recording.structure is not None
    value_structure, aux_structure = recording.structure.children
    if value_structure is not None:
        kind = value_structure.kind.__name__
        raise TypeError(f"{call.caller}: the function returned a {kind}, not a scalar; see has_aux")
    value, *aux = recording.results
    if type(value) is float:
        value = boundary.scalar_to_array(value, call.inputs, call.caller)
    like = boundary.outline(value)
    if like is None or like.backend.dtypes[like.dtype].kind != "real":
        found = value.dtype if is_array(value) else repr(value)
        raise TypeError(f"{call.caller}: the function must return a real float, got {found}")
    if like.shape != ():
        raise ValueError(
            f"{call.caller}: the function must return a scalar, got shape {like.shape}; "
            "sum it, or use jacobian or vjp"
        )
    gradients = recording.pull([like.full(1), *[None] * len(aux)], consume=True)
    aux = unflatten(aux_structure, map(boundary.leave, aux))
    return boundary.leave(value), aux, call.like_arguments(gradients)


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make a function that returns ``(value, gradient)``; see `grad`.

    With `has_aux` it returns ``((value, aux), gradient)``.

    Examples
    --------
    >>> po.value_and_grad(po.sqrt)(4.0)
    (array(2.), array(0.25))
    """

    @functools.wraps(f, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        call = _Call(f, argnums, has_aux, "value_and_grad", args, kwargs)
        value, aux, gradient = _value_and_grad(call)
        return ((value, aux) if has_aux else value), gradient

    return both


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make a function that returns the gradient of `f`, which must return a real scalar.

    Parameters
    ----------
    f
        A function of arrays, or of tuples, lists, dicts, named tuples and dataclasses of them.
    argnums
        The argument to differentiate, or a tuple of them for a tuple of gradients. For a
        complex argument the convention is PyTorch's: the gradient of ``|z|**2`` is ``2z``.
    has_aux
        Whether `f` returns ``(value, aux)``. The result is then ``(gradient, aux)``.

    Examples
    --------
    >>> po.grad(po.logsumexp)(np.zeros(2))
    array([0.5, 0.5])
    """

    @functools.wraps(f, updated=())
    def gradient_of(*args: Any, **kwargs: Any) -> Any:
        _, aux, gradient = _value_and_grad(_Call(f, argnums, has_aux, "grad", args, kwargs))
        return (gradient, aux) if has_aux else gradient

    return gradient_of


def _basis(like: boundary.Outline) -> Array:
    """Return every one-hot array of this outline, stacked."""
    xp, size = like.backend.namespace, math.prod(like.shape)
    return xp.reshape(xp.eye(size, dtype=like.dtype, device=like.device), (size, *like.shape))


def _only(index: int, count: int, seed: Any) -> list[Any]:
    return [seed if at == index else None for at in range(count)]


def _reverse_rows(recording: Recording, index: int) -> list[Any]:
    """Return the Jacobian of one result in each input."""
    like = boundary.outline(recording.results[index])
    assert like is not None

    def row(seed: Array) -> list[Any]:
        return recording.pull(_only(index, len(recording.results), boundary.enter(seed)))

    return [
        rows if rows is None else OPS["reshape"](rows, (*like.shape, *rows.shape[1:]))
        for rows in vmap(row)(_basis(like))
    ]


def _forward_columns(call: _Call, index: int) -> Any:
    """Return the Jacobian of each result in one input."""
    like = boundary.outline(call.inputs[index])
    if like is None:
        return None
    if like.backend.dtypes[like.dtype].kind == "complex":
        raise TypeError(f"{call.caller}: complex results of complex inputs need vjp or jvp")
    primals = [execute.wrap(each) for each in call.inputs]

    def column(seed: Array) -> Any:
        return jvp(lambda *xs: call(list(xs))[0], primals, _only(index, len(primals), seed))[1]

    def arrange(columns: Array) -> Array:
        return (
            columns
            if columns is None
            else OPS["reshape"](columns, (*columns.shape[:-1], *like.shape))
        )

    return tree_map(arrange, vmap(column, out_axes=-1)(_basis(like)))


def _jacobian(call: _Call, *, forward: bool) -> Any:
    recording = Recording(call, call.inputs)
    assert recording.structure is not None
    out_structure, aux_structure = recording.structure.children
    count = len(flatten_like(out_structure, None, ""))
    outlines = [boundary.outline(each) for each in recording.results[:count]]
    for result, like in zip(recording.results, outlines, strict=False):
        if like is None and result is not None:
            raise TypeError(f"{call.caller}: the results must be floating-point arrays")
    if forward or any(x and x.backend.dtypes[x.dtype].kind == "complex" for x in outlines):
        columns = [
            flatten_like(out_structure, _forward_columns(call, index), "")
            for index in range(len(call.inputs))
        ]
        blocks = [[column[at] for column in columns] for at in range(count)]
    else:
        blocks = [like and _reverse_rows(recording, at) for at, like in enumerate(outlines)]
    result = unflatten(out_structure, [each and call.like_arguments(each) for each in blocks])
    aux = unflatten(aux_structure, map(boundary.leave, recording.results[count:]))
    return (result, aux) if call.has_aux else result


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make a function that returns the Jacobian of `f`, of shape ``(*out.shape, *x.shape)``.

    For nested results, each leaf holds its Jacobians in the structure of the argument.
    `argnums` and `has_aux` are as in `grad`.

    Examples
    --------
    >>> po.jacobian(lambda x: x * x)(np.array([1.0, 2.0]))
    array([[2., 0.],
           [0., 4.]])
    """

    @functools.wraps(f, updated=())
    def jacobian_of(*args: Any, **kwargs: Any) -> Any:
        return _jacobian(_Call(f, argnums, has_aux, "jacobian", args, kwargs), forward=False)

    return jacobian_of


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make a function that returns the Hessian of `f`: the Jacobian of its Jacobian.

    Examples
    --------
    >>> po.hessian(po.logsumexp)(np.zeros(2))
    array([[ 0.25, -0.25],
           [-0.25,  0.25]])
    """
    first = jacobian(f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def hessian_of(*args: Any, **kwargs: Any) -> Any:
        return _jacobian(_Call(first, argnums, has_aux, "hessian", args, kwargs), forward=True)

    return hessian_of


def hvp(f: Function) -> Function:
    """Make ``hessp(x, v, *args)``, the Hessian of ``f(x, *args)`` times `v`, as SciPy takes it.

    Examples
    --------
    >>> po.hvp(po.logsumexp)(np.zeros(2), np.array([1.0, 0.0]))
    array([ 0.25, -0.25])
    """
    gradient = grad(f)

    @functools.wraps(f, updated=())
    def product(x: Any, v: Any, /, *args: Any, **kwargs: Any) -> Any:
        # SciPy probes a Hessian's dtype with a vector of integers.
        v = tree_map(
            lambda leaf: leaf * 1.0 if is_array(leaf) and not boundary.is_inexact(leaf) else leaf, v
        )
        return jvp(lambda x: gradient(x, *args, **kwargs), (x,), (v,))[1]

    return product


def stop_gradient(x: Any) -> Any:
    """Return `x`, an array or a nested container, as a constant to every derivative.

    Examples
    --------
    >>> po.grad(lambda x: x * po.stop_gradient(x))(3.0)
    array(3.)
    """
    return tree_map(lambda leaf: OPS["_stop_gradient"](leaf) if is_array(leaf) else leaf, x)
