"""Functions of nested containers."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from portops._core import Array, DType, Shape, is_array, is_scalar
from portops._core import tree as trees
from portops._core.backend import common_backend, namespace
from portops._core.cache import definitions_changed
from portops._core.containers import FORMS, STATIC, ContainerForm, Opened
from portops._core.derivatives import cast_to
from portops._primitives.arrays.creation import as_arrays


@dataclasses.dataclass(frozen=True)
class Structure:
    """All of a container but its leaves. Those of containers that are alike are equal."""

    _branch: trees.Structure = dataclasses.field(hash=False)
    #: For each place, whether it holds a leaf rather than None.
    _is_filled: tuple[bool, ...]

    def __repr__(self) -> str:
        names = itertools.compress(trees.paths(self._branch, "tree"), self._is_filled)
        return f"<structure with {', '.join(names) or 'no leaves'}>"


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """Return the leaves of a container, in its own order, and what `unflatten` needs besides.

    Parameters
    ----------
    tree
        A container, nested to any depth, or a single leaf.

    Examples
    --------
    >>> po.tree.flatten({"w": 1.0, "layers": [2.0, None]})
    ([1.0, 2.0], <structure with tree['w'], tree['layers'][0]>)
    """
    places, branch = trees.flatten(tree)
    is_filled = tuple([each is not None for each in places])
    return list(itertools.compress(places, is_filled)), Structure(branch, is_filled)


def leaves(tree: Any) -> list[Any]:
    """Return the leaves of a container, in its own order.

    Parameters
    ----------
    tree
        A container, nested to any depth. None is an empty place, and is left out.

    Examples
    --------
    >>> po.tree.leaves({"w": 1.0, "layers": [2.0, None]})
    [1.0, 2.0]
    """
    return flatten(tree)[0]


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """Return the container that has a structure from `flatten`, and these leaves.

    Parameters
    ----------
    structure
        The second result of `flatten`.
    leaves
        Any values, in the order of `flatten`. A wrong number of them raises ValueError.

    Examples
    --------
    >>> po.tree.unflatten(po.tree.flatten({"a": 0, "b": [0]})[1], "xy")
    {'a': 'x', 'b': ['y']}
    """
    if not isinstance(structure, Structure):
        raise TypeError(f"tree.unflatten: structure must come from flatten, got {structure!r}")
    if len(leaves := list(leaves)) != (count := sum(structure._is_filled)):
        raise ValueError(f"tree.unflatten: the structure has {count} leaves, got {len(leaves)}")
    unplaced = iter(leaves)
    places = [next(unplaced) if is_filled else None for is_filled in structure._is_filled]
    return trees.unflatten(structure._branch, places)


def map(f: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """Return a container like the first, with ``f(leaf, *others)`` for each of its leaves.

    Parameters
    ----------
    f
        A function of one argument for each container.
    tree
        The container that gives the result its structure. Where it has None, so has the result.
    *rest
        Containers like `tree`. The others are what stands in each at the leaf's place. Dicts are
        matched by key.

    Examples
    --------
    >>> po.tree.map(lambda w, g: w - 0.5 * g, {"a": 1.0, "b": [2.0]}, {"b": [2.0], "a": 4.0})
    {'a': -1.0, 'b': [1.0]}
    """
    places, branch = trees.flatten(tree)
    others = [trees.flatten_like(branch, x, f"tree.map: tree {at}") for at, x in enumerate(rest, 2)]
    rows = zip(places, *others, strict=True)
    return trees.unflatten(branch, [None if row[0] is None else f(*row) for row in rows])


def ravel(tree: Any) -> tuple[Array, Callable[[Array], Any]]:
    """Return all the elements of a container as one vector, and the function that undoes that.

    The vector has the dtype that the leaves promote to. ``unravel(vector)`` gives each leaf its own
    shape and dtype again, and a Python number comes back as a 0-d array. Both are differentiable,
    and neither result shares memory with what it was made from.

    Parameters
    ----------
    tree
        A container whose leaves are numbers, or arrays of one library.

    Examples
    --------
    >>> vector, unravel = po.tree.ravel({"w": np.ones((1, 2)), "b": 0.5})
    >>> vector
    array([1. , 1. , 0.5])
    >>> unravel(2 * vector)
    {'w': array([[2., 2.]]), 'b': array(1.)}
    """
    found, structure = flatten(tree)
    names = itertools.compress(trees.paths(structure._branch, "tree"), structure._is_filled)
    for leaf, name in zip(found, names, strict=True):
        if not (is_array(leaf) or is_scalar(leaf)):
            raise TypeError(f"tree.ravel: {name} must be an array or a number, got {leaf!r}")
    xp = common_backend(found, "tree.ravel").namespace
    arrays = as_arrays(xp, found)
    vector = xp.concat(arrays, axis=None) if arrays else xp.zeros(0)
    return vector, partial(_unravel, structure, [(tuple(x.shape), x.dtype) for x in arrays])


def _unravel(structure: Structure, specs: list[tuple[Shape, DType]], vector: Array) -> Any:
    *cuts, size = [0, *itertools.accumulate(math.prod(shape) for shape, _ in specs)]
    if not is_array(vector) or tuple(vector.shape) != (size,):
        found = f"shape {tuple(vector.shape)}" if is_array(vector) else type(vector).__name__
        raise ValueError(f"unravel: expected an array of shape {(size,)}, got {found}")
    xp = namespace(vector)
    parts = zip(xp.split(vector, cuts[1:]), specs, strict=False)
    arrays = [cast_to(xp, xp.reshape(x, shape), dtype) for x, (shape, dtype) in parts]
    return unflatten(structure, [xp.astype(each, each.dtype) for each in arrays])


def register(
    cls: type,
    flatten: Callable[[Any], tuple[Iterable[Any], Any]],
    unflatten: Callable[[Any, list[Any]], Any],
) -> None:
    """Make the instances of a class containers. Those of its subclasses are not.

    Parameters
    ----------
    cls
        Any class but an array's, a number's, or `tuple`, `list` and `dict` themselves.
    flatten
        ``flatten(instance)`` returns ``(children, settings)``. The settings have no derivative. For
        `fuse` they must be hashable, and it traces again when they change.
    unflatten
        ``unflatten(settings, children)`` returns an instance. It may be handed tracers, gradients
        or None, so it should neither check nor convert them.

    Examples
    --------
    >>> class Scaled:
    ...     def __init__(self, value, unit):
    ...         self.value, self.unit = value, unit
    >>> po.tree.register(Scaled, lambda x: ([x.value], x.unit), lambda unit, xs: Scaled(*xs, unit))
    >>> vars(po.grad(lambda x: x.value**2)(Scaled(3.0, "m")))
    {'value': array(6.), 'unit': 'm'}
    """
    if not (isinstance(cls, type) and callable(flatten) and callable(unflatten)):
        raise TypeError("tree.register: expected a class and two functions")
    if cls in (tuple, list, dict) or FORMS.get(cls, True) is None or hasattr(cls, "__dlpack__"):
        raise TypeError(f"tree.register: portops has its own use for {cls.__name__}")

    def opened(instance: Any) -> Opened:
        pair = flatten(instance)
        if not (type(pair) is tuple and len(pair) == 2 and isinstance(pair[0], (tuple, list))):
            raise TypeError(
                f"the flatten of {cls.__name__} must return (children, settings), with the "
                "children in a tuple or a list"
            )
        return None, *pair

    FORMS[cls] = ContainerForm(
        opened, lambda kind, keys, children, settings: unflatten(settings, children)
    )
    definitions_changed()


def static(**options: Any) -> Any:
    """Return a dataclass field that is a setting and not a leaf.

    It has no derivative, and is not mapped by `vmap`. For `fuse` it must be hashable, and the
    function is traced again when it changes.

    Parameters
    ----------
    **options
        Those of `dataclasses.field`, such as `default`.

    Examples
    --------
    >>> import dataclasses
    >>> @dataclasses.dataclass
    ... class Power:
    ...     base: float
    ...     exponent: int = po.tree.static(default=2)
    >>> po.grad(lambda p: p.base**p.exponent)(Power(3.0))
    Power(base=array(6.), exponent=2)
    """
    options["metadata"] = {**(options.get("metadata") or {}), STATIC: True}
    return dataclasses.field(**options)
