"""Public names and signatures may be added to, but never changed. Run this file to pin new ones."""

import inspect
import subprocess
import sys
from pathlib import Path

import portops as po

PINNED = Path(__file__).with_name("public_api.txt")


def outline(value):
    if not callable(value) or inspect.isclass(value) or value is po.Array:
        return ""
    parameters = inspect.signature(value).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def public_api():
    for module in (po, po.fft, po.linalg, po.random, po.testing):
        for name in module.__all__:
            yield f"{module.__name__}.{name}{outline(getattr(module, name))}"
    for op in (po.sqrt, po.broadcast_to):
        for name in (name for name in dir(op) if not name.startswith("_")):
            yield f"portops.Op.{name}{outline(getattr(op, name))}"


def test_nothing_pinned_has_changed():
    assert set(PINNED.read_text().splitlines()) - set(public_api()) == set()


def test_nothing_else_looks_public():
    names = {name for name in dir(po) if name[0].isalpha()}
    assert names - {"testing"} == set(po.__all__)


def test_extensions_load_on_first_use():
    for use in (
        "po.fft.rfft",
        "po.linalg.inv",
        "po.namespace().linalg.inv",
        "po.namespace().fft.fft",
    ):
        subprocess.run([sys.executable, "-c", f"import portops as po; {use}"], check=True)


def test_ops_hide_xp():
    assert list(inspect.signature(po.clip).parameters) == ["x", "min", "max"]


def test_mypy_catches_a_misspelt_keyword(tmp_path):
    code = """import portops as po
po.logsumexp(1.0, axis=0, keepdims=True)
po.logsumexp(1.0, keepdim=True)
po.linalg.vector_norm.vjp(1.0, order=1)
po.using_config(trian=False)
po.logsumexpp(1.0)
"""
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
    assert [x.split(":")[1] for x in report.splitlines() if ": error:" in x] == ["3", "4", "5", "6"]


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(set(public_api()))))
