"""Check an op's arguments, bring them to one precision, and word its errors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from portops._core.backend import (
    BY_TYPE,
    Backend,
    backend_named,
    backend_of,
    device_of,
    is_array,
    is_scalar,
)
from portops._core.dtypes import DType
from portops._core.execute import finish, wrap
from portops._core.namespace import Namespace
from portops._core.signature import Values
from portops._core.tracer import Tracer

if TYPE_CHECKING:
    from portops._core.op import Op

_NOT_ARRAYS = (list, tuple, str, dict, range, set)


def inspect_arguments(op: Op[..., Any], values: Values) -> tuple[Backend, Values, bool]:
    """Return the back end, the values without their tracers, and whether there were any."""
    backend = None
    traced = False
    arrays = 0
    plain = list(values)
    for position, value in enumerate(values):
        kind = type(value)
        if kind is np.ndarray:
            found = BY_TYPE.get(kind) or backend_of(value)
            if not value.dtype.isnative:
                value = plain[position] = value.astype(value.dtype.newbyteorder("="))
        elif isinstance(value, Tracer):
            found, traced = value._backend, True
            value = plain[position] = value._read()
            if getattr(value, "_weak", False):
                continue
        elif (found := backend_of(value)) is None:
            if position in op.operands:
                _check_non_array(op, position, value)
            continue
        elif isinstance(value, np.generic) and not op.takes_array_at(position):
            plain[position] = value.item()
            continue
        elif found.name == "numpy":
            value = plain[position] = np.asarray(value, value.dtype.newbyteorder("="))
        assert found is not None
        if backend is None:
            backend = found
        elif found is not backend:
            raise TypeError(
                f"{op.parameters.name_at(position)} is a {found.name} array, but an earlier "
                f"argument is a {backend.name} array; convert one of them"
            )
        arrays += 1
        if found.dtypes[value.dtype].kind not in op.kinds and position not in op.discrete:
            name = op.parameters.name_at(position)
            raise TypeError(f"{name} must have a {op.accepts} dtype, got {value.dtype}")
    if backend is None:
        backend = next(filter(None, map(backend_of, plain)), None) or backend_named("numpy")
        _scalars_to_arrays(op, backend, plain)
    elif arrays > 1 and backend.name != "numpy":
        _check_one_device(op, plain)
    return backend, tuple(plain), traced


def _check_non_array(op: Op[..., Any], position: int, value: Any) -> None:
    if is_scalar(value):
        if type(value) is complex and "complex" not in op.kinds:
            raise TypeError(f"{op.parameters.name_at(position)} must be real, got {value!r}")
    elif not (value is None and position in op.optional):
        kind = type(value).__name__
        hint = "; convert it with asarray" if isinstance(value, _NOT_ARRAYS) else ""
        raise TypeError(f"{op.parameters.name_at(position)} must be an array, got {kind}{hint}")


def _scalars_to_arrays(op: Op[..., Any], backend: Backend, values: list[Any]) -> None:
    """With no array to take a dtype from, the operands get the library's default."""
    positions = [each for each in sorted(op.operands - op.discrete) if is_scalar(values[each])]
    if not positions:
        return
    samples = [0.0 if backend_of(values[each]) else values[each] for each in positions]
    dtype = np.result_type(
        *samples, *([] if "signed" in op.kinds else [0.0] * ("real" in op.kinds))
    )
    for position in positions:
        values[position] = _lift(backend.namespace, values[position], dtype, None)


def _lift(xp: Namespace, scalar: Any, dtype: DType, device: Any) -> Any:
    return finish(xp.full((), wrap(scalar), dtype=dtype, device=device))


def _check_one_device(op: Op[..., Any], values: list[Any]) -> None:
    located = [(at, device_of(value)) for at, value in enumerate(values) if is_array(value)]
    located = [(at, device) for at, device in located if device is not None]  # JAX's tracers
    for position, device in located[1:]:
        if device != located[0][1]:
            name, first = (op.parameters.name_at(at) for at in (position, located[0][0]))
            raise ValueError(f"{name} is on {device}, but {first} is on {located[0][1]}")


def promote(xp: Namespace, op: Op[..., Any], values: Values) -> tuple[Values, DType | None]:
    """Bring floating arrays to one precision of 32 bits or more.

    Also returns the 16-bit dtype to round the results to, if that is what came in.
    """
    dtypes = xp._backend.dtypes
    floating = {
        position: info
        for position, value in enumerate(values)
        if (type(value) is np.ndarray or is_array(value)) and (info := dtypes[value.dtype]).inexact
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
            xp._scalar_like(value, like)
            if position in op.operands and position not in op.discrete and is_scalar(value)
            else value
            for position, value in enumerate(values)
        )
    return values, narrow


def name_op_in(error: Exception, op: Op[..., Any], values: Values) -> None:
    """Make `error` name the outermost public op that it came through, and that op's arrays."""
    if op.name.startswith("_") or len(error.args) != 1 or not isinstance(error.args[0], str):
        return
    cause = error.__dict__.setdefault("_portops_cause", error.args[0])
    arrays = ", ".join(
        f"{op.parameters.name_at(position)}: {value.dtype} {tuple(value.shape)}"
        for position, value in enumerate(values[:8])
        if hasattr(value, "dtype") and isinstance(getattr(value, "shape", None), tuple)
    )
    error.args = (f"{op.name}: {cause}" + (f" [{arrays}]" if arrays else ""),)


def check_number(name: str, value: Any) -> None:
    """Raise unless a parameter is a real Python number, or stands for one under `fuse`."""
    if not is_scalar(value) or type(value) is complex:
        found = "an array" if is_array(value) else repr(value)
        raise TypeError(f"{name} must be a real number, got {found}")
