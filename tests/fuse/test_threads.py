import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import portops as po
from tests.fuse.processes import linux_only, run_script

pytest.importorskip("llvmlite")

X = np.random.default_rng(0).normal(size=(700, 900)).astype(np.float32)


def reductions(x):
    return po.sum(x), po.logsumexp(x, axis=0), po.softmax(x * 40, axis=1), po.rrelu(x, rng=1)


@pytest.mark.parametrize("count", [2, 3, 7])
def test_results_do_not_depend_on_the_thread_count(count):
    with po.using_config(num_threads=1):
        expected = po.fuse(reductions)(X)
    with po.using_config(num_threads=count):
        for got, want in zip(po.fuse(reductions)(X), expected, strict=True):
            np.testing.assert_array_equal(got, want)


def test_many_threads_may_call_at_once():
    fused = po.fuse(lambda x, a: po.sum(x * a, axis=1))

    def call(number):
        x = X[: 600 + number % 5]
        with po.using_config(num_threads=3):
            np.testing.assert_allclose(fused(x, float(number)), x.sum(1) * number, atol=0.02)

    with ThreadPoolExecutor(6) as pool:
        assert len(list(pool.map(call, range(200)))) == 200


def test_threads_never_share_a_result():
    fused = po.fuse(lambda x, a: x * a)

    def call(number):
        x = np.ones(2**15 + number % 2)  # just large enough for the allocator that reuses blocks
        for turn in range(1500):
            results = [fused(x, float(number + each)) for each in (0, turn)]
            assert [(y[0], y[-1]) for y in results] == [(number,) * 2, (number + turn,) * 2]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(4)))


def test_threads_may_race_for_the_first_use_and_to_redefine_an_op():
    run_script("""
        from concurrent.futures import ThreadPoolExecutor

        sys.setswitchinterval(1e-5)
        together, twice = threading.Barrier(4), po.elementwise(lambda xp, x, /: 2 * x)
        twice.defpartials(x=lambda: 2)

        def use(number):
            together.wait()
            for size in (3, 2**16) * 2:
                y = x[:size]
                assert np.allclose(po.grad(lambda y: po.sum(twice(po.exp(y - 1))))(y), 2)
                assert np.allclose(po.linalg.vector_norm(po.softmax(y)), size**-0.5)
                twice.register('cupy')(lambda x: x + x)  # which empties every cache
            return po.namespace(x)

        with ThreadPoolExecutor(4) as pool:
            assert len(set(pool.map(use, range(4)))) == 1
    """)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs such a build")
def test_the_gil_stays_off():
    run_script("po.softmax(po.dropout(x, 0.5))", "assert not sys._is_gil_enabled()")
    assert not sys._is_gil_enabled()


@linux_only
@pytest.mark.parametrize("small", ["a thread's", "every thread's"])
def test_small_stacks_suffice(small):
    run_script(
        """
        def deep(x):
            for _ in range(12):
                x = po.tanh(x) * po.log1p(x)
            return po.sum(x)

        def use():
            rows = po.softmax(np.ones((8, 30000)), axis=1).sum()
            columns = po.softmax(np.ones((40, 9000)), axis=0).sum()
            totals.extend([rows / 8, columns / 9000, 1 + po.fuse(po.grad(deep))(0 * x).sum()])

        totals = []
        """,
        "threading.stack_size(2**17)" * (small == "a thread's"),
        """
        (thread := threading.Thread(target=use)).start()
        thread.join()
        assert np.allclose(totals, [1, 1, 1])
        """,
        shell_first=":" if small == "a thread's" else "ulimit -s 256",
        PORTOPS_NUM_THREADS="3",
        OPENBLAS_NUM_THREADS="1",
    )


@linux_only
@pytest.mark.parametrize(
    ("limit", "environment"),
    [
        ("", {"OMP_NUM_THREADS": "1"}),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", {}),
    ],
)
def test_thread_limits_are_honoured(limit, environment):
    run_script(
        f"{limit}\nbefore = threads()\npo.sqrt(x)\nassert threads() == before", **environment
    )


@linux_only
def test_idle_workers_go_to_sleep():
    run_script(
        """
others = set(os.listdir('/proc/self/task'))
po.sqrt(x)
(worker,) = set(os.listdir('/proc/self/task')) - others
while open(f'/proc/self/task/{worker}/stat').read().rpartition(')')[2].split()[0] != 'S':
    time.sleep(0.01)
assert po.sqrt(x).sum() == 10**6
""",
        PORTOPS_NUM_THREADS="2",
    )
