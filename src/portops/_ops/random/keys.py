"""Random keys: the two words from which a draw's bits follow, and how `rng` gives them.

A key is a run-time input of a kernel, so one compiled program serves every seed.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import ContextVar
from enum import Enum
from functools import lru_cache, partial
from typing import Any, Concatenate, Unpack

import numpy as np

from portops._core import Array, device_of, exported, is_array, op
from portops._core.array_op import ArrayOp
from portops._core.backend import Backend, namespace
from portops._core.builtin import builtin
from portops._core.config import SETTINGS
from portops._core.draws import DRAW_INDICES, replayed
from portops._core.hooks import hooks
from portops._core.namespace import Namespace
from portops._core.op import Options, P, R
from portops._core.operation import Reason
from portops._core.plan import CompilingPlan, Plan, Run
from portops._core.results import wrap
from portops._core.shapes import checked_count
from portops._core.shelter import imported
from portops._core.signature import Values
from portops._core.trace import Trace, stage
from portops._core.tracer import unwrap
from portops._ops.random.threefry import as_word, threefry

#: What ``rng=`` takes, as in Scientific Python's SPEC 7.
Rng = Any
# New keys are made with these as the high word of the counter. A draw never has a negative one, so
# keys and draws never share their bits.
_FOR_SPLITS, _FOR_STEPS = -1, -2


class _Lent(Enum):
    """A placeholder for `rng` in a plan, so that the plan does not depend on the real one."""

    RNG = "the `rng` of the running call"


_CALLERS_RNG: ContextVar[Rng] = ContextVar("portops_rng")


def _is_key(value: Any) -> bool:
    if not is_array(value) or tuple(value.shape) != (2,):
        return False
    return namespace(value)._info(value.dtype).name == "int32"


def _shown(value: Any) -> str:
    return f"an array of {value.dtype} {tuple(value.shape)}" if is_array(value) else repr(value)


def check_rng(rng: Rng) -> None:
    """Raise unless ``rng=`` takes this."""
    if rng is None or type(rng) is (random := imported("numpy.random")).Generator:
        return
    sources = (random.Generator, random.BitGenerator, random.SeedSequence)
    if _is_key(rng):
        return
    if isinstance(rng, bool) or not isinstance(rng, (int, np.integer, *sources)):
        raise TypeError(
            f"rng must be None, an int or a numpy.random.Generator, or a key, got {_shown(rng)}"
        )
    if isinstance(rng, (int, np.integer)) and rng < 0:
        raise ValueError(f"rng must not be negative, got {rng}")


def _is_seed(rng: Rng) -> bool:
    return type(rng) is int or isinstance(rng, np.integer)


def _next_bits(rng: Rng) -> int:
    """Return 64 random bits from `rng`. A generator advances."""
    if rng is None:
        return int.from_bytes(os.urandom(8))
    check_rng(rng)
    random = imported("numpy.random")
    generator = random.default_rng(rng)
    if type(bits := generator.bit_generator) is random.PCG64:  # the same, and far quicker
        return bits.random_raw()
    return int(generator.integers(2**64, dtype=np.uint64))


_first_bits = lru_cache(maxsize=256)(_next_bits)


def _draw(rng: Rng) -> tuple[float, float]:
    """Return the two words of a new key, as floats in the range of int32."""
    rng = _CALLERS_RNG.get() if rng is _Lent.RNG else rng
    bits = _first_bits(int(rng)) if _is_seed(rng) else replayed(partial(_next_bits, rng))
    return (bits >> 32) - 2.0**31, (bits & 0xFFFFFFFF) - 2.0**31


def draw_key(rng: Rng) -> tuple[Any, Any]:
    """Return the two words of a key. Unless `rng` is one, they are drawn on the host.

    Under `fuse` that is done at every call. They are then floats, because a kernel takes floats at
    run time, but is built for each int.
    """
    if rng is not None and _is_key(rng):
        return rng[0], rng[1]
    if (around := stage()) is None:
        words: Any = _draw(rng)
    else:
        if rng is not _Lent.RNG:
            check_rng(rng)
        words = around.draw(partial(_draw, rng), 2)
    first, second = varied(words)
    return wrap(first), wrap(second)


def varied(words: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return a key of its own for the current step of a loop, or member of a `vmap`."""
    for index in map(wrap, DRAW_INDICES.get()):
        xp = namespace(index)
        key = [as_word(xp, wrap(word), index.device) for word in words]
        words = tuple(map(unwrap, threefry(key, (xp.astype(index, xp.int32), _FOR_STEPS))))
    return words


@exported("random.key")
def key(seed: Rng, *, like: Array | None = None) -> Array:
    """Return a key: two int32 numbers that ``rng=`` takes, and that always give the same draws.

    Being an array, a key can be mapped by `vmap`, carried by a loop and passed to a fused function.

    Parameters
    ----------
    seed
        Whatever else ``rng=`` takes. The key of an int gives the stream of that int.
    like
        An array whose library and device the key takes. Without it, the key is NumPy's.

    Examples
    --------
    >>> po.random.normal(rng=po.random.key(7)) == po.random.normal(rng=7)
    np.True_
    """
    if is_array(seed) and not isinstance(seed, np.integer):
        raise TypeError(f"random.key: seed must be an int, got {_shown(seed)}; see random.split")
    if like is not None and not is_array(like):
        raise TypeError(f"random.key: like must be an array, got {type(like).__name__}")
    xp, device = namespace(like), None if like is None else device_of(like)
    # Inside a loop too, the key of a seed is that of the seed.
    words = _draw(seed) if isinstance(seed, (int, np.integer)) else draw_key(seed)
    return xp.stack([as_word(xp, word, device) for word in words])


@exported("random.split")
def split(key: Array, n: int = 2) -> Array:
    """Return `n` independent keys, along a first axis. Use them in the place of `key`.

    Parameters
    ----------
    key
        A key, from `key` or from an earlier split. The same key always gives the same new ones.
    n
        How many keys to make. The result has shape ``(n, 2)``.

    Examples
    --------
    >>> first, second = po.random.split(po.random.key(0))
    >>> po.random.uniform(rng=first) == po.random.uniform(rng=second)
    np.False_
    """
    if not _is_key(key):
        raise TypeError(f"random.split: expected a key from random.key, got {_shown(key)}")
    return _split_key(key, checked_count(n, "random.split: n"))


@op(composite=True, widen=False)
def _split_key(xp: Namespace, key: Array, count: int, /) -> Array:
    index = xp._flat_index((count,), dtype=xp.int32, device=device_of(key))
    return xp.stack(threefry((key[0], key[1]), (index, _FOR_SPLITS)), axis=-1)


def _lending(plan: Plan) -> Run:
    """Return a function that runs `plan` with the placeholder, and sets the real `rng` aside."""

    def run(*values: Any) -> Any:
        token = _CALLERS_RNG.set(values[-1])
        try:
            return plan.run(*values[:-1], _Lent.RNG)
        finally:
            _CALLERS_RNG.reset(token)

    return run


class RandomOp(ArrayOp[P, R]):
    """A composite op whose last parameter is `rng`. On a GPU, one program serves every `rng`."""

    def __init__(
        self, forward: Callable[Concatenate[Namespace, P], R], **options: Unpack[Options]
    ) -> None:
        defaults: Options = {"composite": True, "fusible": False}
        super().__init__(forward, **(defaults | options))
        self.keyed_by_type = (len(self.parameters.names) - 1,)
        self.discrete.update(self.keyed_by_type)  # a key is an array of integers

    def _lends(self, backend: Backend, values: Values) -> bool:
        """Tell whether this call can use the program that was compiled for the placeholder."""
        lendable = backend.compiles_always() and not is_array(values[-1])
        return lendable and self.may_compile(backend, values[:-1])

    def plan(self, backend: Backend, values: Values) -> Plan:
        if values[-1] is _Lent.RNG or not self._lends(backend, values):
            return super().plan(backend, values)
        return Plan(_lending(super().plan(backend, (*values[:-1], _Lent.RNG))))

    def new_plan(self, backend: Backend, values: Values) -> Plan:
        if values[-1] is not _Lent.RNG or not SETTINGS.get().jit:
            return super().new_plan(backend, values)
        compile = partial(hooks.compile, self, backend, Reason.ASKED)
        return CompilingPlan(self.unfused(backend, values), compile)

    def plan_under(self, trace: Trace, backend: Backend, values: Values) -> Run | None:
        if is_array(values[-1]):
            return super().plan_under(trace, backend, values)
        run = hooks.plan_composite(self, trace, backend, (*values[:-1], _Lent.RNG))
        return run and _lending(Plan(run))


def random_op(
    **options: Unpack[Options],
) -> Callable[[Callable[Concatenate[Namespace, P], R]], ArrayOp[P, R]]:
    """Define a built-in `RandomOp`."""
    return lambda forward: builtin(RandomOp(forward, **options))
