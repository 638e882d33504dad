import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import portops as po

pytest.importorskip("llvmlite")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and forks")

X = np.random.default_rng(0).normal(size=(700, 900)).astype(np.float32)


def reductions(x):
    return po.sum(x), po.logsumexp(x, axis=0), po.softmax(x * 40, axis=1), po.rrelu(x, rng=1)


def run_script(body, **environment):
    start = "import os, time, numpy as np, portops as po\nx = np.ones(10**6)\n"
    start += "threads = lambda: len(os.listdir('/proc/self/task'))\n"
    limits = ("OMP_NUM_THREADS", "PORTOPS_NUM_THREADS")
    inherited = {name: value for name, value in os.environ.items() if name not in limits}
    command = [sys.executable, "-W", "ignore", "-c", start + body]
    subprocess.run(command, check=True, timeout=120, env=inherited | environment)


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


@linux_only
def test_a_forked_child_starts_workers_of_its_own():
    run_script(
        """
po.sqrt(x)
if (child := os.fork()) == 0:
    right = po.sqrt(x).sum() == po.rsqrt(x).sum() == 10**6
    os._exit(0 if right and threads() == 3 else 1)
assert os.waitpid(child, 0)[1] == 0
""",
        PORTOPS_NUM_THREADS="3",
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
