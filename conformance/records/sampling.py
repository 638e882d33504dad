"""Random ops. Their distributions are tested in ``tests/ops/test_sampling.py``."""

import itertools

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


def _key(seed, like):
    bits = int(np.random.default_rng(seed).integers(2**64, dtype=np.uint64))
    return np.array([word - 2**31 for word in divmod(bits, 2**32)], np.int32)


def _split(key, n=2):
    """Threefry-2x32-20 of the counters ``(index, 2**32 - 1)``, in unsigned words as published."""
    keys = key.astype(np.uint32)
    keys = np.append(keys, keys[0] ^ keys[1] ^ np.uint32(0x1BD11BDA))
    left, right = np.arange(n, dtype=np.uint32), np.full(n, 2**32 - 1, np.uint32)
    distances = itertools.cycle((13, 15, 26, 6, 17, 29, 16, 24))
    for injection in range(6):
        for distance in itertools.islice(distances, 4 if injection else 0):
            left = left + right
            right = ((right << distance) | (right >> (32 - distance))) ^ left
        left, right = left + keys[injection % 3], right + keys[(injection + 1) % 3] + injection
    return np.stack([left, right], axis=-1).astype(np.int32)


KEY = Data(2, low=-(2**31), high=2**31 - 1)

RECORDS = [
    Record(
        "random.key",
        _key,
        [Call(0, like=Data(3)), Call(2**70, like=Data())],
        cases=[
            Call(INTEGERS).raises(TypeError, "seed must be an int"),
            Call(0, like=1).raises(TypeError, "like must be an array"),
        ],
    ),
    Record(
        "random.split",
        _split,
        [Call(KEY), Call(KEY, 5), Call(KEY, 0)],
        dtypes="integer",
        cases=[
            Call(np.ones(2)).raises(TypeError, "expected a key"),
            Call(INTEGERS, -1).raises(ValueError, "negative"),
        ],
    ),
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
