"""The tools for authors of ops: products in which zero wins, and errors of rounding."""

import numpy as np

import portops as po
from conformance.record import Call, Data, Elementwise, Record, inf, nan

PLANE = [(-inf, inf)] * 2
PAIRS = [Call(Data(3, 4), Data(3, 4)), Call(Data(3, 1), Data(2)), Call(Data(0, 2), Data())]

RECORDS = [
    Elementwise(
        "chain",
        np.multiply,
        PLANE,
        dtypes="real complex",
        cases=[
            Call([0, inf, 0, 2, inf], [inf, 0, nan, nan, 2]).gives([0, 0, 0, nan, inf]),
            Call([0, 2], [3, 0]).gives(grad=[3, 0]),
            Call([0, 2], inf).gives([0, inf]),
        ],
    ),
    Elementwise(
        "chain_divide",
        np.divide,
        PLANE,
        typical=[(-3, 3), (0.5, 3)],
        dtypes="real complex",
        cases=[
            Call([0, 0, inf, 1, nan], [0, nan, inf, 0, 1]).gives([0, 0, 0, inf, nan]),
            Call([1e-30], [1e-39]).gives([1e9], dtype="float64"),
        ],
    ),
    Record(
        "chain_matmul",
        np.matmul,
        [Call(Data(2, 3), Data(3, 4)), Call(Data(3), Data(2, 3, 4)), Call(Data(2, 0), Data(0, 3))],
        dtypes="real complex",
        cases=[
            Call([[0, 2]], [[inf, nan], [3, 4]]).gives([[6, 8]]),
            Call(Data(2, 3), Data(2, 3)).raises(ValueError, "3 and 2"),
        ],
    ),
    Record(
        "multiply_add",
        lambda a, b, c: a * b + c,
        [Call(Data(3, 4), Data(3, 4), Data(3, 4)), Call(Data(3, 1), 0.5, Data(2))],
        dtypes="real complex",
        cases=[Call([300], [300], [-60000]).gives([30000], dtype="float16")],
    ),
    # An error depends on the precision, so the samples check it beside what it corrects.
    Record(
        "sum_error",
        np.add,
        PAIRS,
        call=lambda a, b: po.add(po.add(a, b), po.sum_error(a, b)),
        variant="added",
    ),
    Record(
        "sum_error",
        lambda a, b: 0 * a * b,
        [Call([1, 2.5], [4, -0.25])],
        cases=[
            Call([1, 2**-60, inf], [2**-60, 1, 1]).gives([2**-60, 2**-60, 0], grad=0),
            Call([1], [2**-30]).gives([2**-30], dtype="float32"),
            Call([1], [2**-30]).gives([0], dtype="float64"),
        ],
    ),
    Record(
        "product_error",
        np.multiply,
        PAIRS,
        call=lambda a, b: po.add(po.multiply(a, b), po.product_error(a, b)),
        variant="added",
    ),
    Record(
        "product_error",
        lambda a, b: 0 * a * b,
        [Call([1, 2.5], [4, -0.25])],
        cases=[
            Call([1 + 2**-20], [1 + 2**-20]).gives([2**-40], grad=0, dtype="float32"),
            Call([1 + 2**-40], [1 - 2**-40]).gives([-(2**-80)], dtype="float64"),
        ],
    ),
]
