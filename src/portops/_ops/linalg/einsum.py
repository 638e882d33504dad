"""Einstein summation: a sum of products, as a sequence of matrix products."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable
from functools import lru_cache

from portops._core import Array, Namespace, Shape, is_array, is_scalar, op
from portops._primitives.arrays.manipulation import of_one_dtype
from portops._primitives.arrays.views import with_shape
from portops._primitives.linalg.matmul import regroup

#: An array, and one character for each of its axes.
Term = tuple[Array, str]
#: The pairs of terms to contract in turn. Each product goes to the end of the list of terms.
Order = tuple[tuple[int, int], ...]

_SUBSCRIPT = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
# With up to this many terms every order is tried; with more, the next pair is chosen greedily.
_SEARCHED = 5


@op(composite=True, accepts="numeric", fusible=False)
def einsum(xp: Namespace, subscripts: str, /, *operands: Array) -> Array:
    """Return the sum of products that `subscripts` describes, in NumPy's notation.

    Operands are contracted in pairs, through `matmul`. Up to five get the order with the fewest
    multiplications.

    Parameters
    ----------
    subscripts
        For each operand, a letter for each axis, with ``...`` for axes that broadcast. The result
        has the letters after ``->``, and is summed over the rest. With no ``->`` it has the letters
        that occur once, in alphabetical order. A letter repeated in one operand takes a diagonal.
    *operands
        Numeric arrays, which are promoted to one dtype. A number counts as a 0-d array, but at
        least one operand must be an array.

    Examples
    --------
    >>> a = np.array([[1.0, 2.0], [3.0, 4.0]])
    >>> po.einsum("ij,j->i", a, np.ones(2))
    array([3., 7.])
    >>> po.einsum("ii", a)
    array(5.)
    """
    arrays = of_one_dtype(xp, operands)
    inputs, output, sizes = _parse(subscripts, tuple(tuple(x.shape) for x in arrays))
    terms = [_with_distinct_axes(xp, term, sizes) for term in zip(arrays, inputs, strict=True)]
    for at, term in enumerate(terms):
        others = [labels for _, labels in terms[:at] + terms[at + 1 :]]
        terms[at] = _summed(xp, term, "".join(others) + output)
    _, order = _cheapest(tuple(labels for _, labels in terms), output, tuple(sizes.items()))
    for first, second in order:
        right, left = terms.pop(second), terms.pop(first)
        needed = "".join(labels for _, labels in terms) + output
        terms.append(_contracted(xp, left, right, needed, sizes))
    result = _arranged(xp, terms[0], *output)
    return result if order else xp.astype(result, result.dtype, copy=True)


@einsum.defcheck
def _(operands: tuple[Array, ...]) -> None:
    for at, x in enumerate(operands):
        if not is_array(x) and not is_scalar(x):
            raise TypeError(f"operand {at} must be an array, got {type(x).__name__}")
    if not any(map(is_array, operands)):
        raise TypeError("expected at least one array after the subscripts")


def _parse(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[str], str, dict[str, int]]:
    """Return the labels of each operand and of the result, and the length of each label."""
    if not isinstance(subscripts, str):
        raise TypeError(f"subscripts must be a string, got {type(subscripts).__name__}")
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    written = left.split(",")
    if not all(map(_SUBSCRIPT.fullmatch, [*written, output])):
        raise ValueError(f"subscripts {subscripts!r} are not of the form 'ij,...jk->...ik'")
    if len(written) != len(shapes):
        raise ValueError(f"{subscripts!r} is for {len(written)} operands, got {len(shapes)}")
    inputs = [_spelt_out(text, len(shape)) for text, shape in zip(written, shapes, strict=True)]
    sizes = _sizes(inputs, shapes)
    unnamed = _unnamed(sum(not label.isascii() for label in sizes))
    if not arrow:
        output = "..." + "".join(sorted(label for label in sizes if left.count(label) == 1))
    if unnamed and "..." not in output:
        raise ValueError(f"the result of {subscripts!r} needs '...' for the operands' other axes")
    output = output.replace("...", unnamed)
    for label in output:
        if label not in sizes or output.count(label) > 1:
            raise ValueError(f"{label!r} must occur in an operand, and only once in the result")
    return inputs, output, sizes


def _unnamed(count: int) -> str:
    """Return labels for the last `count` axes that ``...`` stands for: characters beyond ASCII."""
    return "".join(chr(0x100 + axis) for axis in reversed(range(count)))


def _spelt_out(text: str, ndim: int) -> str:
    labels = text.replace("...", _unnamed(ndim - len(text) + len("...")))
    if len(labels) != ndim:
        raise ValueError(f"subscripts {text!r} do not fit an operand with {ndim} dimensions")
    return labels


def _sizes(inputs: list[str], shapes: tuple[Shape, ...]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        for label, size in zip(labels, shape, strict=True):
            known, own = sizes.get(label, 1), shape[labels.index(label)]
            if size != own or (size != known and 1 not in (size, known)):
                name = label if label.isascii() else "..."
                other = known if size == own else own
                raise ValueError(f"the axes labelled {name!r} have lengths {other} and {size}")
            sizes[label] = known if size == 1 else size
    return sizes


def _arranged(xp: Namespace, term: Term, *groups: Iterable[str]) -> Array:
    x, labels = term
    return regroup(xp, x, *[[labels.index(label) for label in group] for group in groups])


def _with_distinct_axes(xp: Namespace, term: Term, sizes: dict[str, int]) -> Term:
    """Drop the axes that only broadcast, and take the diagonal of each repeated label."""
    x, written = term
    labels = "".join(a for a, size in zip(written, x.shape, strict=True) if size == sizes[a])
    x = with_shape(xp, x, tuple(sizes[label] for label in labels))
    while label := next((each for each in labels if labels.count(each) > 1), None):
        pair = labels.index(label), labels.rindex(label)
        others = [axis for axis in range(x.ndim) if axis not in pair]
        x = xp.linalg.diagonal(xp.permute_dims(x, (*others, *pair)))
        labels = "".join(labels[axis] for axis in others) + label
    return x, labels


def _summed(xp: Namespace, term: Term, needed: str) -> Term:
    x, labels = term
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return (xp.sum(x, axis=axes, dtype=x.dtype), _among(labels, needed)) if axes else term


def _among(labels: str, others: str) -> str:
    return "".join(label for label in dict.fromkeys(labels) if label in others)


def _outside(labels: str, others: str) -> str:
    return "".join(label for label in labels if label not in others)


def _contracted(xp: Namespace, left: Term, right: Term, needed: str, sizes: dict[str, int]) -> Term:
    shared = _among(left[1], right[1])
    stack, inner = _among(shared, needed), _outside(shared, needed)
    rows, columns = _outside(left[1], shared), _outside(right[1], shared)
    a, b = _arranged(xp, left, *stack, rows, inner), _arranged(xp, right, *stack, inner, columns)
    product = xp.matmul(a, b) if inner else a * b
    labels = stack + rows + columns
    return with_shape(xp, product, tuple(sizes[label] for label in labels)), labels


@lru_cache(maxsize=1024)
def _cheapest(
    terms: tuple[str, ...], output: str, sizes: tuple[tuple[str, int], ...]
) -> tuple[int, Order]:
    """Return a number of multiplications, and the order of contraction that takes so many."""

    def volume(labels: str) -> int:
        return math.prod(size for label, size in sizes if label in labels)

    steps = []
    for pair in itertools.combinations(range(len(terms)), 2):
        a, b = (terms[at] for at in pair)
        rest = [labels for at, labels in enumerate(terms) if at not in pair]
        product = _among(a + b, "".join(rest) + output)
        growth = volume(product) - volume(a) - volume(b)
        steps.append((growth, volume(a + b), pair, (*rest, product)))
    plans = []
    for _, cost, pair, left_over in steps if len(terms) <= _SEARCHED else [min(steps)]:
        later_cost, later = _cheapest(left_over, output, sizes)
        plans.append((cost + later_cost, (pair, *later)))
    return min(plans, default=(0, ()))
