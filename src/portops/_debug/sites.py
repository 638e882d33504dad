"""Which op is running, and which line of the user's called it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from portops._core.operation import Operation
from portops._core.warn import frames_to_caller


class Site(NamedTuple):
    """An op as the user called it, which may be one that is made of the op that is running."""

    op: str
    line: str
    in_derivative: bool = False
    nan_advice: str = ""

    def __str__(self) -> str:
        return f"{'the derivative of ' * self.in_derivative}{self.op} at {self.line}"


_IN_RULES_OF: ContextVar[Site | None] = ContextVar("portops_site", default=None)


def site_of(op: Operation) -> Site:
    """Return the site of `op`, which is running."""
    if (site := _IN_RULES_OF.get()) is not None:
        return site
    *inner, caller = frames_to_caller()
    ops = [frame.f_locals["_op"] for frame in inner if "_op" in frame.f_code.co_varnames]
    called, line = ops[-1] if ops else op, f"{caller.f_code.co_filename}:{caller.f_lineno}"
    return Site(called.name.lstrip("_"), line, nan_advice=op.nan_advice or called.nan_advice)


@contextmanager
def in_rules_of(site: Site) -> Iterator[None]:
    """Blame all that runs in here on the derivative of an op."""
    token = _IN_RULES_OF.set(site._replace(in_derivative=True))
    try:
        yield
    finally:
        _IN_RULES_OF.reset(token)
