"""Tell quickly whether a call has a known signature, by a function that is written out for it.

Taking the arguments apart and looking up their key costs more than the kernels on tiny arrays.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from portops._core.containers import NAMED_TUPLE, form_of
from portops._core.dtypes import Key
from portops._core.generated import Source
from portops._core.tree import Structure, branches, flatten, is_container
from portops._fuse.signatures import describe_argument

#: Takes ``args, kwargs``. Returns their leaves if they have the signature, and else None.
Recognizer = Callable[[Any, Any], Sequence[Any] | None]


def _is_described_in(leaf: Any, parts: set[Key]) -> bool:
    try:
        return not is_container(type(leaf)) and describe_argument(leaf) in parts
    except TypeError:  # it cannot be hashed
        return False


class _Writer(Source):
    def __init__(self, leaves: Sequence[Any], parts: Sequence[Key]) -> None:
        super().__init__()
        self._expected = zip(leaves, parts, strict=True)

    def _require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return None")

    def _check_leaf(self, name: str) -> None:
        leaf, part = next(self._expected)
        if type(leaf) is np.ndarray:
            kind, dtype, shape = map(self.constant, (np.ndarray, leaf.dtype, leaf.shape))
            self._require(
                f"type({name}) is {kind} and {name}.dtype == {dtype} and {name}.shape == {shape}"
            )
        elif type(leaf) is float:
            self._require(f"type({name}) is float")
        else:
            self._require(f"{self.constant(_is_described_in)}({name}, {self.constant({part})})")

    def check(self, name: str, structure: Structure) -> Iterator[str]:
        """Add the lines that check the tree in a variable, and yield the variable of each leaf."""
        if structure is None:
            self._check_leaf(name)
            yield name
            return
        kind, count = self.constant(structure.kind), len(structure.children)
        self._require(f"type({name}) is {kind} and len({name}) == {count}")
        if structure.keys:  # equal keys may yet differ, as 1 and 1.0 do
            same, keys = self.constant(operator.is_), self.constant(structure.keys)
            self._require(f"all(map({same}, {name}, {keys}))")
        children = [f"{name}_{at}" for at in range(count)]
        if children:
            items = f"{name}.values()" if structure.keys else name
            self.lines.append(f"{', '.join(children)}, = {items}")
        for child, below in zip(children, structure.children, strict=True):
            yield from self.check(child, below)


def recognizer(structure: Structure, leaves: Sequence[Any], parts: Sequence[Key]) -> Recognizer:
    """Return the test for arguments like these `leaves`, which `parts` describe.

    It knows tuples, lists and dicts, and so fails for any other container.
    """
    structure = structure or flatten(((None,) * len(leaves), {}))[1]
    assert structure is not None
    kinds = [each.kind for each in branches(structure)]
    if not all(kind in (tuple, list, dict) or form_of(kind) is NAMED_TUPLE for kind in kinds):
        return lambda args, kwargs: None
    writer, (positional, named) = _Writer(leaves, parts), structure.children
    names = [*writer.check("args", positional), *writer.check("kwargs", named)]
    writer.lines.append(f"return [{', '.join(names)}]")
    return writer.function("args, kwargs")
