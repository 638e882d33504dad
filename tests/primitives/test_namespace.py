"""The namespace as the standard describes it: its names, creation, casts and inspection."""

import array_api_strict as strict
import numpy as np
import pytest

import portops as po

#: What array-api-strict offers besides the standard's functions.
NOT_STANDARD = {"ArrayAPIStrictFlags", "Device"}


def functions_of(module):
    names = [name for name in module.__all__ if callable(getattr(module, name))]
    return {name for name in names if "array_api_strict" not in name} - NOT_STANDARD


@pytest.mark.skipif(
    strict.__array_api_version__ < "2025.12", reason="array-api-strict supplies the list of names"
)
def test_every_function_of_the_standard_is_there():
    xp = po.namespace()
    main = functions_of(strict) - {"__array_namespace_info__"}
    groups = [
        (xp, main),
        (xp.linalg, functions_of(strict.linalg) | {"eig", "eigvals"}),
        (xp.fft, functions_of(strict.fft)),
    ]
    assert [len(names) for _, names in groups] == [135, 25, 14]
    for namespace, names in groups:
        assert sorted(name for name in names if not callable(getattr(namespace, name, None))) == []


def test_capabilities_tell_where_shapes_cannot_depend_on_data():
    seen = []

    def f(x):
        found = po.namespace(x).__array_namespace_info__().capabilities()
        seen.append((found["boolean indexing"], found["data-dependent shapes"]))
        return po.sum(x)

    for transformed in (f, po.grad(f), po.vmap(f), po.vmap(po.grad(f))):
        transformed(np.ones((2, 2)))
    po.explain(f, np.ones((2, 2)))  # traces as `fuse` does, even without llvmlite
    assert seen == [(True, True), (True, True), *[(False, False)] * 3]


@pytest.mark.parametrize(
    "create",
    [
        lambda xp: xp.empty(2),
        lambda xp: xp.arange(2.0),
        lambda xp: xp.linspace(0, 1, 2),
        lambda xp: xp.asarray([0.0, 1.0]),
        lambda xp: xp.ones_like(np.ones(2)),
        lambda xp: xp.from_dlpack(np.ones(2)),
    ],
)
def test_what_is_created_inside_a_transform_can_be_written_to(create):
    def f(x):
        out = create(po.namespace(x))
        out[1] = 3 * x
        return po.sum(out)

    assert po.grad(f)(1.0) == 3
    assert type(create(po.namespace())) is np.ndarray


def test_asarray_copies_a_tracer_only_when_it_must():
    def f(x):
        xp = po.namespace(x)
        assert xp.asarray(x) is x
        assert xp.asarray(x, dtype=x.dtype, copy=False) is x
        xp.asarray(x, copy=True)[0] = 0.0
        with pytest.raises(ValueError, match="copy is False"):
            xp.asarray(x, dtype=xp.float32, copy=False)
        with pytest.raises(ValueError, match="copy is False"):
            xp.asarray([x], copy=False)
        return xp.sum(xp.asarray(x, dtype=xp.float32))

    np.testing.assert_array_equal(po.grad(f)(np.ones(2)), np.ones(2), strict=True)


def test_a_number_beside_integers_in_a_list_keeps_its_fraction():
    flat, nested = po.vmap(
        lambda n: (po.namespace(n).asarray([n, 2.5]), po.namespace(n).asarray([[n], [2.5]]))
    )(np.array([1]))
    np.testing.assert_array_equal(flat, [[1, 2.5]], strict=True)
    np.testing.assert_array_equal(nested, [[[1], [2.5]]], strict=True)


def test_no_derivative_is_lost_through_creation():
    with pytest.raises(TypeError, match="stop_gradient"):
        po.grad(lambda x: po.sum(po.namespace(x).arange(x, 3.0)))(1.0)
    with pytest.raises(TypeError, match="stop_gradient"):
        po.grad(lambda x: po.namespace(strict.ones(1)).asarray(x))(1.0)
    assert po.grad(lambda x: po.sum(po.full_like(np.ones(3), x)))(1.0) == 3


def test_a_cotangent_comes_back_to_the_device_and_dtype_of_its_input():
    here, there = strict.Device("device1"), strict.Device("no_float64")
    x = strict.asarray([1.0, 2.0], dtype=strict.float64, device=here)

    def f(x):
        return po.sum(po.astype(x, strict.float32, device=there) ** 2)

    gradient, tangent = po.grad(f)(x), po.jvp(f, (x,), (x,))[1]
    assert (gradient.device, gradient.dtype) == (here, strict.float64)
    assert strict.all(gradient == 2 * x)
    assert (tangent.device, float(tangent)) == (there, 10)


def test_limits_are_python_floats():
    limits = po.namespace().finfo(np.float32)
    assert (type(limits.eps), limits.eps, limits.bits) == (float, 2.0**-23, 32)
