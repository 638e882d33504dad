"""The addresses that warps touch: whole sectors of arrays, and each shared bank once."""

from collections import Counter, defaultdict

import cupy
import numpy as np
import pytest

import portops as po
from portops._core.cache import definitions_changed
from portops._fuse.cuda import target, tiles
from tests.cuda_host import doubles
from tests.cuda_host.executor import WatchedKernel
from tests.fuse.test_cuda import laid_out

_SECTOR, _ROUND_OF_BANKS = 32, 128


def requests(accesses):
    """Group accesses as a GPU would: a warp's threads at one turn of one instruction."""
    turns, grouped = Counter(), defaultdict(list)
    for block, barriers, thread, instruction, address, size in accesses.tolist():
        turns[block, barriers, thread, instruction] += 1
        turn = turns[block, barriers, thread, instruction]
        grouped[block, barriers, thread // 32, instruction, turn].append((address, size))
    return grouped.values()


def within(accesses, start, stop):
    return accesses[(start <= accesses["address"]) & (accesses["address"] < stop)]


def share_used(accesses, array):
    """Return how much of the sectors that were moved for an array was asked for."""
    asked = moved = 0
    for request in requests(within(accesses, array.data.ptr, array.data.ptr + array.nbytes)):
        asked += sum(size for _, size in set(request))
        moved += _SECTOR * len({address // _SECTOR for address, _ in request})
    return asked / moved


def worst_conflict(kernel):
    """Return the most words that one request wants from one bank of shared memory."""
    found = []
    for request in requests(within(kernel.accesses, kernel.shared.start, kernel.shared.stop)):
        together = _ROUND_OF_BANKS // max(request[0][1], 4)  # half a warp, for 8 bytes
        for first in range(0, len(request), together):
            words = {address // 4 for address, _ in request[first : first + together]}
            found += Counter(word % 32 for word in words).values()
    return max(found)


@pytest.fixture
def watch(monkeypatch):
    """Give a function that runs `f` fused, and returns its first kernel and the arrays."""
    kernels, fresh = [], target.Cuda()

    def watched(source, name):
        kernels.append(WatchedKernel(source, name))
        return kernels[-1]

    def run(f, shape, orders, dtype):
        arrays = []
        for order in orders:
            arrays.append(cupy.empty([shape[at] for at in order], dtype))
            arrays[-1] = arrays[-1].transpose(tuple(map(int, np.argsort(order))))
            arrays[-1][...] = cupy.asarray(laid_out(shape, order, dtype))
        out = po.fuse(f)(*arrays)
        return kernels[0], [*arrays, out] if out.shape == shape else arrays

    monkeypatch.setattr(doubles, "HostKernel", watched)
    monkeypatch.setattr(target, "default_target", lambda: fresh)
    yield run
    definitions_changed()


ROWS, COLUMNS = (0, 1), (1, 0)
TRANSPOSED = {
    "a matrix": (po.add, (64, 128), [ROWS, COLUMNS]),
    "most operands": (po.multiply_add, (128, 64), [ROWS, COLUMNS, COLUMNS]),
    "a stack of matrices": (po.add, (3, 64, 32), [(0, 1, 2), (0, 2, 1)]),
    "four channels first": (po.add, (2, 16, 64, 4), [(0, 1, 2, 3), (0, 3, 1, 2)]),
    "a sum along rows": (lambda x, y: po.sum(x * y, axis=1), (64, 128), [ROWS, COLUMNS]),
    "a sum down columns": (lambda x, y: po.sum(x * y, axis=0), (128, 64), [ROWS, COLUMNS]),
    "a whole sum in chunks": (lambda x, y: po.sum(x * y), (128, 96), [ROWS, COLUMNS]),
}


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("case", TRANSPOSED)
def test_transposed_operands_are_moved_in_whole_sectors(watch, case, dtype):
    kernel, arrays = watch(*TRANSPOSED[case], dtype)
    assert [share_used(kernel.accesses, x) for x in arrays] == [1] * len(arrays)
    assert worst_conflict(kernel) == 1


@pytest.mark.parametrize(
    ("shape", "orders", "dtype"),
    [
        ((64, 64), [ROWS, COLUMNS, ROWS], "uint8"),
        ((2, 4, 16, 64), [(0, 1, 2, 3), (0, 2, 3, 1), (0, 1, 2, 3)], "float64"),
        ((16, 16, 32), [(0, 1, 2), (0, 2, 1), (2, 1, 0)], "float32"),
        ((32, 64, 2), [(0, 1, 2), (1, 0, 2), (0, 1, 2)], "float64"),
    ],
)
def test_so_are_bytes_short_axes_and_three_fastest_axes(watch, shape, orders, dtype):
    kernel, arrays = watch(lambda x, y, z: x * y + z, shape, orders, dtype)
    assert [share_used(kernel.accesses, x) for x in arrays] == [1] * 4
    assert worst_conflict(kernel) <= 2


def test_ragged_edges_waste_only_the_ends_of_a_row(watch):
    kernel, arrays = watch(po.add, (99, 100), [ROWS, COLUMNS], "float32")
    assert min(share_used(kernel.accesses, x) for x in arrays) > 0.75


@pytest.mark.parametrize(("shape", "axis"), [((600, 64), 0), ((200, 64), 0), ((3, 9000), 1)])
def test_middling_reductions_read_whole_sectors(watch, shape, axis):
    kernel, (x,) = watch(lambda x: po.sum(x, axis=axis), shape, [ROWS], "float32")
    assert share_used(kernel.accesses, x) == 1


def test_without_tiles_most_of_each_sector_is_wasted(watch, monkeypatch):
    monkeypatch.setattr(tiles, "_SHARED_WORDS", 0)
    kernel, arrays = watch(*TRANSPOSED["a matrix"], "float32")
    assert [share_used(kernel.accesses, x) for x in arrays] == [1, 1 / 8, 1]
