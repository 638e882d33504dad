import pickle
import subprocess
import sys

import numpy as np
import pytest

import portops as po


@po.elementwise
def cube(xp, x, /):
    return x * x * x


@po.fuse
def doubled(x):
    return 2 * x


@pytest.mark.parametrize(
    "value",
    [po.sqrt, po.linalg.solve, po.concat, cube, doubled, po.namespace(), po.namespace().fft],
)
def test_what_has_a_name_stays_the_same_object(value):
    assert pickle.loads(pickle.dumps(value)) is value


def test_public_ops_are_pickled_by_their_public_names():
    members = [
        getattr(module, name) for module in (po, po.linalg, po.fft) for name in module.__all__
    ]
    for op in [each for each in members if isinstance(each, po.Op)]:
        assert b"portops._" not in pickle.dumps(op), op
        assert pickle.loads(pickle.dumps(op)) is op
    assert pickle.loads(b"cpkgutil\nresolve_name\n(Vportops:linalg.expm\ntR.") is po.linalg.expm


def test_local_ops_and_fused_functions_travel_with_dask():
    pytest.importorskip("cloudpickle")

    @po.linear_op
    def center(xp, x, /):
        return x - xp.mean(x)

    center.deftranspose("x")(lambda g: center(g))  # it refers to itself
    fused = po.fuse(po.grad(lambda x: center(x)[0]))
    for _ in range(2):  # before and after it has compiled
        assert pickle.loads(pickle.dumps(fused))(np.zeros(2)).tolist() == [0.5, -0.5]
        fused(np.zeros(2))


SCRIPT = """
import pickle, sys
import portops as po

@po.elementwise
def square(xp, x, /):
    return x * x

square.defpartials(x=lambda x: 2 * x)

@po.fuse
def slope(x):
    return po.grad(square)(x)

sys.stdout.buffer.write(pickle.dumps((square, slope)))
"""


def test_a_scripts_ops_reach_other_processes_as_dask_needs():
    pytest.importorskip("cloudpickle")
    script = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True)
    square, slope = pickle.loads(script.stdout)
    assert (square(np.array(3.0)), slope(np.array(3.0))) == (9, 6)
