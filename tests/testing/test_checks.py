"""The kit must accept right ops, and reject each kind of wrong one for the right reason."""

import re
import subprocess
import sys

import numpy as np
import pytest

import portops as po
from portops.testing import check_grads, check_op
from portops.testing._targets import TARGETS, CheckedBackend

X = np.array([[0.5, -1.25, 2.0], [1.5, 0.75, -0.25]])
STRICT = ["array-api-strict"]


def cube(forward=lambda xp, x: x * x * x, vjp=None, jvp=None):
    """Return an op that cubes, unless one of its parts is replaced."""

    @po.op(name="cube")
    def op(xp, x, /):
        return forward(xp, x)

    op.defvjp("x")(vjp or (lambda g, x: 3 * x * x * g))
    op.defjvp("x")(jvp or (lambda t, x: 3 * x * x * t))
    return op


def rejection(op, *args, backends=("numpy",), **options):
    with pytest.raises(AssertionError) as caught:
        check_op(op, *args, backends=backends, **options)
    return str(caught.value)


def test_a_right_op_passes():
    check_op(cube(), X, reference=lambda x: x**3)


def test_a_right_op_passes_with_complex_numbers_and_to_third_order():
    check_op(cube(), X + 0.5j, order=3, backends=["numpy"])


@pytest.mark.parametrize("x", [1e-9, 1.0, 1e12])
def test_right_and_wrong_are_told_apart_at_any_scale(x):
    check_op(cube(), X * x, backends=["numpy"], dtypes=["float64"])
    assert "VJP" in rejection(cube(vjp=lambda g, x: 3.003 * x * x * g), X * x)


def test_a_sample_may_lie_on_a_kink():
    check_op(po.clip, np.array([-1.0, 0.0, 0.5, 1.0]), 0.0, 1.0, backends=["numpy"])


def test_a_random_op_is_given_a_seed():
    check_op(po.rrelu, X)
    check_op(po.rrelu, X, rng=np.random.default_rng(1), backends=["numpy"])


def test_a_failure_names_op_back_end_dtype_argument_element_and_error():
    message = rejection(cube(), X, reference=lambda x: x**3 + 0.5 * (x == 0.75))
    for part in ("cube on numpy, float64", "argument x", "element, [1, 1]", "error of 0.5"):
        assert part in message


def test_rejects_a_vjp_off_by_a_thousandth():
    message = rejection(cube(vjp=lambda g, x: 3.003 * x * x * g), X)
    assert "the VJP for argument x differs from the numerical derivative" in message


def test_rejects_a_vjp_off_in_one_element_of_many():
    x = np.linspace(1, 2, 2000)
    op = cube(vjp=lambda g, xp, x: xp.where(x == 2, 3.003, 3 + 0 * x) * x * x * g)
    assert "VJP" in rejection(op, x, order=1)


def test_rejects_a_jvp_of_the_wrong_sign():
    message = rejection(cube(jvp=lambda t, x: -3 * x * x * t), X)
    assert "the JVP for argument x differs from the numerical derivative" in message


def test_rejects_a_nan_gradient():
    assert "nan" in rejection(cube(vjp=lambda g, xp, x: 3 * xp.sqrt(x) ** 4 * g), X)


@pytest.mark.parametrize("mode", ["vjp", "jvp"])
def test_rejects_a_rule_that_is_right_only_to_first_order(mode):
    op = cube(**{mode: lambda g, x: 3 * x * po.stop_gradient(x) * g})
    check_op(op, X, order=1, backends=["numpy"])
    assert f"JVP of the {mode.upper()} for argument x" in rejection(op, X)


def test_rejects_a_rule_that_is_not_differentiable_in_its_cotangent():
    op = cube(vjp=lambda g, x: 3 * x * x * po.stop_gradient(g))
    assert "JVP of the VJP for argument <cotangent>" in rejection(op, X)


@pytest.mark.parametrize("rule", [lambda g: g[0, ...], lambda g: g[:, 0]], ids=["value", "shape"])
def test_rejects_a_missing_unbroadcast(rule):
    @po.op
    def shift(xp, x, bias, /):
        return x + bias

    shift.defvjp("x")(lambda g: g)
    shift.defjvp("x")(lambda t: t)
    shift.defvjp("bias")(rule)
    shift.defjvp("bias")(lambda t, xp, x_shape: xp.broadcast_to(t, x_shape))
    assert re.search("the VJP for argument (x, )?bias", rejection(shift, X, X[0]))


def test_rejects_a_missing_rule():
    op = po.op(name="cube")(lambda xp, x: x * x * x)
    assert "NotImplementedError" in rejection(op, X)
    check_op(op, X, order=0)


def test_rejects_a_silent_upcast():
    message = rejection(cube(lambda xp, x: xp.astype(x, xp.float64) * x * x), X)
    assert "cube on numpy, float32" in message
    assert "has dtype float64, not float32" in message


def test_rejects_an_upcast_that_is_undone():
    op = cube(lambda xp, x: xp.astype(xp.astype(x, xp.float64) * x * x, x.dtype))
    assert "float64" in rejection(op, X, backends=["no-float64"]).partition(": ")[2]


def test_rejects_a_silent_downcast():
    op = cube(lambda xp, x: xp.astype(x * x * x, xp.float32))
    assert "has dtype float32, not float64" in rejection(op, X)


def test_rejects_a_call_to_numpy():
    op = cube(lambda xp, x: np.power(x, 3))
    check_op(op, X, backends=["numpy"])
    assert "cube on array-api-strict" in rejection(op, X, backends=STRICT)


@pytest.mark.parametrize(
    "forward",
    [
        lambda xp, x: x * x * x + xp.zeros(x.shape, dtype=x.dtype),
        lambda xp, x: (x * x * x).to_device(xp.zeros(()).device),
    ],
    ids=["operand", "result"],
)
def test_rejects_an_array_on_the_wrong_device(forward):
    assert "CPU_DEVICE" in rejection(cube(forward), X, backends=STRICT)


@pytest.mark.parametrize(
    "forward",
    [
        lambda xp, x: x * x * x if xp.all(xp.isfinite(x)) else x,
        lambda xp, x: x * x * x + 0 * float(xp.sum(x)),
        lambda xp, x: x * x * x + 0 * xp.sum(x[x > 0]),
    ],
    ids=["bool", "float", "mask"],
)
def test_rejects_waiting_for_the_device(forward):
    check_op(cube(forward), X, backends=["numpy"])
    message = rejection(cube(forward), X, backends=STRICT)
    assert "wait for the device" in message or "boolean_indexing" in message


def test_rejects_a_modified_input_and_spares_the_callers_array():
    def in_place(xp, x):
        x *= x * x
        return x

    x = X.copy()
    assert "modified its input: argument x" in rejection(cube(in_place), x)
    np.testing.assert_array_equal(x, X)


def test_rejects_a_modified_cotangent():
    def in_place(g, x):
        g *= 3 * x * x
        return g

    assert "modified its input: argument <cotangent>" in rejection(cube(vjp=in_place), X, order=1)


def test_rejects_a_back_end_that_disagrees():
    op = cube()
    op.register("array_api_strict")(lambda x: x * x * x * 1.001)
    assert "differs from NumPy's in float64" in rejection(op, X, backends=STRICT)


@pytest.mark.skipif(bool(TARGETS["numpy-jit"].missing()), reason="needs llvmlite")
def test_rejects_a_kernel_that_disagrees():
    op = cube(lambda xp, x: x * x * x * (1 if isinstance(x, np.ndarray) else 1.001))
    check_op(op, X, order=0, backends=["numpy"])
    assert "cube on numpy-jit" in rejection(op, X, backends=["numpy-jit"])


def test_rejects_a_reference_that_is_not_finite():
    assert "inf" in rejection(cube(), X, reference=lambda x: np.where(x > 1, np.inf, x**3))


def test_wrt_holds_other_arguments_still():
    @po.elementwise
    def scaled(xp, x, factor, /):
        return x * factor

    scaled.defpartials(x=lambda factor: factor)
    check_op(scaled, X, X, wrt=["x"], backends=["numpy"])
    assert "factor" in rejection(scaled, X, X)


def test_check_grads_takes_containers_writes_and_branches():
    def loss(params, scale):
        xp = params["w"].__array_namespace__()
        y = params["w"] * scale
        y[0, ...] = params["b"]
        y += 1
        return {"loss": xp.logsumexp(y) if xp.all(y < 9) else xp.sum(y), "y": y}

    check_grads(loss, {"w": X, "b": X[1]}, 0.5, order=1)


def test_check_grads_keeps_a_closure_over_numpy_arrays_on_numpy():
    def loss(w, op):
        return po.sum(op(X @ w))

    check_grads(lambda w: loss(w, cube()), X[0])
    with pytest.raises(AssertionError, match="VJP for argument w"):
        check_grads(lambda w: loss(w, cube(vjp=lambda g, x: 3.003 * x * x * g)), X[0])
    with pytest.raises(AssertionError, match="numpy array"):
        check_grads(lambda w: loss(w, cube()), X[0], backends=STRICT)


def test_check_grads_rejects_an_upcast():
    with pytest.raises(AssertionError, match="has dtype float64, not float32"):
        check_grads(lambda x: x * np.float64(2), X)


def test_check_grads_takes_a_python_float():
    check_grads(po.sqrt, 2.0, backends=["numpy"])


def test_check_grads_rejects_a_wrong_rule_deep_inside():
    wrong = cube(vjp=lambda g, x: 3.003 * x * x * g)
    with pytest.raises(AssertionError, match="VJP for argument x"):
        check_grads(lambda x: po.logsumexp(wrong(x * 0.5)), X)


def test_a_missing_back_end_is_a_failure(monkeypatch):
    monkeypatch.setitem(TARGETS, "absent", CheckedBackend("absent", "no_such_library"))
    assert "no_such_library is not installed" in rejection(cube(), X, backends=["absent"])


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"backends": ["nupmy"]}, "unknown back end 'nupmy'"),
        ({"backends": []}, "none of the back ends"),
        ({"dtypes": ["int32"]}, "dtypes must be among"),
        ({"backends": ["numpy"], "dtypes": ["bfloat16"]}, "none of the back ends"),
        ({"order": -1}, "order"),
        ({"wrt": ["y"]}, "wrt"),
        ({"wrt": ["x", "y"]}, "wrt"),
    ],
)
def test_options_that_would_check_nothing_are_refused(options, match):
    with pytest.raises(ValueError, match=match):
        check_op(cube(), X, **options)


def test_the_kit_needs_neither_pytest_nor_mpmath():
    code = (
        "import sys; sys.modules.update(pytest=None, mpmath=None); import portops as po; "
        "po.testing.check_op(po.rsqrt, 2.0, backends=['numpy'])"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
