"""Which op is running, and which line of the user's called it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from portops._core.operation import Operation
from portops._core.warn import frames_to_caller


class CallSite(NamedTuple):
    """The op that the user called, and where. The op that is running may be one of its steps."""

    op: str
    line: str
    in_derivative: bool = False
    nan_advice: str = ""

    def __str__(self) -> str:
        return f"{'the derivative of ' * self.in_derivative}{self.op} at {self.line}"


_IN_RULES_OF: ContextVar[CallSite | None] = ContextVar("portops_site", default=None)


def call_site_of(op: Operation) -> CallSite:
    """Return the user's call that led to `op`, which is running."""
    if (site := _IN_RULES_OF.get()) is not None:
        return site
    *inner, caller = frames_to_caller()
    ops = [frame.f_locals["_op"] for frame in inner if "_op" in frame.f_code.co_varnames]
    called, line = ops[-1] if ops else op, f"{caller.f_code.co_filename}:{caller.f_lineno}"
    return CallSite(called.name.lstrip("_"), line, nan_advice=op.nan_advice or called.nan_advice)


@contextmanager
def in_rules_of(site: CallSite) -> Iterator[None]:
    """Blame all that runs in here on the derivative of an op."""
    token = _IN_RULES_OF.set(site._replace(in_derivative=True))
    try:
        yield
    finally:
        _IN_RULES_OF.reset(token)
