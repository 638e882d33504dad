"""Activation functions."""

import mpmath as mp
import numpy as np

from conformance.record import Call, Data, Elementwise, Exact, Record, each, inf, nan
from conformance.records.logistic import bell, sigmoid, softplus

PLANE = [(-inf, inf)] * 2
ENDS = [-inf, inf]
INTEGERS = np.array([1, 2], np.int32)
SELU_SCALE = "1.0507009873554804934193349852946"
SELU_ALPHA = "1.6732632423543772848170429916717"


def _elu(x, alpha=1):
    return x if x > 0 else alpha * mp.expm1(x)


def _elu_derivatives(scale=1, alpha=1):
    def left(x):
        return mp.mpf(scale) * mp.mpf(alpha) * mp.exp(x)

    return (lambda x: mp.mpf(scale) if x > 0 else left(x)), (lambda x: 0 if x > 0 else left(x))


def _mish_gate(x):
    """Return the gate and its first two derivatives."""
    gate, slope = mp.tanh(softplus(x)), mp.sech(softplus(x)) ** 2
    return gate, slope * sigmoid(x), slope * (bell(x) - 2 * gate * sigmoid(x) ** 2)


def _silu_gate(x):
    return sigmoid(x), bell(x), -mp.tanh(x / 2) * bell(x)


def _self_gated(name, gate, near, *cases):
    """The record of ``x * gate(x)``."""
    return Elementwise(
        name,
        lambda x: x * gate(x)[0],
        derivatives=[lambda x, n=n: n * gate(x)[n - 1] + x * gate(x)[n] for n in (1, 2)],
        near=[*near, -80, -700],
        cases=[
            Call([*ENDS, nan]).gives([0, inf, nan], grad=[0, 1, nan], second=[0, 0, nan]),
            Call([-1e30, 1e30]).gives([0, 1e30], grad=[0, 1], second=0),
            # In float32 the exponential is subnormal here, but the value is not.
            Call([-91]).gives(-2.743111994409491e-38),
            *cases,
        ],
    )


def _glu(x, axis=-1):
    values, gates = np.split(x, 2, axis)
    return values * each(sigmoid)(gates)


RECORDS = [
    Elementwise(
        "relu",
        lambda x: max(x, 0),
        cases=[
            Call([-inf, 0, 2, inf]).gives([0, 0, 2, inf], grad=[0, 0, 1, 1], second=0),
            Call([nan]).gives(nan),
            Call(INTEGERS).raises(TypeError, "floating"),
        ],
    ),
    Elementwise(
        "relu6",
        lambda x: min(max(x, 0), 6),
        typical=[(-3, 9)],
        cases=[Call([-inf, 0, 2, 6, inf]).gives([0, 0, 2, 6, 6], grad=[0, 0, 1, 0, 0])],
    ),
    Elementwise(
        "hard_sigmoid",
        lambda x: min(max(x + 3, 0), mp.mpf(6)) / 6,
        typical=[(-5, 5)],
        cases=[
            Call([-inf, -3, 0, 3, inf]).gives([0, 0, 0.5, 1, 1], grad=[0, 0, 1 / 6, 0, 0]),
            # In float32 the value rounds to 1.
            Call([3 - 2.0**-22]).gives(grad=1 / 6),
        ],
    ),
    Elementwise(
        "leaky_relu",
        lambda x: x if x > 0 else 0.01 * x,
        cases=[
            Call([-inf, 0, 2]).gives([-inf, 0, 2], grad=[0.01, 0.01, 1], second=0),
            Call([-inf, 2, nan], slope=0).gives([0, 2, nan]),
            Call([-1, 2], slope=3.0).gives([-3, 2], grad=[3, 1]),
        ],
    ),
    Elementwise(
        "prelu",
        lambda x, slope: x if x > 0 else slope * x,
        PLANE,
        cases=[
            Call([-2, 0, 2], [-0.5]).gives([1, 0, 2], grad=[-0.5, -0.5, 1]),
            Call([-2, 0, inf], [0, 1, 1]).gives(grad=[-2, 0, 0], wrt=1),
        ],
    ),
    Elementwise(
        "elu",
        _elu,
        derivatives=_elu_derivatives(),
        cases=[
            Call([-inf, 1000, inf]).gives([-1, 1000, inf], grad=[0, 1, 1], second=0),
            Call([-1e-10]).gives([-1.000000013351432e-10], dtype="float32"),
            Call([-40, 0], alpha=2.0).gives([-2, 0], grad=[8.496708510583178e-18, 2]),
        ],
    ),
    Record("elu", Exact(each(_elu)), [Call(Data(3, 4), Data(4, low=0.5))], variant="alpha"),
    Elementwise(
        "selu",
        lambda x: mp.mpf(SELU_SCALE) * _elu(x, mp.mpf(SELU_ALPHA)),
        derivatives=_elu_derivatives(SELU_SCALE, SELU_ALPHA),
        cases=[Call([-inf, 0]).gives([-1.7580993408473768, 0], grad=[0, 1.7580993408473768])],
    ),
    _self_gated("silu", _silu_gate, [-2.4, -1.278, 2.4], Call([0]).gives(grad=0.5, second=0.5)),
    _self_gated(
        "mish", _mish_gate, [-2.256, -1.192, 1.491], Call([0]).gives(grad=0.6, second=0.64)
    ),
    Record(
        "glu",
        Exact(_glu),
        [Call(Data(3, 4)), Call(Data(2, 3), axis=0), Call(Data(0, 2)), Call(Data(2, 0))],
        cases=[
            Call([inf, 2, -inf, inf]).gives([0, 2], grad=[0, 1, 0, 0]),
            Call([1, 20]).gives(grad=[0.9999999979388464, 2.061153613941849e-09]),
            Call([2.0**100, -120]).gives([2.0**100 * 7.667648073722e-53]),
            Call([1, 2, 3]).raises(ValueError, "even length, got 3"),
            Call([1, 2], axis=1).raises(ValueError, "axis"),
        ],
    ),
]
