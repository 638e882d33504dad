import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "backends.md").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.parametrize("library", ["torch", "jax", "dask"])
def test_example(library):
    pytest.importorskip(library)
    blocks = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    (example,) = [block for block in blocks if f"import {library}" in block]
    exec(example, {})
