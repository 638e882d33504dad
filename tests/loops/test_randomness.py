"""Keys, and what random ops draw in loops and under `vmap`."""

import numpy as np
import pytest
from array_api_compat import device as device_of
from numpy.testing import assert_allclose, assert_array_equal

import portops as po
from portops._core.cache import definitions_changed
from portops._loops.loop import Loop
from portops.testing._targets import to_host

stats = pytest.importorskip("scipy.stats")


def looks_uniform(draws):
    flat = np.ravel(draws)
    is_independent = abs(np.corrcoef(flat[1:], flat[:-1])[0, 1]) < 4 / np.sqrt(flat.size)
    is_distinct = np.unique(flat).size == flat.size
    return is_distinct and is_independent and stats.kstest(flat, "uniform").pvalue > 1e-3


def test_seeds_keep_their_streams():
    """The numbers are those of release 0.1.0."""
    assert po.random.uniform(2, rng=0).tolist() == [0.2813962507560959, 0.19135381519555125]
    assert_allclose(
        po.random.normal(2, rng=7), [1.1335141566966314, -1.764861947039636], rtol=1e-14
    )
    rng = np.random.default_rng(3)
    assert [po.random.uniform(rng=rng) for _ in range(2)] == [
        0.41443113463836273,
        0.8741744212614424,
    ]
    assert po.dropout(np.ones(8), 0.5, rng=1).tolist() == [0, 2, 2, 2, 2, 0, 2, 0]
    same = po.vmap(lambda x: x + po.random.uniform(rng=0))(np.zeros(2))
    assert same.tolist() == [po.random.uniform(rng=0)] * 2


def test_a_key_gives_the_stream_of_its_seed_everywhere(xp, device):
    like = xp.zeros(4, dtype=xp.float32, device=device)
    key = po.random.key(5, like=like)
    assert (key.shape, key.dtype, device_of(key)) == ((2,), xp.int32, device)
    expected = po.random.uniform(4, like=np.float32(0), rng=5)
    assert_array_equal(to_host(po.random.uniform(4, like=like, rng=key)), expected)
    assert_array_equal(to_host(po.random.split(key, 3)), po.random.split(po.random.key(5), 3))
    assert_array_equal(to_host(po.dropout(like + 1, rng=key)), po.dropout(np.ones(4), rng=5))
    assert device_of(po.random.normal(3, rng=key)) == device


def test_split_keys_are_independent():
    keys = po.random.split(po.random.key(0), 40)
    keys = po.vmap(lambda key: po.random.split(key, 25))(keys).reshape(1000, 2)
    draws = po.vmap(lambda key: po.random.uniform(2, rng=key))(keys)
    assert looks_uniform(draws)
    assert_array_equal(draws[17], po.random.uniform(2, rng=keys[17]))
    assert po.random.split(keys[0], 0).shape == (0, 2)


def test_a_key_is_a_run_time_input_of_a_fused_function():
    pytest.importorskip("llvmlite")
    calls = []
    f = po.fuse(lambda key: calls.append(1) or po.random.normal(3, rng=po.random.split(key)[1]))
    for key in map(po.random.key, range(3)):
        assert_allclose(f(key), po.random.normal(3, rng=po.random.split(key)[1]), rtol=1e-14)
    assert len(calls) == 1


def test_a_carried_key_gives_what_it_does_in_python():
    def step(key, _):
        key, own = po.random.split(key)
        return key, po.random.uniform(rng=own)

    key, expected = po.random.key(1), []
    for _ in range(4):
        key, draw = step(key, None)
        expected.append(draw)
    assert_array_equal(po.scan(step, po.random.key(1), length=4)[1], expected)


@po.using_config(jit=False)
def test_a_key_does_not_vary_by_step_or_member():
    key = po.random.key(1)
    draws = po.scan(lambda c, _: (c, po.random.uniform(rng=key)), None, length=2)[1]
    members = po.vmap(lambda x: x + po.random.uniform(rng=key), randomness="different")(draws * 0)
    assert [*draws, *members] == [po.random.uniform(rng=1)] * 4


def test_bad_keys():
    key = po.random.key(0)
    with pytest.raises(TypeError, match=r"or a key, got an array of int32 \(2, 2\)"):
        po.random.uniform(rng=po.random.split(key))
    with pytest.raises(TypeError, match=r"expected a key from random\.key, got 0"):
        po.random.split(0)
    with pytest.raises(TypeError, match=r"see random\.split"):
        po.random.key(key)
    with pytest.raises(ValueError, match="must not be negative"):
        po.random.split(key, -1)
    with pytest.raises(ValueError, match="must not be negative"):
        po.random.key(-1)
    with pytest.raises(ValueError, match="randomness must be 'same' or 'different'"):
        po.vmap(po.sin, randomness="error")


def by_scan(draw, **options):
    return po.scan(lambda c, _: (c, draw()), None, length=5, **options)[1]


def by_fori_loop(draw):
    def body(i, rows):
        rows[i] = draw()
        return rows

    return po.fori_loop(0, 5, body, np.zeros((5, 40)))


def by_while_loop(draw):
    def body(c):
        c[1][c[0]] = po.cond(c[0] < 5, draw, lambda: np.zeros(40))
        return c[0] + 1, c[1]

    return po.while_loop(lambda c: c[0] < 5, body, (0, np.zeros((5, 40))))[1]


def by_vmap(draw):
    return po.vmap(lambda _: draw(), randomness="different")(np.zeros(5))


REPEATS = {
    "scan": by_scan,
    "fori_loop": by_fori_loop,
    "while_loop": by_while_loop,
    "vmap": by_vmap,
    "blocks": lambda draw: by_scan(draw, checkpoint=True),
    "fuse in scan": lambda draw: by_scan(po.fuse(draw)),
    "fuse in vmap": lambda draw: by_vmap(po.fuse(draw)),
    "scan in scan": lambda draw: by_scan(lambda: by_scan(draw)),
    "scan in vmap": lambda draw: by_vmap(lambda: by_scan(draw)),
    "vmap in scan": lambda draw: by_scan(lambda: by_vmap(draw)),
}


def drawing(name, rng):
    return lambda: REPEATS[name](lambda: po.random.uniform(40, rng=rng))


@pytest.mark.parametrize("name", REPEATS)
def test_each_step_and_member_draws_afresh(name):
    with po.using_config(jit=False):
        draws = drawing(name, 0)()
        assert looks_uniform(draws)
        assert_array_equal(drawing(name, 0)(), draws)
        run = drawing(name, np.random.default_rng(1))
        assert looks_uniform([run(), run()])


@pytest.mark.parametrize("name", ["while_loop", "fuse in vmap", "vmap in scan"])
def test_compiled_loops_draw_the_same(name):
    def twice(wrap):
        run = wrap(drawing(name, np.random.default_rng(2)))
        return run(), run()

    with po.using_config(jit=False):
        expected = twice(lambda f: f)
    assert_array_equal(twice(lambda f: f), expected)
    assert_array_equal(twice(po.fuse), expected)


def test_each_library_draws_the_same(xp, device):
    def draws(x):
        return po.scan(lambda c, _: (c, po.random.uniform(like=c, rng=4)), x, length=3)[1]

    with po.using_config(jit=False):
        expected = draws(np.zeros(2, np.float32))
    assert_array_equal(to_host(draws(xp.zeros(2, dtype=xp.float32, device=device))), expected)


@po.using_config(jit=False)
def test_members_share_their_draws_by_default():
    def walk(x):
        return po.scan(lambda c, _: (c, c + po.random.uniform()), x, length=5)[1]

    first, second = po.vmap(walk)(np.zeros(2))
    assert_array_equal(first, second)
    assert np.unique(po.vmap(walk, randomness="different")(np.zeros(2))).size == 10


def test_an_op_that_is_called_often_still_draws_for_each_member():
    x = np.ones(64)
    for _ in range(300):
        po.dropout(x)
    rows = po.vmap(lambda _: po.dropout(x), randomness="different")(np.zeros(4))
    assert np.unique(rows, axis=0).shape[0] == 4


@pytest.mark.parametrize(
    ("transform", "compiled"), [(lambda f: f, False), (po.checkpoint, False), (po.fuse, True)]
)
def test_the_backward_pass_sees_the_same_draws(transform, compiled):
    def noisy(c):
        return c * (0.5 + po.random.uniform(like=c))

    for f in (
        lambda x: po.scan(lambda c, _: (noisy(c), None), x, length=10)[0],
        lambda x: po.scan(lambda c, _: (noisy(c), None), x, length=10, checkpoint=True)[0],
        lambda x: po.while_loop(lambda c: c[0] < 9, lambda c: (c[0] + 1, noisy(c[1])), (0, x))[1],
        lambda x: po.sum(po.vmap(noisy, randomness="different")(po.stack([x, x]))),
    ):
        with po.using_config(jit=compiled):
            value, slope = po.value_and_grad(transform(f))(2.0)
        assert_allclose(value, 2 * slope, rtol=1e-14)  # each is linear


@po.using_config(jit=False)
def test_a_random_predicate_draws_at_each_step():
    rng = np.random.default_rng(0)

    def tosses(_):
        return po.while_loop(lambda n: po.random.uniform(rng=rng) < 0.5, lambda n: n + 1, 0)

    counts = po.vmap(tosses, randomness="different")(np.zeros(4000))
    assert_allclose(np.bincount(counts)[:3] / 4000, [0.5, 0.25, 0.125], atol=0.03)


@po.using_config(jit=False)
def test_new_draws_make_no_new_loop(monkeypatch):
    made, make = [], Loop.__init__
    monkeypatch.setattr(Loop, "__init__", lambda *args: made.append(make(*args)))
    definitions_changed()
    draws = [by_scan(po.random.uniform) for _ in range(3)]
    assert np.unique(draws).size == 15
    assert len(made) <= 2
