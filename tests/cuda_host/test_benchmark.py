"""The GPU check and benchmark, rehearsed on the doubles. Their times here mean nothing."""

import argparse
import itertools
import json
import math
import os
import subprocess
import sys
import textwrap
import time

import pytest

from benchmarks import gpu
from benchmarks.gpu_check import hold, suite
from benchmarks.gpu_check.run import Run, Verdict
from benchmarks.isolation import OUT_OF_TIME, Lost, run_jobs
from tests.cuda_host import nvrtc

SITE = """
import os, cupy
from tests.cuda_host import array, streams

streams.install()
"""


@pytest.fixture
def check(tmp_path):
    """Run the real command. Each of its processes installs the doubles, and runs `planted`."""

    def check(*options, planted=""):
        (tmp_path / "sitecustomize.py").write_text(SITE + textwrap.dedent(planted))
        paths = {
            "PYTHONPATH": [tmp_path, gpu.ROOT, gpu.ROOT / "src"],
            "PATH": [tmp_path, os.environ["PATH"]],
        }
        result = subprocess.run(
            [sys.executable, "-m", "benchmarks.gpu_check", "--out", tmp_path / "out", *options],
            env=os.environ | {name: os.pathsep.join(map(str, x)) for name, x in paths.items()},
            capture_output=True,
            text=True,
        )
        print(result.stdout, result.stderr)
        lines = (tmp_path / "out" / "results.jsonl").read_text().splitlines()
        return result.returncode, result.stdout, list(map(json.loads, lines))

    return check


def verdicts(rows):
    return {row["stage"]: row["verdict"] for row in rows if "verdict" in row}


def test_the_stages_share_the_conformance_suite(check, tmp_path):
    stages = ["representative", "kernels", "unfused"]
    options = ["--stages", ",".join(stages), "--op", "sqrt,floor", "-k", "bad_input or layouts"]
    status, _, rows = check(*options, "-n0")
    assert (status, verdicts(rows)) == (0, dict.fromkeys(stages, "passed"))
    ran = {(row["stage"], row["test"].partition("[")[2]) for row in rows if "test" in row}
    assert ran == {
        *(("representative", "sqrt-cupy]"), ("representative", "sqrt-cupy-jit]")),
        *(("kernels", "floor-cupy-jit]"), ("unfused", "floor-cupy]")),
    }
    assert " passed" in (tmp_path / "out" / "kernels.log").read_text()


def test_ops_that_wait_or_stray_or_fault_are_found(check):
    planted = """
        floor, ceil, trunc = cupy.floor, cupy.ceil, cupy.trunc

        def straying(x):
            with cupy.cuda.Stream.null:
                return ceil(x)

        def fail(*_):
            raise RuntimeError("an illegal address")

        def faulting(x):
            streams.Stream.synchronize = fail
            return trunc(x)

        cupy.floor, cupy.ceil, cupy.trunc = lambda x: (x.get(), floor(x))[1], straying, faulting
    """
    chosen = ["--op", "floor,ceil,trunc,nonzero,sqrt", "-k", "not jit or sqrt", "-n1"]
    status, printed, rows = check("--stages", "waits", *chosen, planted=planted)
    assert (status, verdicts(rows)) == (1, {"waits": "FAILED"})
    assert "WAITS, undocumented: floor (VJP, forward) at " in printed
    assert "Wait, as documented: nonzero\n" in printed
    assert "[ceil-cupy]: AssertionError: the forward does work off the current stream" in printed
    assert "FAILED test_stream[trunc-cupy]" in printed
    assert "Of 6 tests: 3 failed, 3 passed\n" in printed


def test_a_blind_method_fails_its_control(check):
    options = ["--stages", "waits", "--op", "nonzero", "-n0"]
    status, printed, _ = check(*options, planted="array._wait = lambda what: None")
    assert status == 1
    assert "control: a copy to the host was not seen to wait" in printed


@pytest.mark.parametrize("architecture", nvrtc.ARCHITECTURES)
def test_the_holding_kernel_compiles(architecture):
    log, ptx = nvrtc.compile_module(hold.SOURCE, architecture)
    assert ptx is not None, log
    assert "ld.volatile" in ptx


def test_a_faulty_peer_loses_only_its_own_row(check, tmp_path):
    planted = """
        from benchmarks import gpu_peers

        class Faulty(gpu_peers.CuPyFuse):
            def __init__(self):
                super().__init__()
                self.vjps["clip"] = lambda g, y, x: os._exit(9)
                self.vjps["sqrt"] = lambda g, y, x: g / y
                self.vjps["rsqrt"] = lambda g, y, x: 1 / 0

        gpu_peers.PEERS |= {"cupy.fuse": Faulty, "jax.jit": lambda: os._exit(3)}
        gpu_peers.PEERS["torch"] = lambda: __import__("not_installed")
        del gpu_peers.PEERS["torch.compile"]
        gpu_peers._ROUNDS = gpu_peers._CALLS = 1
    """
    options = ["--stages", "benchmark", "--megabytes", "0.1", "--json", tmp_path / "gpu.json"]
    status, printed, written = check(*options, planted=planted)
    assert (status, verdicts(written)) == (1, {"benchmark": "FAILED"})
    rows = {(x["case"], x["mode"]): x for x in json.loads((tmp_path / "gpu.json").read_text())}
    assert list(rows) == list(itertools.product(gpu.NAMES, gpu.MODES))
    faults = {"clip": "CRASHED with status 9", "sqrt": "DISAGREES", "rsqrt": "FAILED with Zero"}
    for (case, mode), row in rows.items():
        fault = faults.get(case) if mode != "forward" else None
        assert list(row["seconds"]) == ["portops", "cupy", "cupy.fuse"][: 2 if fault else 3]
        assert not fault or row["lost"]["cupy.fuse"].startswith(fault)
    assert "torch: absent" in printed
    assert "jax.jit: CRASHED with status 3\n" in printed
    # With equal times, a share is the number of arrays moved over the copy's two.
    assert rows["sqrt", "forward"]["share_of_copy"] == pytest.approx(1)
    assert rows["linear_interpolate", "forward + VJP"]["share_of_copy"] == pytest.approx(5.5)
    assert list(gpu.missed_targets(rows["sqrt", "forward"])) == []
    assert list(gpu.missed_targets(rows["logsumexp axis=1", "forward"])) == [
        "logsumexp axis=1, forward: 50% of a copy's bandwidth, not 85%",
        "logsumexp axis=1, forward: 1.0x unfused CuPy, not 3x",
    ]


def test_programs_are_timed_and_compared(check, tmp_path):
    planted = """
        from benchmarks import gpu_peers, libraries

        class Faulty(libraries.Portops):
            def __init__(self):
                super().__init__()
                self.lib.softplus = self.lib.exp

        libraries.LIBRARIES |= {"torch": Faulty}
        del libraries.LIBRARIES["jax.jit"], libraries.LIBRARIES["torch.compile"]
        gpu_peers.PEERS["torch"] = gpu_peers.Portops
        gpu_peers._ROUNDS = gpu_peers._CALLS = 1
    """
    options = [
        "--programs",
        "nbody",
        "small_posterior",
        "--longest",
        "8",
        "--json",
        tmp_path / "x.json",
    ]
    status, printed, written = check("--stages", "programs", *options, planted=planted)
    assert (status, verdicts(written)) == (1, {"programs": "FAILED"})
    agreed, disputed = json.loads((tmp_path / "x.programs.json").read_text())
    assert (agreed["fastest_peer"], agreed["lost"]) == ("torch", {})
    assert disputed["lost"]["torch"].startswith("DISAGREES")
    assert "Geometric mean of 1 programs: 1.00x" in printed


def test_a_job_that_hangs_loses_only_itself():
    jobs = [(max, 1), (min, 1)]
    assert list(run_jobs(int, jobs, 60, time.monotonic())) == [OUT_OF_TIME] * 2
    hanging, after = run_jobs(time.time, [(time.sleep,), (min, 1)], 2, math.inf)
    assert (hanging, after) == (Lost("HUNG for 2 s"), 1)


def test_nvidias_tools_are_given_commands_that_run(check, tmp_path):
    script = f'#!/bin/sh\nwhile [ "$1" != "{sys.executable}" ]; do shift; done\n"$@" && exit '
    for name, status in (("compute-sanitizer", 1), ("ncu", 0)):
        (tmp_path / name).write_text(f"{script}{status}\nexit 2\n")
        (tmp_path / name).chmod(0o755)
    _, printed, rows = check("--stages", "sanitizer,profile", "--megabytes", "0.1", "-k", "three")
    assert verdicts(rows) == {"sanitizer": "FAILED", "profile": "passed"}
    assert "Of 1 tests: 1 passed" in printed
    assert "Launching rrelu" in printed


def test_the_limit_stops_a_command_and_says_what_is_left(tmp_path, capsys):
    run = Run(argparse.Namespace(out=tmp_path, minutes=0.01))
    run.name = "kernels"
    status = run.command("sh", "-c", "sleep 600 & sleep 600")
    selected = {"a[exp]": "exp", "a[log]": "log", "b[log]": "log", "a[tan]": "tan"}
    rows = [{"test": test, "outcome": "passed"} for test in ("a[exp]", "a[log]")]
    assert suite._summarize(run, status, selected, rows) == Verdict.UNFINISHED
    assert capsys.readouterr().out.splitlines() == [
        "Stopped at the limit of 0.01 minutes.",
        "Of 4 tests: 2 not run, 2 passed",
        "Run the rest with: --stages kernels --op 'log,tan'",
    ]


@pytest.mark.parametrize("module", ["benchmarks.gpu_check", "benchmarks.gpu"])
def test_it_stops_without_a_gpu(module):
    result = subprocess.run(
        [sys.executable, "-m", module],
        cwd=gpu.ROOT,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert result.stderr.startswith("This needs CuPy and an NVIDIA GPU, but there is no GPU.")
