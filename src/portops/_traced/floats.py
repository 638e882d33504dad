"""The tracer of a Python float, so that one trace serves whatever value the float has."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from portops._core.backend import is_scalar
from portops._core.results import wrap
from portops._core.trace import Box
from portops._core.tracer import Tracer, unwrap


def _float_operator(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    function, inherited = getattr(operator, name), getattr(Tracer, f"__{'r' * reflected}{name}__")
    may_fail = name in ("truediv", "floordiv", "mod", "pow")

    def gives_float(*operands: Any) -> bool:
        try:
            return type(function(*operands)) is float
        except ArithmeticError:
            return False

    def method(self: FloatTracer, *others: Any) -> Any:
        if not all(map(is_scalar, others)):
            return inherited(self, *others)
        if complex in map(type, others):  # no tracer stands for a Python complex, which is weak
            return function(*[float(self), *others][:: -1 if reflected else 1])
        operands = [self._value, *map(unwrap, others)][:: -1 if reflected else 1]
        if name in ("eq", "ne", "lt", "le", "gt", "ge"):
            return self._value.trace.observe(function, *operands)
        if may_fail and not self._value.trace.observe(gives_float, *operands):
            # It raises or gives a complex number: work with the values themselves.
            return function(*[float(wrap(x)) if isinstance(x, Box) else x for x in operands])
        return self._value.trace.calculate(function, *operands).as_tracer()

    return method


class FloatTracer(Tracer):
    """Acts as a Python float. Whatever the function learns of its value is checked at each call."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]
    _weak = True

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float  # so that ``isinstance(rate, float)`` takes the branch that it would unfused

    def __bool__(self) -> bool:
        return self._value.trace.observe(bool, self._value)

    def __format__(self, spec: str) -> str:
        return format(float(self), spec)

    def __trunc__(self) -> int:
        return int(self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __round__(self, digits: int | None = None) -> float:
        return round(float(self), digits)


for _name in ("neg", "pos", "abs", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(FloatTracer, f"__{_name}__", _float_operator(_name))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(FloatTracer, f"__{_name}__", _float_operator(_name))
    setattr(FloatTracer, f"__i{_name}__", _float_operator(_name))
    setattr(FloatTracer, f"__r{_name}__", _float_operator(_name, reflected=True))
