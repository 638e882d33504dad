"""What every transform does to the values that enter and leave the user's function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from portops._core.backend import (
    BY_TYPE,
    Backend,
    backend_of,
    common_backend,
    device_of,
    is_array,
    is_numpy_scalar,
    is_scalar,
)
from portops._core.cache import BoundedCache
from portops._core.config import SETTINGS
from portops._core.contents import owner_of
from portops._core.derivatives import cast_to
from portops._core.dtypes import Array, Device, DType, Shape
from portops._core.namespace import OPS
from portops._core.results import finish, wrap
from portops._core.scalars import (
    as_operand_of,
    other_library,
    without_numpy_scalars,
)
from portops._core.selection import Selection
from portops._core.sparse import NO_DERIVATIVE, is_sparse
from portops._core.trace import ACTIVE, Box
from portops._core.tracer import Tracer, unwrap
from portops._core.tree import Structure, flatten, if_traced, is_container, unflatten
from portops._debug import checks
from portops._primitives.arrays.creation import _full

#: The kinds of NumPy dtype that no op takes: objects, strings and times.
_NOT_NUMBERS = "OSUTMm"


#: NumPy scalars that transforms leave as they are, to serve as axes, orders, flags and keys.
SETTING_SCALARS = (np.integer, np.bool)


def _is_numpy(leaf: Any, kinds: str) -> bool:
    return isinstance(leaf, (np.ndarray, np.generic)) and leaf.dtype.kind in kinds


def is_not_numeric(leaf: Any) -> bool:
    """Tell whether `leaf` is a NumPy array or scalar that no op takes."""
    return _is_numpy(leaf, _NOT_NUMBERS)


def read(leaf: Any) -> Any:
    """Return a value as a box, a plain array in native byte order, or as it is."""
    if isinstance(leaf, Tracer):
        leaf = leaf._read()
    if leaf is None or (type(leaf) is np.ndarray and leaf.dtype.isnative):
        return leaf
    if isinstance(leaf, Box):
        leaf.trace.check_alive()
    elif type(leaf) is Selection:
        leaf.refuse_to_leave()
    elif _is_numpy(leaf, "biufc") and backend_of(leaf) is not None:
        return np.asarray(leaf, leaf.dtype.newbyteorder("="))
    return leaf


def enter(leaf: Any) -> Any:
    """Like `read`, for an argument.

    Inside `fuse` a plain array becomes a box, so that later calls see its new contents.
    """
    if (trace := ACTIVE.get()) is None or trace.stage is None or is_not_numeric(leaf):
        return read(leaf)
    return trace.stage.lift(read(leaf))


def read_all(leaves: Sequence[Any]) -> list[Any]:
    """`read` a fused function's arguments. NumPy's floats join the arrays of another library."""
    home = other_library(leaves)

    def converted(leaf: Any) -> Any:
        return as_operand_of(*home, leaf) if home and is_numpy_scalar(leaf) else read(leaf)

    return [leaf if isinstance(leaf, SETTING_SCALARS) else converted(leaf) for leaf in leaves]


def results_of(out: Any) -> tuple[list[Any], Structure]:
    """Take apart what the user's function returned, and `read` each leaf."""
    leaves, structure = flatten(out, if_traced)
    return list(map(read, leaves)), structure


def standing_for(argument: Any, value: Any) -> Any:
    """Return the tracer that holds `value` in place of an argument.

    If that was a number, ``+=`` must leave its other names alone, as it did for the caller.
    """
    tracer = wrap(value)
    if type(tracer) is Tracer and type(argument) is not np.ndarray:
        number = is_scalar(argument) or isinstance(argument, np.generic)
        tracer._immutable = number or getattr(argument, "_immutable", False)
    return tracer


def as_tracer(leaf: Any) -> Any:
    """Wrap an array, since other libraries refuse tracers beside plain arrays."""
    if isinstance(leaf, Box):
        return wrap(leaf)
    if isinstance(leaf, SETTING_SCALARS) or is_not_numeric(leaf):
        return leaf
    return standing_for(leaf, enter(leaf)) if is_array(leaf) else leaf


def as_tracers(tree: Any) -> Any:
    """Wrap each array in `tree`. A container that holds none is passed on as the same object."""
    if not is_container(type(tree)):
        return as_tracer(tree)
    leaves, structure = flatten(tree)
    return unflatten(structure, map(as_tracer, leaves)) if any(map(is_array, leaves)) else tree


def leave(leaf: Any) -> Any:
    """Return a result as the caller expects it: a tracer only inside another transform."""
    if leaf is None or isinstance(leaf, Box):
        return leaf and wrap(leaf)
    if isinstance(leaf := finish(leaf), Box) or ACTIVE.get() is not None:
        return wrap(leaf)
    return checks.result(leaf) if SETTINGS.get().debug else leaf


def is_inexact(value: Any) -> bool:
    """Tell whether `value` is a floating-point array, real or complex."""
    backend = backend_of(value)
    if backend is None or (backend.on_host and value.dtype.kind in _NOT_NUMBERS):
        return False
    return backend.dtypes[value.dtype].inexact


def have_derivatives(op: Any, outs: Sequence[Any]) -> bool:
    """Tell whether one of an op's results is floating-point. Raise for one that hides such."""
    for out in () if op.builtin else outs:
        if is_container(type(out)) and any(map(is_inexact, flatten(out)[0])):
            raise TypeError(
                f"a result of the op is a {type(out).__name__} of arrays, which cannot be "
                "differentiated; return an array, or a flat tuple of arrays"
            )
    return any(map(is_inexact, outs))


def scalar_to_array(scalar: Any, neighbours: Iterable[Any], caller: str) -> Array:
    """Make a 0-d array of a Python number, so that it changes no neighbour's dtype."""
    arrays = [each for each in without_numpy_scalars(neighbours) if is_array(each)]
    xp = common_backend(arrays, caller).namespace
    like = max(filter(is_inexact, arrays), key=lambda x: xp._info(x.dtype).bits, default=None)
    if like is None:
        dtype = None if type(scalar) in (float, complex) else np.dtype(float)
        device = device_of(arrays[0]) if arrays else None
        return unwrap(xp.full((), wrap(scalar), dtype=dtype, device=device))
    bits = xp._info(like.dtype).bits
    dtype = like.dtype if xp._info(like.dtype).kind == "real" else getattr(xp, f"float{bits}")
    dtype = getattr(xp, f"complex{2 * max(bits, 32)}") if type(scalar) is complex else dtype
    return unwrap(xp.full((), wrap(scalar), dtype=dtype, device=device_of(like)))


def site_of(values: Iterable[Any]) -> tuple[Backend, Device] | None:
    """Return where the arrays among `values` are, NumPy's scalars aside."""
    site = None
    for value in values:
        if (backend := backend_of(value)) is not None:
            if not backend.on_host:
                return backend, device_of(value)
            site = site if is_numpy_scalar(value) else (backend, "cpu")
    return site


def differentiable(
    leaves: Sequence[Any], others: Sequence[Any], caller: str, names: Callable[[], Sequence[str]]
) -> list[Any]:
    """Return `leaves` as floating-point arrays, or raise with one of `names`. None stays None."""
    entered = list(map(enter, without_numpy_scalars(leaves, others)))
    for index, leaf in enumerate(entered):
        if leaf is None:
            continue
        if is_scalar(leaf) and type(leaf) not in (int, bool):
            entered[index] = scalar_to_array(leaf, [*entered, *others], caller)
        elif not is_inexact(leaf):
            if is_sparse(leaf):
                raise TypeError(f"{caller}: {names()[index]} has no derivative: {NO_DERIVATIVE}")
            found = f"an array of {leaf.dtype}" if is_array(leaf) else repr(leaf)
            is_number = is_scalar(leaf) or (is_array(leaf) and not is_not_numeric(leaf))
            advice = "convert it to floats, or" if is_number else "see tree.register, or"
            raise TypeError(
                f"{caller}: only floating-point values have derivatives, but {names()[index]} is "
                f"{found}; {advice} keep it out: as another argument, or as a tree.static field"
            )
    return entered


class Outline(NamedTuple):
    """All that a floating-point array's tangent or cotangent must share with it."""

    backend: Backend
    shape: Shape
    dtype: DType
    device: Device

    def full(self, value: Any) -> Array:
        """Return such an array, filled with a number."""
        return _full.apply(self.backend, (self.shape, value, self.dtype, self.device))


_OUTLINES: BoundedCache[Outline | None] = BoundedCache(1024)


def outline(value: Any) -> Outline | None:
    """Return the outline of a floating-point array, and None for anything else."""
    if (backend := BY_TYPE.get(type(value))) is None or backend.target is None:
        return None if value is None else _new_outline(value)
    try:  # on NumPy and CuPy, an array's key has its shape, dtype and device
        return _OUTLINES[key := backend.describe(value)]
    except KeyError:
        return _OUTLINES.put(key, _new_outline(value))


def _new_outline(value: Any) -> Outline | None:
    if not is_inexact(value):
        return None
    backend: Any = backend_of(value)
    device = "cpu" if backend.on_host else device_of(value)
    return Outline(backend, tuple(value.shape), value.dtype, device)


def match(seed: Any, like: Outline, name: Callable[[], str]) -> Array:
    """Return a tangent or a cotangent in the dtype of its value, or raise with its `name`."""
    if type(seed) in BY_TYPE and not isinstance(seed, np.generic) and outline(seed) is like:
        return enter(seed)
    try:
        return _matched(seed, like)
    except (TypeError, ValueError) as error:
        error.args = (f"{name()} {error}",)
        raise


def _matched(seed: Any, like: Outline) -> Array:
    seed = seed.item() if isinstance(seed, np.inexact) and not like.backend.on_host else seed
    seed, xp = enter(seed), like.backend.namespace
    if is_scalar(seed) and like.shape == ():
        return like.full(seed)
    if not is_array(seed):
        raise TypeError(f"must be an array of shape {like.shape}, got {seed!r}")
    if (found := common_backend([seed])) is not like.backend:
        raise TypeError(f"is a {found.name} array, but its value is {like.backend.name}'s")
    if tuple(seed.shape) != like.shape:
        raise ValueError(f"has shape {tuple(seed.shape)}, but needs {like.shape}")
    devices = device_of(seed), like.device
    if None not in devices and devices[0] != devices[1]:
        raise ValueError(f"is on {devices[0]}, but its value is on {devices[1]}")
    if xp._info(seed.dtype).kind not in ("real", xp._info(like.dtype).kind):
        raise TypeError(f"has dtype {seed.dtype}, but its value has {like.dtype}")
    return seed if seed.dtype == like.dtype else unwrap(cast_to(xp, wrap(seed), like.dtype))


def _may_be_borrowed(backend: Backend, array: Any, owners: set[int]) -> bool:
    """Tell whether writing to `array` could fail, or change some other element or array."""
    if not backend.has_views:
        return False
    if backend.strides_of is None:  # the standard has no way to ask
        return True
    read_only = backend.on_host and not array.flags.writeable
    return 0 in backend.strides_of(array) or read_only or id(owner_of(array)) in owners


def _copy(backend: Backend, array: Array) -> Array:
    if backend.on_host and not SETTINGS.get().debug:  # under debug, a copy must be made by an op
        return array.copy()
    return unwrap(backend.namespace.astype(array, array.dtype, copy=True))


def unshared(results: Iterable[Any], given: Iterable[Any]) -> list[Any]:
    """Copy each result that is a broadcast or shares memory, so that callers may write to it."""
    owners = set(map(id, map(owner_of, given)))
    owned = []
    for result in results:
        backend = None if isinstance(result, (Box, Tracer)) else backend_of(result)
        if backend is not None:
            if _may_be_borrowed(backend, result, owners):
                result = _copy(backend, result)
            owners.add(id(owner_of(result)))
        owned.append(result)
    return owned


def conjugated(value: Any) -> Any:
    """Conjugate a complex cotangent: callers follow PyTorch, and rules use plain transposes."""
    backend = backend_of(value)
    if backend is None or backend.dtypes[value.dtype].kind != "complex":
        return value
    return OPS["conj"].apply(backend, (unwrap(value),))
