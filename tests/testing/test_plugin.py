import pytest

import portops as po
from portops.testing._targets import TARGETS, CheckedBackend, dtype_name, to_host

# pytester forgets the modules that are first imported under it, but portops' back ends keep them.
for library in ("array_api_compat.numpy", "array_api_strict"):
    __import__(library)

FIXTURES = """
import portops as po

def test_sqrt(xp, device, dtype):
    y = po.sqrt(xp.full((2,), 4, dtype=dtype, device=device))
    assert (y.dtype, y.device) == (dtype, device)
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setitem(
        TARGETS, "absent", CheckedBackend("absent", "no_such_library", ("float32",))
    )

    def run(source, *options):
        pytester.makepyfile(source)
        return pytester.runpytest_inprocess("-p", "portops.testing.plugin", "-v", *options)

    return run


def test_fixtures_cover_each_back_end_in_the_dtypes_it_has(run):
    result = run(FIXTURES, "--portops-backend=numpy,no-float64")
    result.assert_outcomes(passed=4)
    result.stdout.fnmatch_lines(["*numpy-float16* PASSED*", "*no-float64-float32* PASSED*"])


def test_the_fixtures_make_arrays_on_every_back_end(xp, device, dtype, portops_dtype_name):
    for x in (
        xp.full((2,), 4, dtype=dtype, device=device),
        xp.asarray([4, 4], dtype=dtype, device=device),
        xp.astype(xp.full((2,), 4, device=device), dtype),
    ):
        y = po.sqrt(x)
        assert (y.dtype, dtype_name(y), to_host(y).tolist()) == (dtype, portops_dtype_name, [2, 2])
    assert xp.isdtype(dtype, "real floating")
    assert xp.finfo(dtype).bits == int(portops_dtype_name[-2:])


def test_a_missing_back_end_fails_if_it_was_asked_for(run):
    result = run(FIXTURES, "--portops-backend=absent")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["*absent was asked for, but no_such_library is not installed*"])


def test_a_missing_back_end_fails_even_if_no_test_uses_it(run):
    result = run("def test_other(): assert 1 + 1 == 2", "--portops-backend=absent")
    assert result.ret == pytest.ExitCode.TESTS_FAILED


def test_a_missing_default_is_skipped(run):
    run(FIXTURES, "-o", "portops_default_backends=numpy absent").assert_outcomes(3, skipped=1)


def test_an_unknown_name_is_a_usage_error(run):
    assert run(FIXTURES, "--portops-backend=nupmy").ret == pytest.ExitCode.USAGE_ERROR


def test_the_option_reaches_check_op(run):
    source = """
        import numpy as np, portops as po

        @po.op
        def on_the_host(xp, x):
            return np.exp(x)

        def test_op():
            po.testing.check_op(on_the_host, np.ones(2), order=0)
    """
    run(source, "--portops-backend=numpy").assert_outcomes(passed=1)
    run(source, "--portops-backend=array-api-strict").assert_outcomes(failed=1)


def test_a_projects_own_xp_and_dtype_are_left_alone(run):
    source = """
        import pytest

        @pytest.fixture
        def xp():
            return "mine"

        @pytest.mark.parametrize("dtype", [int])
        def test_own(xp, dtype):
            assert (xp, dtype) == ("mine", int)
    """
    run(source).assert_outcomes(passed=1)
