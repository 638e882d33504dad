"""A pytest plugin: select a stage's tests, put them on a new stream, and write each result down."""

import os

import pytest

from benchmarks.gpu_check.run import append


def pytest_addoption(parser):
    group = parser.getgroup("portops")
    group.addoption("--gpu-stage", help="run the tests of this stage of benchmarks.gpu_check")
    group.addoption("--gpu-results", help="add a line of JSON to this file for each test")


def _params(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _stages_of(item):
    params = _params(item)
    if "cupy" in params:  # the tests of the kernels' plans
        is_small_reduction = item.originalname == "test_reductions" and params["dtype"] == "float32"
        return {"representative", "sanitizer"} if is_small_reduction else {"representative"}
    # A test that wants none of the chosen records is given a placeholder for one.
    topic = getattr(params["record"], "topic", None) if "record" in params else "representative"
    if "portops_backend" not in params or topic is None:
        return set()
    if item.path.name == "test_streams.py":
        return {"waits"}
    if topic == "representative":
        return {"representative"}
    return {"kernels" if params["portops_backend"] == "cupy-jit" else "unfused"}


class _Stage:
    def __init__(self, config):
        self.name, self._results = config.getoption("gpu_stage"), config.getoption("gpu_results")
        self._worker = getattr(config, "workerinput", {}).get("workerid")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if self.name in _stages_of(item)]
        if self._worker in (None, "gw0"):
            ops = {x.nodeid: getattr(_params(x).get("record"), "label", None) for x in items}
            append(self._results, stage=self.name, selected=ops)

    def pytest_runtest_logreport(self, report):
        if self._worker is None and (report.when == "call" or not report.passed):
            row = {"test": report.nodeid, "outcome": report.outcome, "seconds": report.duration}
            if report.failed:
                crash = getattr(report.longrepr, "reprcrash", None)
                error = " ".join(str(crash.message if crash else report.longrepr).split())
                row |= {"error": error[:250], "traceback": report.longreprtext[-3000:]}
            append(self._results, stage=self.name, **row, **dict(report.user_properties))


def pytest_configure(config):
    config.pluginmanager.register(_Stage(config))


@pytest.fixture(scope="session")
def gpu_stream(pytestconfig):
    """The current stream, which is not ordered with the default one: stray work will race."""
    import cupy

    if pytestconfig.getoption("gpu_stage") == "sanitizer":
        cupy.cuda.set_allocator(None)  # within the pool, a stray access would look valid
    return cupy.cuda.Stream(non_blocking=True).use()


@pytest.fixture(autouse=True)
def _leave_after_a_fault(gpu_stream, pytestconfig):
    """A kernel's fault fails all later work in its process, so have xdist start another."""
    yield
    try:
        gpu_stream.synchronize()
    except RuntimeError:
        if not hasattr(pytestconfig, "workerinput"):
            raise
        os._exit(1)
