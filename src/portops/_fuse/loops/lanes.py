"""Small arrays in registers: one vector each, in row-major order, or a scalar for one element."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from portops._core.dtypes import Shape, Spec
from portops._fuse.kernel import ELEMENTARY
from portops._fuse.llvm.instructions import ELEMENTS, cast, compute
from portops._fuse.llvm.ir import Function, Type, Value
from portops._graph.graph import COMBINED_BY

if TYPE_CHECKING:
    from portops._fuse.loops.memory import Ref

#: Which lane holds each element of an array.
Lanes = np.ndarray[Any, np.dtype[np.intp]]


class Small(NamedTuple):
    """An array in registers."""

    value: Value
    shape: Shape
    dtype: np.dtype[Any]
    #: Where it also lies in memory, if anywhere.
    home: Ref | None = None

    @property
    def lanes(self) -> Lanes:
        return lanes_of(self.shape)

    def spread(self, shape: Shape) -> Value:
        """Return it broadcast to `shape`."""
        return pick(self.value, np.broadcast_to(self.lanes, shape))


def lanes_of(shape: Shape) -> Lanes:
    """Return the lanes of an array of this shape."""
    return np.arange(math.prod(shape)).reshape(shape)


def vector_type(element: str, size: int) -> Type:
    """Return the type of so many elements in registers."""
    return Type(element, size if size > 1 else 0)


def type_of(spec: Any) -> Type:
    """Return the type in registers of anything with a shape and a dtype."""
    return vector_type(ELEMENTS[spec.dtype.name], math.prod(spec.shape))


def literal(code: Function, number: Any, dtype: np.dtype[Any]) -> Small:
    """Return a 0-d constant."""
    if dtype.name.endswith("float16"):  # these are held as their bits
        number = np.array(number, dtype).view(np.uint16).item()
    return Small(code.constant(Type(ELEMENTS[dtype.name]), number), (), dtype)


def counting(code: Function, spec: Spec) -> Value:
    """Return each element's row-major index."""
    size = math.prod(spec.shape)
    return cast(pick(code.vector("i64", range(size)), range(size)), "int64", spec.dtype.name)


def pick(x: Value, lanes: Any) -> Value:
    """Return these lanes of `x`."""
    picks = np.ravel(lanes).tolist()
    if len(picks) == 1:
        return x.lane(picks[0])
    if not x.type.lanes:
        return x.splat(len(picks))
    return x if picks == list(range(x.type.lanes)) else x.shuffle(picks)


def placed(whole: Value, part: Value, lanes: Any) -> Value:
    """Return `whole` with `part` in these lanes."""
    places, size = np.ravel(lanes), max(whole.type.lanes, 1)
    if size > 1 and not part.type.lanes:
        return whole.code.emit(whole.type, f"insertelement {whole}, {part}, i32 {places[0]}")
    sources, picks = np.zeros(size, int), np.arange(size)
    sources[places] = np.arange(places.size)
    picks[places] += size
    spread = pick(part, sources)
    return spread if places.size == size else whole.shuffle(picks.tolist(), spread)


def joined(parts: Sequence[Value], lanes: Iterable[Any] | None = None) -> Value:
    """Return a vector with each part in its `lanes`; by default, one part after another."""
    sizes = [max(each.type.lanes, 1) for each in parts]
    whole = Value(parts[0].code, vector_type(parts[0].type.element, sum(sizes)), "undef")
    places = np.split(np.arange(sum(sizes)), np.cumsum(sizes[:-1], dtype=int))
    for part, own in zip(parts, places if lanes is None else lanes, strict=True):
        whole = placed(whole, part, own)
    return whole


def _padded(x: Value) -> Value:
    """Repeat the first lane until their number is a power of two."""
    size = max(x.type.lanes, 1)
    return pick(x, [*range(size), *[0] * ((1 << (size - 1).bit_length()) - size)])


def any_true(x: Value) -> Value:
    """Tell whether any lane is true."""
    return _padded(x).any_lane()


def mapped(name: str, spec: Spec, operands: Sequence[Small]) -> Value:
    """Apply an instruction."""
    values, source = [x.spread(spec.shape) for x in operands], operands[-1].dtype.name
    if name == "cast":
        return cast(values[0], source, spec.dtype.name)
    if name in (*ELEMENTARY, "pow", "fmod"):  # these ask whether any lane is unusual
        return pick(compute(name, source, *map(_padded, values)), lanes_of(spec.shape))
    return compute(name, source, *values)


def reduced(name: str, x: Small, axes: tuple[int, ...]) -> Value:
    """Combine halves until one term is left."""
    count = math.prod([x.shape[axis] for axis in axes])
    terms = np.moveaxis(x.lanes, axes, range(len(axes))).reshape(count, -1)
    name, value, odd = COMBINED_BY[name], x.value, []
    while half := len(terms) // 2:
        odd += [pick(value, terms[-1])] if len(terms) % 2 else []
        halves = pick(value, terms[:half]), pick(value, terms[half : 2 * half])
        value, terms = compute(name, x.dtype.name, *halves), lanes_of(terms[:half].shape)
    for term in odd:
        value = compute(name, x.dtype.name, value, term)
    return value
