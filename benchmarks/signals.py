"""Convolutions, pooling, resampling and sparse products, each with its VJP, beside the peers.

A case gives each library one or more forms, such as one for each memory layout, and its quickest
counts. A form is a function of the arrays that it is differentiated in. `speed` yields rows as
those of `overheads` do.
"""

import math
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import numpy as np

from benchmarks import measure
from benchmarks.peers import PEERS

_TURNS = 3
_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_ready = {}


def _random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def _form(function, *arrays, layout=None, back=None):
    """A form. Images go to it with their axes in this `layout`; `back` makes results like ours."""
    return SimpleNamespace(function=function, arrays=arrays, layout=layout, back=back)


def _in_torch(function, *arrays):
    yield _form(function, *arrays)
    yield _form(function, *arrays, layout="channels_last")


def convolution(library, shape, filters, size, stride=1, groups=1):
    x, w, pad = _random(*shape), _random(filters, shape[1] // groups, size, size), size // 2
    options = {"stride": stride, "padding": pad, "groups": groups}
    if library == "portops":
        import portops as po

        yield _form(partial(po.conv, **options), x, w)
    elif library.startswith("torch"):
        from torch.nn.functional import conv2d

        yield from _in_torch(partial(conv2d, **options), x, w)
    elif library == "jax.jit":
        from jax import lax

        for layout, names in ((None, "NCHW OIHW NCHW"), ("NHWC", "NHWC OHWI NHWC")):
            settings = (stride, stride), [(pad, pad)] * 2, None, None, tuple(names.split()), groups
            yield _form(
                lambda x, w, s=settings: lax.conv_general_dilated(x, w, *s), x, w, layout=layout
            )
    if shape[1] == filters == stride == 1 and library in ("torch.compile", "jax.jit"):
        yield _form(partial(_by_shifts, library), x, w)


def _by_shifts(library, x, w):
    """One filter as a sum of shifted images, which a compiler can fuse."""
    pad, (height, width) = w.shape[-1] // 2, x.shape[2:]
    if library == "jax.jit":
        x = x.__array_namespace__().pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    else:
        import torch

        x = torch.nn.functional.pad(x, [pad] * 4)
    shifts = [(i, j) for i in range(2 * pad + 1) for j in range(2 * pad + 1)]
    return sum(w[0, 0, i, j] * x[..., i : i + height, j : j + width] for i, j in shifts)


def pooling(library, kind, shape, size, stride, pad):
    # Libraries differ at ties, so there are none.
    count = math.prod(shape)
    x = (np.random.default_rng(0).permutation(count) / count).astype(np.float32).reshape(shape)
    options = {"stride": stride, "padding": pad}
    if library == "portops":
        import portops as po

        yield _form(lambda x: getattr(po, f"{kind}_pool")(x, size, **options), x)
    elif library.startswith("torch"):
        from torch.nn import functional

        pool = getattr(functional, f"{kind}_pool2d")
        yield from _in_torch(lambda x: pool(x, size, **options), x)
    elif library == "jax.jit":
        from jax import lax

        def pool(order, x):
            windows = [[(1, 1, n, n)[at] for at in order] for n in (size, stride)]
            padding = [(pad, pad) if at > 1 else (0, 0) for at in order]
            if kind == "max":
                return lax.reduce_window(x, -np.inf, lax.max, *windows, padding)
            return lax.reduce_window(x, 0.0, lax.add, *windows, padding) / size**2

        yield _form(partial(pool, range(4)), x)
        yield _form(partial(pool, _CHANNELS_LAST), x, layout="NHWC")


def resampling(library, side):
    image, (i, j) = _random(side, side), np.indices((side, side))
    warped = np.stack([0.9 * i + 0.1 * j + 3 * np.sin(j / 50), 0.9 * j + 5 * np.cos(i / 70) + 9])
    # The slope jumps at a point of the grid, so no position may round to the other side of one.
    at = (np.floor(warped) + np.clip(warped % 1, 0.01, 0.99)).astype(np.float32)
    if library == "portops":
        import portops as po

        yield _form(po.map_coordinates, image, at)
    elif library.startswith("torch"):
        from torch.nn.functional import grid_sample

        def sample(image, grid):
            return grid_sample(image[None, None], grid[None], "bilinear", "border", True)[0, 0]

        def back(out, in_image, in_grid):
            return out, in_image, np.moveaxis(in_grid, -1, 0)[::-1] * 2 / (side - 1)

        yield _form(sample, image, np.stack(at[::-1], -1) * 2 / (side - 1) - 1, back=back)
    elif library == "jax.jit":
        from jax.scipy.ndimage import map_coordinates

        yield _form(lambda image, at: map_coordinates(image, list(at), 1, "nearest"), image, at)


def sparse_product(library, entries, side, width):
    """The entries come in order, and a peer is given its compressed form of them for free."""
    places = np.sort(np.random.default_rng(0).choice(side * side, entries, replace=False))
    rows, columns = np.divmod(places, side)
    values, x = _random(entries), _random(side, width)
    starts = np.searchsorted(rows, np.arange(side + 1))
    if library == "portops":
        import portops as po

        yield _form(lambda v, x: po.sparse_matmul(v, rows, columns, x, num_rows=side), values, x)
    elif library == "jax.jit":
        import jax

        def by_segments(values, x):
            terms = values[:, None] * x[columns]
            return jax.ops.segment_sum(terms, rows, side, indices_are_sorted=True)

        yield _form(by_segments, values, x)
    elif library.startswith("torch"):
        import torch

        rows, columns, starts = map(torch.tensor, (rows, columns, starts))

        def by_index(values, x):
            return torch.zeros_like(x).index_add(0, rows, values[:, None] * x[columns])

        def as_bags(values, x):
            options = {"mode": "sum", "per_sample_weights": values}
            return torch.nn.functional.embedding_bag(columns, x, starts[:-1], **options)

        yield _form(by_index, values, x)
        if library == "torch":
            yield _form(as_bags, values, x)
    elif library == "numpy":
        from scipy import sparse

        matrix = sparse.csr_array((values, columns, starts), (side, side))

        def by_hand(g, values, x):
            return matrix @ x, np.einsum("ij,ij->i", g[rows], x[columns]), matrix.T @ g

        yield _form(by_hand, values, x)


_BATCH = (16, 64, 56, 56)
CASES = {
    "`conv`, a 5x5 filter over 2048x2048": (convolution, (1, 1, 2048, 2048), 1, 5),
    "`conv`, 3x3 over 16x64x56x56 to 64 channels": (convolution, _BATCH, 64, 3),
    "`max_pool`, 2x2 over 16x64x56x56": (pooling, "max", _BATCH, 2, 2, 0),
    "`max_pool`, 3x3 with stride 2 and padding 1": (pooling, "max", _BATCH, 3, 2, 1),
    "`avg_pool`, 2x2 over 16x64x56x56": (pooling, "avg", _BATCH, 2, 2, 0),
    "`avg_pool`, 3x3 with stride 2 and padding 1": (pooling, "avg", _BATCH, 3, 2, 1),
    "`map_coordinates`, a warp of 2048x2048": (resampling, 2048),
    "`sparse_matmul`, a million entries by 100,000x1": (sparse_product, 10**6, 10**5, 1),
    "`sparse_matmul`, a million entries by 100,000x32": (sparse_product, 10**6, 10**5, 32),
}


def _given(peer, form, x):
    if form.layout == "NHWC":
        return peer.array(x.transpose(_CHANNELS_LAST).copy())
    x = peer.array(x)
    return x.contiguous(memory_format=peer.torch.channels_last) if form.layout else x


def _prepare(library, build, settings, shape):
    """In a library's process: compile each form. Return the results of each."""
    peer, calls, results = PEERS[library](), _ready.setdefault("calls", []), []
    calls.clear()
    for form in build(library, *settings):
        args = [_given(peer, form, x) for x in form.arrays]
        seed = _given(peer, form, _random(*(shape or form.function(*args).shape), seed=1))
        case = SimpleNamespace(
            suite="fused",
            function=lambda lib, *args, form=form: form.function(*args),
            differentiated=len(args),
        )
        if library == "numpy":
            call = partial(form.function, seed, *args)
        else:
            call = peer.with_vjp(case, args, (seed,))
        found = list(map(peer.to_numpy, call()))
        found = [x.transpose(_CHANNELS_FIRST) if form.layout == "NHWC" else x for x in found]
        results.append(form.back(*found) if form.back else found)
        calls.append((form.layout, call))
    return results


def _time():
    """Return the time of each form, and whether it has portops' layout."""
    return [
        (measure.median_seconds(call), not layout) for layout, call in _ready["calls"] if call()
    ]


def _peak_memory(build, settings):
    """Return the most that a process's first large call holds at once, and its arrays' size."""
    import portops as po

    po.fuse(lambda x: x @ x + 1)(np.ones((64, 64)))  # the compiler's own memory does not count
    (form,) = build("portops", *settings)

    def both(*arrays):
        out, pullback = po.vjp(form.function, *arrays)
        return out, *pullback(out)

    results = []
    peak = measure.peak_bytes(lambda: results.extend(po.fuse(both)(*form.arrays)))
    given = sum(x.nbytes for x in form.arrays)
    return (given + peak) / 2**20, (given + sum(x.nbytes for x in results)) / 2**20


def _prepared(processes, what, build, settings):
    """Compile a case everywhere, compare the results, and return the libraries that take part."""
    (ours,), taking = processes["portops"](_prepare, "portops", build, settings, None), {"portops"}
    for name in processes.keys() - {"portops"}:
        for theirs in processes[name](_prepare, name, build, settings, ours[0].shape):
            taking.add(name)
            for got, want in zip(ours, theirs, strict=True):
                tolerance = 2e-3 * abs(want).max()
                np.testing.assert_allclose(got, want, 0, tolerance, err_msg=f"{what}, {name}")
    return sorted(taking)


def speed():
    with ExitStack() as stack:
        processes = {name: stack.enter_context(measure.Process()) for name in PEERS}
        for what, (build, *settings) in CASES.items():
            turns = _prepared(processes, what, build, settings) * _TURNS
            times = sorted(
                (1e3 * t, name, same) for name in turns for t, same in processes[name](_time)
            )
            ours = next(time for time, name, _ in times if name == "portops")
            peers = [each for each in times if each[1] != "portops"]
            time, name, is_same = peers[0]
            yield what, ours, time, "ms", name + ", channels last" * (not is_same)
            if not is_same:
                time, name, _ = next(each for each in peers if each[2])
                yield f"{what}: in the same layout", ours, time, "ms", name
            peaks = measure.in_fresh_process(_peak_memory, build, settings)
            yield f"{what}: peak memory", *peaks, "MiB", "inputs and results"
