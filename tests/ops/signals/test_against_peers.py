"""Random strides, padding, dilation and groups, against PyTorch to second order and SciPy."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import portops as po
from conformance.records.signals import MODES
from portops._ops.signals import filtering

SEEDS = range(24)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def _to_second_order(grad, function, total, arrays, directions):
    """Return the value, the gradients of a loss, and its Hessian times the `directions`."""
    moving = tuple(range(len(arrays)))
    slopes = grad(lambda *args: total(function(*args) ** 3), moving)

    def along(*args):
        return sum(total(a * b) for a, b in zip(slopes(*args), directions, strict=True))

    return [function(*arrays), *slopes(*arrays), *grad(along, moving)(*arrays)]


def assert_agree(torch, rng, ours, theirs, *arrays):
    directions = [rng.normal(size=x.shape) for x in arrays]
    tensors = [list(map(torch.tensor, each)) for each in (arrays, directions)]
    expected = _to_second_order(torch.func.grad, theirs, torch.sum, *tensors)
    run = partial(_to_second_order, po.grad, ours, po.sum)
    for found in (run(arrays, directions), po.fuse(run)(arrays, directions)):
        for got, want in zip(found, expected, strict=True):
            assert_allclose(got, want.numpy(), 0, 1e-12 * float(want.abs().max()), strict=True)


def _ints(rng, low, high, count):
    return tuple(rng.integers(low, high, count, endpoint=True).tolist())


def _convolution(seed, monkeypatch):
    monkeypatch.setattr(filtering, "_LEAST_BLOCK", 1)  # so that small arrays have several
    rng, count = np.random.default_rng(seed), seed % 3 + 1
    groups, inputs, outputs = *_ints(rng, 1, 2, 1), *rng.choice([1, 2, 5], 2)
    options = {name: _ints(rng, 1, 3, count) for name in ("stride", "dilation")}
    options |= {"padding": _ints(rng, 0, 3, count), "groups": groups}
    w = rng.normal(size=(groups * outputs, inputs, *_ints(rng, 1, 6 - count, count)))
    spans = (np.array(w.shape[2:]) - 1) * options["dilation"] + 1
    return rng, rng.normal(size=(2, groups * inputs, *spans + _ints(rng, 0, 4, count))), w, options


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_matches_torch(torch, seed, monkeypatch):
    rng, x, w, options = _convolution(seed, monkeypatch)
    theirs = getattr(torch.nn.functional, f"conv{x.ndim - 2}d")
    assert_agree(torch, rng, partial(po.conv, **options), partial(theirs, **options), x, w)


@pytest.mark.parametrize("seed", SEEDS[:12])
def test_conv_transpose_matches_torch(torch, seed, monkeypatch):
    rng, x, w, options = _convolution(100 + seed, monkeypatch)
    y = rng.normal(size=po.conv(x, w, **options).shape)
    options["output_padding"] = tuple(n - 1 for n in options["stride"])
    theirs = partial(getattr(torch.nn.functional, f"conv_transpose{x.ndim - 2}d"), **options)
    assert_agree(torch, rng, partial(po.conv_transpose, **options), theirs, y, w)


@pytest.mark.parametrize("seed", SEEDS[:12])
@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pooling_matches_torch(torch, kind, seed):
    rng, count = np.random.default_rng(seed), seed % 3 + 1
    size = _ints(rng, 1, 7 - count, count)
    x = rng.normal(size=(2, 1 + 40 * (seed % 2), *np.add(size, _ints(rng, 0, 6, count))))
    stride, padding = _ints(rng, 1, 4, count), tuple(int(rng.integers(n // 2 + 1)) for n in size)
    ours = partial(getattr(po, f"{kind}_pool"), size=size, stride=stride, padding=padding)
    theirs = getattr(torch.nn.functional, f"{kind}_pool{count}d")
    assert_agree(torch, rng, ours, lambda x: theirs(x, size, stride, padding), x)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("mode", MODES)
def test_map_coordinates_matches_scipy_on_and_between_points(mode, order):
    rng = np.random.default_rng(0)
    for shape in [(1,), (2,), (5,), (3, 4), (2, 1, 3)]:
        at = rng.integers(-12, 13, (len(shape), 300)) + rng.choice([0, 0.25, 0.5, 0.625], 300)
        x, options = rng.normal(size=shape), {"order": order, "mode": mode, "cval": 7.0}
        expected = ndimage.map_coordinates(x, at, **options)
        assert_allclose(po.map_coordinates(x, at, **options), expected, atol=1e-14)
        assert_allclose(po.fuse(po.map_coordinates)(x, list(at), **options), expected, atol=1e-14)
