"""`fuse`, and the way that single ops reach the compiler."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from portops._core.backend import Backend, backend_of, common_backend
from portops._core.cache import PlanCache
from portops._core.config import SETTINGS
from portops._core.dtypes import Key
from portops._core.keys import describe
from portops._core.pickling import by_name_or_value
from portops._core.plan import CompilingPlan, Plan, Run
from portops._core.signature import Values
from portops._core.trace import ACTIVE, Trace
from portops._core.tracer import Tracer
from portops._core.tree import Structure, flatten, is_container, tree_map, unflatten
from portops._transforms import boundary
from portops._transforms.boundary import SETTING_SCALARS

P = ParamSpec("P")
R = TypeVar("R")


def load(module: str) -> Any:
    """Import a part of the compiler on first use, to keep `import portops` quick."""
    return importlib.import_module(f"portops.{module}")


def compile_operation(*request: Any) -> Run | None:
    """Serve as `Hooks.compile`."""
    return load("_fuse.automatic").compile_operation(*request)


def _describe(leaf: Any) -> Key:
    """Return what a trace may assume of an argument: unlike an op's plan, all of an object."""
    if type(leaf) is Tracer:
        return describe(leaf), leaf._immutable, leaf._backend.on_host or str(leaf.device)
    if type(leaf) is float or (backend_of(leaf) and not isinstance(leaf, SETTING_SCALARS)):
        return describe(leaf)
    return type(leaf), leaf


def entered(leaves: Sequence[Any], caller: str) -> tuple[list[Any], Backend]:
    """Return arguments as the compiler takes them, and their back end."""
    leaves = [x if isinstance(x, SETTING_SCALARS) else boundary.enter(x) for x in leaves]
    return leaves, common_backend([x for x in leaves if not isinstance(x, SETTING_SCALARS)], caller)


def on_leaves(function: Callable[..., Any], structure: Structure) -> Callable[..., Any]:
    """Return `function` as one of the leaves of its arguments."""

    def call(*leaves: Any) -> Any:
        args, kwargs = unflatten(structure, leaves)
        return function(*args, **kwargs)

    return function if structure is None else call


class _OpByOp(Trace):
    """Stands in for `fuse` when nothing is compiled, so that writes still spare the arguments."""

    name = "fuse"


def _op_by_op(function: Callable[..., Any], *leaves: Any) -> Any:
    with _OpByOp():
        out = function(*map(boundary.as_tracer, leaves))
    return tree_map(boundary.leave, out)


class Fused(Generic[P, R]):
    """A function that is traced once for each signature, and then runs as kernels."""

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._plans: PlanCache[Plan] = PlanCache(64)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        leaves: Sequence[Any] = args
        structure = None
        if kwargs or True in map(is_container, map(type, args)):
            leaves, structure = flatten((args, kwargs))
        settings = SETTINGS.get()
        parts: list[Key] = [
            structure,
            settings.train,
            settings.jit,
            settings.staging,
            ACTIVE.get() is None,
        ]
        for leaf in leaves:
            parts.append((leaf.dtype, leaf.shape) if type(leaf) is np.ndarray else _describe(leaf))
        try:
            plan = self._plans.get(key := tuple(parts))
        except TypeError:  # an argument cannot be hashed
            plan, key = None, ()
        if plan is None:
            if (plan := self._new_plan(leaves, structure, hashable=bool(key))) is None:
                return self._uncompiled(leaves, structure, args, kwargs)
            self._plans.put(key, plan)
        return plan.run(*leaves)

    def _new_plan(self, given: Sequence[Any], structure: Structure, *, hashable: bool) -> Any:
        """Return the plan for such arguments, or None if the function must simply run."""
        (leaves, backend), settings = entered(given, "fuse"), SETTINGS.get()
        # Inside another `fuse`, its ops are simply recorded with the rest.
        if settings.staging or not settings.jit or not _has_kernels(backend, leaves):
            return None
        function = on_leaves(self._function, structure)
        if _is_traced(given):
            usable = hashable and not any(map(boundary.is_not_numeric, leaves))
            return self._as_op(backend, function, leaves) if usable else None
        if backend.target is None:
            return None
        for leaf in leaves:
            if isinstance(leaf, np.void):
                raise TypeError("fuse: an array argument has a dtype that is not supported")
            if not (hashable or backend_of(leaf) or isinstance(leaf, Hashable)):
                raise TypeError(
                    f"fuse: a {type(leaf).__name__} argument cannot be hashed, so a change in "
                    "it would go unseen; pass arrays, numbers and containers of them"
                )
        hash(tuple(map(_describe, given)))  # raises for an object that only claims it can be
        unfused = functools.partial(_op_by_op, function)
        compiler = functools.partial(
            load("_fuse.compile").compile_function, id(self), backend, function, unfused
        )
        plan = CompilingPlan(unfused, compiler)
        if all(new is old for new, old in zip(leaves, given, strict=True)):
            return plan
        return Plan(lambda *leaves: plan.run(*entered(leaves, "fuse")[0]))

    def _as_op(self, backend: Backend, function: Callable[..., Any], leaves: list[Any]) -> Plan:
        objects = [leaf for leaf in leaves if backend_of(leaf) is None and type(leaf) is not float]
        tracings = load("_traced.as_op").Tracings(backend, function, self._function, *objects)

        def run(*leaves: Any) -> Any:
            if (out := tracings.call(leaves)) is NotImplemented:
                return _op_by_op(function, *leaves)
            return tree_map(boundary.leave, out)

        return Plan(run)

    def _uncompiled(
        self, leaves: Sequence[Any], structure: Structure, args: Values, kwargs: dict[str, Any]
    ) -> Any:
        backend = entered(leaves, "fuse")[1]
        if backend.target is not None or _is_traced(leaves):
            return _op_by_op(on_leaves(self._function, structure), *leaves)
        if backend.intercept_fused is not None:
            return backend.intercept_fused(self._function, args, kwargs)
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return by_name_or_value(self, (Fused, (self._function,)))


def _is_traced(leaves: Sequence[Any]) -> bool:
    return ACTIVE.get() is not None or any(isinstance(leaf, Tracer) for leaf in leaves)


def _has_kernels(backend: Backend, leaves: list[Any]) -> bool:
    if backend.chunked:  # they run chunk by chunk, if the chunks' sizes are known
        return all(type(size) is int for x in leaves if backend_of(x) for size in x.shape)
    return backend.target is not None and load("_fuse.compile").target_for(backend) is not None


def fuse(f: Callable[P, R]) -> Callable[P, R]:
    """Make `f` run as a few fused kernels on NumPy and CuPy arrays.

    `f` is traced once for each combination of shapes, strides, dtypes, ``config.train`` and
    other hashable arguments. Floats are run-time inputs, random draws are fresh at each call,
    and kernels are shared between sizes. Arrays that `f` closes over are held by reference, but
    what it works out from them alone, or reads from other objects, is fixed when it is traced.

    The result is an op: `grad`, `jvp` and `vmap` of it run as kernels too. There, a function that
    cannot be traced runs op by op. On PyTorch's and JAX's arrays, `f` simply runs.

    Raises
    ------
    TypeError
        If `f`, called outside any transform, branches on an array's value or makes an array
        whose shape depends on one.

    Examples
    --------
    >>> step = po.fuse(lambda w, g, rate: w - rate * g / po.sqrt(g * g + 9))
    >>> step(np.ones(2), np.array([4.0, 0.0]), 0.5)
    array([0.6, 1. ])
    """
    if not callable(f):
        raise TypeError(f"fuse: expected a function, got {type(f).__name__}")
    return Fused(f)
