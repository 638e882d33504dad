"""The decorators for portops' own ops. Unlike the public ones, they also add the op to `xp`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, Unpack, cast, overload

from portops._core.arrangement import Arrangement
from portops._core.array_op import ArrayOp
from portops._core.define import Forward, MakesElementwise
from portops._core.define import elementwise as users_elementwise
from portops._core.define import linear_op as users_linear_op
from portops._core.define import op as users_op
from portops._core.define import reduction as users_reduction
from portops._core.kinds import LibraryFunction, Linear
from portops._core.namespace import OPS
from portops._core.op import Op, Options, P, R
from portops._core.signature import Rule

D = TypeVar("D", bound=Callable[..., Any])
AnOp = TypeVar("AnOp", bound=Op[..., Any])


def builtin(op: AnOp) -> AnOp:
    """Enter `op` in every namespace, under its name."""
    op.builtin, OPS[op.name] = True, op
    return op


if TYPE_CHECKING:

    class _LinearArrayOp(ArrayOp[P, R], Linear[P, R]): ...

    class MakesArrayOp(Protocol):
        def __call__(self, forward: Forward[P, R], /) -> ArrayOp[P, R]: ...

    class _DefinesOp(Protocol):
        @overload
        def __call__(self, forward: Forward[P, R], /) -> ArrayOp[P, R]: ...
        @overload
        def __call__(self, **options: Unpack[Options]) -> MakesArrayOp: ...

    class _MakesLinear(Protocol):
        def __call__(self, forward: Forward[P, R], /) -> _LinearArrayOp[P, R]: ...

    class _DefinesLinear(Protocol):
        @overload
        def __call__(self, forward: Forward[P, R], /) -> _LinearArrayOp[P, R]: ...
        @overload
        def __call__(self, **options: Unpack[Options]) -> _MakesLinear: ...


def _entering(decorator: D) -> D:
    def decorate(forward: Any = None, /, **options: Any) -> Any:
        if forward is None:
            return partial(decorate, **options)
        return builtin(decorator(forward, **options))

    return cast(D, decorate)


op = cast("_DefinesOp", _entering(users_op))
elementwise = _entering(users_elementwise)
reduction = _entering(users_reduction)
linear_op = cast("_DefinesLinear", _entering(users_linear_op))


def link(op: Op[..., Any]) -> Callable[[D], D]:
    """Declare ``rule(base, view, ...)``, which gives the `aliasing.Link` of an op's view."""

    def declare(rule: D) -> D:
        op.link_rule = Rule(rule, op.parameters, 2)
        return rule

    return declare


def library_function(**options: Unpack[Options]) -> MakesElementwise:
    """Define an elementwise primitive that every library has under the op's name."""
    return cast(MakesElementwise, lambda forward: builtin(LibraryFunction(forward, **options)))


def arrangement(*, view: bool = False) -> MakesArrayOp:
    """Define an `Arrangement`. With `view`, its results share memory with its arguments."""
    return cast("MakesArrayOp", lambda forward: builtin(Arrangement(forward, view=view)))
