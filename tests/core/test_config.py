import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import portops as po


def test_blocks_nest_and_are_undone_by_an_error():
    with po.using_config(train=False, num_threads=3):
        with pytest.raises(KeyError), po.using_config(train=True, jit=False):  # noqa: PT012
            assert (po.config.train, po.config.jit, po.config.num_threads) == (True, False, 3)
            raise KeyError
        assert not po.config.train
    assert po.config.train


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"training": False}, TypeError),
        ({"train": 0}, TypeError),
        ({"num_threads": 2.0}, TypeError),
        ({"num_threads": 0}, ValueError),
    ],
)
def test_bad_settings(settings, error):
    with pytest.raises(error, match=next(iter(settings))):
        po.using_config(**settings)


def test_config_is_read_only():
    with pytest.raises(AttributeError):
        po.config.train = False


def test_each_thread_has_its_own():
    all_inside = threading.Barrier(3, timeout=30)

    def read(count):
        with po.using_config(num_threads=count):
            all_inside.wait()
            seen = po.config.num_threads
            all_inside.wait()
        return seen

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(read, [5, 6, 7])) == [5, 6, 7]


def test_each_asyncio_task_has_its_own():
    async def read(train):
        with po.using_config(train=train):
            await asyncio.sleep(0)
            return po.config.train

    async def together():
        return await asyncio.gather(read(False), read(True), read(False))

    assert asyncio.run(together()) == [False, True, False]


def run_with(**variables):
    command = [sys.executable, "-c", "import portops; print(portops.config)"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_the_environment_sets_defaults():
    output = run_with(PORTOPS_JIT="0", PORTOPS_NUM_THREADS="5").stdout
    assert "jit=False, num_threads=5" in output


def test_a_bad_variable_is_named():
    assert "PORTOPS_NUM_THREADS must be" in run_with(PORTOPS_NUM_THREADS="many").stderr
