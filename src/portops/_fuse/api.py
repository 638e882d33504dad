"""`fuse`, and the way that single ops reach the compiler."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from portops._core.backend import Backend, backend_of, common_backend
from portops._core.cache import PlanCache
from portops._core.config import SETTINGS
from portops._core.dtypes import Key
from portops._core.pickling import by_name_or_value
from portops._core.plan import Run
from portops._core.shelter import imported
from portops._core.signature import Values
from portops._core.sparse import is_sparse
from portops._core.trace import ACTIVE
from portops._core.tracer import Tracer
from portops._core.tree import (
    Structure,
    as_one_leaf,
    branches,
    flatten,
    is_container,
    tree_map,
    unflatten,
)
from portops._core.warn import Warner
from portops._fuse.recognizer import Recognizer, recognizer
from portops._fuse.signatures import Retraces, describe_argument, weak_parts
from portops._fuse.uncompiled import on_copies, op_by_op
from portops._transforms import boundary
from portops._transforms.traps import argument_names, call_and_check_stores, warn_of_lost_write

P = ParamSpec("P")
R = TypeVar("R")

#: The types of argument that bring no code of their own.
_INERT = frozenset({bool, int, float, complex, str, type(None)})


def imported_part(module: str) -> Any:
    """Import a part of the compiler on first use, to keep `import portops` quick."""
    return imported(f"portops.{module}")


def compile_operation(*request: Any) -> Run | None:
    """Serve as `Hooks.compile`."""
    return imported_part("_fuse.automatic").compile_operation(*request)


def compile_control(op: Any) -> Run | None:
    """Serve as `Hooks.compile_control`."""
    target = imported_part("_fuse.compile").target_for(op.site.backend)
    return target and imported_part("_fuse.loops.program").compiled(op, target)


def plan_composite(op: Any, trace: Any, backend: Backend, values: Values) -> Run | None:
    """Serve as `Hooks.plan_composite`."""
    if not backend.compiles_always():
        return None
    return imported_part("_fuse.composites").plan_composite(op, trace, backend, values)


def entered(leaves: Sequence[Any], caller: str) -> tuple[list[Any], Backend]:
    """Return arguments as the compiler takes them, and their back end."""
    leaves = boundary.read_all(leaves)
    return leaves, common_backend(leaves, caller)


def on_leaves(
    function: Callable[..., Any], structure: Structure, warner: Warner | None = None
) -> Callable[..., Any]:
    """Return `function` as one of the leaves of its arguments."""

    def call(*leaves: Any) -> Any:
        args, kwargs = unflatten(structure, leaves)
        if warner is None:
            return function(*args, **kwargs)
        return call_and_check_stores(warner, function, args, kwargs)

    return function if structure is None else call


class _FusedPlan:
    """``call(leaves)`` gives the result of every call with one signature."""

    __slots__ = ("call", "recognize", "references", "tracings")

    def __init__(self, tracings: Any, call: Callable[[Sequence[Any]], Any]) -> None:
        self.tracings, self.call = tracings, call
        self.recognize: Recognizer | None = None
        #: To the objects in the signature. When one dies, the plan is dropped.
        self.references: list[weakref.ref[Any]] = []


class Fused(Generic[P, R]):
    """A function that is traced once for each signature, and then runs as kernels."""

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._plans: PlanCache[_FusedPlan] = PlanCache(64)
        #: The plan that was last used twice, by the settings and whether a transform was running.
        self._recent: PlanCache[Any] = PlanCache(4)
        self._retraces = Retraces()
        self._may_write: Callable[[], bool] | None = None
        self._with_sparse: Fused[..., R] | None = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        plan = self._recent.get(context := (SETTINGS.get(), ACTIVE.get() is None))
        if plan is None or (leaves := plan.recognize(args, kwargs)) is None:
            return self._look_up_and_call(context, args, kwargs)
        self._retraces.calls += 1
        return plan.call(leaves)

    def _look_up_and_call(self, context: Values, args: Values, kwargs: dict[str, Any]) -> Any:
        leaves: Sequence[Any] = args
        structure = None
        if kwargs or True in map(is_container, map(type, args)):
            leaves, structure = flatten((args, kwargs), as_one_leaf)
        now, is_outermost = context
        parts: list[Key] = [structure, now.train, now.jit, now.staging, is_outermost]
        described = list(map(describe_argument, leaves))
        try:
            plan = self._plans.get(key := (*parts, *described))
        except TypeError:  # an argument cannot be hashed
            plan, key = None, ()
        if not key and any(map(is_sparse, leaves)):
            return self._call_with_sparse(args, kwargs)
        if plan is not None and not now.debug:
            plan.recognize = plan.recognize or recognizer(structure, leaves, described)
            self._recent.put(context, plan)
        if plan is None and (plan := self._new_plan(leaves, structure, key)) is None:
            return self._uncompiled(leaves, structure, args, kwargs)
        self._retraces.calls += 1
        if now.debug:
            plan.tracings.check(leaves)
            return self._uncompiled(leaves, structure, args, kwargs)
        return plan.call(leaves)

    def _call_with_sparse(self, args: Values, kwargs: dict[str, Any]) -> Any:
        sparse = imported_part("_traced.sparse_arguments")
        self._with_sparse = self._with_sparse or Fused(sparse.opening_results(self._function))
        args, kwargs = sparse.with_sparse_opened((args, kwargs))
        return self._with_sparse(*args, **kwargs)

    def _new_plan(self, given: Sequence[Any], structure: Structure, key: Values) -> Any:
        """Return the plan for such arguments, or None if the function must simply run."""
        # Inside another `fuse`, its ops are simply recorded with the rest.
        if SETTINGS.get().staging or not SETTINGS.get().jit:
            return None
        leaves, backend = entered(given, "fuse")
        if not _has_kernels(backend, leaves):
            return None
        if not _is_traced(given) and backend.target is not None:
            _check_arguments(self._function, given, structure, hashable=bool(key))
        elif not (key and _is_traced(given)) or any(map(boundary.is_not_numeric, leaves)):
            return None
        subject, parts = self._subject(structure, len(given)), key[len(key) - len(given) :]
        self._retraces.note_signature(structure, parts, subject.names, given)
        unfused = functools.partial(op_by_op, subject.function, self._retraces, subject.lost)
        if _is_traced(given):
            plan = _under_a_transform(backend, subject, unfused)
        else:
            converts = any(new is not old for new, old in zip(leaves, given, strict=True))
            kind = imported_part("_fuse.outermost").OutermostTracings
            tracings = kind(backend, subject, self._retraces, unfused, converts=converts)
            plan = _FusedPlan(tracings, tracings.call)
        forget = functools.partial(_forget, self._plans, self._recent, key)
        plan.references = [weakref.ref(each, forget) for each in weak_parts(parts)]
        return self._plans.put(key, plan)

    def _subject(self, structure: Structure, count: int) -> Any:
        # A container's class, its keys and its settings lead to code that the function may run.
        reached = [
            part
            for each in branches(structure)
            for part in (each.kind, *(each.keys or ()), *flatten(each.settings)[0])
        ]
        return imported_part("_traced.tracings").Subject(
            on_leaves(self._function, structure, self._retraces),
            [self._function, *[each for each in reached if type(each) not in _INERT]],
            _names(self._function, structure, count),
            self._retraces.note,
            self._lost(structure, count),
        )

    def _lost(self, structure: Structure, count: int) -> Callable[[int], None]:
        warner, function = self._retraces, self._function
        return lambda at: warn_of_lost_write(warner, "fuse", _names(function, structure, count)[at])

    def _uncompiled(
        self, leaves: Sequence[Any], structure: Structure, args: Values, kwargs: dict[str, Any]
    ) -> Any:
        backend = common_backend(leaves, "fuse")
        function = on_leaves(self._function, structure, self._retraces)
        lost = self._lost(structure, len(leaves))
        if backend.target is not None or _is_traced(leaves):
            return op_by_op(function, self._retraces, lost, *leaves)
        if backend.intercept_fused is not None:
            return backend.intercept_fused(self._function, args, kwargs)
        if backend.count_writes is not None and self._could_write_to(leaves):
            return on_copies(backend, function, lost, leaves)
        return self._function(*args, **kwargs)

    def _could_write_to(self, leaves: Sequence[Any]) -> bool:
        if any(backend_of(leaf) is None and type(leaf) not in _INERT for leaf in leaves):
            return True
        self._may_write = self._may_write or imported_part("_traced.watch").may_write(
            self._function
        )
        return self._may_write()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return by_name_or_value(self, (Fused, (self._function,)))


def _forget(plans: PlanCache[_FusedPlan], recent: PlanCache[Any], key: Key, dead: object) -> None:
    plans.pop(key, None)
    recent.clear()


def _names(function: Callable[..., Any], structure: Structure, count: int) -> list[str]:
    return argument_names(function, structure or flatten(((None,) * count, {}))[1])


def _check_arguments(
    function: Callable[..., Any], leaves: Sequence[Any], structure: Structure, *, hashable: bool
) -> None:
    unseen = "cannot be hashed, so a change in it would go unseen"
    for at, leaf in enumerate(leaves):
        if isinstance(leaf, np.void):
            raise TypeError("fuse: an array argument has a dtype that is not supported")
        if not (hashable or backend_of(leaf) or isinstance(leaf, Hashable)):
            raise TypeError(
                f"fuse: {_names(function, structure, len(leaves))[at]}, a {type(leaf).__name__}, "
                f"{unseen}; pass arrays, numbers and containers of them, or see tree.register"
            )
    for branch in () if hashable else branches(structure):
        try:
            hash(branch.settings)
        except TypeError as error:
            raise TypeError(
                f"fuse: a setting of {branch.kind.__name__} {unseen}: {error}"
            ) from None
    hash(tuple(map(describe_argument, leaves)))  # raises for an object that only claims it can be


def _under_a_transform(backend: Backend, subject: Any, unfused: Run) -> _FusedPlan:
    kind, op_of = (
        imported_part("_traced.tracings").InnerTracings,
        imported_part("_traced.as_op").op_of,
    )
    tracings = kind(backend, subject, op_of, converts=True)

    def call(leaves: Sequence[Any]) -> Any:
        out = tracings.call(leaves)
        return unfused(*leaves) if out is NotImplemented else tree_map(boundary.leave, out)

    return _FusedPlan(tracings, call)


def _is_traced(leaves: Sequence[Any]) -> bool:
    return ACTIVE.get() is not None or any(isinstance(leaf, Tracer) for leaf in leaves)


def _has_kernels(backend: Backend, leaves: list[Any]) -> bool:
    if backend.chunked:  # they run chunk by chunk, if the chunks' sizes are known
        return all(type(size) is int for x in leaves if backend_of(x) for size in x.shape)
    return (
        backend.target is not None
        and imported_part("_fuse.compile").target_for(backend) is not None
    )


def fuse(f: Callable[P, R]) -> Callable[P, R]:
    """Make `f` run as a few fused kernels on NumPy and CuPy arrays.

    `f` is traced once for each combination of shapes, strides, dtypes, ``config.train`` and
    other hashable arguments. Floats are run-time inputs, random draws are fresh at each call,
    and kernels are shared between sizes. What ops read from closed-over arrays is live, and `f` is
    traced again when a global, a closure variable or an attribute that it names is rebound. What
    it works out from closed-over arrays alone is fixed when it is traced.

    The result is an op: `grad`, `jvp` and `vmap` of it run as kernels too. There, a function that
    cannot be traced runs op by op. On PyTorch's and JAX's arrays, `f` simply runs.

    Parameters
    ----------
    f
        A function of arrays, numbers and containers of them. Any other argument must be hashable.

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
