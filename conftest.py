import os
from collections import defaultdict
from functools import partial
from unittest import mock

import numpy as np
import pytest

import portops as po
import portops.fft
import portops.linalg
from portops._core.cache import definitions_changed
from portops._fuse.cuda.target import Cuda
from portops._fuse.llvm.target import Cpu
from portops._primitives.arrays.inspection import Info

for _name in po.__all__:  # so that every op is defined
    getattr(po, _name)

# SciPy reads this when it is first imported, and only then accepts other libraries' arrays.
os.environ.setdefault("SCIPY_ARRAY_API", "1")
# For parallel test processes, whose spinning BLAS threads would starve each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True, scope="session")
def _names_for_docstring_examples(doctest_namespace):
    doctest_namespace.update(np=np, po=po)


def pytest_addoption(parser):
    parser.addoption(
        "--share",
        type=int,
        default=1,
        metavar="N",
        help="run one in N of each test's cases, and at least one",
    )


@pytest.hookimpl(trylast=True)  # after `-k` has chosen
def pytest_collection_modifyitems(config, items):
    if (share := config.getoption("share")) < 1:
        raise pytest.UsageError(f"--share must be 1 or more, got {share}")
    tests = defaultdict(list)
    for item in items:
        tests[item.nodeid.partition("[")[0]].append(item)
    kept = set()
    for turn, cases in enumerate(tests.values()):  # each test starts elsewhere, to meet other ops
        kept.update(cases[turn % min(share, len(cases)) :: share])
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def pytest_ignore_collect(collection_path, config):
    """Import only the source files that have examples: others may need an optional library."""
    if collection_path.suffix == ".py" and collection_path.is_relative_to(config.rootpath / "src"):
        return ">>>" not in collection_path.read_text(encoding="utf-8") or None
    return None


@pytest.fixture
def without_float64():
    """A context in which every device says that float32 is its widest dtype."""
    return mock.patch.object(Info, "dtypes", return_value={"float32": np.float32})


@pytest.fixture
def launches(monkeypatch):
    """A list that grows with each kernel that is run, on either target."""
    launched = []

    def counting(load):
        def counted_load(target, launches):
            kernels, context = load(target, launches)
            pairs = zip(kernels, launches, strict=True)
            return [partial(run, kernel, launch) for kernel, launch in pairs], context

        return counted_load

    def run(kernel, launch, *args):
        launched.append(launch)
        kernel(*args)

    for target in (Cpu, Cuda):
        monkeypatch.setattr(target, "load", counting(target.load))
    definitions_changed()  # programs made earlier would not be counted
    yield launched
    definitions_changed()
