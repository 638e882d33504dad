"""The CPU's own products, solves, factorizations and transforms, against NumPy."""

from functools import partial

import numpy as np
import pytest

import portops as po
from tests.fuse.processes import linux_only, run_script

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
    wide = float if found.dtype == np.float32 else np.longdouble
    exact = a.astype(wide) @ b.astype(wide)
    assert found.shape == exact.shape
    assert np.all(abs(found - exact) <= 6 * np.finfo(found.dtype).eps * (abs(a) @ abs(b)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_products_of_any_shape_and_layout(dtype):
    rng, sides = np.random.default_rng(0), [2, 5, 8, 10, 16, 17, 33, 48, 64, 70, 131]
    stacks = [((), ()), ((), ()), ((3,), ()), ((), (2,)), ((2, 1), (3,)), ((2, 2), (2, 2))]
    for _ in range(40):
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


def triangles(rng, stack, size, dtype):
    return (rng.standard_normal((*stack, size, size)) / size + 2 * np.eye(size)).astype(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_triangular_solves_of_any_shape_and_layout(dtype):
    rng, stacks = (
        np.random.default_rng(5),
        [((), ()), ((), ()), ((3,), ()), ((1,), (5,)), ((2, 1), (2, 3))],
    )
    for turn in range(25):
        (first, second), lower = stacks[turn % 5], bool(turn % 2)
        size, columns = rng.choice([9, 12, 13, 40, 75, 290]), rng.choice([1, 1, 5, 16, 33, 150])
        kept = np.tri(size, dtype=bool) if lower else np.tri(size, dtype=bool).T
        a, b = triangles(rng, first, size, dtype), rng.standard_normal((*second, size, columns))
        b = (b if turn % 3 else np.tril(b) if lower else np.triu(b)).astype(dtype)
        solve = partial(po.linalg.solve_triangular, lower=lower)
        x = own(
            "_solve_triangular", solve, laid_out(rng, np.where(kept, a, np.nan)), laid_out(rng, b)
        )
        a, x = (a * kept).astype(np.longdouble), x.astype(np.longdouble)
        assert np.all(abs(a @ x - b) <= 4 * np.finfo(dtype).eps * (abs(a) @ abs(x)))


@pytest.mark.parametrize("lower", [False, True])
def test_an_irregular_triangle_does_what_it_does_unfused(lower):
    a, b = triangles(np.random.default_rng(6), (), 90, float), np.eye(90)
    solve = partial(po.linalg.solve_triangular, lower=lower)
    for value in (np.nan, np.inf):
        a[1, 2] = a[2, 1] = a[87, 88] = a[88, 87] = value
        np.testing.assert_array_equal(own("_solve_triangular", solve, a, b), solve(a, b))
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        po.fuse(solve)(np.diag(np.arange(90.0)), 0 * b)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(9,), (40, 13), (2, 3, 32), (65,), (2, 300)])
def test_cholesky_factors_the_symmetric_part(shape, dtype):
    rng, (*stack, size) = np.random.default_rng(7), shape
    x, upper = laid_out(rng, triangles(rng, stack, size, dtype)), size % 2 == 0
    found = own("linalg.cholesky", partial(po.linalg.cholesky, upper=upper), x)
    expected = np.linalg.cholesky((x.astype(float) + x.mT) / 2, upper=upper)
    np.testing.assert_array_equal(found == 0, expected == 0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=6 * np.finfo(dtype).eps)


def test_float32_is_factorized_and_solved_in_float64():
    hilbert = (1 / (np.arange(12) + np.arange(1, 13)[:, None]) + 1e-5 * np.eye(12)).astype("f4")
    factor = own("linalg.cholesky", po.linalg.cholesky, hilbert)
    np.testing.assert_allclose(factor, np.linalg.cholesky(hilbert.astype(float)), rtol=1e-7)
    x = own("_solve_triangular", po.linalg.solve_triangular, factor.T, hilbert)
    np.testing.assert_allclose(x, np.linalg.solve(factor.T.astype(float), hilbert), rtol=1e-7)


@pytest.mark.parametrize("last", [0.0, -1.0])
def test_cholesky_refuses_what_is_not_positive_definite(last):
    with pytest.raises(np.linalg.LinAlgError, match="positive definite"):
        po.fuse(po.linalg.cholesky)(np.diag([1.0] * 40 + [last]))


SIGNALS = [
    *[((70, 64), (1,)), ((96, 35), (0,)), ((5, 30, 28), (1, 2)), ((26, 3, 44), (2, 0))],
    *[
        ((2, 1000, 3), (1,)),
        ((4620,), (0,)),
        ((2**14, 2), (0,)),
        ((600, 18), (1,)),
        ((34, 94), (0, 1)),
        ((9, 254), (1,)),
        ((4 * 1009,), (0,)),
        ((5, 1202), (1,)),
    ],
]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("shape", "axes"), SIGNALS)
def test_fourier_transforms_are_as_accurate_as_numpys(shape, axes, dtype):
    rng = np.random.default_rng(sum(shape))
    real = normal(rng, shape, dtype)
    z = laid_out(rng, real + 1j * normal(rng, shape, dtype))
    for name, routine, x in [
        *[("fftn", "_fftn", z), ("ifftn", "_fftn", z)],
        *[("rfftn", "_rfft", real), ("irfftn", "_irfft", z)],
    ]:
        norm = str(rng.choice(["backward", "ortho", "forward"]))
        options = {"s": [shape[axis] for axis in axes], "axes": axes, "norm": norm}
        found = own(routine, partial(getattr(po.fft, name), **options), x)
        exact = getattr(np.fft, name)(x * np.ones(1, np.longdouble), **options)
        numpys = getattr(np.fft, name)(x, **options)
        assert (found.shape, found.dtype) == (numpys.shape, numpys.dtype)
        error, rounding = np.linalg.norm(found - exact), np.finfo(dtype).eps * np.linalg.norm(exact)
        assert error <= max(1.15 * np.linalg.norm(numpys - exact), rounding / 2)


@pytest.mark.parametrize("name", ["fft", "rfft", "irfft"])
def test_infinities_spread_through_a_transform_as_they_do_unfused(name):
    x = np.ones((50, 65 if name == "irfft" else 64), float if name == "rfft" else complex)
    x[7, 0], x[9, 5] = np.inf, np.nan
    function = getattr(po.fft, name)
    np.testing.assert_array_equal(
        own("_fftn" if name == "fft" else f"_{name}", function, x), function(x)
    )


def test_a_fault_in_a_routine_leaves_the_library_to_run(monkeypatch):
    monkeypatch.setattr(product, "_kernel", lambda: 1 / 0)
    a = np.arange(31.0 * 31).reshape(31, 31)
    with pytest.warns(RuntimeWarning, match="compiling matmul failed"):
        np.testing.assert_array_equal(po.fuse(po.matmul)(a, a), a @ a)


@linux_only
@pytest.mark.parametrize("narrower", [False, True])
def test_routines_read_nothing_beside_their_arrays(narrower):
    """With `narrower`, on the vectors of a processor without AVX-512."""
    run_script(f"""
        import ctypes, mmap
        from portops._fuse.llvm import engine

        if {narrower} and (host := engine.host()).has("avx512f"):
            features = host.features.replace("+avx512", "-avx512").replace("+avx10", "-avx10")
            engine.host = lambda: host._replace(name="haswell", features=features)
        elif {narrower}:
            sys.exit()

        def fenced(x, at_end):
            page = mmap.PAGESIZE
            memory = np.frombuffer(mmap.mmap(-1, x.nbytes + -x.nbytes % page + 2 * page), np.uint8)
            for fence in memory[:page], memory[-page:]:
                assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), page, 0)
            inside = memory[page:-page]
            copy = (inside[-x.nbytes :] if at_end else inside[: x.nbytes]).view(x.dtype)
            copy[:] = x.ravel()
            return copy.reshape(x.shape)

        def f(a, z):
            solved = [po.linalg.solve_triangular(a, a, lower=x) for x in (False, True)]
            return a @ a, *solved, po.linalg.cholesky(a), po.fft.fftn(z), po.fft.irfft(z, n=90)

        rng = np.random.default_rng(0)
        a = np.float32(rng.random((45, 45)) + 45 * np.eye(45))
        z = np.complex64(rng.random((45, 46)) + 1j)
        for at_end in False, True:
            for turned in False, True:
                arrays = [fenced(x.T, at_end).T if turned else fenced(x, at_end) for x in (a, z)]
                for found, expected in zip(po.fuse(f)(*arrays), f(a, z)):
                    assert abs(found - expected).max() < 1e-6 * abs(expected).max()
    """)


@linux_only
def test_a_product_can_be_interrupted():
    run_script("""
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        f, a = po.fuse(po.matmul), np.broadcast_to(1.0, (8, 10**14))
        f(a[:, :9999], a[:, :9999].T)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            f(a, a.T)
            sys.exit("it finished")
        except KeyboardInterrupt:
            assert f(a[:, :9999], a[:, :9999].T)[7, 7] == 9999
    """)
