"""`top_k`, `segment_max`, `cdist` and `ctc_loss`, at sizes and in ways that records do not show."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import distance

import portops as po
from portops._ops.data import distances


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("k", [1, 2, 9, 50, 100])
def test_top_k_of_long_lines_with_ties(rng, k):
    for values in ([-np.inf, -0.0, 0.0, 1, np.inf, np.nan], [*range(60), np.nan], range(10**6)):
        x = rng.choice(np.array(values, float), (5, 100))
        keys = np.nan_to_num(x, nan=2e9, posinf=1e9, neginf=-1e9)
        wanted = np.argsort(-keys, stable=True)[:, :k]
        found = po.top_k(x.T, k, axis=0)
        assert_array_equal(found.indices.T, wanted)
        assert_array_equal(found.values.T, np.take_along_axis(x, wanted, 1))


def test_top_k_gives_the_slope_to_the_first_of_equal_elements():
    gradient = po.grad(lambda x: po.sum(po.top_k(x, 2).values))(np.array([1.0, 2.0, 1.0, 1.0]))
    assert_array_equal(gradient, [1, 1, 0, 0])


def test_segment_max_counts_its_segments():
    assert_array_equal(po.segment_max(np.array([1.0, 2.0]), np.array([2, 0])), [2, -np.inf, 1])
    with pytest.raises(TypeError, match="num_segments"):
        po.vmap(po.segment_max)(np.ones((2, 2)), np.array([[2, 0], [1, 0]]))


def _derivatives(f, *args):
    """Return a value, its gradients, and the gradients of their squared length."""
    every = tuple(range(len(args)))
    gradients = po.grad(lambda *args: po.sum(po.sin(f(*args))), every)
    seconds = po.grad(lambda *args: sum(po.sum(g * g) for g in gradients(*args)), every)
    return f(*args), *gradients(*args), *seconds(*args)


def _assert_as_in_torch(ours, theirs, *args):
    torch = pytest.importorskip("torch")
    leaves = [torch.tensor(x, requires_grad=True) for x in args]
    out = theirs(torch, *leaves)
    gradients = torch.autograd.grad(out.sin().sum(), leaves, create_graph=True)
    seconds = torch.autograd.grad(sum((g * g).sum() for g in gradients), leaves)
    for got, wanted in zip(_derivatives(ours, *args), (out, *gradients, *seconds), strict=True):
        assert_allclose(got, wanted.detach(), 1e-10, 1e-12)


def test_top_k_and_segment_max_against_torch(rng):
    _assert_as_in_torch(
        lambda x: po.top_k(x, 3).values, lambda _, x: x.topk(3).values, rng.normal(size=(3, 40))
    )
    ids = np.arange(20) % 3

    def theirs(torch, x):
        return x.new_full((3,), -np.inf).scatter_reduce(0, torch.tensor(ids), x, "amax")

    _assert_as_in_torch(lambda x: po.segment_max(x, ids, 3), theirs, rng.integers(3, size=20) * 1.0)


def test_cdist_in_blocks_against_torch(rng, monkeypatch):
    monkeypatch.setattr(distances, "_BLOCK_TERMS", 25)
    with po.using_config(jit=False):
        _assert_as_in_torch(
            po.cdist,
            lambda _, a, b: (a[..., None, :] - b[..., None, :, :]).norm(dim=-1),
            rng.normal(size=(2, 1, 5, 3)),
            rng.normal(size=(2, 4, 3)),
        )


def test_cdist_of_a_set_with_itself(rng):
    x, apart = rng.normal(size=(4, 2)), ~np.eye(4, dtype=bool)
    found = _derivatives(lambda x: po.cdist(x, x), x)
    wanted = _derivatives(lambda x: po.linalg.vector_norm((x[:, None] - x)[apart], axis=-1), x)
    assert_allclose(found[1:], wanted[1:])


def test_cdist_to_third_order(rng):
    a, b, t = rng.normal(size=(3, 3, 2))

    def third(f):
        along = po.grad(po.grad(po.grad(lambda s: po.sum(f(a + s * t, b - s * s * a)))))
        return along(0.5)

    assert_allclose(third(po.cdist), third(lambda a, b: po.hypot(*(a[:, None] - b).T)))


@pytest.mark.parametrize("jit", [False, True])
def test_cdist_never_stores_every_difference(rng, jit):
    a, b = rng.normal(size=(2, 2, 120, 256))

    def loss(a):
        return po.sum(po.vmap(po.cdist)(a, b))

    every_difference = a.nbytes * 120
    with po.using_config(jit=jit):
        assert_allclose(po.cdist(a[0], b[0]), distance.cdist(a[0], b[0]))
        curvature = po.fuse(po.hvp(loss)) if jit else po.hvp(loss)
        curvature(a, b)
        tracemalloc.start()
        try:
            curvature(a, b)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < every_difference / 5


def _batch(rng, frames=30):
    targets = rng.integers(1, 4, (4, 7))
    return rng.normal(size=(frames, 4, 4)), targets, (frames, 20, 3, 25), (7, 5, 0, 1)


def test_ctc_loss_against_torch(rng):
    torch = pytest.importorskip("torch")
    logits, targets, frames, lengths = _batch(rng)

    def theirs(x):
        x = torch.tensor(x, requires_grad=True)
        losses = torch.nn.functional.ctc_loss(
            x.log_softmax(-1), torch.tensor(targets), frames, lengths, reduction="none"
        )
        return losses.detach().numpy(), torch.autograd.grad(losses.sum(), x)[0].numpy()

    def ours(x):
        return po.ctc_loss(po.log_softmax(x, -1), targets, frames, lengths)

    assert_allclose(ours(logits), theirs(logits)[0], 1e-12)
    assert_allclose(po.grad(lambda x: po.sum(ours(x)))(logits), theirs(logits)[1], 1e-10, 1e-13)
    # PyTorch has no second derivative of it, so take differences of the first.
    t = rng.normal(size=logits.shape)
    curvature = (theirs(logits + 1e-5 * t)[1] - theirs(logits - 1e-5 * t)[1]) / 2e-5
    assert_allclose(po.hvp(lambda x: po.sum(ours(x)))(logits, t), curvature, atol=1e-8)


def test_ctc_lengths_may_be_traced_one_by_one(rng):
    x, targets, frames, lengths = _batch(rng)

    def loss(first):
        return po.ctc_loss(x, targets, list(np.array(frames)), [first, *lengths[1:]])

    assert_allclose(po.vmap(loss)(np.array([7, 2])), [loss(7), loss(2)])
    assert_allclose(po.fuse(loss)(np.array(2)), loss(2))


def test_an_invalid_ctc_example_has_a_nan_gradient_of_its_own(rng):
    x, targets, frames, lengths = _batch(rng)
    gradient = po.grad(lambda x, targets: po.sum(po.ctc_loss(x, targets, frames, lengths)))
    wanted = gradient(x, targets)
    targets[0, 0] = 4
    found = gradient(x, targets)
    assert np.isnan(found[:, 0]).any()
    assert_array_equal(found[:, 1:], wanted[:, 1:])


def test_the_ctc_gradient_of_a_long_input_keeps_its_digits(rng):
    x, targets = (rng.normal(size=(2000, 5)) - 8).astype("f4"), rng.integers(1, 5, 400)
    gradient = po.grad(lambda x: po.ctc_loss(x, targets, 2000, 400))
    assert_allclose(gradient(x), gradient(x.astype("f8")), atol=1e-4)
