"""What is said when something does not become a kernel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import portops as po
from portops._fuse import lower, program
from portops._fuse.llvm.target import Cpu, default_target
from portops._traced.record import Recorder

pytest.importorskip("llvmlite")

X = np.ones((4, 4))
foreign = po.elementwise(primitive=True, name="foreign")(lambda xp, x: np.sinc(x))
replaced = po.elementwise(name="replaced")(lambda xp, x: x + x)
replaced.register("numpy")(lambda x: 2 * x)


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (po.sort, "kernels have no form of it"),
        (lambda x: x @ x, "the matrices are too wide"),
        (po.linalg.det, "there are fewer than 512 matrices"),
        (lambda x: po.log(x * 1j), "kernels cannot hold complex128"),
        (lambda x: po.astype(x, int) ** po.argmax(x), "kernels have no pow for int64"),
        (lambda x: po.exp(x[:0]), "an array is empty"),
        (lambda x: po.astype(x, np.float16), "round twice"),
        (foreign, "a primitive with no expansion"),
        (replaced, "a stand-in for numpy"),
    ],
)
def test_explain_says_why_a_step_is_not_a_kernel(f, reason):
    report = po.explain(lambda x: (f(x), x + 1), X)
    assert [each is None for each in report.reasons] == ["kernel" in x for x in report.steps]
    assert any(reason in (each or "") for each in report.reasons)
    assert reason in str(report)


@pytest.mark.parametrize(
    ("owner", "name"), [(lower.Lowered, "_primitive"), (program, "schedule"), (Cpu, "_render")]
)
@pytest.mark.parametrize(
    "wrap",
    [lambda f: f, po.fuse, lambda f: lambda x: po.vjp(po.fuse(f), x)[0]],
    ids=["plain", "fused", "fused under vjp"],
)
def test_a_fault_in_the_compiler_warns_once_and_gives_the_unfused_result(
    owner, name, wrap, launches, monkeypatch
):
    def fail(*args):
        raise KeyError("no luck today")

    default_target()._kernels.clear()
    monkeypatch.setattr(owner, name, fail)
    f = wrap(lambda x: po.logsumexp(x, axis=1))
    with pytest.warns(RuntimeWarning, match="run unfused.*no luck today") as caught:
        results = [f(np.zeros((rows, 4))) for rows in (2**15, 2**15, 2**16)]
    assert [each.filename for each in caught] == [__file__]
    assert not launches
    for result in results:
        assert_allclose(result, np.log(4))


@pytest.mark.usefixtures("launches")
def test_a_built_in_op_that_cannot_be_traced_is_a_fault(monkeypatch):
    monkeypatch.delattr(Recorder, "variable_of")
    with pytest.warns(RuntimeWarning, match="compiling rsqrt failed"):
        assert set(po.rsqrt(np.full(2**16, 4.0))) == {0.5}


def test_a_real_error_is_not_taken_for_a_fault():
    with pytest.raises(ValueError, match="broadcast"):
        po.logaddexp(np.ones(2**16), np.ones(3))
