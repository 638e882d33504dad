"""The CPU's own products, solves, factorizations and transforms, against NumPy and SciPy."""

import numpy as np
import pytest

import portops as po

pytest.importorskip("llvmlite")

from portops._fuse.routines import product

FLOATS = [np.float32, np.float64]


def laid_out(rng, x):
    """Return the same values, with axes in any order, reversed, stepped or unaligned."""
    order = rng.permutation(x.ndim) if rng.random() < 0.6 else np.arange(x.ndim)
    steps = rng.choice([1, 1, 1, 1, -1, 2], x.ndim)
    shape = np.array(x.shape)[order] * abs(steps)
    memory = np.full(shape.prod() * x.itemsize + 1, 255, np.uint8)  # NaN between the elements
    whole = (memory[1:] if rng.random() < 0.2 else memory[:-1]).view(x.dtype).reshape(shape)
    view = whole[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
    view[...] = x
    return view


def normal(rng, shape, dtype):
    return laid_out(rng, rng.standard_normal(shape).astype(dtype))


def own(name, function, *arrays):
    """Run a fused function that must use a routine, with equal bits on any number of threads."""
    assert f"portops: {name}" in po.explain(function, *arrays).steps
    fused, results = po.fuse(function), []
    for count in (1, 3):
        with po.using_config(num_threads=count):
            results.append(fused(*arrays))
    np.testing.assert_array_equal(*results, strict=True)
    return results[0]


def assert_is_product(found, a, b):
    a, b = a.astype(np.longdouble), b.astype(np.longdouble)
    assert found.shape == (a @ b).shape
    assert np.all(abs(found - a @ b) <= 6 * np.finfo(found.dtype).eps * (abs(a) @ abs(b)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_products_of_any_shape_and_layout(dtype):
    rng, sides = np.random.default_rng(0), [2, 5, 8, 10, 16, 17, 33, 48, 64, 70, 131]
    stacks = [((), ()), ((), ()), ((3,), ()), ((), (2,)), ((2, 1), (3,)), ((2, 2), (2, 2))]
    for _ in range(60):
        (rows, columns), terms = rng.choice(sides, 2), rng.choice([1, 7, 16, 40, 257, 530])
        first, second = stacks[rng.integers(len(stacks))]
        a, b = (
            normal(rng, (*first, rows, terms), dtype),
            normal(rng, (*second, terms, columns), dtype),
        )
        if rng.random() < 0.2:
            a, b = np.broadcast_to(a[..., :1], a.shape), np.broadcast_to(b[..., :1], b.shape)
            a = a * rng.standard_normal(terms).astype(dtype)
        found = product.plan(None, a, b, zero_wins=bool(rng.integers(2)))(a, b)
        assert found.dtype == dtype
        assert_is_product(found, a, b)


@pytest.mark.parametrize(
    "shapes", [((1100, 9), (9, 70)), ((3, 10, 5000), (3, 5000, 10)), ((20, 30, 40), (40, 50))]
)
def test_a_fused_product_is_the_same_on_any_number_of_threads(shapes):
    a, b = (normal(np.random.default_rng(1), shape, np.float32) for shape in shapes)
    assert_is_product(own("matmul", po.matmul, a, b), a, b)


def test_a_long_sum_of_products_stays_accurate():
    a = np.random.default_rng(2).random((10, 400_000), np.float32)
    exact = a.astype(float) @ a.T.astype(float)
    np.testing.assert_allclose(own("matmul", po.matmul, a, a.T), exact, rtol=5e-7)


def test_one_program_serves_arguments_in_other_layouts():
    rng, fused = np.random.default_rng(3), po.fuse(po.matmul)
    for _ in range(40):
        a, b = normal(rng, (2, 20, 30), np.float32), normal(rng, (30, 20), np.float32)
        assert_is_product(fused(a, b), a, b)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(23, 20, 70), (10, 1200, 10)])
def test_zero_wins_term_by_term_only_in_a_chain(shape, dtype):
    rng = np.random.default_rng(4)
    a, b = (rng.integers(-1, 2, each).astype(dtype) for each in (shape[:2], shape[1:]))
    b[:3], b[-4:] = 0, 0
    for x in (a, b):
        x.flat[rng.choice(x.size, 9, replace=False)] = [np.inf, -np.inf, np.nan] * 3
    a[0, 0], a[1, -1] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        terms = a[:, :, None] * b
        plain, chained = terms.sum(1), np.where((a[:, :, None] == 0) | (b == 0), 0, terms).sum(1)
    assert np.isnan(plain).sum() > np.isnan(chained).sum() > 0
    np.testing.assert_array_equal(own("matmul", po.matmul, a, b), plain)
    np.testing.assert_array_equal(own("chain_matmul", po.chain_matmul, a, b), chained)
