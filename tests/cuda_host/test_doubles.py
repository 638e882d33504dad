"""The doubles catch the mistakes that they are there for."""

import cupy
import numpy as np
import pytest

import portops as po
from portops._fuse.cuda import target
from tests.cuda_host import doubles, nvrtc, routines
from tests.cuda_host.array import WouldWaitError, refusing_to_wait
from tests.cuda_host.executor import KernelError

ROWS = np.random.default_rng(0).normal(size=(2, 8192)).astype(np.float32)


@pytest.fixture
def sabotage(monkeypatch):
    """Return a function that edits the source of each kernel from now on."""
    render, fresh = target.render, target.Cuda()
    monkeypatch.setattr(target, "default_target", lambda: fresh)
    monkeypatch.setattr(doubles, "COMPILED", {})

    def edit(old, new):
        def edited(form):
            assert old in render(form)
            return render(form).replace(old, new)

        monkeypatch.setattr(target, "render", edited)

    return edit


def kernel_is_right():
    def f(x):
        return x * x.sum(axis=1, keepdims=True) / (x * x).sum(axis=1, keepdims=True)

    return np.allclose(po.fuse(f)(cupy.asarray(ROWS)).get(), f(ROWS), rtol=1e-4, atol=0)


def test_the_kernel_is_right_until_it_is_edited(sabotage):
    sabotage("__syncthreads();", "__syncthreads(); ")
    assert kernel_is_right()


@pytest.mark.parametrize("following", ["\n    x = cells", "\n  }"], ids=["to read", "to reuse"])
def test_a_missing_barrier(sabotage, following):
    sabotage(f"__syncthreads();{following}", following)
    assert not kernel_is_right()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("__syncthreads();", "if (threadIdx.x < 64) __syncthreads();", "wait at a barrier"),
        ("0xffffffffu", "0xffffu", "mask leaves out a lane"),
        ("x = combine(x, (T)", "if (threadIdx.x % 2) x = combine(x, (T)", "did not reach it"),
        ("int team\n", "i64 team\n", "team is declared i64, but is given a scalar of int32"),
        ("x1 + (x1_start", "x1 + (4 + x1_start", "wrote outside an array"),
    ],
)
def test_a_fault(sabotage, old, new, message):
    sabotage(old, new)
    with pytest.raises(KernelError, match=message):
        kernel_is_right()


def test_a_misaligned_vector_load(sabotage):
    sabotage(" && (u64)from % alignof(Pack<T, N>) == 0", "")
    x, double = cupy.asarray(ROWS[0]), po.fuse(lambda x: x + x)
    np.testing.assert_array_equal(double(x[4:]).get(), 2 * ROWS[0, 4:])
    with pytest.raises(KernelError, match="misaligned address"):
        double(x[1:])


@pytest.mark.parametrize("scale", [2.0, 2, np.float64(2), np.int32(2)])
def test_a_scalar_of_the_wrong_type(scale, sabotage):
    source = 'extern "C" __global__ void scaled(float* x, float scale) { x[threadIdx.x] *= scale; }'
    kernel, x = cupy.RawKernel(source, "scaled"), cupy.ones(3, "float32")
    kernel((1,), (3,), (x, np.float32(2)))
    assert x.tolist() == [2, 2, 2]
    with pytest.raises(KernelError, match="scale is declared float"):
        kernel((1,), (3,), (x, scale))


@pytest.mark.parametrize(
    "wait", [bool, float, cupy.nonzero, cupy.unique, lambda x: x[x > 0], lambda x: x.get()]
)
def test_waiting_for_the_device(wait):
    x = cupy.ones(1)
    with refusing_to_wait(), pytest.raises(WouldWaitError):
        wait(x)


def test_what_cupy_refuses():
    x = cupy.ones(2)
    for misuse in (
        lambda: np.asarray(x),
        lambda: x + np.ones(2),
        lambda: cupy.sort(x, stable=True),
        lambda: cupy.add.at(x.astype(complex), cupy.arange(2), 1),
    ):
        with pytest.raises(TypeError):
            misuse()
    with cupy.cuda.Device(1), pytest.raises(ValueError, match="devices"):
        x + cupy.ones(2)


def test_ufuncs_choose_loops_as_cupy_does():
    small, single = cupy.ones(2, "uint8"), cupy.ones(2, "float32")
    assert (single * 2.0).dtype == (2 / single).dtype == (small * np.float32(2)).dtype == "float32"
    assert (single / np.sqrt(2)).dtype == (np.float64(2) * single).dtype == "float64"
    assert (np.float32(2) > single).tolist() == (small > -1).tolist() == [True, True]
    with pytest.raises(OverflowError):
        small + 256
    with pytest.raises(TypeError, match="Wrong type"):
        cupy.logical_not(single * 1j)
    with pytest.raises(TypeError, match="boolean subtract"):
        (small > 0) - (small > 0)


def test_ufuncs_run_cupys_own_routines():
    x = cupy.asarray([1.0, 1e17])
    assert (x % cupy.asarray([0.1, 3])).tolist() == [0, 0]
    assert cupy.isnan((x + 0j) / np.inf).all()
    assert cupy.log1p(cupy.asarray([1e-20 + 0j])).tolist() == [0]
    assert (cupy.asarray([2, -1]) ** -1).tolist() == [0, -1]
    assert (cupy.asarray([-(2**63)]) // -1).tolist() == [-(2**63)]


def test_only_float32_subnormals_are_flushed():
    x = cupy.asarray([1e-40], "float32")
    assert (x * 1e10).tolist() == x.astype("float64").tolist() == [0]
    assert cupy.log(x).tolist() == [-np.inf]
    assert (cupy.asarray([1e-30], "float32") * 1e-10).tolist() == [0]
    assert cupy.where(x == 0, x, 1).item() > 0  # it is only moved
    assert (cupy.asarray([1e-310]) / 2).item() > 0
    assert (cupy.asarray([1e-6], "float16") / 2).item() > 0
    assert np.float32(1e-30) * np.float32(1e-10) > 0  # the host is left as it was


@pytest.mark.parametrize(("dtype", "place"), [("float32", 1), ("float64", 0)])
def test_a_vector_is_sorted_by_its_bits(dtype, place):
    x = cupy.log(cupy.asarray([2, -1], dtype))
    assert cupy.signbit(x).tolist() == [False, place == 0]
    assert cupy.argsort(x).tolist().index(1) == place
    assert cupy.isnan(cupy.sort(x)[place])
    assert cupy.argsort(x[None]).tolist() == [[0, 1]]


def test_nvrtc_reports_a_routine_that_only_the_host_takes():
    variables = (("a", "T", np.dtype("float32")),), (("out", "T", np.dtype("float32")),)
    good, broken = (("", routines.Loop(f"out = {x}", *variables)) for x in ("a", "gpu::operand(a)"))
    assert routines.find_faults({good}) == []
    assert "gpu" in routines.find_faults({good, broken})[0]


def test_nvrtc_reports_errors_and_spills():
    good = 'extern "C" __global__ void fused(float* x) { x[0] = 1; }'
    broken = good.replace("= 1", "= INFINITY")
    loads = "".join(f"const float v{at} = x[{at}];" for at in range(100))
    stores = "".join(f"x[{at}] = v{99 - at};" for at in range(100))
    spilling = (
        'extern "C" __global__ void __launch_bounds__(1024) fused(volatile float* x)'
        f"{{ {loads} {stores} }}"
    )
    faults = nvrtc.find_faults([good, broken, spilling])
    assert faults.keys() == {broken, spilling}
    assert "INFINITY" in faults[broken]
    assert "spills registers" in faults[spilling]
