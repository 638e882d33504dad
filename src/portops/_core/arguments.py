"""Check an op's arguments, bring them to one precision, and word its errors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import numpy as np

from portops._core.backend import (
    Backend,
    backend_named,
    backend_of,
    device_of,
    is_array,
    is_numpy_scalar,
    is_scalar,
)
from portops._core.dtypes import DType, Spec
from portops._core.namespace import Namespace
from portops._core.results import finish, wrap
from portops._core.scalars import as_operand_of, other_library
from portops._core.signature import Values
from portops._core.trace import Box
from portops._core.tracer import Tracer

if TYPE_CHECKING:
    from portops._core.op import Op

_NOT_ARRAYS = (list, tuple, str, dict, range, set)


#: A position among a call's values, and what to do to the value there.
Conversion = tuple[int, Callable[[Any], Any]]


def _as_native_array(value: Any) -> Any:
    return np.asarray(value, value.dtype.newbyteorder("="))


def inspect_arguments(op: Op[..., Any], values: Values) -> tuple[Backend, list[Conversion], Values]:
    """Check a call's types. Return its back end, the conversions, and the converted values."""
    backend, conversions = None, []
    plain = list(values)
    home = other_library(values)

    def convert(position: int, function: Callable[[Any], Any]) -> Any:
        conversions.append((position, function))
        plain[position] = function(plain[position])
        return plain[position]

    for position, value in enumerate(values):
        found = backend_of(value)
        if found is None:
            if position in op.operands:
                _check_non_array(op, position, value)
            continue
        if home and is_numpy_scalar(value):
            if not op.takes_array_at(position):
                convert(position, methodcaller("item"))
                continue
            if not is_array(value := convert(position, partial(as_operand_of, *home))):
                _check_non_array(op, position, value)
                continue
            found = home[0]
        elif isinstance(value, Tracer):
            if is_scalar(value := convert(position, Tracer._read)):
                continue
        elif isinstance(value, Box):  # portops' own code need not wrap one
            if value._weak:
                continue
        elif isinstance(value, np.generic) and not op.takes_array_at(position):
            convert(position, methodcaller("item"))
            continue
        elif found.on_host and not (type(value) is np.ndarray and value.dtype.isnative):
            value = convert(position, _as_native_array)
        if backend is not None and found is not backend:
            raise TypeError(
                f"{op.parameters.name_at(position)} is a {found.name} array, but an earlier "
                f"argument is a {backend.name} array; convert one of them"
            )
        backend = found
        if found.dtypes[value.dtype].kind not in op.kinds and position not in op.discrete:
            name = op.parameters.name_at(position)
            raise TypeError(f"{name} must have a {op.accepts} dtype, got {value.dtype}")
    if backend is None:
        backend = next(filter(None, map(backend_of, plain)), None) or backend_named("numpy")
        for conversion in _scalars_to_arrays(op, backend, plain):
            convert(*conversion)
    return backend, conversions, tuple(plain)


def _check_non_array(op: Op[..., Any], position: int, value: Any) -> None:
    if is_scalar(value):
        if type(value) is complex and "complex" not in op.kinds:
            raise TypeError(f"{op.parameters.name_at(position)} must be real, got {value!r}")
    elif not (value is None and position in op.optional):
        kind = type(value).__name__
        hint = "; convert it with asarray" if isinstance(value, _NOT_ARRAYS) else ""
        raise TypeError(f"{op.parameters.name_at(position)} must be an array, got {kind}{hint}")


def _scalars_to_arrays(op: Op[..., Any], backend: Backend, values: list[Any]) -> list[Conversion]:
    """Return conversions for a call with only numbers, which get the library's default dtype."""
    positions = [each for each in sorted(op.operands - op.discrete) if is_scalar(values[each])]
    if not positions:
        return []
    samples = [0.0 if backend_of(values[each]) else values[each] for each in positions]
    dtype = np.result_type(
        *samples, *([] if "signed" in op.kinds else [0.0] * ("real" in op.kinds))
    )

    def lift(scalar: Any) -> Any:
        return finish(backend.namespace.full((), wrap(scalar), dtype=dtype))

    return [(position, lift) for position in positions]


def check_one_device(op: Op[..., Any], values: Values) -> None:
    """Raise if the arrays among `values` are on several devices."""
    located = [(at, device_of(value)) for at, value in enumerate(values) if is_array(value)]
    located = [(at, device) for at, device in located if device is not None]  # JAX's tracers
    for position, device in located[1:]:
        if device != located[0][1]:
            name, first = (op.parameters.name_at(at) for at in (position, located[0][0]))
            raise ValueError(f"{name} is on {device}, but {first} is on {located[0][1]}")


def needs_promotion(op: Op[..., Any], backend: Backend, values: Values) -> bool:
    """Tell whether `promote` has anything to do."""
    seen = None
    for position, value in enumerate(values):
        if (kind := type(value)) is np.ndarray or (kind is not Spec and is_array(value)):
            info = backend.dtypes[value.dtype]
            if info.inexact and info is not seen:
                if seen is not None or info.bits == 16:
                    return True
                seen = info
        elif op.lift_scalars and position in op.operands and is_scalar(value):
            return True
    return False


def promote(xp: Namespace, op: Op[..., Any], values: Values) -> tuple[Values, DType | None]:
    """Bring floating arrays to one precision of 32 bits or more.

    Also returns the 16-bit dtype to round the results to, if that is what came in.
    """
    if not needs_promotion(op, xp._backend, values):
        return values, None
    dtypes = xp._backend.dtypes
    floating = {
        position: info
        for position, value in enumerate(values)
        if is_array(value) and (info := dtypes[value.dtype]).inexact
    }
    if not floating:
        return values, None
    infos = set(floating.values())
    bits = max([info.bits for info in infos])
    narrow = None
    if bits == 16 or len(infos) > 1:
        if len(infos) == 1:
            narrow = values[next(iter(floating))].dtype
        bits = max(bits, 32)
        wide = {"real": f"float{bits}", "complex": f"complex{2 * bits}"}
        values = tuple(
            xp.astype(value, getattr(xp, wide[floating[position].kind]))
            if position in floating and floating[position].bits < bits
            else value
            for position, value in enumerate(values)
        )
    if op.lift_scalars:
        like = values[next(iter(floating))]
        values = tuple(
            xp.scalar_like(value, like)
            if position in op.operands and position not in op.discrete and is_scalar(value)
            else value
            for position, value in enumerate(values)
        )
    return values, narrow


def name_op_in(error: Exception, op: Op[..., Any], values: Values) -> None:
    """Make `error` name the outermost op that it came through, and that op's arrays."""
    if len(error.args) != 1 or not isinstance(error.args[0], str):
        return
    cause = error.__dict__.setdefault("_portops_cause", error.args[0])
    arrays = ", ".join(
        f"{op.parameters.name_at(position)}: {value.dtype} {tuple(value.shape)}"
        for position, value in enumerate(values[:8])
        if hasattr(value, "dtype") and isinstance(getattr(value, "shape", None), tuple)
    )
    error.args = (f"{op.name.lstrip('_')}: {cause}" + (f" [{arrays}]" if arrays else ""),)


def check_number(name: str, value: Any) -> None:
    """Raise unless a parameter is a real Python number, or stands for one under `fuse`."""
    if not is_scalar(value) or type(value) is complex:
        found = "an array" if is_array(value) else repr(value)
        raise TypeError(f"{name} must be a real number, got {found}")
