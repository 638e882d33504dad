"""What tracing cannot get right is warned of, once and at the user's line; the dead are freed."""

import dataclasses
import gc
import pickle
import random
import threading
import types
import warnings
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import portops as po
from portops._transforms import traps

pytest.importorskip("llvmlite")

X = np.arange(1.0, 4.0)


def one_warning(call, match, times=3):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [call(step) for step in range(times)]
    (warning,) = caught
    assert (warning.category, warning.filename) == (RuntimeWarning, __file__)
    assert match in str(warning.message)
    return results


@pytest.mark.parametrize(
    ("make", "name"),
    [(np.random.default_rng, "rng"), (np.random.RandomState, "rng"), (random.Random, "rng")],
)
def test_drawing_from_an_argument(make, name):
    fused, ours, theirs = po.fuse(lambda x, rng: x + rng.random()), make(0), make(0)
    for result in one_warning(lambda _: fused(X, ours), f"draws from {name}", times=40):
        assert_array_equal(result, X + theirs.random())


def test_drawing_from_a_global_generator():
    fused = po.fuse(lambda x: x + np.random.normal(size=3))  # noqa: NPY002
    first, second = one_warning(lambda _: fused(X), "NumPy's global generator", times=2)
    assert not np.array_equal(first, second)


def test_a_generator_made_from_a_seed_is_no_trap():
    fused = po.fuse(lambda x: x + np.random.default_rng(0).random(3))
    assert_array_equal(fused(X), fused(X))


def _step(params, g):
    row = params["w"][1:]
    row -= g[1:]
    return po.sum(g * g)


@pytest.mark.parametrize("jit", [True, False])
@pytest.mark.parametrize(
    "transform",
    [
        po.fuse,
        lambda f: po.vmap(f, (None, 1)),
        lambda f: po.grad(f, 1),
        lambda f: po.grad(po.fuse(f), 1),
    ],
)
def test_a_lost_write(transform, jit):
    params, step = {"w": np.ones(3)}, transform(_step)
    g = np.ones((3, 2)) if "vmap" in repr(step) else X
    with po.using_config(jit=jit):
        one_warning(lambda _: step(params, g), "writes to params['w']")
    assert_array_equal(params["w"], 1)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_arguments_are_spared(library):
    def kept(w):
        w -= 1
        return w

    def lost(w):
        w[0] = 5

    w, fused = pytest.importorskip(library).ones(3), po.fuse(lost)
    assert_array_equal(np.from_dlpack(po.fuse(kept)(w)), 0)
    one_warning(lambda _: fused(w), "writes to w")
    assert_array_equal(np.from_dlpack(w), 1)


def test_torch_keeps_its_own_functions_and_gradients_and_pure_functions_copy_nothing():
    torch = pytest.importorskip("torch")
    w = torch.ones(3, requires_grad=True)
    po.fuse(lambda w: torch.relu_(w.mul_(3)))(w).sum().backward()
    assert (w.tolist(), w.grad.tolist()) == ([1] * 3, [3] * 3)
    assert po.fuse(lambda w: (w, po.exp(w)))(w)[0] is w


class Box:
    def __init__(self, value):
        self.items = {"inner": [value]}


@pytest.mark.parametrize("hide", [Box, lambda y: types.SimpleNamespace(y=y), lambda y: lambda: y])
@pytest.mark.parametrize(
    "transform", [po.fuse, po.vmap, lambda f: po.grad(lambda x: (po.sum(x), f(x)), has_aux=True)]
)
def test_a_tracer_that_escapes_in_a_result(transform, hide):
    f = transform(lambda x: hide(x * 2))
    one_warning(lambda _: f(X), "holds a traced array")


def test_a_tracer_that_is_stored_in_an_argument():
    def f(x, box):
        box.last = x * 2
        return x

    fused, box = po.fuse(f), Box(None)
    one_warning(lambda _: fused(X, box), "in an attribute of box")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda f, n, box: f(X, n, box), "because step keeps"),
        (lambda f, n, box: f(X, step=(0, n), box=box), "because step[1] keeps"),
        (lambda f, n, box: f(np.ones(n + 2), 0, box), "the shape or dtype of x"),
        (lambda f, n, box: f(X, 0, Box(1.0)), "because box keeps"),
        (lambda f, n, box: f(X, n + 0.5, box), "the value of step"),
        (
            lambda f, n, box: box.items.update(inner=[X + n]) or f(X, 0, box),
            "box.items['inner'][0]",
        ),
    ],
)
def test_being_traced_again_and_again(call, cause):
    fused = po.fuse(lambda x, step, box: x * box.items["inner"][0] + len(format(step)))
    box = Box(1.0)
    one_warning(lambda n: call(fused, n, box), cause, times=40)


def test_rare_traces_are_not_warned_of():
    fused = po.fuse(lambda x, epoch: x + epoch)
    for step in range(400):
        assert fused(X, step // 10)[0] == 1 + step // 10


def _is_freed(use):
    array = np.ones(4)
    reference = weakref.ref(array)
    use(array)
    del array
    gc.collect()  # frees the model, and so the plans...
    gc.collect()  # ...which have cycles of their own
    return reference() is None


class Model:
    def __init__(self, w):
        self.w, self.parts = w, [types.SimpleNamespace(owner=self)]

    @po.fuse
    def predict(self, x):
        return po.sum(x * self.parts[0].owner.w)

    def plain(self, x):
        return x * self.w


_CALLS = po.fuse(lambda f, x: f(x))


def _op_of(w):
    scaled = po.elementwise(lambda xp, x: x * w[0] + 1)
    scaled.defpartials(x=lambda: w[0])
    return scaled


def _local_class(w):
    class Local:
        def __call__(self, x):
            return x * w

    return Local()


@pytest.mark.parametrize(
    "use",
    [
        lambda w: Model(w).predict(np.ones(4)),
        lambda w: po.grad(Model(w).predict)(np.ones(4)),
        lambda w: _CALLS(Model(w).plain, np.ones(4)),
        lambda w: _CALLS(_local_class(w), np.ones(4)),
        lambda w: _CALLS(_op_of(w), np.ones(4)),
        lambda w: _op_of(w).vjp(np.ones(2**16))[1](np.ones(2**16)),
        lambda w: po.vmap(po.grad(po.fuse(_op_of(w))))(np.ones(4)),
        lambda w: po.fuse(lambda x: x + w)(w),
    ],
)
def test_the_dead_are_freed(use):
    assert _is_freed(use)


def test_an_array_that_was_replaced_is_freed():
    model = Model(None)

    def use(w):
        for model.w in (w, np.zeros(4)):
            model.predict(np.ones(4))

    assert _is_freed(use)


def test_a_dead_op_is_freed_on_dask():
    da = pytest.importorskip("dask.array")
    assert _is_freed(lambda w: _op_of(w)(da.ones(4)).compute(scheduler="sync"))


def _loss(x, scale=1.0):
    return po.sum(x * x * x) * scale


@po.grad
def decorated(x):
    return x * x


@pytest.mark.parametrize("has_cloudpickle", [True, False])
@pytest.mark.parametrize(
    "transform",
    [
        po.grad,
        po.value_and_grad,
        po.jacobian,
        po.hessian,
        po.vmap,
        po.checkpoint,
        lambda f: po.fuse(po.vmap(po.grad(f, (0,)), out_axes=-1)),
    ],
)
def test_transforms_can_be_pickled(transform, has_cloudpickle, monkeypatch):
    if not has_cloudpickle:
        monkeypatch.setitem(__import__("sys").modules, "cloudpickle", None)
    function = transform(_loss)
    np.testing.assert_equal(pickle.loads(pickle.dumps(function))(X), function(X))
    assert_array_equal(pickle.loads(pickle.dumps(po.hvp(_loss)))(X, X), 6 * X * X)
    assert pickle.loads(pickle.dumps(decorated)) is decorated


@pytest.mark.parametrize("way", ["no seed", "None", "spawn"])
def test_drawing_from_a_new_generator(way):
    parent, seed = np.random.default_rng(0), None
    make = {
        "no seed": lambda: np.random.default_rng(),
        "None": lambda: np.random.default_rng(seed),
        "spawn": lambda: parent.spawn(1)[0],
    }[way]
    fused = po.fuse(lambda x: x + make().normal())
    assert len({result[0] for result in one_warning(lambda _: fused(X), "draws from")}) == 3
    op = po.elementwise(lambda xp, x: x * 2 + make().normal())
    assert op(np.ones(2**16))[0] != op(np.ones(2**16))[0]


@pytest.mark.parametrize("transform", [po.fuse, lambda f: po.grad(po.fuse(f))])
def test_another_threads_draws_are_neither_warned_of_nor_undone(transform):
    drawn, is_inside, is_done = [], threading.Event(), threading.Event()

    def load():
        is_inside.wait()
        drawn.append(np.random.random())  # noqa: NPY002
        is_done.set()

    def f(x):
        is_inside.set()
        is_done.wait()
        return po.sum(x * x)

    (thread := threading.Thread(target=load)).start()
    transform(f)(X)
    thread.join()
    assert np.random.random() not in drawn  # noqa: NPY002


@pytest.mark.parametrize("where", ["box.items", "log"])
def test_a_tracer_that_is_stored_in_a_container(where):
    box, log = Box(None), []

    def in_dict(x):
        box.items["last"] = x * 2
        return x

    fused = po.fuse(in_dict if where == "box.items" else lambda x: log.append(x * 2) or x)
    one_warning(lambda _: fused(X), f"stores a traced array in {where},")
    assert_array_equal(po.fuse(lambda x: log.append(1) or x)(X), X)  # which stores none itself


def test_what_many_places_share_is_searched_for_tracers_once(monkeypatch):
    def openings(count):
        shared, opened = object(), []
        logs = [[shared] for _ in range(count)]
        monkeypatch.setattr(traps, "_parts", lambda x: opened.append(x is shared) or parts(x))
        fused = po.fuse(lambda x: list(logs).pop().append(x * 2) or x)
        one_warning(lambda _: fused(X), "stores a traced array in logs")
        return sum(opened)

    parts = traps._parts
    assert openings(50) == openings(1) > 0


@dataclasses.dataclass
class State:
    w: object


@pytest.mark.parametrize("jit", [True, False])
@pytest.mark.parametrize(
    ("given", "store", "name"),
    [
        ({"w": X}, lambda p, new: p.update(w=new), "p['w']"),
        (State(X), lambda p, new: setattr(p, "w", new), "p.w"),
        ([], list.append, "p[0]"),
    ],
)
def test_an_array_that_is_stored_in_a_container_argument(given, store, name, jit):
    lost = po.fuse(lambda p, g: store(p, g * 2) or po.sum(g))
    with po.using_config(jit=jit):
        one_warning(lambda _: lost(given, X), f"stores an array in {name},")
        po.fuse(lambda p, g: store(p, g * 2) or p)(given, X)
        assert_array_equal(po.fuse(lambda p, g: store(p, new := g * 2) or new)(given, X), 2 * X)
