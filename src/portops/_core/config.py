"""Context-local settings."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any


class Settings:
    """All that a call depends on besides its arguments.

    Equal settings are one object, made by `_settings`, because every call hashes them.
    """

    def __init__(
        self,
        train: bool,
        jit: bool,
        num_threads: int | None,
        debug: bool,
        compile_all: bool,
        staging: bool,
    ) -> None:
        self.train, self.jit, self.num_threads, self.debug = train, jit, num_threads, debug
        #: Compile ops at their first call, at any size. The test kit sets it to reach the kernels.
        self.compile_all = compile_all
        #: Whether a `Stage` is putting work off, as inside `fuse` or a loop's body.
        self.staging = staging


_settings = cache(Settings)


def _settings_from_environment() -> Settings:
    jit = os.environ.get("PORTOPS_JIT") or "1"
    if jit not in ("0", "1"):
        raise ValueError(f"PORTOPS_JIT must be 0 or 1, got {jit!r}")
    threads = os.environ.get("PORTOPS_NUM_THREADS")
    if threads and not (threads.isdecimal() and int(threads) > 0):
        raise ValueError(f"PORTOPS_NUM_THREADS must be a positive integer, got {threads!r}")
    return _settings(True, jit == "1", int(threads) if threads else None, False, False, False)


SETTINGS = ContextVar("portops_settings", default=_settings_from_environment())  # noqa: B039


def thread_count() -> int:
    """Return how many threads a kernel may use now."""
    if (chosen := SETTINGS.get().num_threads) is not None:
        return chosen
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores or 1, int(limit)) if limit.isdecimal() and int(limit) else cores or 1


def changed_settings(**changes: Any) -> Settings:
    """Return the settings now in force, with some changed."""
    return _settings(*(vars(SETTINGS.get()) | changes).values())


@contextmanager
def override(**changes: Any) -> Iterator[None]:
    """Change settings, private ones included, without checking them."""
    token = SETTINGS.set(changed_settings(**changes))
    try:
        yield
    finally:
        SETTINGS.reset(token)


def using_config(
    *,
    train: bool | None = None,
    jit: bool | None = None,
    num_threads: int | None = None,
    debug: bool | None = None,
) -> AbstractContextManager[None]:
    """Change settings inside a ``with`` block, for this thread or asyncio task only.

    A setting that is left out, or None, stays as it is. `config` shows those in force.

    Parameters
    ----------
    train
        Whether ops such as `rrelu` and `dropout` draw random numbers. Default True.
    jit
        Whether to run compiled kernels. Default True, or ``PORTOPS_JIT``.
    num_threads
        Threads for CPU kernels. Default ``PORTOPS_NUM_THREADS``, or else the cores that this
        process may use, at most ``OMP_NUM_THREADS``.
    debug
        Whether to run op by op, waiting for a GPU, and raise for what is otherwise taken on trust:
        a NaN made from other numbers that reaches a result, a zero that won over an infinity by
        accident, a stale trace, and an array overwritten while a pullback held it. Default False.

    Examples
    --------
    >>> with po.using_config(train=False):
    ...     po.config.train
    False
    """
    for name, flag in (("train", train), ("jit", jit), ("debug", debug)):
        if flag is not None and type(flag) is not bool:
            raise TypeError(f"using_config: {name} must be True or False, got {flag!r}")
    if num_threads is not None:
        if type(num_threads) is not int:
            raise TypeError(f"using_config: num_threads must be an int, got {num_threads!r}")
        if num_threads < 1:
            raise ValueError(f"using_config: num_threads must be positive, got {num_threads}")
    given = {"train": train, "jit": jit, "num_threads": num_threads, "debug": debug}
    return override(**{name: value for name, value in given.items() if value is not None})


class Config:
    """The settings now in force, as read-only attributes. Change them with `using_config`.

    Examples
    --------
    >>> with po.using_config(jit=False, num_threads=1):
    ...     po.config
    config(train=True, jit=False, num_threads=1)
    """

    __slots__ = ()

    @property
    def train(self) -> bool:
        """Whether ops behave as in training."""
        return SETTINGS.get().train

    @property
    def jit(self) -> bool:
        """Whether compiled kernels may run."""
        return SETTINGS.get().jit

    @property
    def num_threads(self) -> int:
        """How many threads a CPU kernel may use."""
        return thread_count()

    @property
    def debug(self) -> bool:
        """Whether the slow checks are on."""
        return SETTINGS.get().debug

    def __repr__(self) -> str:
        names = ("train", "jit", "num_threads", *["debug"] * self.debug)
        return f"config({', '.join(f'{name}={getattr(self, name)}' for name in names)})"


config = Config()
