"""Walk a graph without recursion, since one may be thousands of nodes deep."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def reachable(roots: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> set[T]:
    """Return `roots`, and all that following `neighbours` from them leads to."""
    found = set(roots)
    unvisited = list(found)
    while unvisited:
        for node in neighbours(unvisited.pop()):
            if node not in found:
                found.add(node)
                unvisited.append(node)
    return found
