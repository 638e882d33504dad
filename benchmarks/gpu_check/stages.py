"""The stages, the most telling first. Each takes a `Run` and returns a `Verdict`."""

import shutil
import sys

from benchmarks import gpu, gpu_programs
from benchmarks.gpu_check import suite
from benchmarks.gpu_check.run import Verdict
from portops._fuse.cuda.render import KERNEL_NAME


def representative(run):
    """The representative ops' conformance, and each plan of a kernel."""
    return suite.run_tests(run).verdict


def _timed(run, report):
    if report(run.options, run.deadline, run.say, run.record):
        return Verdict.PASSED
    return Verdict.FAILED if run.seconds_left > 0 else Verdict.UNFINISHED


def benchmark(run):
    """The representative ops' speed, beside each peer."""
    return _timed(run, gpu.report)


def programs(run):
    """The whole programs' speed, beside each peer."""
    return _timed(run, gpu_programs.report)


def waits(run):
    """Which ops wait for the device, and whether all work is on the current stream."""
    tests = suite.run_tests(run, "benchmarks/gpu_check/test_streams.py")
    seen, documented = {}, set()
    for row in tests.rows:
        for mode, where in row.get("waits", {}).items():
            seen.setdefault(row["op"], {}).setdefault(where, set()).add(mode)
        if row.get("documented"):
            documented.add(row["op"])
    for label in sorted(seen.keys() - documented):
        for where, modes in seen[label].items():
            run.say(f"WAITS, undocumented: {label} ({', '.join(sorted(modes))}) at {where}")
    run.say(f"Wait, as documented: {', '.join(sorted(documented & seen.keys())) or 'none'}")
    run.say(f"Documented to, but do not: {', '.join(sorted(documented - seen.keys())) or 'none'}")
    return tests.verdict


def kernels(run):
    """The other ops' conformance, with kernels."""
    return suite.run_tests(run).verdict


def unfused(run):
    """The other ops' conformance, on CuPy's own functions."""
    return suite.run_tests(run).verdict


def _tool(name):
    if (path := shutil.which(name)) is None:
        raise FileNotFoundError(f"{name} is not on the PATH; it comes with the CUDA toolkit")
    return path


def sanitizer(run):
    """The reductions under compute-sanitizer: stray accesses, and races in shared memory."""
    for check in ("memcheck", "racecheck"):
        # Python's libraries probe the driver with calls that fail, which is no fault of a kernel.
        options = ["--tool", check, "--error-exitcode", "1", "--report-api-errors", "no"]
        verdict = suite.run_tests(run, under=[_tool("compute-sanitizer"), *options]).verdict
        if verdict != Verdict.PASSED:
            return verdict
    return verdict


def profile(run):
    """What limits the kernels of logsumexp and rrelu, from ncu."""
    options = ["--clock-control", "none", "--kernel-name", KERNEL_NAME]
    for section in ("SpeedOfLight", "LaunchStats", "Occupancy"):
        options += ["--section", section]
    script = [sys.executable, "-m", "benchmarks.gpu_check.profiled", str(run.options.megabytes)]
    status = run.command(_tool("ncu"), *options, *script)
    return {0: Verdict.PASSED, None: Verdict.UNFINISHED}.get(status, Verdict.FAILED)


STAGES = {
    x.__name__: x
    for x in (representative, benchmark, waits, kernels, unfused, programs, sanitizer, profile)
}
#: These need NVIDIA's tools, and run only when named.
OPTIONAL = ("sanitizer", "profile")
