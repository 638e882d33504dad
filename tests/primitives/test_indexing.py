"""Indexing and assignment on tracers, against NumPy's own."""

import numpy as np
import pytest

import portops as po

LIBRARIES = ["numpy", "array_api_strict", "torch", "jax.numpy", "dask.array"]


def converter(library):
    module = pytest.importorskip(library)
    if library == "array_api_strict":
        device = module.Device("device1")
        return (
            lambda x: module.asarray(x, device=device),
            lambda x: np.asarray(x.to_device(module.Device("CPU_DEVICE"))),
        )
    return lambda x: module.asarray(np.array(x)), np.asarray


def random_slice(rng, size):
    start, stop = (rng.choice([None, int(rng.integers(-size - 1, size + 2))]) for _ in "ab")
    return slice(start, stop, rng.choice([None, None, 1, 2, -1, -2]))


def random_index(rng, shape, *, arrays):
    """Return a NumPy index into `shape`; its arrays may not broadcast."""
    kinds = ["int", "slice", "slice", "new", "ellipsis"]
    kinds += ["array", "array", "list", "mask", "bool"] * arrays
    items, axis = [], 0
    for _ in range(rng.integers(0, len(shape) + 3)):
        kind, size = rng.choice(kinds), shape[axis] if axis < len(shape) else None
        if kind == "new":
            items.append(None)
        elif kind == "bool" and rng.random() < 0.3:
            items.append(bool(rng.random() < 0.8))
        elif kind == "ellipsis" and not any(item is ... for item in items):
            items.append(...)
            axis += int(rng.integers(0, len(shape) - axis + 1))
        elif kind == "slice" and size is not None:
            items.append(random_slice(rng, size))
            axis += 1
        elif kind == "mask" and size:
            covered = shape[axis : axis + rng.integers(1, 3)]
            items.append(rng.random(covered) < 0.5)
            axis += len(covered)
        elif kind in ("int", "array", "list") and size:
            picks = rng.integers(
                -size, size, [(), (1,), (3,), (3,), (2, 1), (2, 3)][rng.integers(6)]
            )
            items.append({"int": int(picks.flat[0]), "array": picks, "list": picks.tolist()}[kind])
            axis += 1
    if any(item is ... for item in items):
        items += [slice(None)] * (len(shape) - axis)
    return tuple(items)


def cases(seed, count, *, masks=True):
    rng = np.random.default_rng(seed)
    while count:
        shape = tuple(rng.choice([0, 1, 2, 3, 3, 4, 4], rng.integers(0, 5)).tolist())
        x = rng.integers(1, 99, shape).astype(np.float32)
        index = random_index(rng, shape, arrays=rng.random() < 0.7)
        if masks or not any(np.asarray(item).dtype == bool for item in index):
            try:
                picked = x[index]
            except IndexError:
                continue
            count -= 1
            yield rng, x, index, np.asarray(picked)


def whole_numbers(rng, shape):
    return np.asarray(rng.integers(1, 99, shape), np.float32)


def assert_same(actual, expected, index):
    np.testing.assert_array_equal(actual, expected, err_msg=repr(index), strict=True)


COUNTS = {"numpy": 600, "array_api_strict": 80, "torch": 100, "jax.numpy": 5, "dask.array": 12}


@pytest.mark.parametrize("library", LIBRARIES)
def test_reading_matches_numpy_and_repeats_add_up(library):
    to, back = converter(library)
    for rng, x, index, expected in cases(1, COUNTS[library], masks=library != "dask.array"):
        g = whole_numbers(rng, expected.shape)
        out, pullback = po.vjp(lambda x, index=index: x[index], to(x))
        gradient = np.zeros_like(x)
        np.add.at(gradient, index, g)
        assert_same(back(out), expected, index)
        assert_same(back(pullback(to(g))[0]), gradient, index)
        assert_same(back(po.scatter_add(to(x), index, to(g))), x + gradient, index)


def assigner(index):
    def assign(x, value):
        x[index] = value
        return x

    return assign


def value_for(rng, shape):
    kept = shape[rng.integers(0, len(shape) + 1) :] if rng.random() < 0.5 else shape
    return whole_numbers(rng, [1 if rng.random() < 0.2 else size for size in kept])


@pytest.mark.parametrize("library", LIBRARIES)
def test_writing_matches_numpy_and_its_derivative_follows_the_value(library):
    to, back = converter(library)
    for rng, x, index, picked in cases(2, COUNTS[library], masks=library != "dask.array"):
        value, g, assign = (
            value_for(rng, picked.shape),
            whole_numbers(rng, x.shape),
            assigner(index),
        )
        given = to(x)
        out, pullback = po.vjp(assign, given, to(value))
        assert_same(back(out), assign(x.copy(), value), index)
        assert_same(back(given), x, index)
        # Number every input element, and see where each ends up.
        numbers = np.arange(x.size + value.size)
        sources = assign(numbers[: x.size].reshape(x.shape), numbers[x.size :].reshape(value.shape))
        expected = np.bincount(sources.ravel(), g.ravel(), numbers.size).astype(np.float32)
        gradients = np.concatenate([back(each).ravel() for each in pullback(to(g))])
        assert_same(gradients, expected, index)


def test_fused_reads_and_writes_match_numpy():
    for rng, x, index, picked in cases(5, 60):
        value, assign = value_for(rng, picked.shape), assigner(index)
        read, written = po.fuse(lambda x, v, i=index, f=assign: (x[i] + 1, f(po.positive(x), v)))(
            x, value
        )
        assert_same(read, np.asarray(picked + 1), index)
        assert_same(written, assign(x.copy(), value), index)


def test_forward_mode_moves_tangents_as_it_moves_values():
    for rng, x, index, picked in cases(3, 150):
        value, assign = value_for(rng, picked.shape), assigner(index)
        assert_same(po.jvp(lambda x, index=index: x[index], (-x,), (x,))[1], picked, index)
        tangent = po.jvp(assign, (-x, -value), (x, value))[1]
        assert_same(tangent, assign(x.copy(), value), index)


def test_vmap_over_any_of_the_array_the_value_and_the_indices():
    for rng, x, index, picked in cases(4, 250, masks=False):
        places = [at for at, item in enumerate(index) if isinstance(item, np.ndarray)]
        args = [x, value_for(rng, picked.shape), *[index[at] for at in places]]
        batches = [np.stack([each, np.flip(each)]) for each in args]
        axes = [0 if rng.random() < 0.5 else None for _ in args]
        axes[rng.integers(len(axes))] = 0

        def both(x, value, *arrays, index=index, places=places):
            items = tuple(arrays[places.index(at)] if at in places else item
                          for at, item in enumerate(index))  # fmt: skip
            gradient = po.grad(lambda x: po.sum(x[items] * value))(x)
            return x[items], gradient, assigner(items)(po.astype(x, x.dtype), value)

        given = [b if axis == 0 else a for a, b, axis in zip(args, batches, axes, strict=True)]
        results = po.vmap(both, tuple(axes))(*given)
        for member in range(2):
            single = [
                g[member, ...] if axis == 0 else g for g, axis in zip(given, axes, strict=True)
            ]
            for actual, expected in zip(results, both(*single), strict=True):
                assert_same(actual[member, ...], np.asarray(expected), index)


def run_program(x, seed, *, reshapes):
    """Take views and write through them at random; return every array, or None if it raises."""
    rng, xp, arrays = np.random.default_rng(seed), po.namespace(x), [x]
    for step in range(8):
        target = arrays[rng.integers(len(arrays))]
        index, action = random_index(rng, target.shape, arrays=False), rng.integers(6 + reshapes)
        try:
            if action < 2:
                arrays.append(xp.asarray(target[index]))
            elif action == 2:
                arrays.append([xp.flip, xp.expand_dims][step % 2](target))
            elif action == 3:
                target[index] = -1.0 - step
            elif action == 4:
                target[index] *= 2
            elif action == 5:
                target += 1
                arrays += xp.unstack(target)[:1] if target.ndim > 1 else ()
            elif step % 2:
                arrays.append(xp.permute_dims(target, tuple(reversed(range(target.ndim)))))
            else:
                arrays.append(xp.reshape(target, (-1,)))
        except RuntimeError:
            assert reshapes
            return None
    return arrays


def test_views_see_each_others_writes_as_in_numpy():
    x = np.arange(24.0).reshape(2, 3, 4)
    for seed in range(200):
        traced, _ = po.vjp(lambda x, seed=seed: run_program(x, seed, reshapes=False), x)
        for actual, expected in zip(
            traced, run_program(x.copy(), seed, reshapes=False), strict=True
        ):
            assert_same(actual, expected, seed)


def test_other_views_are_right_or_raise_but_are_never_stale():
    x, outcomes = np.arange(24.0).reshape(2, 3, 4), set()
    for seed in range(200):
        try:
            traced, _ = po.vjp(lambda x, seed=seed: run_program(x, seed, reshapes=True), x)
        except RuntimeError:
            traced = None
        outcomes.add(traced is None)
        for actual, expected in zip(traced or (), run_program(x.copy(), seed, reshapes=True)):  # noqa: B905
            assert_same(actual, expected, seed)
    assert outcomes == {True, False}


def test_masked_assignment_of_one_value_needs_no_shape_from_the_data():
    def f(x, row):
        x[x < 0] = 0.0
        x[x[:, 0] > 1] = row
        x[:, x[0] > 4] = row[0]
        return x

    xs, row = np.arange(-4.0, 8.0).reshape(2, 3, 2), np.array([7.0, 9.0])
    expected = np.stack([f(x.copy(), row) for x in xs])
    np.testing.assert_array_equal(po.vmap(f, (0, None))(xs, row), expected)
    np.testing.assert_array_equal(po.fuse(f)(xs[0], row), expected[0])


def test_a_mask_is_refused_where_shapes_are_fixed():
    def f(x):
        return po.sort(x[x > 0])

    with pytest.raises(TypeError, match=r"boolean indexing.*vmap.*where"):
        po.vmap(f)(np.ones((2, 3)))
    with pytest.raises(TypeError, match=r"boolean indexing.*fuse.*where"):
        po.explain(f, np.ones((2, 3)))  # traces as `fuse` does, even without llvmlite


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (2, "out of bounds"),
        ((0, -4), "out of bounds"),
        ([0, 2], "out of bounds"),
        (([0, 0], [3, 0]), "out of bounds"),
        (([1, 1], [-4, 0]), "out of bounds"),
        ((0, 0, 0), "too many"),
        ((..., ...), "one ellipsis"),
        (1.0, "got 1.0"),
        (np.array([0.0]), "float64"),
        (np.array([True, False, True]), "does not match"),
        (([0, 1], [0, 1, 2]), "do not broadcast"),
    ],
)
def test_a_bad_index_raises(index, message):
    x = np.ones((2, 3))
    with pytest.raises(IndexError, match=message):
        po.vjp(lambda x: x[index], x)
    with pytest.raises(IndexError, match=message):
        po.vjp(assigner(index), x, 1.0)


@pytest.mark.parametrize("library", ["array_api_strict", "torch"])
def test_an_index_too_large_for_its_axis_does_not_reach_the_next_row(library):
    to, _ = converter(library)
    with pytest.raises(IndexError):
        po.vjp(lambda x: x[[0], [3]], to(np.ones((2, 3))))


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (np.ones(2), ValueError, r"shape \(2,\) to a selection of \(3,\)"),
        (np.ones((2, 3)), ValueError, "cannot assign shape"),
        (np.ones(3) * 1j, TypeError, "imaginary"),
    ],
)
def test_a_bad_value_raises(value, error, message):
    with pytest.raises(error, match=message):
        po.vjp(assigner(0), np.ones((2, 3)), value)
