"""Between users' nested containers and a loop's flat arrays, with errors that name the leaf."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from portops._core.backend import backend_named, common_backend, device_of, is_array, is_scalar
from portops._core.dtypes import DType
from portops._core.results import finish, wrap
from portops._core.scalars import without_numpy_scalars
from portops._core.trace import Box, stage
from portops._core.tracer import Tracer
from portops._core.tree import Structure, flatten, if_traced, paths, unflatten
from portops._loops.bodies import Site, picked, with_replaced
from portops._traced.function import Variable
from portops._traced.sparse_arguments import with_sparse_opened
from portops._traced.surroundings import Surroundings
from portops._transforms import boundary

_RANKS = {"bool": 0, "signed": 1, "unsigned": 1, "real": 2, "complex": 3}


def site_of(caller: str, values: Iterable[Any], *functions: Any) -> Site:
    """Return where the arrays among `values` are, or else those that the functions can reach."""
    arrays = [each for each in values if is_array(each) and not isinstance(each, np.generic)]
    if not arrays and (around := stage()) is not None:
        return Site(around.backend, getattr(around, "device", None))
    if not arrays:
        reached = [
            place.value for place in Surroundings(*functions).places if is_array(place.value)
        ]
        arrays = [each for each in reached if not common_backend([each]).on_host][:1]
    if not arrays:
        return Site(backend_named("numpy"), "cpu")
    backend = common_backend(arrays, caller)
    devices = [
        device for each in without_numpy_scalars(arrays) if (device := device_of(each)) is not None
    ]
    for device in devices:
        if device != devices[0]:
            raise ValueError(f"{caller}: the arrays are on two devices, {devices[0]} and {device}")
    return Site(backend, devices[0] if devices else None)


def described(value: Any) -> str:
    """Return a leaf as an error shows it."""
    is_shaped = is_array(value) or type(value) is Variable
    return f"{value.dtype} {tuple(value.shape)}" if is_shaped else repr(value)


def as_array(site: Site, value: Any, dtype: DType = None) -> Any:
    """Return an array as it is, and a number as a 0-d array."""
    if is_scalar(value) or (isinstance(value, np.generic) and not site.backend.on_host):
        return finish(site.xp.full((), wrap(value), dtype=dtype, device=site.device))
    return boundary.enter(value)


def default_dtype(site: Site, number: Any) -> DType:
    """Return the dtype that the library gives a Python number, traced or not."""
    sample = 0.0 if isinstance(number, (Box, Tracer)) else type(number)()
    if site.backend.target or site.backend.chunked:  # its dtypes are NumPy's
        return np.dtype(type(sample))
    return site.backend.eager._full((), sample, None, site.device).dtype


def number_like(site: Site, value: Any, like: Any) -> Any:
    """Return `value` as an array. A number takes the dtype of `like`, unless that is too narrow."""
    if not is_scalar(value):
        return as_array(site, value)
    dtypes = (
        default_dtype(site, value),
        default_dtype(site, like) if is_scalar(like) else like.dtype,
    )
    own, other = (_RANKS[site.backend.dtypes[each].kind] for each in dtypes)
    return as_array(site, value, dtypes[own <= other])


class Tree(NamedTuple):
    """A nested container of arrays and numbers. None may stand anywhere in it, and stays."""

    structure: Structure
    #: Where the leaves that are not None stand, and how many there are in all.
    present: Sequence[int]
    places: int
    leaves: list[Any]
    names: list[str]
    root: str

    @classmethod
    def of(cls, caller: str, name: str, tree: Any) -> Tree:
        if name in ("carry", "result"):  # a sparse matrix cannot be sliced or stacked
            tree = with_sparse_opened(tree)
        leaves, structure = flatten(tree, if_traced)
        present = [at for at, leaf in enumerate(leaves) if leaf is not None]
        found, names = picked(leaves, present), picked(list(paths(structure, name)), present)
        for leaf, path in zip(found, names, strict=True):
            if not (is_scalar(leaf) or is_array(leaf)) or boundary.is_not_numeric(leaf):
                raise TypeError(
                    f"{caller}: {path} must be an array or a number, got {type(leaf).__name__}"
                )
        return cls(structure, present, len(leaves), found, names, name)

    def holding(self, leaves: Iterable[Any]) -> Any:
        """Return the container with other leaves."""
        return unflatten(self.structure, with_replaced([None] * self.places, self.present, leaves))

    def traced(self, boxes: Iterable[Any]) -> Any:
        """Return the container as a body gets it."""
        return self.holding(map(boundary.standing_for, self.leaves, boxes))

    def leaves_of(self, caller: str, other: Tree, what: str) -> list[Any]:
        """Return the leaves of `other` in the order of these. `what` says why they must match."""
        if self.leaves and other.structure is None and not other.leaves:
            raise TypeError(f"{caller}: {what}, but got None; is a return missing?")
        by_name = dict(zip(other.names, other.leaves, strict=True))
        odd = [
            name
            for name in (*self.names, *other.names)
            if (name in by_name) != (name in self.names)
        ]
        if odd:
            first, second = (", ".join(x.names) or "nothing" for x in (self, other))
            raise TypeError(
                f"{caller}: {what}, but {odd[0]} is in only one: {first} against {second}"
            )
        kinds = dict(_containers(self.structure, self.root))
        others = dict(_containers(other.structure, other.root))
        for name in kinds | others:
            if kinds.get(name) != others.get(name):
                first, second = (each.get(name, "None") for each in (kinds, others))
                raise TypeError(f"{caller}: {what}, but {name} is {first} and then {second}")
        return [by_name[name] for name in self.names]


def _containers(structure: Structure, name: str) -> Iterator[tuple[str, str]]:
    """Yield the expression for each container in a tree, and what it is."""
    if structure is not None:
        yield name, f"a {structure.kind.__name__}"
        shallow = structure._replace(children=(None,) * len(structure.children))
        for child, path in zip(structure.children, paths(shallow, name), strict=True):
            yield from _containers(child, path)


def check_alike(caller: str, what: str, names: Sequence[str], *pair: Sequence[Any]) -> None:
    """Raise unless two lists of arrays agree in their shapes and dtypes."""
    for name, first, second in zip(names, *pair, strict=True):
        if (tuple(first.shape), first.dtype) != (tuple(second.shape), second.dtype):
            kind = TypeError if tuple(first.shape) == tuple(second.shape) else ValueError
            raise kind(
                f"{caller}: {what}, but {name} is {described(first)} and then {described(second)}"
            )


def check_test(caller: str, name: str, test: Any) -> None:
    """Raise unless `test` is one truth value."""
    if type(test) is bool:
        return
    if not is_array(test) or common_backend([test]).dtypes[test.dtype].kind != "bool":
        raise TypeError(f"{caller}: {name} must be a boolean scalar, got {described(test)}")
    if tuple(test.shape):
        raise ValueError(
            f"{caller}: {name} must be a boolean scalar, got {described(test)}; "
            "reduce it with any or all, or select elements with where"
        )


def returned(tree: Tree, outs: Sequence[Any], given: Sequence[Any]) -> Any:
    """Return results in their container, as the caller expects them."""
    return tree.holding(
        map(boundary.leave, boundary.unshared(map(finish, outs), map(finish, given)))
    )
