"""`fuse`, `explain`, and the way that large calls of single ops reach the compiler."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import Any, Generic, Literal, NamedTuple, ParamSpec, TypeVar

import numpy as np

from portops._core.backend import BY_TYPE, Backend, backend_of, common_backend
from portops._core.config import SETTINGS
from portops._core.derivatives import Derivatives
from portops._core.execute import on_device_of
from portops._core.pickling import by_name_or_value
from portops._core.signature import Values
from portops._core.trace import ACTIVE, Box, Trace
from portops._core.tracer import Tracer
from portops._core.tree import Structure, flatten, tree_map, unflatten
from portops._fuse.cache import BoundedCache, exact_key
from portops._transforms import boundary
from portops._transforms.boundary import SETTING_SCALARS

P = ParamSpec("P")
R = TypeVar("R")

# Graphs kept for one signature, which differ in what they observed of float arguments.
_MAX_VARIANTS = 8


def _compiler() -> Any:
    """Import the compiler on first use, to keep `import portops` quick."""
    return importlib.import_module("portops._fuse.compile")


def _signature(leaves: Sequence[Any]) -> tuple[Hashable, ...] | None:
    """Return all that a graph may assume of arguments; None if some need converting first."""
    parts: list[Any] = [SETTINGS.get().train]
    for leaf in leaves:
        kind = type(leaf)
        if kind is np.ndarray:
            parts.append((leaf.shape, leaf.strides, leaf.dtype))
        elif kind is float:
            parts.append(kind)
        elif (backend := backend_of(leaf)) is None or issubclass(kind, SETTING_SCALARS):
            parts.append((kind, leaf))
        elif backend.name == "cupy" and kind in BY_TYPE:
            parts.append((leaf.shape, leaf.strides, leaf.dtype, leaf.device.id))
        else:
            return None
    return tuple(parts)


def _entered(leaves: list[Any], caller: str) -> tuple[list[Any], Backend]:
    """Return arguments as the compiler takes them, and their back end."""
    leaves = [x if isinstance(x, SETTING_SCALARS) else boundary.enter(x) for x in leaves]
    return leaves, common_backend([x for x in leaves if not isinstance(x, SETTING_SCALARS)], caller)


def _run_cached(
    cache: BoundedCache[Any], key: Hashable, backend: Backend, leaves: Sequence[Any], build: Any
) -> Any:
    variants = cache.get(key, ())
    for variant in variants:
        if (results := variant.run(leaves)) is not None:
            return variant.finish(results)
    if backend.has_current_device:  # the key holds the device, so it is the same at every call
        variant = on_device_of(build, leaves)()
        variant = variant._replace(run=on_device_of(variant.run, leaves))
    else:
        variant = build()
    cache.put(key, (variant, *variants[: _MAX_VARIANTS - 1]))
    return variant.finish(variant.run(leaves))


_OP_PROGRAMS: BoundedCache[Any] = BoundedCache(1024)


def run_compiled(
    backend: Backend, function: Callable[..., Any], values: Values, shared: bool
) -> Any:
    """Run ``function(xp, *values)`` as kernels, or return NotImplemented.

    With `shared`, results may be views of the values.
    """
    signature = _signature(values)
    try:
        tuples = [exact_key(value) for value in values if type(value) is tuple]
        key = (function, signature, Derivatives.rules_replaced, *tuples)
        hash(key)
    except TypeError:
        return NotImplemented
    if signature is None:
        return NotImplemented
    return _run_cached(
        _OP_PROGRAMS,
        key,
        backend,
        values,
        lambda: _compiler().compile_op(backend, function, values, shared),
    )


class _Untraced(Trace):
    """Stands in for `fuse` when there is no compiler, so that writes still spare the arguments."""

    name = "fuse"


class Fused(Generic[P, R]):
    """A function that is traced once for each signature, and then runs as kernels."""

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._programs: BoundedCache[Any] = BoundedCache(64)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if ACTIVE.get() is None and SETTINGS.get().jit and not kwargs:
            try:  # arrays and numbers seen before: the call that must cost least
                variants = self._programs.get(_signature(args), ())
            except TypeError:
                variants = ()
            for variant in variants:
                if (results := variant.run(args)) is not None:
                    return variant.finish(results)
        return self._call(args, kwargs)

    def _call(self, args: Values, kwargs: dict[str, Any]) -> Any:
        leaves, structure = flatten((args, kwargs))
        traced = ACTIVE.get() is not None or any(isinstance(leaf, Tracer) for leaf in leaves)
        leaves, backend = _entered(leaves, "fuse")
        if backend.intercept_fused is not None and not traced:
            return backend.intercept_fused(self._function, args, kwargs)
        if not (backend.compiles or traced):
            return self._function(*args, **kwargs)
        if traced or not SETTINGS.get().jit or _compiler().target_for(backend) is None:
            with _Untraced():
                args, kwargs = boundary.as_tracers((args, kwargs))
                out = self._function(*args, **kwargs)
            return tree_map(boundary.leave, out)
        for leaf in leaves:
            if backend_of(leaf) is None and not isinstance(leaf, Hashable):
                raise TypeError(
                    f"fuse: a {type(leaf).__name__} argument cannot be hashed, so a change in "
                    "it would go unseen; pass arrays, numbers and containers of them"
                )
        if (signature := _signature(leaves)) is None:
            raise TypeError("fuse: an array argument has a dtype that is not supported")
        flat = not kwargs and not any(structure.children[0].children)  # type: ignore[union-attr]
        key = signature if flat else (structure, signature)
        build = functools.partial(self._compile, backend, leaves, structure)
        return _run_cached(self._programs, key, backend, leaves, build)

    def _compile(self, backend: Backend, leaves: list[Any], structure: Structure) -> Any:
        return _compiler().compile_function(backend, _on_leaves(self._function, structure), leaves)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return by_name_or_value(self, (Fused, (self._function,)))


def _on_leaves(function: Callable[..., Any], structure: Structure) -> Callable[..., Any]:
    def call(*leaves: Any) -> Any:
        args, kwargs = unflatten(structure, leaves)
        return function(*args, **kwargs)

    return call


def fuse(f: Callable[P, R]) -> Callable[P, R]:
    """Make `f` run as a few fused kernels on NumPy and CuPy arrays.

    `f` is traced once for each combination of shapes, strides, dtypes, ``config.train`` and
    other hashable arguments. Floats are run-time inputs, random draws are fresh at each call,
    and kernels are shared between sizes. Arrays that `f` closes over are held by reference, but
    what it works out from them alone, or reads from other objects, is fixed when it is traced.
    On other libraries' arrays, and inside another transform, `f` simply runs.

    Raises
    ------
    TypeError
        If `f` branches on an array's value, or makes an array whose shape depends on one.

    Examples
    --------
    >>> step = po.fuse(lambda w, g, rate: w - rate * g / po.sqrt(g * g + 9))
    >>> step(np.ones(2), np.array([4.0, 0.0]), 0.5)
    array([0.6, 1. ])
    """
    if not callable(f):
        raise TypeError(f"fuse: expected a function, got {type(f).__name__}")
    return Fused(f)


class KernelReport(NamedTuple):
    """One kernel: what it does in a line, and its complete source."""

    summary: str
    source: str


class Report:
    """What `explain` found.

    Attributes
    ----------
    kernels
        Each kernel in the order of launch, with its ``summary`` and its ``source``.
    steps
        A line for each kernel, and for each of the back end's own functions between them.
    """

    def __init__(self, target: str, kernels: list[KernelReport], steps: list[str]) -> None:
        self.target, self.kernels, self.steps = target, kernels, steps

    def __str__(self) -> str:
        count = len(self.kernels)
        lines = [f"{count} {self.target} kernel{'s' * (count != 1)}"]
        return "\n".join([*lines, *(f"  {at}. {step}" for at, step in enumerate(self.steps, 1))])

    __repr__ = __str__


def explain(
    f: Callable[..., Any],
    /,
    *args: Any,
    target: Literal["cpu", "cuda"] | None = None,
    **kwargs: Any,
) -> Report:
    """Show the kernels that ``fuse(f)(*args, **kwargs)`` would run, without running them.

    `target` is by default where the arrays are. "cuda" works from NumPy arrays, with no GPU.

    Examples
    --------
    >>> print(po.explain(po.logsumexp, np.ones((8, 100), np.float32), axis=1))
    1 cpu kernel
      1. kernel over 8 x reduced 100: reads 1, writes 1, 3 reductions
    """
    if target not in (None, "cpu", "cuda"):
        raise ValueError(f"explain: target must be 'cpu' or 'cuda', got {target!r}")
    leaves, structure = flatten((args, kwargs))
    leaves, backend = _entered(leaves, "explain")
    if not backend.compiles or any(isinstance(leaf, Box) for leaf in leaves):
        raise TypeError(f"explain: needs plain NumPy or CuPy arrays, got {backend.name} arrays")
    name = target or ("cuda" if backend.name == "cupy" else "cpu")
    compiler = _compiler()
    renderer = compiler.target_named(name)
    program, _ = compiler.trace(backend, renderer, _on_leaves(f, structure), leaves)
    kernels = [KernelReport(compiler.summarize(x), renderer.source(x)) for x in program.launches]
    summaries = (kernel.summary for kernel in kernels)
    steps = [
        next(summaries) if step == "kernel" else f"{backend.name}: {step}" for step in program.steps
    ]
    return Report(name, kernels, steps)
