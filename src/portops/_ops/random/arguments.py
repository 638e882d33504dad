"""Check the arguments of a draw, and find the shape, the dtype and the device of its result."""

from __future__ import annotations

from typing import Any

from portops._core import (
    Array,
    DType,
    Namespace,
    Shape,
    broadcast_shapes,
    device_of,
    is_array,
    is_scalar,
    normalize_shape,
)
from portops._core.backend import common_backend, namespace
from portops._ops.random.keys import Rng, check_rng
from portops._ops.stats.arguments import as_real
from portops._primitives.tools.formats import bits_of


def check_source(name: str, like: Any, rng: Rng) -> None:
    """Raise unless ``like=`` and ``rng=`` take these."""
    if like is not None and not is_array(like):
        raise TypeError(f"{name}: like must be an array, got {type(like).__name__}")
    try:
        check_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None


def shape_for(name: str, shape: Any, like: Any, *shapes: Shape) -> Shape:
    """Return the shape of the draws, to which `shapes` broadcast; by default with `like`'s."""
    try:
        if shape is None:
            return broadcast_shapes(tuple(getattr(like, "shape", ())), *shapes)
        wanted = normalize_shape(shape)
        if min(wanted, default=0) < 0:
            raise ValueError(f"shape must not be negative, got {wanted}")
        if broadcast_shapes(wanted, *shapes) != wanted:
            raise ValueError(f"the parameters' shapes {shapes} must broadcast to shape {wanted}")
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None
    return wanted


def template_for(
    name: str, shape: Any, like: Any, rng: Rng, **parameters: Any
) -> tuple[Namespace, Array]:
    """Check a draw's parameters, and return an array like its result that takes no memory."""
    for label, value in parameters.items():
        if not is_array(value) and (not is_scalar(value) or type(value) is complex):
            raise TypeError(f"{name}: {label} must be a real number or array, got {value!r}")
    arrays = {label: x for label, x in {"like": like, **parameters}.items() if is_array(x)}
    xp = common_backend([*arrays.values(), rng], name).namespace
    for label, array in arrays.items():
        if xp._info(array.dtype).kind != "real":
            raise TypeError(f"{name}: {label} must have a real floating dtype, got {array.dtype}")
    shapes = [tuple(x.shape) for x in parameters.values() if is_array(x)]
    shape = shape_for(name, shape, like, *shapes)
    model = next(iter(arrays.values()), None)
    if model is None:  # with the library's default dtype, which for NumPy is float64
        model = xp.zeros((), device=device_of(rng) if is_array(rng) and rng.ndim else None)
    dtype, device = model.dtype, device_of(model)
    return xp, xp.broadcast_to(xp.zeros((), dtype=dtype, device=device), shape)


def real_parameters(
    name: str, shape: Any, like: Any, rng: Rng, **parameters: tuple[Any, int]
) -> tuple[Namespace, Shape, DType, list[Array]]:
    """Return the namespace, the shape and the dtype of the draws, and the parameters as arrays.

    Each parameter comes with the number of its last axes that belong to one draw. They are
    returned in one precision, of 32 bits or more.
    """
    check_source(name, like, rng)
    given = [value for value, _ in parameters.values()]
    values = as_real(name, *given, like=rng if like is None and is_array(rng) else like)
    shapes = []
    for (label, (_, axes)), value in zip(parameters.items(), values, strict=True):
        own = tuple(getattr(value, "shape", ()))
        if value is None:
            raise TypeError(f"{name}: {label} is required")
        if len(own) < axes or 0 in own[len(own) - axes :]:
            kind = ("a vector", "a matrix")[axes - 1]
            raise ValueError(f"{name}: {label} must be {kind} that is not empty, got shape {own}")
        shapes.append(own[: len(own) - axes])
    model = next(filter(is_array, (like, *values)), None)
    xp, model = template_for(name, (), model, rng)
    namespace(model, *values)  # raises for a mixture of libraries
    dtype = xp.float64 if bits_of(xp, model) == 64 else xp.float32
    arrays = [
        xp.full((), x, dtype=dtype, device=device_of(model))
        if is_scalar(x)
        else xp.astype(x, dtype, copy=False)
        for x in values
    ]
    return xp, shape_for(name, shape, like, *shapes), model.dtype, arrays


def check_positive(name: str, **parameters: Any) -> None:
    """Raise for a Python number that is not positive. Arrays are not read."""
    for label, value in parameters.items():
        if is_scalar(value) and not value > 0:
            raise ValueError(f"{name}: {label} must be positive, got {value}")
