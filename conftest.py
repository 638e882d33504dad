import numpy as np
import pytest

import portops as po


@pytest.fixture(autouse=True, scope="session")
def _names_for_docstring_examples(doctest_namespace):
    doctest_namespace.update(np=np, po=po)
