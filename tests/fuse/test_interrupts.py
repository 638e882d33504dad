"""Ctrl-C, and other signals, while a function is compiled or a kernel runs."""

import gc
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import portops as po
from portops._core.config import SETTINGS
from portops._core.trace import ACTIVE
from portops._fuse.llvm import geometry
from portops._fuse.llvm.target import default_target
from tests.fuse.processes import linux_only, run_script

pytest.importorskip("llvmlite")


def compile_and_run(stop_at=None):
    """Return the lines that were traced, and raise KeyboardInterrupt at one of them."""
    seen = {}

    def trace(frame, event, argument):
        seen[place := (frame.f_code.co_filename, frame.f_lineno, event)] = True
        if place == stop_at:
            raise KeyboardInterrupt
        return trace

    default_target()._kernels.clear()
    f, x, before = po.fuse(lambda x: x * 2), np.ones(3), sys.gettrace()
    sys.settrace(trace)
    try:
        f(x)
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(before)
    assert f(x).tolist() == [2, 2, 2]
    return list(seen)


# An interrupt in a finalizer is only reported.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_compiling_can_be_interrupted_anywhere():
    settings = SETTINGS.get()
    compile_and_run()
    places = [each for each in compile_and_run() if each[2] != "return"]
    assert not any("llvmlite" in path for path, _, _ in places)
    delicate = [x for x in places if x[0].endswith(("shelter.py", "engine.py", "trace.py"))]
    for place in [*delicate, *random.Random(0).sample(places, 20)]:
        compile_and_run(place)
        assert (SETTINGS.get(), ACTIVE.get()) == (settings, None), place
    gc.collect()
    with ThreadPoolExecutor(1) as pool:  # this thread holds no lock
        assert pool.submit(compile_and_run).result()


@linux_only
def test_first_use_survives_a_storm_of_signals():
    run_script("""
        def interrupt(number, frame):
            if armed and frame.f_globals is not globals():
                interrupts.append(armed.pop())
                raise KeyboardInterrupt

        sys.unraisablehook = lambda report: None
        a, delay, interrupts, armed = np.eye(300), 1e-3, [], []
        signal.signal(signal.SIGALRM, interrupt)
        while True:
            try:
                armed = [delay := delay * 1.3]
                signal.setitimer(signal.ITIMER_REAL, delay, delay)
                results = po.softmax(a), po.linalg.inv(a), po.dropout(a, 0.0, rng=0)
                break
            except KeyboardInterrupt:
                pass
        signal.setitimer(signal.ITIMER_REAL, 0)
        gc.collect()
        assert interrupts and np.allclose([each.sum() for each in results], 300)
    """)


@linux_only
@pytest.mark.parametrize("threads", ["1", "3"])
def test_a_kernel_of_any_form_can_be_interrupted(threads):
    # Each would take hours, so the script ends only if all of them are stopped.
    run_script(
        """
        import traceback

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        a, b = np.ones((10**7, 1), 'f4'), np.ones(10**7, 'f4')
        row = np.broadcast_to(b[:8, None], (8, 10**14))
        kernels = {
            'rows': (lambda a, b: po.sum(po.exp(a - b), axis=1), a, b),
            'columns': (lambda a, b: po.max(po.exp(a - b), axis=0), a, b),
            'chunks': (lambda a, b: po.sum(po.exp(a - b)), a, b),
            'long rows': (lambda x: po.max(x, axis=1), row),
            'long columns': (lambda x: po.sum(x, axis=0), np.broadcast_to(b[:600], (10**13, 600))),
            'short lines': (lambda x: po.sum(x), np.broadcast_to(b[:3], (10**14, 3))),
        }
        for name, (f, *arrays) in kernels.items():
            f, where, delay = po.fuse(f), '', 0.05
            while where != '<fused function>':  # at first it may still be compiling
                try:
                    signal.setitimer(signal.ITIMER_REAL, delay := 2 * delay)
                    f(*arrays)
                    sys.exit(f'{name} finished')
                except KeyboardInterrupt as error:
                    where = traceback.extract_tb(error.__traceback__)[-1].filename
            assert po.sum(x) == 10**6
        """,
        PORTOPS_NUM_THREADS=threads,
    )


@linux_only
@pytest.mark.parametrize(
    "action", ["f(a[:999], 3 * b)", "children.append(os.fork())"], ids=["kernel", "fork"]
)
def test_a_handler_that_does_not_raise_leaves_the_result_alone(action):
    run_script(
        f"""
        def handle(number, frame):
            if frame.f_code.co_filename == '<fused function>' and not handled:
                handled.append(True)
                {action}

        f = po.fuse(lambda a, b: po.logsumexp(a * b, axis=0))
        b, children, handled = np.linspace(0, 1, 4000), [], []
        signal.signal(signal.SIGALRM, handle)
        a, seconds = b[:500, None], 0
        while seconds < 0.3:  # long enough to look for signals
            expected = f(a := np.concat([a, a]), b)
            start = time.perf_counter()
            f(a, b)
            seconds = time.perf_counter() - start
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        same = np.array_equal(f(a, b), expected)
        signal.setitimer(signal.ITIMER_REAL, 0)
        if children == [0]:
            os._exit(not same)
        assert same and handled and not any(os.waitpid(each, 0)[1] for each in children)
        """,
        PORTOPS_NUM_THREADS="2",
    )


def test_rows_that_can_stop_give_the_same_bits(monkeypatch):
    x = np.random.default_rng(0).normal(size=(9, 3, 2500)).astype(np.float32)

    def f(x):
        return po.softmax(x), po.max(x, axis=(1, 2)), po.sum(x > 0, axis=2), po.tanh(x)

    expected = po.fuse(f)(x)
    monkeypatch.setattr(geometry, "_LONG", 1)
    for got, want in zip(po.fuse(f)(x), expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
