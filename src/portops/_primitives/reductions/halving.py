"""Running reductions made of whole-array ops, for libraries whose arrays kernels do not take.

Each round combines pairs and so halves the length, which keeps the total work linear.
"""

from __future__ import annotations

from collections.abc import Callable

from portops._core import Array, Namespace

#: The arrays that together hold one value for each element.
Parts = tuple[Array, ...]
Combine = Callable[[Parts, Parts], Parts]


def _part(x: Parts, *bounds: int | None) -> Parts:
    return tuple([each[..., slice(*bounds)] for each in x])


def _woven(xp: Namespace, head: Array, odd: Array, even: Array) -> Array:
    """Return `head`, and then `odd` and `even` by turns. `odd` may be longer by one."""
    pairs = even.shape[-1]
    body = xp.reshape(xp.stack([odd[..., :pairs], even], axis=-1), (*even.shape[:-1], 2 * pairs))
    return xp.concat([head, body, odd[..., pairs:]][: 2 + odd.shape[-1] - pairs], axis=-1)


def combined_through(xp: Namespace, combine: Combine, x: Parts) -> Parts:
    """Along the last axis, ``combine(earlier, later)`` each element with all those before it."""
    if (length := x[0].shape[-1]) < 2:
        return x
    odd = combined_through(xp, combine, combine(_part(x, 0, length - 1, 2), _part(x, 1, length, 2)))
    if length == 2:
        return tuple([xp.concat(pair, axis=-1) for pair in zip(_part(x, 1), odd, strict=True)])
    even = combine(_part(odd, (length - 1) // 2), _part(x, 2, length, 2))
    return tuple([_woven(xp, *each) for each in zip(_part(x, 1), odd, even, strict=True)])


def combined_before(
    xp: Namespace, combine: Combine, identity: tuple[float, ...], x: Parts, step: int = 1
) -> Parts:
    """Like `combined_through`, without the element itself; from the end if `step` is -1."""

    def in_order(x: Parts) -> Parts:
        return x if step > 0 else tuple([xp.flip(each, axis=-1) for each in x])

    found = tuple(map(xp.full_like, _part(x, 1), identity))
    if (length := x[0].shape[-1]) > 1:
        rest = combined_through(xp, combine, _part(in_order(x), length - 1))
        found = tuple([xp.concat(pair, axis=-1) for pair in zip(found, rest, strict=True)])
    return in_order(found)


def combined_in_all(xp: Namespace, combine: Combine, x: Parts) -> Parts:
    """Combine the whole of the last axis, in any order."""
    while (length := x[0].shape[-1]) > 1:
        half = length // 2
        middle = _part(x, half, half + 1)
        x = combine(_part(x, half), _part(x, length - half, length))
        if length % 2:
            x = tuple([xp.concat(pair, axis=-1) for pair in zip(x, middle, strict=True)])
    return x
