"""Ops, traces and back ends. No concrete op lives here: they are reached by name, through `xp`.

This module gathers what portops' own ops are written with.
"""

from portops._core.arguments import check_number
from portops._core.array_op import gives_several
from portops._core.backend import device_of, is_array, is_scalar
from portops._core.builtin import (
    arrangement,
    elementwise,
    library_function,
    linear_op,
    op,
    reduction,
)
from portops._core.dtypes import Array, Axes, Device, DType, Shape
from portops._core.namespace import Namespace, exported, member
from portops._core.shapes import broadcast_shapes, normalize_axes, normalize_axis, normalize_shape

__all__ = [
    "Array",
    "Axes",
    "DType",
    "Device",
    "Namespace",
    "Shape",
    "arrangement",
    "broadcast_shapes",
    "check_number",
    "device_of",
    "elementwise",
    "exported",
    "gives_several",
    "is_array",
    "is_scalar",
    "library_function",
    "linear_op",
    "member",
    "normalize_axes",
    "normalize_axis",
    "normalize_shape",
    "op",
    "reduction",
]
