"""The decorators of portops' own ops: the public ones, which here also enter the op in `xp`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, Unpack, cast

from portops._core.arrangement import Arrangement
from portops._core.define import MakesElementwise, MakesOp
from portops._core.define import elementwise as users_elementwise
from portops._core.define import linear_op as users_linear_op
from portops._core.define import op as users_op
from portops._core.define import reduction as users_reduction
from portops._core.kinds import LibraryFunction
from portops._core.namespace import OPS
from portops._core.op import Op, Options
from portops._core.signature import Rule

D = TypeVar("D", bound=Callable[..., Any])
AnOp = TypeVar("AnOp", bound=Op[..., Any])


def builtin(op: AnOp) -> AnOp:
    """Enter `op` in every namespace, under its name."""
    op.builtin, OPS[op.name] = True, op
    return op


def _entering(decorator: D) -> D:
    def decorate(forward: Any = None, /, **options: Any) -> Any:
        if forward is None:
            return partial(decorate, **options)
        return builtin(decorator(forward, **options))

    return cast(D, decorate)


op = _entering(users_op)
elementwise = _entering(users_elementwise)
reduction = _entering(users_reduction)
linear_op = _entering(users_linear_op)


def link(op: Op[..., Any]) -> Callable[[D], D]:
    """Declare ``rule(base, view, ...)``, which gives the `aliasing.Link` of an op's view."""

    def declare(rule: D) -> D:
        op.link_rule = Rule(rule, op.parameters, 2)
        return rule

    return declare


def library_function(**options: Unpack[Options]) -> MakesElementwise:
    """Define an elementwise primitive that every library has under the op's name."""
    return cast(MakesElementwise, lambda forward: builtin(LibraryFunction(forward, **options)))


def arrangement(*, view: bool = False) -> MakesOp:
    """Define an `Arrangement`. With `view`, its results share memory with its arguments."""
    return cast(MakesOp, lambda forward: builtin(Arrangement(forward, view=view)))
