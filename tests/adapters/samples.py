"""Calls of NumPy's functions, most of them in `samples.txt`. Their truth is what NumPy gives.

A line may name the arrays in `ARRAYS`, and may write to them. It may start with marks:

    +   it needs ``import portops.numpy as np``
    ?   a shape or a branch depends on data, so that `fuse` refuses it and a GPU is waited for
    W   a GPU is waited for, unless it is fused
    R   it is for real numbers only
    F   it is for floating-point numbers only
    2   NumPy 2.0 lacks it, or gives another dtype
"""

from pathlib import Path

import numpy as np

_RNG = np.random.default_rng(17)


def _data(*shape):
    """Elements that are well apart, and stay so when they are rounded to integers."""
    size = int(np.prod(shape))
    return (_RNG.permutation(size) - size // 3 + _RNG.uniform(0.15, 0.35, size)).reshape(shape)


#: These take each dtype in turn...
DATA = {
    "s": np.array(1.3),
    "v": _data(5),
    "w": _data(5),
    "u": _data(3),
    "t": _data(3),
    "m": _data(3, 4),
    "n": _data(3, 4),
    "b": _data(4, 2),
    "c": _data(2, 3, 4),
    "q": _data(3, 3) + 6 * np.eye(3),
    "positive": np.abs(_data(5)) + 1,
    "rising": np.sort(_data(5)),
    "definite": np.array([[9.3, 1.2, -2.2], [2.1, 8.4, 1.3], [-1.2, 3.1, 7.2]]),
    "unit": np.array([-0.7, 0.1, 0.45, 0.8, 0.3]),
}
#: ...and these keep theirs.
OTHERS = {
    "i": np.array([2, 0, 2, 1]),
    "mask": np.array([True, False, True, True, False]),
    "grid": np.arange(12).reshape(3, 4) % 3 > 0,
    "holes": np.where(np.arange(12).reshape(3, 4) % 5 == 1, np.nan, 0).astype(np.float32),
}
ARRAYS = DATA | OTHERS

_UFUNCS = {
    "(unit)": "exp expm1 exp2 sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh asin acos "
    "atan asinh negative positive square abs absolute sign conj conjugate isnan isinf isfinite "
    "logical_not rint",
    "(unit / 2)": "arctanh atanh",
    "(positive)": "log log2 log10 log1p sqrt",
    "(positive + 1)": "arccosh acosh",
    "(positive * 1.0)": "reciprocal",
    "(v, positive)": "add subtract multiply divide true_divide equal not_equal logical_and "
    "logical_or logical_xor",
    "(positive, abs(w))": "power pow float_power",
    "(i, i[::-1])": "bitwise_and bitwise_or bitwise_xor left_shift right_shift bitwise_left_shift "
    "bitwise_right_shift",
    "(i)": "invert bitwise_not bitwise_invert",
    "(m, b)": "matmul",
    "(m, n)": "vecdot",
}
_REAL_UFUNCS = {
    "(v)": "fabs cbrt deg2rad radians rad2deg degrees signbit modf frexp spacing",
    "(v, positive)": "maximum minimum fmax fmin fmod mod remainder floor_divide divmod hypot "
    "arctan2 atan2 logaddexp logaddexp2 copysign nextafter heaviside greater greater_equal less "
    "less_equal",
    "(u, i[:3])": "ldexp",
}

_LINES = Path(__file__).with_suffix(".txt").read_text()

CONSTANTS = {
    "MODES": ("full", "same", "valid"),
    "PICKING": ("lower", "higher", "nearest", "inverted_cdf", "closest_observation"),
    "INTERPOLATING": (
        *("midpoint", "averaged_inverted_cdf", "interpolated_inverted_cdf", "hazen", "weibull"),
        *("median_unbiased", "normal_unbiased"),
    ),
}


def _lines():
    for mark, table in (("", _UFUNCS), ("R", _REAL_UFUNCS)):
        for arguments, names in table.items():
            calls = [f"np.{name}{arguments}" for name in names.split()]
            yield from [(mark, ", ".join(calls[at : at + 4])) for at in range(0, len(calls), 4)]
    for line in filter(None, _LINES.splitlines()):
        marks, _, code = line.partition(" ")
        yield marks, code.strip()


#: ``(marks, code)``
SAMPLES = list(_lines())
