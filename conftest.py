import os

import numpy as np
import pytest

import portops as po

# SciPy reads this when it is first imported, and only then accepts other libraries' arrays.
os.environ.setdefault("SCIPY_ARRAY_API", "1")


@pytest.fixture(autouse=True, scope="session")
def _names_for_docstring_examples(doctest_namespace):
    doctest_namespace.update(np=np, po=po)
