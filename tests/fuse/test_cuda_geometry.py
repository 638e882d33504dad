"""How CUDA kernels share out their work. Nothing here runs one."""

import itertools
import math

import numpy as np
import pytest

import portops as po
from portops._core.backend import backend_named
from portops._fuse import compile
from portops._fuse.cuda.geometry import arrange

TWO_FOR_EACH_MULTIPROCESSOR = 2 * 132


def launches(f, *args):
    closure = compile.record(backend_named("numpy"), f, args)
    return compile.program_for(closure, compile.target_named("cuda"), args).launches


def busy_blocks(launch):
    """Count the blocks of a launch, less those of any chunk that starts past the last step."""
    form, numbers, blocks, _ = arrange(launch)
    if not form.chunked:
        return blocks
    given = dict(zip([name for name, _ in form.numbers], map(int, numbers), strict=True))
    extents = [given[f"n{form.kept + axis}"] for axis in range(form.reduced)]
    extents[-1] = -(-extents[-1] // (form.width if form.along_rows else 1))
    return blocks * min(-(-math.prod(extents) // given["team"]), given["n0"]) // given["n0"]


@pytest.mark.parametrize(
    ("f", "shape", "blocks"),
    [
        (lambda x: po.sum(x, axis=0), (4000, 64), TWO_FOR_EACH_MULTIPROCESSOR),
        (po.softmax, (32, 50257), TWO_FOR_EACH_MULTIPROCESSOR),
        (po.grad(lambda x: po.sum(po.softmax(x) ** 2)), (32, 50257), TWO_FOR_EACH_MULTIPROCESSOR),
        (po.sum, (60_000,), 60_000 // 256),  # a warp for each block, and a pack for each thread
    ],
)
def test_every_pass_over_a_middling_array_fills_the_device(f, shape, blocks):
    found = launches(f, np.empty(shape, "float32"))
    passes = [each for each in found if each.size >= math.prod(shape)]
    assert min(map(busy_blocks, passes)) >= blocks
    assert all(each.size <= 2**14 for each in found if each not in passes)


def _sweep():
    rng = np.random.default_rng(0)
    for _ in range(400):
        shape = tuple(map(int, 2 ** rng.uniform(1, 17, rng.integers(1, 5))))
        while math.prod(shape) > 2**24:
            shape = tuple(max(size // 2, 2) for size in shape)
        axes = rng.permutation(len(shape))[: rng.integers(1, len(shape) + 1)]
        order = rng.permutation(len(shape)) if rng.random() < 0.5 else range(len(shape))
        yield np.empty(shape, rng.choice(["uint8", "float16", "float32", "float64"])), axes, order


def test_a_reduction_fills_the_device_unless_its_blocks_are_quick():
    for memory, axes, order in _sweep():
        x, axis = memory.transpose(order), tuple(map(int, axes))
        first, *rest = launches(lambda x: po.max(x, axis=axis), x)  # noqa: B023
        blocks, case = busy_blocks(first), (x.shape, x.strides, axis)
        if rest or x.size > 2**13 * blocks:
            assert blocks >= min(TWO_FOR_EACH_MULTIPROCESSOR, x.size // 1024), case
        assert len(rest) <= (x.size > 2**13), case


@pytest.mark.parametrize(
    ("shape", "axis"), [((8192,), 0), ((32, 8192), 1), ((256, 64), 0), ((2000, 3), 0), ((9, 9), 0)]
)
def test_a_small_reduction_is_one_launch(shape, axis):
    assert len(launches(lambda x: po.softmax(x, axis), np.empty(shape, "float32"))) == 1


@pytest.mark.parametrize("axis", [0, 1])
def test_a_sum_of_any_size_takes_one_of_three_kernels(axis):
    sizes = [2, 33, 64, 1000, 4000, 50257]
    forms = {
        arrange(launch).form
        for shape in itertools.product(sizes, sizes[:-1])
        for launch in launches(lambda x: po.sum(x, axis=axis), np.empty(shape[:: 1 - 2 * axis]))
    }
    assert len(forms) <= 3
