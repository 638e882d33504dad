"""Truncated Taylor series in several variables, which give many derivatives in one pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any, TypeAlias

from portops._core import Array, Namespace

#: The power of each variable in a term, which is also the order of a derivative in each.
Powers: TypeAlias = tuple[int, ...]


def up_to(wanted: Iterable[Powers]) -> tuple[Powers, ...]:
    """Return these powers and all lower ones, each after those that divide it."""
    return tuple(sorted({low for top in wanted for low in product(*[range(n + 1) for n in top])}))


def raised(powers: Powers, variable: int, by: int = 1) -> Powers:
    """Return `powers` with that of one variable changed."""
    return tuple(n + by * (at == variable % len(powers)) for at, n in enumerate(powers))


def factorial(powers: Powers) -> int:
    """Return the ratio of a derivative to its Taylor coefficient."""
    return math.prod(map(math.factorial, powers))


def _times(a: Any, b: Any) -> Any:
    for number, other in ((a, b), (b, a)):
        if type(number) in (int, float) and number == 1:
            return other
    return a * b


class Taylor:
    """The coefficients of the `kept` powers: arrays or numbers, and absent where they are zero.

    The constant term is always there. Write a series to the left of an array in any arithmetic.
    """

    __slots__ = ("kept", "terms", "xp")

    def __init__(self, xp: Namespace, kept: tuple[Powers, ...], terms: dict[Powers, Any]) -> None:
        self.xp, self.kept, self.terms = xp, kept, terms

    @classmethod
    def line(cls, xp: Namespace, kept: tuple[Powers, ...], value: Any, *slopes: Any) -> Taylor:
        """Return a linear function, given its slope in each variable, or None for 0."""
        terms = {raised(kept[0], at): each for at, each in enumerate(slopes) if each is not None}
        return cls(xp, kept, {kept[0]: value} | {k: x for k, x in terms.items() if k in kept})

    @classmethod
    def of(cls, xp: Namespace, kept: tuple[Powers, ...], rule: Callable[..., Any]) -> Taylor:
        """Return the series with no constant term whose derivatives are ``rule(*powers)``."""
        found = {k: rule(*k) for k in kept[1:]}
        terms = {k: _times(x, 1 / factorial(k)) for k, x in found.items() if x is not None}
        return cls(xp, kept, {kept[0]: 0.0} | terms)

    @property
    def value(self) -> Any:
        """The constant term."""
        return self.terms[self.kept[0]]

    def __getitem__(self, powers: Powers) -> Any:
        return self.terms.get(powers, 0.0)

    def _like(self, terms: dict[Powers, Any]) -> Taylor:
        return Taylor(self.xp, self.kept, terms)

    def starting_at(self, value: Any) -> Taylor:
        """Return this series with another constant term."""
        return self._like(self.terms | {self.kept[0]: value})

    def cut(self, kept: tuple[Powers, ...]) -> Taylor:
        """Return this series with other powers kept."""
        return Taylor(self.xp, kept, {k: x for k, x in self.terms.items() if k in kept})

    def map(self, function: Callable[[Any], Any]) -> Taylor:
        """Apply a linear function to each coefficient."""
        return self._like({k: function(x) for k, x in self.terms.items()})

    def where(self, condition: Array, other: Taylor) -> Taylor:
        """Return this series where `condition` holds, and `other` elsewhere."""
        xp, terms = self.xp, {}
        for k in self.kept:
            if k in self.terms or k in other.terms:
                first = self[k]
                if type(first) is float and type(other[k]) is float:
                    like = other.value if type(self.value) is float else self.value
                    first = xp.scalar_like(first, like)
                terms[k] = xp.where(condition, first, other[k])
        return self._like(terms)

    def _products(self, left: dict[Powers, Any], powers: Powers, total: Any = None) -> Any:
        """Add to `total` the terms with these `powers` in the product of `left` and this series."""
        for k, a in left.items():
            b = self.terms.get(tuple(n - m for n, m in zip(powers, k, strict=True)))
            if b is None:
                continue
            if total is None:
                total = _times(a, b)
            elif type(a) is float or type(b) is float:
                total = total + _times(a, b)
            else:
                total = self.xp.multiply_add(a, b, total)
        return total

    def __neg__(self) -> Taylor:
        return self.map(lambda x: -x)

    def __add__(self, other: Any) -> Taylor:
        if not isinstance(other, Taylor):
            return self.starting_at(self.value + other)
        sums = {k: self.terms[k] + x if k in self.terms else x for k, x in other.terms.items()}
        return self._like(self.terms | sums)

    def __sub__(self, other: Any) -> Taylor:
        return self + -other

    def __mul__(self, other: Any) -> Taylor:
        if not isinstance(other, Taylor):
            return self.map(lambda x: _times(x, other))
        return self.multiply_add(other, self._like({}))

    def multiply_add(self, factor: Any, addend: Any) -> Taylor:
        """Return ``self * factor + addend``."""
        factors, addends = (
            x.terms if isinstance(x, Taylor) else {self.kept[0]: x} for x in (factor, addend)
        )
        terms = {k: self._products(factors, k, addends.get(k)) for k in self.kept}
        return self._like({k: x for k, x in terms.items() if x is not None})

    def __truediv__(self, other: Taylor) -> Taylor:
        terms = {self.kept[0]: self.value / other.value}
        for k in self.kept[1:]:
            if (known := other._products(terms, k)) is not None or k in self.terms:
                terms[k] = (self[k] if known is None else self[k] - known) / other.value
        return self._like(terms)

    def inverse(self) -> Taylor:
        """Return the reciprocal."""
        return self._like({self.kept[0]: 1.0}) / self

    def composed(self, value: Any, coefficient: Callable[[int], Any]) -> Taylor:
        """Return a function of this series, given its value and its other Taylor coefficients."""
        change = power = self._like({k: x for k, x in self.terms.items() if any(k)})
        total = self._like({self.kept[0]: value})
        for n in range(1, max(map(sum, self.kept)) + 1):
            total = total + power * coefficient(n)
            power = power * change
        return total

    def exp_of_change(self) -> Taylor:
        """Return ``exp(self - self.value)``."""
        return self.composed(1.0, lambda n: 1 / math.factorial(n))

    def change_of_log(self) -> Taylor:
        """Return ``log(self / self.value)``."""
        ratios = {k: x / self.value for k, x in self.terms.items() if any(k)}
        return self._like(ratios).composed(0.0, lambda n: (-1) ** (n + 1) / n)
