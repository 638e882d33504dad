"""Random ops. Their distributions are tested in ``tests/ops/test_sampling.py``."""

import numpy as np

from conformance.record import Call, Data, Record, inf, nan

INTEGERS = np.array([1, 2], np.int32)
SHAPES = [
    Call((3, 4), like=Data(2), rng=0),
    Call(like=Data(), rng=1),
    Call((0, 2), like=Data(), rng=2),
]
BAD_SHAPES = [
    Call((-1,), like=Data()).raises(ValueError, "negative"),
    Call(1.5, like=Data()).raises(TypeError, "shape"),
    Call(2, like=INTEGERS).raises(TypeError, "like must have a real floating"),
    Call(2, like=Data(), rng="seed").raises(TypeError, "rng"),
]


def _located(name):
    return Record(
        name,
        None,
        [*SHAPES, Call((2, 3), Data(3), Data(2, 1, low=0.5), rng=3)],
        cases=[
            Call(3, [5.0], 0.0, rng=0).gives([5, 5, 5], grad=[3], wrt=1),
            Call(2, scale=-1.0).raises(ValueError, "scale"),
            Call(2, Data(3)).raises(ValueError, "broadcast"),
            *BAD_SHAPES,
        ],
    )


RECORDS = [
    Record(
        "random.uniform",
        None,
        [*SHAPES, Call(5, -2, 3, like=Data(), rng=3)],
        cases=[
            Call(50, 1, 1 + 2**-10, like=[0.0], rng=0).gives(1, dtype="float16"),
            Call(2, 1.0, 1.0).raises(ValueError, "low=1.0"),
            Call(2, 0.0, inf).raises(ValueError, "high=inf"),
            *BAD_SHAPES,
        ],
    ),
    _located("random.normal"),
    _located("random.gumbel"),
    Record(
        "random.bernoulli",
        None,
        [*SHAPES, Call((2, 3), Data(3, low=0, high=1), rng=3)],
        cases=[
            Call(p=[0, 1, 2, nan], rng=0).gives([0, 1, nan, nan], grad=0, wrt="p"),
            Call(2, 1.5).raises(ValueError, "p must be from 0 to 1"),
            *BAD_SHAPES,
        ],
    ),
    Record(
        "dropout",
        None,
        [Call(Data(3, 4), 0.25, rng=0), Call(Data(), rng=1), Call(Data(0, 2), rng=2)],
        cases=[
            Call([1, inf, nan], 1, rng=0).gives(0, grad=0),
            Call([1, inf], 0, rng=0).gives([1, inf], grad=1, second=0),
            Call([1, 2], 0.9, train=False).gives([1, 2], grad=1),
            Call([1.0], -0.5).raises(ValueError, "p must be from 0 to 1"),
            Call([1.0], [0.5]).raises(TypeError, "p must be a real number"),
            Call(INTEGERS).raises(TypeError, "floating"),
        ],
    ),
    Record(
        "gumbel_softmax",
        None,
        [
            Call(Data(3, 4), 2.0, rng=0),
            Call(Data(3, 2), Data(2, low=1), axis=0, rng=1),
            Call(Data(2, 0), hard=True, rng=2),
        ],
        cases=[
            Call([-inf, 0], rng=0).gives([0, 1], grad=0, weights=[1, 2]),
            Call([-inf, -inf], hard=True, rng=0).gives(0, grad=0, weights=[1, 2]),
            Call([0, 100, 0], 1000.0, hard=True, rng=0).gives([0, 1, 0]),
            Call([0.0], 0.0).raises(ValueError, "tau must be positive"),
            Call(INTEGERS).raises(TypeError, "floating"),
        ],
    ),
]
