"""Run the whole conformance suite on a real GPU, and then the GPU benchmark.

Options that are not listed here go to pytest, such as ``--op softmax``.
"""

import argparse
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[1]
# So that a bare checkout will do, in this process and in those that it starts.
sys.path.insert(0, str(ROOT / "src"))

from benchmarks import gpu  # noqa: E402


def _describe_gpu():
    import cupy

    name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    return f"{name}, CuPy {cupy.__version__}, CUDA {cupy.cuda.runtime.runtimeGetVersion()}"


def run_tests(options, backends=("cupy", "cupy-jit")):
    """Run each test that takes a back end on `backends`, and return whether all passed."""
    command = [sys.executable, "-m", "pytest", "-q", "conformance", "tests/fuse/test_cuda.py"]
    if find_spec("xdist"):  # most of the time goes in compiling, on the host
        command += ["-n", "auto", "--maxprocesses", "8"]
    command += [f"--portops-backend={','.join(backends)}", "-k", " or ".join(backends), *options]
    path = os.pathsep.join(filter(None, [str(ROOT / "src"), os.environ.get("PYTHONPATH")]))
    return subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": path}).returncode == 0


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu_check", description=__doc__, allow_abbrev=False
    )
    gpu.add_options(parser)
    options, for_pytest = parser.parse_known_args()
    gpu.require_gpu()
    if absent := [name for name in ("pytest", "mpmath", "scipy") if find_spec(name) is None]:
        sys.exit(f"The conformance suite needs {' and '.join(absent)}: pip install -e '.[dev]'")
    print(_describe_gpu(), flush=True)
    passed = run_tests(for_pytest)
    fast = gpu.report(options)
    print(f"Conformance {'passed' if passed else 'FAILED'}.")
    sys.exit(0 if passed and fast else 1)


if __name__ == "__main__":
    main()
