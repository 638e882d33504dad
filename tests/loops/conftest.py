import pytest

import portops as po


@pytest.fixture(params=[False, True], ids=["uncompiled", "compiled"])
def jit(request):
    """Run the test with the compiler, and without."""
    with po.using_config(jit=request.param):
        yield request.param
