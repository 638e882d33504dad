"""Gradients, Jacobians and Hessians: conveniences over `vjp`, `jvp` and `vmap`."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

from portops._core.backend import is_array
from portops._core.derivatives import ModeNotOfferedError
from portops._core.dtypes import Array
from portops._core.namespace import OPS
from portops._core.tracer import Tracer
from portops._core.tree import Structure, flatten, flatten_like, paths, tree_map, unflatten
from portops._core.warn import Warner
from portops._transforms import boundary
from portops._transforms.forward import jvp
from portops._transforms.reverse import Recording
from portops._transforms.transformed import Transformed
from portops._transforms.traps import any_written, check_escapes, check_writes, positional_names
from portops._transforms.vectorize import checked_chunk_size, vmap

T = TypeVar("T")
Function = Callable[..., Any]
Argnums = int | tuple[int, ...]

# Up to this many rows, a Jacobian is cheap to build row by row, however few its columns.
_FEW_ROWS = 128
_ONE_LEAF = frozenset({Tracer, type(None), int, float})


def _is_number(leaf: Any) -> bool:
    return not (is_array(leaf) and leaf.ndim)


class _Options:
    """What a transform, the `caller`, was given besides the function."""

    def __init__(
        self, caller: str, argnums: Argnums, has_aux: bool, chunk_size: int | None = None
    ) -> None:
        self.caller, self.argnums, self.has_aux, self.warner = caller, argnums, has_aux, Warner()
        self.chunk_size = checked_chunk_size(caller, chunk_size)


class _Call:
    """A call of `f`, seen as a function of the leaves of the arguments at `argnums`."""

    def __init__(self, f: Function, options: _Options, args: Any, kwargs: Any) -> None:
        self.f, self.args, self.kwargs, self.warner = f, args, kwargs, options.warner
        self.caller, self.has_aux = options.caller, options.has_aux
        caller, argnums = options.caller, options.argnums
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
        self.leaves, self.structure = flatten(tuple([args[at] for at in self.positions]))
        # A number takes its precision and its device from the arrays beside it.
        everything = flatten((args, kwargs))[0] if any(map(_is_number, self.leaves)) else ()
        self.inputs = boundary.differentiable(self.leaves, everything, caller, self._names)

    def _names(self) -> list[str]:
        roots = positional_names(self.f, [None] * len(self.args))
        return [x for at in self.positions for x in paths(flatten(self.args[at])[1], roots[at])]

    def __call__(self, tracers: list[Any]) -> tuple[Any, Any]:
        traced = unflatten(self.structure, map(boundary.standing_for, self.leaves, tracers))
        args = [
            traced[self.positions.index(at)] if at in self.positions else boundary.as_tracers(arg)
            for at, arg in enumerate(self.args)
        ]
        kwargs = self.kwargs and {key: boundary.as_tracers(x) for key, x in self.kwargs.items()}
        out = self.f(*args, **kwargs)
        if kwargs or len(args) > len(self.positions):
            # A write to a differentiated argument is expected to be lost, so only others warn.
            others = [None if at in self.positions else arg for at, arg in enumerate(args)]
            if kwargs or not _ONE_LEAF.issuperset(map(type, others)) or any_written(others):
                check_writes(self.warner, self.caller, self.f, (others, kwargs), out)
        if not self.has_aux:
            return out, None
        if not isinstance(out, (tuple, list)) or len(out) != 2:
            raise TypeError(f"{self.caller}: with has_aux, the function must return (value, aux)")
        return out[0], out[1]

    def auxiliary(self, structure: Structure, leaves: list[Any]) -> Any:
        """Return what the function gave beside its value, as the caller expects it."""
        if not self.has_aux:
            return None
        check_escapes(self.warner, self.caller, leaves)
        return unflatten(structure, map(boundary.leave, leaves))

    def like_arguments(self, leaves: list[Any]) -> Any:
        """Arrange one value for each input as the arguments were."""
        arranged = unflatten(self.structure, leaves)
        return arranged[0] if self.single else arranged


def _pulled_back(call: _Call) -> tuple[Any, Any, Any]:
    """Return the value of a call, what it gave beside that, and its gradient."""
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
    return boundary.leave(value), call.auxiliary(aux_structure, aux), call.like_arguments(gradients)


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make a function that returns ``(value, gradient)``, from one call of `f`.

    Parameters
    ----------
    f
        A function that returns a real scalar; see `grad`.
    argnums
        The argument to differentiate, or a tuple of them for a tuple of gradients.
    has_aux
        Whether `f` returns ``(value, aux)``. The result is then ``((value, aux), gradient)``.

    Examples
    --------
    >>> po.value_and_grad(po.sqrt)(4.0)
    (array(2.), array(0.25))
    """
    return Transformed(_value_and_grad, f, _Options("value_and_grad", argnums, has_aux))


def _value_and_grad(f: Function, options: _Options, /, *args: Any, **kwargs: Any) -> Any:
    value, aux, gradient = _pulled_back(_Call(f, options, args, kwargs))
    return ((value, aux) if options.has_aux else value), gradient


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
    return Transformed(_grad, f, _Options("grad", argnums, has_aux))


def _grad(f: Function, options: _Options, /, *args: Any, **kwargs: Any) -> Any:
    _, aux, gradient = _pulled_back(_Call(f, options, args, kwargs))
    return (gradient, aux) if options.has_aux else gradient


def _stacked(linear: Function, outlines: list[Any], index: int, chunk_size: int | None) -> Any:
    """Apply `linear` to every one-hot array in slot `index`, and stack what it gives for each."""
    like = outlines[index]
    xp, size = like.backend.namespace, math.prod(like.shape)

    def apply(seed: Array) -> list[Any]:
        return linear(
            [boundary.enter(seed) if at == index else None for at in range(len(outlines))]
        )

    def apply_at(position: Array) -> list[Any]:
        return apply(xp.astype(xp.equal(xp.reshape(positions, like.shape), position), like.dtype))

    if not like.shape:
        return apply(like.full(1))
    positions = xp._flat_index((size,), dtype=xp._index_dtype(like.device), device=like.device)
    return [
        None if rows is None else xp.reshape(rows, (*like.shape, *rows.shape[1:]))
        for rows in vmap(apply_at, chunk_size=chunk_size)(positions)
    ]


def _by_columns(
    pull: Function, outputs: list[Any], inputs: list[Any], chunk_size: int | None
) -> list[Any]:
    """Return the blocks of a Jacobian with one pass for each element of the inputs.

    A pullback is linear, so its own pullback is the JVP. That needs no second call of the
    function, and no JVP rule.
    """
    pushforward = Recording(
        lambda seeds: pull([boundary.enter(seed) for seed in seeds]),
        [like and like.full(1) for like in outputs],
    )

    def inputs_last(block: Array, count: int) -> Array:
        order = (*range(count, block.ndim), *range(count))
        return OPS["permute_dims"](block, order)

    columns = [
        x and _stacked(pushforward.pull, inputs, at, chunk_size) for at, x in enumerate(inputs)
    ]
    return [
        output
        and [
            like and inputs_last(column[at], len(like.shape))
            for like, column in zip(inputs, columns, strict=True)
        ]
        for at, output in enumerate(outputs)
    ]


def _jacobian(f: Function, options: _Options, /, *args: Any, **kwargs: Any) -> Any:
    call = _Call(f, options, args, kwargs)
    recording = Recording(call, call.inputs)
    assert recording.structure is not None
    out_structure, aux_structure = recording.structure.children
    count = len(flatten_like(out_structure, None, ""))
    results, aux = recording.results[:count], recording.results[count:]
    results = boundary.differentiable(
        results, call.inputs, call.caller, lambda: [*paths(out_structure, "the result")]
    )
    outputs = [boundary.outline(x) for x in results]
    inputs = [boundary.outline(x) for x in call.inputs]

    def pull(seeds: list[Any]) -> list[Any]:
        return recording.pull([*seeds, *[None] * len(aux)])

    if _any_complex(outputs) and _any_complex(inputs):
        raise TypeError(f"{call.caller}: complex results of complex inputs need vjp or jvp")
    tall = _size(outputs) > max(2 * _size(inputs), _FEW_ROWS) and not _any_complex(inputs)
    blocks, size = None, options.chunk_size
    if _any_complex(outputs):
        blocks = _by_columns(pull, outputs, inputs, size)
    elif tall:
        with contextlib.suppress(ModeNotOfferedError):  # by a foreign routine's rule
            blocks = _by_columns(pull, outputs, inputs, size)
    blocks = blocks or [x and _stacked(pull, outputs, at, size) for at, x in enumerate(outputs)]
    result = unflatten(out_structure, [row and call.like_arguments(row) for row in blocks])
    return (result, call.auxiliary(aux_structure, aux)) if call.has_aux else result


def _size(outlines: list[Any]) -> int:
    return sum(math.prod(like.shape) for like in outlines if like)


def _any_complex(outlines: list[Any]) -> bool:
    return any(like and like.backend.dtypes[like.dtype].kind == "complex" for like in outlines)


def jacobian(
    f: Function, argnums: Argnums = 0, has_aux: bool = False, *, chunk_size: int | None = None
) -> Function:
    """Make a function that returns the Jacobian of `f`, of shape ``(*out.shape, *x.shape)``.

    For nested results, each leaf holds its Jacobians in the structure of the argument.

    Parameters
    ----------
    f
        A function of arrays, or of nested containers of them. It is called once. Either the
        arguments or the results may be complex, but not both.
    argnums
        The argument to differentiate, or a tuple of them for a tuple of Jacobians.
    has_aux
        Whether `f` returns ``(value, aux)``. The result is then ``(jacobian, aux)``.
    chunk_size
        Work out only so many rows or columns at a time, which bounds the memory taken besides the
        result's. By default, all at once.

    Examples
    --------
    >>> po.jacobian(lambda x: x * x)(np.array([1.0, 2.0]))
    array([[2., 0.],
           [0., 4.]])
    """
    return Transformed(_jacobian, f, _Options("jacobian", argnums, has_aux, chunk_size))


def hessian(
    f: Function, argnums: Argnums = 0, has_aux: bool = False, *, chunk_size: int | None = None
) -> Function:
    """Make a function that returns the Hessian of `f`: the Jacobian of its Jacobian.

    Its shape is ``(*out.shape, *x.shape, *x.shape)``. For its product with a vector, `hvp` is far
    cheaper.

    Parameters
    ----------
    f
        A function of arrays, or of nested containers of them.
    argnums
        The argument to differentiate. A tuple gives a tuple of tuples, with a block for each pair.
    has_aux
        Whether `f` returns ``(value, aux)``. The result is then ``(hessian, aux)``.
    chunk_size
        Work out only so many rows or columns at a time, as in `jacobian`.

    Examples
    --------
    >>> po.hessian(po.logsumexp)(np.zeros(2))
    array([[ 0.25, -0.25],
           [-0.25,  0.25]])
    """
    return Transformed(_hessian, f, _Options("hessian", argnums, has_aux, chunk_size))


def _hessian(f: Function, options: _Options, /, *args: Any, **kwargs: Any) -> Any:
    return _jacobian(functools.partial(_jacobian, f, options), options, *args, **kwargs)


def hvp(f: Function) -> Function:
    """Make ``hessp(x, v, *args)``, the Hessian of ``f(x, *args)`` times `v`, as SciPy takes it.

    The Hessian is never formed: this is the `jvp` of the gradient.

    Parameters
    ----------
    f
        A function that returns a real scalar. Its first argument, which `v` must match, is an array
        or a nested container. The others are held constant.

    Examples
    --------
    >>> po.hvp(po.logsumexp)(np.zeros(2), np.array([1.0, 0.0]))
    array([ 0.25, -0.25])
    """
    return Transformed(_hvp, f, _Options("grad", 0, False))


def _hvp(f: Function, options: _Options, x: Any, v: Any, /, *args: Any, **kwargs: Any) -> Any:
    # SciPy probes a Hessian's dtype with a vector of integers.
    v = tree_map(
        lambda leaf: leaf * 1.0 if is_array(leaf) and not boundary.is_inexact(leaf) else leaf, v
    )
    return jvp(lambda x: _grad(f, options, x, *args, **kwargs), (x,), (v,))[1]


def stop_gradient(x: T) -> T:
    """Return `x` as a constant, whose derivatives of every order are zero.

    Parameters
    ----------
    x
        An array, or a nested container. Its other leaves are returned as they are.

    Examples
    --------
    >>> po.grad(lambda x: x * po.stop_gradient(x))(3.0)
    array(3.)
    """
    return tree_map(lambda leaf: OPS["_stop_gradient"](leaf) if is_array(leaf) else leaf, x)
