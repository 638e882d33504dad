"""Sparse matrices as arguments of traced functions, whose inputs their arrays then are."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from portops._core.backend import BY_TYPE
from portops._core.containers import FORMS, ContainerForm, Opened
from portops._core.sparse import Layout, SparseParts, is_sparse, parts_of
from portops._core.tree import flatten, if_traced, unflatten


class SparseMatrix:
    """A container of a sparse matrix's arrays. Put together again, it is a matrix, and a leaf."""

    def __init__(self, matrix: Any) -> None:
        self.parts = parts_of(matrix)


def _open(container: SparseMatrix) -> Opened:
    return None, container.parts.arrays, (*container.parts.layout, container.parts.is_transposed)


def _build(kind: type, keys: None, arrays: list[Any], settings: Any) -> Any:
    layout, is_transposed = Layout(*settings[:-1]), settings[-1]
    if not all(BY_TYPE.get(type(each)) for each in arrays):
        return SparseParts(layout, tuple(arrays), is_transposed)
    return layout.build(*arrays).T if is_transposed else layout.build(*arrays)


FORMS[SparseMatrix] = ContainerForm(_open, _build)


def with_sparse_opened(tree: Any) -> Any:
    """Return `tree` with each sparse matrix as a container."""
    leaves, structure = flatten(tree, if_traced)
    if not any(map(is_sparse, leaves)):
        return tree
    return unflatten(structure, [SparseMatrix(x) if is_sparse(x) else x for x in leaves])


def opening_results(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function`, made to give each sparse matrix among its results as a container."""

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return with_sparse_opened(function(*args, **kwargs))

    return call
