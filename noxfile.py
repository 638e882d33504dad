"""The test matrix. `nox` runs the light sessions, and `nox -l` lists them all.

Arguments after `--` go to the session's main command: `nox -s matrix -- --every 4`.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "types", "quick"]
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.error_on_missing_interpreters = True

ROOT = Path(__file__).resolve().parent
PYTEST = ["pytest", "-q", "-n", "auto"]

OLDEST = ["numpy==2.0.0", "array-api-compat==1.12.0", "llvmlite==0.44.0"]
LIBRARIES = {
    "array-api-strict": [],
    "torch": ["torch==2.13.0"],
    "jax": ["jax"],
    "dask": ["dask[array,distributed]"],
}
NVRTC = ["cupy-cuda13x", "nvidia-cuda-nvrtc==13.0.*", "nvidia-cuda-runtime==13.0.*"]
CONDA_FORGE = ["--override-channels", "--channel=conda-forge"]
PEERS = [*LIBRARIES["torch"], *LIBRARIES["jax"]]


def expose_pyenv_pythons():
    """Let nox find the Pythons that pyenv has installed but not selected: their shims refuse."""
    if shutil.which("pyenv"):
        root = subprocess.run(["pyenv", "root"], capture_output=True, text=True, check=True)
        found = sorted(Path(root.stdout.strip()).glob("versions/3.1[1-4].*/bin"))
        path = os.environ["PATH"].split(os.pathsep)
        at = next((at for at, entry in enumerate(path) if Path(entry).name == "shims"), len(path))
        selected = str(Path(sys.base_prefix, "bin"))
        os.environ["PATH"] = os.pathsep.join([*path[:at], selected, *map(str, found), *path[at:]])


expose_pyenv_pythons()


@nox.session
def lint(session):
    """Check style, formatting and the layering of imports."""
    session.install("-e", ".", "ruff==0.17.*", "import-linter")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports")


@nox.session
def types(session):
    """Check the source with mypy, in strict mode."""
    session.install("-e", ".[jit,dev]")
    session.run("mypy")


@nox.session
def tests(session):
    """Run every test on every record, with the newest dependencies and the compiler."""
    session.install("-e", ".[jit,dev]")
    session.run(*PYTEST, "--exhaustive", *session.posargs)


@nox.session
def quick(session):
    """Run the README's test command, in which the slow tests take a share of the records."""
    session.install("-e", ".[jit,dev]")
    session.run(*PYTEST, *session.posargs)


@nox.session
@nox.parametrize(
    ("python", "pins", "jit"),
    [
        nox.param("3.11", OLDEST, True, id="oldest"),
        nox.param("3.12", [], False, id="no-jit"),
        nox.param("3.13", [], True, id="newest"),
        nox.param("3.14", [], True, id="3.14"),
        nox.param("3.14t", [], True, id="free-threaded"),
    ],
)
def matrix(session, pins, jit):
    """Run the tests on another Python, with the oldest or newest dependencies, jit or none."""
    session.install("-e", ".[jit,dev]" if jit else ".[dev]", *pins)
    backends = "numpy,array-api-strict,no-float64" + (",numpy-jit" if jit else "")
    session.run(*PYTEST, f"--portops-backend={backends}", *session.posargs)


@nox.session(venv_backend="uv")
def aarch64(session):
    """Run the compiler's tests on an emulated Arm processor. It needs micromamba and qemu-user."""
    home = Path(session.virtualenv.location, "aarch64")
    packages = ["--platform=linux-aarch64", "python=3.12", "sysroot_linux-aarch64>=2.28"]
    session.run_install(
        "micromamba", "create", "-qy", "-p", home, *CONDA_FORGE, *packages, external=True
    )
    wheels = ["--python-platform=aarch64-manylinux_2_28", "--python-version=3.12"]
    session.install(f"--target={home}/lib/python3.12/site-packages", *wheels, "-e", ".[jit,dev]")
    # This script is also `sys.executable` there, so that the tests can start other processes.
    python, root = home / "bin/emulated", home / "aarch64-conda-linux-gnu/sysroot"
    emulator = f'qemu-aarch64 -cpu neoverse-n1 -L "{root}" -0 "$0"'
    python.write_text(f'#!/bin/sh\nexec {emulator} "{home}/bin/python" "$@"\n')
    python.chmod(0o755)
    # Emulation is slow, so the tests that are mostly of tracing or of CUDA are left out.
    kinds = "instructions", "random_graphs", "loops", "threads", "interrupts", "fuse"
    files = [*[f"tests/fuse/test_{x}.py" for x in kinds], "tests/primitives/test_saturation.py"]
    chosen = session.posargs or [*files, "conformance/test_kernels.py", "--every=40"]
    # QEMU 7.2 aborts when the child of a process with threads starts one.
    options = ["--portops-backend=numpy-jit", "-k", "not fork"]
    session.run(python, "-m", "pytest", "-q", *options, *chosen, external=True)


# Sessions with PyTorch use pip, whose configuration may point to a CPU-only build.
@nox.session(venv_backend="virtualenv")
@nox.parametrize("library", list(LIBRARIES), ids=list(LIBRARIES))
def backend(session, library):
    """Run the conformance suite, and every test that names it, on one array library."""
    session.install("-e", ".[jit,dev]", *LIBRARIES[library])
    chosen = ["-k", library]
    if library == "array-api-strict":
        library, chosen = f"{library},no-float64", ["-k", "strict or no-float64"]
    paths = ["tests", "conformance"]
    session.run(*PYTEST, *paths, f"--portops-backend={library}", *chosen, *session.posargs)


@nox.session(name="cuda-host")
def cuda_host(session):
    """Run the CUDA kernels and CuPy's own routines on the host. It needs g++, and no GPU."""
    if not shutil.which("g++"):
        session.error("g++ was not found; it builds the kernels for the host")
    session.install("-e", ".[dev]", *NVRTC)
    paths = ["tests/cuda_host", "tests/fuse/test_cuda.py", "tests/loops", "tests/adapters"]
    paths += ["conformance"]
    chosen = ["--portops-backend=cuda-host,cuda-host-unfused", "-k", "cuda_host or cuda-host"]
    session.run(*PYTEST, *paths, *chosen, *session.posargs)


@nox.session(venv_backend="virtualenv")
def gpu(session):
    """Check conformance, speed, streams and waits on a real GPU; `-- --help` lists the stages."""
    if not shutil.which("nvidia-smi"):
        session.error("this session needs an NVIDIA GPU and its driver; cuda-host needs neither")
    session.install("-e", ".[jit,dev]", "cupy-cuda13x[ctk]", "torch", "jax[cuda13]")
    session.run("python", "-m", "benchmarks.gpu_check", *session.posargs)


@nox.session(venv_backend="virtualenv")
def benchmarks(session):
    """Time portops beside NumPy, PyTorch, JAX and autograd."""
    session.install("-e", ".[jit,dev]", *PEERS, *LIBRARIES["dask"], "autograd", "matplotlib")
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session(venv_backend="virtualenv")
def accuracy(session):
    """Sweep every elementwise op against mpmath, and rewrite docs/accuracy.md."""
    session.install("-e", ".[jit,dev]", *PEERS)
    options = session.posargs or ["--write", f"--jobs={os.cpu_count()}"]
    session.run("python", "-m", "conformance.accuracy", *options)


@nox.session
def docs(session):
    """Build the manual, with warnings as errors, and run its examples."""
    session.install("-e", ".[jit,dev]", "sphinx", "myst-parser", "furo")
    for builder in ("html", "doctest"):
        session.run("sphinx-build", "-qW", "-b", builder, "docs", f"docs/_build/{builder}")


@nox.session
def downstream(session):
    """Test the example library, with its own noxfile, against an installed portops."""
    session.install("nox")
    session.run("nox", "-f", "examples/downstream/noxfile.py", *session.posargs)


def readme_example():
    """Return the README's Python code as one script."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    if not blocks:
        raise ValueError("README.md has no Python example")
    return "\n".join(blocks)


@nox.session
def package(session):
    """Build the sdist and the wheel, and run the README's example in empty environments."""
    session.install("build", "pip")
    with tempfile.TemporaryDirectory() as outside:
        session.run("python", "-m", "build", "--outdir", outside, silent=True)  # via the sdist
        (wheel,) = Path(outside).glob("*.whl")
        Path(outside, "example.py").write_text(readme_example())
        with session.chdir(outside):
            for name, url in (("wheel", wheel.as_uri()), ("git", f"git+{ROOT.as_uri()}")):
                for extras in ("", "[jit]"):
                    home = Path(outside, f"{name}-{'jit' if extras else 'plain'}")
                    python = str(home / ("Scripts" if os.name == "nt" else "bin") / "python")
                    session.run("python", "-m", "venv", "--without-pip", str(home))
                    install = ["install", "-q", "--no-compile", f"portops{extras} @ {url}"]
                    session.run("pip", "--python", python, *install)
                    session.run(python, "example.py", external=True)
