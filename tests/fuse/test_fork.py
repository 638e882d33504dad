"""A child can use portops, whatever another thread of its parent was doing."""

import pytest

from tests.fuse.processes import linux_only, run_script

pytest.importorskip("llvmlite")
pytestmark = linux_only

FORK = """
def forks_well(use):
    if not (child := os.fork()):
        signal.alarm(100)
        os._exit(not use())
    return os.waitpid(child, 0)[1] == 0
"""


def test_a_child_starts_workers_of_its_own():
    run_script(
        FORK,
        "po.sqrt(x)",
        "assert forks_well(lambda: po.sqrt(x).sum() == po.rsqrt(x).sum() and threads() == 3)",
        PORTOPS_NUM_THREADS="3",
    )


def test_during_the_import_of_each_part():
    run_script(
        FORK,
        """
        class Dawdler:
            def find_spec(self, name, path, target=None):
                if name in slow and os.getpid() == parent:
                    slow.remove(name)
                    importing.release()
                    time.sleep(0.1)

        def use():
            a = np.eye(300)
            a = po.linalg.inv(po.dropout(po.softmax(a * 1e3), 0.0, rng=0))
            return np.allclose(po.fft.fft(a)[0], 1)

        slow = {'portops._fuse.program', 'llvmlite.binding', 'portops.linalg', 'numpy.fft'}
        slow |= {'numpy.random', 'portops._fuse.llvm.pool', 'array_api_compat'}
        slow -= set(sys.modules)
        parent, importing, children = os.getpid(), threading.Semaphore(0), []
        sys.meta_path.insert(0, Dawdler())
        (user := threading.Thread(target=use)).start()
        while user.is_alive():
            if importing.acquire(timeout=0.01):
                if not (child := os.fork()):
                    signal.alarm(200)
                    os._exit(not use())
                children.append(child)
        assert not slow and children and not any(os.waitpid(each, 0)[1] for each in children)
        """,
    )


def test_while_other_threads_compile_and_run_kernels():
    run_script(
        FORK,
        """
        from portops._fuse.llvm.target import default_target

        def compile_anew():
            default_target()._kernels.clear()
            return po.grad(po.fuse(lambda x: po.sum(x * x)))(x).sum() == 2 * 10**6

        def repeat(work):
            while not done:
                work()

        done = False
        works = compile_anew, lambda: po.sqrt(x)
        others = [threading.Thread(target=repeat, args=[work]) for work in works]
        for each in others:
            each.start()
        outcomes = [time.sleep(0.03) or forks_well(compile_anew) for _ in range(6)]
        done = True
        assert all(outcomes)
        """,
        PORTOPS_NUM_THREADS="2",
    )


def test_while_another_library_uses_llvmlite():
    run_script(
        FORK,
        """
        import llvmlite.binding as llvm

        po.sqrt(x)
        (holder := threading.Thread(target=llvm.ffi.lib._lock.__enter__)).start()
        holder.join()
        outcome = forks_well(lambda: po.exp(0 * x).sum() == 10**6)
        os._exit(not outcome)
        """,
    )
