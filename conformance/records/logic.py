"""Comparisons, tests and bit operations."""

import numpy as np

from conformance.record import Call, Elementwise, inf, nan

PLANE = [(-inf, inf)] * 2
SPECIAL = [-inf, -0.0, 1, inf, nan]


def _comparison(name, answers, dtypes="real integer"):
    """`answers` are for a smaller, an equal and a larger first argument, and for NaN."""
    case = Call([0, 1, 2, nan], [1, 1, 1, nan]).gives(answers)
    return Elementwise(name, getattr(np, name), PLANE, dtypes=dtypes, cases=[case])


def _test(name, answers, dtypes="real complex integer"):
    return Elementwise(name, getattr(np, name), dtypes=dtypes, cases=[Call(SPECIAL).gives(answers)])


def _logical(name):
    ufunc = getattr(np, name)
    return Elementwise(name, ufunc, PLANE[: ufunc.nin], dtypes="bool")


def _bitwise(name, dtypes="integer bool", **options):
    ufunc = getattr(np, name)
    cases = [Call(*[np.ones(1)] * ufunc.nin).raises(TypeError, "integer")]
    return Elementwise(name, ufunc, PLANE[: ufunc.nin], dtypes=dtypes, cases=cases, **options)


RECORDS = [
    _comparison("equal", [False, True, False, False], "real complex integer bool"),
    _comparison("not_equal", [True, False, True, True], "real complex integer bool"),
    _comparison("less", [True, False, False, False]),
    _comparison("less_equal", [True, True, False, False]),
    _comparison("greater", [False, False, True, False]),
    _comparison("greater_equal", [False, True, True, False]),
    _test("isnan", [False, False, False, False, True]),
    _test("isinf", [True, False, False, True, False]),
    _test("isfinite", [False, True, True, False, False]),
    _test("signbit", [True, True, False, False, False], "real"),
    *map(_logical, ["logical_and", "logical_or", "logical_xor", "logical_not"]),
    *map(_bitwise, ["bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_invert"]),
    _bitwise("bitwise_left_shift", "integer", typical=[(-100, 100), (0, 8)]),
    _bitwise("bitwise_right_shift", "integer", typical=[(-100, 100), (0, 8)]),
]
