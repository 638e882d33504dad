"""What reaches CuPy: how many kernels, on which device, and what happens if none compiles."""

import platform
import re

import cupy
import numpy as np
import pytest

import portops as po
from portops._core.cache import definitions_changed
from portops._fuse.cuda import target
from tests.cuda_host import nvrtc
from tests.cuda_host.array import ndarray, refusing_to_wait
from tests.fuse.test_cuda import REPRESENTATIVE, X, sources
from tests.fuse.windows import WINDOWED, fenced


@pytest.mark.parametrize("shape", [(2, 3), (70, 1000)])
@pytest.mark.parametrize("name", REPRESENTATIVE)
def test_a_plain_call_is_one_launch_and_so_is_its_pullback(name, shape, launched):
    f, count = REPRESENTATIVE[name]
    args = [cupy.full(shape, 0.5, "float32") for _ in range(count)]
    with refusing_to_wait():
        f(*args)
        assert len(launched) == 1
        out, pullback = po.vjp(f, *args)
        assert len(launched) == 2
        pullback(cupy.ones_like(out))
        assert len(launched) == 3


def test_explain_shows_the_source_that_runs(launched):
    f = REPRESENTATIVE["logsumexp"][0]
    f(cupy.asarray(X))
    assert launched == sources(f, X)


@pytest.mark.parametrize("jit", [True, False])
def test_work_is_done_on_the_arrays_own_device(jit):
    f = po.fuse(po.value_and_grad(lambda x: po.sum(po.softmax(po.sort(x @ x)))))
    for number in (0, 1, 0):
        with cupy.cuda.Device(number):
            x = cupy.ones((3, 3))
        with cupy.cuda.Device(1 - number), po.using_config(jit=jit):
            assert [each.device.id for each in (*f(x), po.rrelu(x))] == [number] * 3
            assert cupy.cuda.Device().id == 1 - number


def test_a_numpy_integer_may_come_before_the_arrays():
    total = po.fuse(lambda axis, x: po.sum(x, axis=axis))
    assert total(np.int64(1), cupy.ones((2, 3))).tolist() == [3, 3]


@pytest.mark.parametrize("f", [po.add, po.fuse(lambda a, b: a + b)])
def test_two_devices_are_an_error(f):
    with cupy.cuda.Device(1):
        other = cupy.ones(3)
    with pytest.raises(ValueError, match="Device 1"):
        f(cupy.ones(3), other)


@pytest.mark.parametrize("wrap", [lambda f: f, po.fuse], ids=["plain", "fused"])
def test_a_kernel_that_fails_to_compile_warns_once_and_runs_unfused(wrap, launched, monkeypatch):
    fresh = target.Cuda()
    monkeypatch.setattr(target, "default_target", lambda: fresh)
    render = target.render
    monkeypatch.setattr(target, "render", lambda form: f"{render(form)}\n#error no luck today")
    definitions_changed()
    f = wrap(lambda x: po.logsumexp(x, axis=1))
    with pytest.warns(RuntimeWarning, match="(?s)run unfused.*no luck today") as caught:
        results = [f(cupy.zeros((rows, 4))) for rows in (2, 2, 3)]
    assert (len(caught), launched) == (1, [])
    definitions_changed()  # or later tests would stay unfused
    for result in results:
        assert type(result) is ndarray
        np.testing.assert_allclose(result.get(), np.log(4))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("f", [po.sqrt, po.softmax, lambda x: x - po.max(x, axis=0)])
def test_accesses_are_sixteen_bytes_wide(f, dtype):
    (source,) = sources(f, X.astype(dtype))
    _, ptx = nvrtc.compile_module(source, "sm_90")
    for access, function in (("ld", "  load("), ("st", "  store(")):
        wide = re.findall(rf"{access}\.global\S*\.(?:v2\..64|v4\..32)", ptx)
        assert len(wide) >= source.count(function) > 0
    assert "atom." not in ptx


def test_offsets_beyond_32_bits():
    memory = np.zeros(2**32 + 8, np.uint8)  # pages that are never touched take no room
    far_apart = memory[:: 2**31]
    far_apart[:] = 1, 2, 3
    x = ndarray(far_apart, cupy.cuda.Device())
    assert po.add(x, x).tolist() == [2, 4, 6]
    assert int(po.sum(x)) == 6


def test_float32_subnormals_are_flushed():
    tiny = cupy.asarray([1e-40])
    assert po.add(tiny, tiny).tolist() == [2e-40]
    if platform.machine() == "x86_64":
        tiny = tiny.astype("float32")
        assert po.add(tiny, tiny).tolist() == [0]


@pytest.mark.parametrize("name", ["rows", "columns", "pad", "reduce columns"])
def test_windows_read_nothing_outside_their_arrays(name):
    for x in fenced((13, 71), "float32"):
        found = po.fuse(WINDOWED[name])(ndarray(x, cupy.cuda.Device()))
        np.testing.assert_array_equal(cupy.asnumpy(found), WINDOWED[name](x), strict=True)
