"""`check_op` and `check_grads`."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from portops._core.dtypes import DTYPES
from portops._core.op import Op
from portops._core.tree import flatten, tree_map
from portops.testing._probe import arrays_in, on_tracers
from portops.testing._targets import choose
from portops.testing._trial import ULPS, Trial

_PRECISIONS = [name for name, info in DTYPES.items() if info.kind == "real"]


def _seeded(function: Callable[..., Any], params: dict[str, Any]) -> dict[str, Any]:
    """Fix `rng`, since calls that draw afresh cannot be compared."""
    try:
        takes_rng = "rng" in params or "rng" in inspect.signature(function).parameters
    except (TypeError, ValueError):
        takes_rng = False
    if not takes_rng or type(params.get("rng")) is int:
        return params
    return {**params, "rng": int(np.random.default_rng(params.get("rng") or 0).integers(2**31))}


def _captures_an_array(value: Any, seen: set[int]) -> bool:
    """Tell whether a function, or one that it names, refers to a NumPy array outside itself."""
    if isinstance(value, partial):
        named = [value.func, value.args, value.keywords]
    elif inspect.isfunction(value) and id(value) not in seen:
        seen.add(id(value))
        variables = inspect.getclosurevars(value)
        named = [dict(variables.nonlocals), dict(variables.globals), value.__defaults__]
    else:
        return isinstance(value, np.ndarray)
    ours = str(getattr(value, "__module__", "")).startswith("portops.")
    return not ours and any(_captures_an_array(leaf, seen) for leaf in flatten(named)[0])


def _is_for_numpy_alone(op: Any) -> bool:
    """Tell whether `op` wraps a foreign routine with only a VJP, and has no use for `xp`."""
    if not (isinstance(op, Op) and op.is_foreign) or op.derivatives.jvps:
        return False
    read = [each.argval for each in dis.get_instructions(inspect.unwrap(op.forward))]
    return not any(each == "xp" or (type(each) is tuple and "xp" in each) for each in read)


def _of_libraries(*libraries: str) -> list[str]:
    return [each.name for each in choose(None) if each.library in libraries] or ["numpy"]


def _trial(
    caller: str, function: Any, args: Sequence[Any], params: dict[str, Any], **options: Any
) -> Trial:
    order = options["order"]
    if type(order) is not int or order < 0:
        raise ValueError(f"{caller}: order must be an int of 0 or more, got {order!r}")
    if not arrays_in((args, params)):  # then floats stand for 0-d arrays, as they do for `grad`
        args = tree_map(lambda x: np.asarray(x) if type(x) in (float, complex) else x, args)
    trial = Trial(function, args, _seeded(function, params), **options)
    if not trial.value.inputs:
        raise TypeError(f"{caller}: no argument is an array; convert one with asarray")
    if options["wrt"] is not None and order and not trial.value.moving:
        raise ValueError(f"{caller}: wrt={options['wrt']!r} names no floating-point array")
    return trial


def _check(
    caller: str,
    trial: Trial,
    reference: Callable[..., Any] | None,
    backends: Iterable[str] | None,
    dtypes: Iterable[str] | None,
    *,
    may_wait: bool,
) -> None:
    wanted = _PRECISIONS if dtypes is None else [dtypes] if isinstance(dtypes, str) else [*dtypes]
    for dtype in wanted:
        if not isinstance(dtype, str) or dtype not in _PRECISIONS:
            raise ValueError(f"{caller}: dtypes must be among {_PRECISIONS}, got {dtype!r}")
    targets = choose(backends)
    trial.check_derivatives()
    if reference is not None:
        trial.check_reference(reference)
    runs = [(each, name) for each in targets for name in trial.precisions(each) if name in wanted]
    if not runs:
        raise ValueError(f"{caller}: none of the back ends can run {trial.name} in {wanted}")
    for target, precision in runs:
        trial.check_on(target, precision, may_wait=may_wait)


def check_op(
    op: Callable[..., Any],
    /,
    *args: Any,
    order: int = 2,
    reference: Callable[..., Any] | None = None,
    wrt: Collection[int | str] | None = None,
    backends: Iterable[str] | None = None,
    dtypes: Iterable[str] | None = None,
    ulps: float = ULPS,
    **params: Any,
) -> None:
    """Check ``op(*args, **params)`` on every installed back end, in every floating dtype.

    On NumPy in float64, each JVP and VJP up to `order`, in every sequence of modes, must match
    numerical derivatives and the adjoint identity. Every back end and dtype, compiled and
    unfused, must then give those same values and derivatives; keep the array type, dtype and
    device; leave the inputs unchanged; and neither copy to the host nor wait for the device.
    Without a GPU, the checks on devices need array-api-strict.

    A primitive may have only a VJP, and rules that call foreign code. The derivatives that it then
    lacks are left out. If it has no JVP and its forward does not use `xp`, the default back ends
    are NumPy and those that it has stand-ins for.

    Parameters
    ----------
    op
        An op, or any function of ops.
    *args, **params
        One sample. Its arrays, of any library, are copied to each back end.
    order
        The highest derivative to check; 0 for an op that has none.
    reference
        A function with the same parameters that gives the right value for NumPy arrays.
    wrt
        The positions or names of the arguments to differentiate. By default, all that hold
        floating-point arrays.
    backends
        Names such as "numpy-jit" or "torch". One that cannot run here is a failure. By default,
        those given to pytest's ``--portops-backend``, or else all that can run.
    dtypes
        Which of "float64", "float32", "float16" and "bfloat16" to check. Complex arguments
        take the same precision.
    ulps
        The error allowed, in epsilons times the size of the largest result or lower derivative.
        16-bit dtypes are allowed a sixteenth as many.

    Raises
    ------
    AssertionError
        Naming the op, the back end, the dtype, the argument, the worst element and its error.

    Examples
    --------
    >>> x = np.array([0.25, 4.0])
    >>> po.testing.check_op(po.rsqrt, x, reference=lambda x: x**-0.5, backends=["numpy"])
    """
    trial = _trial("check_op", op, args, params, order=order, wrt=wrt, ulps=ulps)
    if backends is None and _is_for_numpy_alone(op):
        backends = _of_libraries("numpy", *op.stand_ins)  # type: ignore[attr-defined]
    _check("check_op", trial, reference, backends, dtypes, may_wait=False)


def check_grads(
    f: Callable[..., Any],
    /,
    *args: Any,
    order: int = 2,
    reference: Callable[..., Any] | None = None,
    wrt: Collection[int | str] | None = None,
    backends: Iterable[str] | None = None,
    dtypes: Iterable[str] | None = None,
    ulps: float = ULPS,
    **params: Any,
) -> None:
    """Check ``f(*args, **params)`` and its derivatives as `check_op` does, for any function.

    Arguments and results may be nested containers. `f` is always called as it is inside a
    transform, on tracers, so it may use ``x.__array_namespace__()``, write in place and branch
    on values.

    Parameters
    ----------
    f
        Any function of ops.
    *args, **params
        One sample. Its arrays, of any library, are copied to each back end.
    order, reference, wrt
        As in `check_op`: the highest derivative to check, a function that gives the right value,
        and the arguments to differentiate.
    backends, dtypes
        As in `check_op`. Only arguments can be moved to another back end or dtype. If `f` takes a
        NumPy array from a closure or a global, the default is therefore NumPy in float64, compiled
        and unfused.
    ulps
        The error allowed, as in `check_op`. Each step of `f` rounds, so 16-bit dtypes are allowed a
        quarter as many.

    Raises
    ------
    AssertionError
        Naming the function, the back end, the dtype, the argument and the worst element.

    Examples
    --------
    >>> def f(x, y):
    ...     return po.logsumexp(x * y)
    >>> po.testing.check_grads(f, np.array([1.0, 2.0]), np.array(0.5), backends=["numpy"])
    """
    trial = _trial("check_grads", on_tracers(f), args, params, order=order, wrt=wrt, ulps=ulps)
    trial.narrow_share = 1 / 4
    if _captures_an_array(f, set()):
        dtypes = ["float64"] if dtypes is None else dtypes
        if backends is None:
            backends = _of_libraries("numpy")
    _check("check_grads", trial, reference, backends, dtypes, may_wait=True)
