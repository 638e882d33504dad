"""Functions whose kernels read through windows, and arrays that punish a read outside them."""

import ctypes
import mmap
import sys

import numpy as np

import portops as po


def _with_border(x):
    x = x + x
    x[0], x[:, -1], x[1:-1, 1:-1] = 7, x[:, 0], x[2:, :-2]
    return x


def _rolled(x):
    return po.roll(x, (2, -3), axis=(0, 1))


WINDOWED = {
    "rows": lambda x: po.concat([x, x[:1], x[::-1]]),
    "columns": lambda x: po.concat([x[:, 1:], x[:, :1], x, x[:, ::2]], axis=1),
    "repeats": lambda x: po.concat([po.broadcast_to(x[:, -1:], x.shape), x], axis=1),
    "stack": lambda x: po.stack([x, x + x, x[::-1]]),
    "interleave": lambda x: po.stack([x, x + x], axis=-1),
    "pad": lambda x: po.pad(x, ((1, 2), (3, 1)), constant_values=5),
    "assign": _with_border,
    "roll": _rolled,
    "reduce rows": lambda x: _rolled(x) - po.max(_rolled(x), axis=1, keepdims=True),
    "reduce columns": lambda x: _rolled(x) - po.max(_rolled(x), axis=0),
    "reduce all": lambda x: po.max(po.concat([x, x + x], axis=1)),
    "hoisted": lambda x: x + po.concat([x[2:, :1], x[:2, -1:]]),
}


def fenced(shape, dtype):
    """Return two equal arrays, which start and end at pages that cannot be read."""
    values = np.random.default_rng(0).integers(100, size=shape).astype(dtype)
    page = mmap.PAGESIZE
    room = values.nbytes + -values.nbytes % page
    arrays = []
    for start in (page, page + room - values.nbytes):
        memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
        for fence in (0, page + room) if sys.platform != "win32" else ():
            address = ctypes.c_void_p(memory.ctypes.data + fence)
            assert ctypes.CDLL(None).mprotect(address, page, 0) == 0
        arrays.append(memory[start : start + values.nbytes].view(dtype).reshape(shape))
        arrays[-1][...] = values
    return arrays
