"""Public names and signatures may be added to, but never changed. Run this file to pin new ones."""

import inspect
import pickle
import pydoc
import subprocess
import sys
from pathlib import Path

import pytest

import portops as po
from portops._core.namespace import FUNCTIONS, LAZY, OPS, load_every_member

PINNED = Path(__file__).with_name("public_api.txt")


def outline(value):
    if not callable(value) or inspect.isclass(value) or value is po.Array:
        return ""
    parameters = inspect.signature(value).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def public_api():
    for module in (po, po.fft, po.linalg, po.random, po.stats, po.testing, po.tree):
        for name in module.__all__:
            yield f"{module.__name__}.{name}{outline(getattr(module, name))}"
    for op in (po.sqrt, po.broadcast_to):
        for name in (name for name in dir(op) if not name.startswith("_")):
            yield f"portops.Op.{name}{outline(getattr(op, name))}"


def test_nothing_pinned_has_changed():
    assert set(PINNED.read_text().splitlines()) - set(public_api()) == set()


def test_nothing_else_looks_public():
    names = {name for name in dir(po) if name[0].isalpha()}
    assert names == {*po.__all__, "numpy", "testing"}


def test_help_shows_an_op_as_a_function():
    text = pydoc.render_doc(po.logsumexp, renderer=pydoc.plaintext)
    assert "logsumexp(x:" in "".join(text.split())  # since Python 3.13, a long one is wrapped
    assert po.logsumexp.__doc__.splitlines()[0] in text
    assert "class " not in text


def test_what_depends_on_the_library_says_where_it_is():
    for name in ("zeros", "arange", "asarray", "float32", "pi"):
        with pytest.raises(AttributeError, match=rf"portops\.namespace\(x\)\.{name}"):
            getattr(po, name)


def test_extensions_load_on_first_use():
    for use in (
        "po.fft.rfft",
        "po.linalg.inv",
        "po.namespace().linalg.inv",
        "po.namespace().fft.fft",
    ):
        subprocess.run([sys.executable, "-c", f"import portops as po; {use}"], check=True)


def test_importing_defines_no_op_that_can_wait():
    code = "import sys, portops; print(*[x for x in sys.modules if x.startswith('portops._ops.')])"
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"portops._ops.topics"]


def test_every_op_that_waits_is_found():
    load_every_member()
    members = {*OPS, *FUNCTIONS, "linalg", "fft", "random", "special"}
    assert sorted(LAZY.keys() - members) == []
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).name)"
    for name in ("gelu", "_gelu_slope", "linalg.expm", "_solve_triangular"):
        found = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(OPS[name]))
        assert found.decode().strip() == name


def test_ops_hide_xp():
    assert list(inspect.signature(po.clip).parameters) == ["x", "min", "max"]


def test_mypy_catches_a_misspelt_keyword_and_knows_the_results(tmp_path):
    code = """import portops as po
po.logsumexp(1.0, axis=0, keepdims=True)
po.logsumexp(1.0, keepdim=True)
po.linalg.vector_norm.vjp(1.0, order=1)
po.using_config(trian=False)
po.logsumexpp(1.0)
class Tensor:
    shape: tuple[int, ...]
kept: Tensor = po.logsumexp(po.add(Tensor(), 1.0), axis=0)
lost: str = po.logsumexp(Tensor(), axis=0)
several: tuple[object, ...] = po.unstack(Tensor())
po.logsumexp(Tensor(), keepdim=True)
po.logmatmulexp(a=1.0, b=1.0)
from typing import Any
rest: Any
"""
    ops = [(x.__name__, name) for x in (po, po.linalg, po.fft) for name in x.__all__]
    ops = {
        f"po{a[7:]}.{b}": x for a, b in ops if isinstance(x := getattr(sys.modules[a], b), po.Op)
    }
    several = [name for name, op in ops.items() if op.forward.__annotations__["return"] != "Array"]
    code += "".join(f"{name}(Tensor(), *rest)[0]\n" for name in several)  # no Tensor has that
    (tmp_path / "user.py").write_text(code)
    # Seeing only portops keeps mypy from reading all of PyTorch and JAX.
    (tmp_path / "portops").symlink_to(Path(po.__file__).parent)
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--no-site-packages",
        "--follow-imports=silent",
        "user.py",
    ]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    lines = {int(x.split(":")[1]) for x in report.splitlines() if ": error:" in x}
    assert lines == {3, 4, 5, 6, 10, 12}


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(set(public_api()))))
