"""``x[mask]`` under `fuse` and `vmap`, where no result's shape depends on the mask."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import portops as po

RNG = np.random.default_rng(3)
X, Y = RNG.normal(size=(2, 4, 3))


@po.elementwise
def cube(xp, x, /):
    return x * x * x


cube.defpartials(x=lambda x: 3 * x * x)


def scales(x, y):
    mask = x > 0
    y[mask] *= x[0, 0]
    y[~mask] -= x[~mask] ** 2


def works_only_where_it_can(x, y):
    y[x > 0] = np.log(x[x > 0]) / np.sqrt(x[x > 0]) + cube(y[x > 0]) * po.sigmoid(x[x > 0])


def uses_numpys_functions(x, y):
    mask = (x > -0.5) & (y < 1)
    part = x[mask]
    y[mask] = np.where(part > 0.2, np.clip(part, 0, 1), np.polyval([1, 2, 3], part))
    x[mask] = po.namespace(part).exp(2 - part).astype(np.float64)


def picks_rows(x, y):
    rows = x[:, 0] > 0
    y[rows] = x[rows] / np.linalg.norm(x[rows], axis=1)[:, None] * y[0]
    x[rows, 1:] += y[rows][:, :1]


def picks_columns(x, y):
    columns = x[1] > 0
    y[:, columns] = x[:, columns] * y[:, :1] + x[2, columns]
    x[None][0, :, columns] **= 2


def reduces(x, y):
    mask = x > 0
    y[0] = x[mask].mean() + np.std(y[mask]) + po.sum(x[mask] * y[mask])
    y[1] = x[x[:, 0] > 0].sum(axis=0) + np.max(x[mask], initial=-9)


def works_along_rows(x, y):
    rows = x[:, 0] > 0
    y[rows] = po.softmax(x[rows] @ y[:3], axis=1) * [1, 2, 3] + np.median(x[rows], 1)[:, None]
    x[rows, 0] = po.logsumexp(y[rows], axis=1) + y[rows] @ y[0] + np.linalg.norm(y[x > 0])


def looks_up(x, y):
    labels = (abs(x) * 2).astype(int)
    y[labels < 3] = y[0][labels[labels < 3]]


def changes_the_mask_after_reading(x, y):
    mask = x > 0
    before, part = mask.copy(), x[mask]
    mask[0] = True
    y[before] = part


PROGRAMS = [scales, works_only_where_it_can, uses_numpys_functions, picks_rows, picks_columns]
PROGRAMS += [reduces, works_along_rows, looks_up, changes_the_mask_after_reading]


def returning(program):
    def run(x, y):
        program(x := x.copy(), y := y.copy())
        return x * y + y

    return run


@pytest.mark.parametrize("program", PROGRAMS)
def test_it_gives_what_the_plain_call_does(program):
    f = returning(program)
    gradient = po.grad(lambda x, y: np.sum(np.sin(f(x, y))), (0, 1))
    assert_allclose(po.fuse(f)(X, Y), f(X, Y))
    assert_allclose(po.fuse(gradient)(X, Y), gradient(X, Y), atol=1e-13)
    assert_allclose(po.vmap(f)(np.stack([X, Y]), np.stack([Y, X])), [f(X, Y), f(Y, X)])
    assert_allclose(
        po.fori_loop(0, 1, lambda i, y: f(po.namespace(y).asarray(X) + i, y), Y), f(X, Y)
    )


REFUSED = [
    lambda x, y: y.__setitem__(x > 0, x[y > 0]),
    lambda x, y: y.__setitem__(x > 0, x[x > 0.0001]),
    lambda x, y: y.__setitem__(0, x[x > 0]),
    lambda x, y: x[x > 0] + y[x < 0],
    lambda x, y: (x[x > 0] + y.ravel()).sum(),
    lambda x, y: (x[x > 0][:, None] * x[x > 0]).sum(),
    lambda x, y: x[x > 0] @ x[x > 0],
    lambda x, y: x[x > 0].T,
    lambda x, y: po.max(x[x > 0]),
    lambda x, y: len(x[x > 0]),
    lambda x, y: x[x > 0].size,
    lambda x, y: x[x > 0][0],
    lambda x, y: x[x > 0].max(),
    lambda x, y: np.cumsum(x[x > 0]),
    lambda x, y: po.softmax(x[x > 0]).sum(),
    lambda x, y: np.concatenate([x[x > 0], y[0]]),
    lambda x, y: {"part": x[x > 0]},
]


@pytest.mark.parametrize("program", REFUSED)
def test_what_needs_the_length_is_refused(program):
    with pytest.raises(TypeError, match=r"boolean indexing.*same mask"):
        po.explain(program, X, Y)
    with pytest.raises(TypeError, match="boolean indexing"):
        po.vmap(program)(X[None] - [[[0.0]], [[X[0, 0] - 0.00005]]], np.stack([Y, Y]))


def test_an_update_keeps_the_dtype():
    def halves(counts):
        counts[counts > 1] *= 0.5

    with pytest.raises(TypeError, match="does not fit in place"):
        po.explain(halves, np.arange(3))
