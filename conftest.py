import os
import sys

import numpy as np
import pytest

import portops as po
import portops.fft
import portops.linalg  # so that every op is defined
from portops._core.namespace import OPS

# SciPy reads this when it is first imported, and only then accepts other libraries' arrays.
os.environ.setdefault("SCIPY_ARRAY_API", "1")
# For parallel test processes, whose spinning BLAS threads would starve each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True, scope="session")
def _names_for_docstring_examples(doctest_namespace):
    doctest_namespace.update(np=np, po=po)


def pytest_configure():
    """Show ops' docstrings to doctest, which looks only at functions and classes."""
    for op in OPS.values():
        if isinstance(op, po.Op) and op.__doc__:
            vars(sys.modules[op.__module__]).setdefault("__test__", {})[op.__name__] = op.__doc__


def pytest_ignore_collect(collection_path, config):
    """Import only the source files that have examples: others may need an optional library."""
    if collection_path.suffix == ".py" and collection_path.is_relative_to(config.rootpath / "src"):
        return ">>>" not in collection_path.read_text(encoding="utf-8") or None
    return None
