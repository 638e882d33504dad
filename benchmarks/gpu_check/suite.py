"""Run a stage's tests, and tell what passed, what failed and what was left unrun."""

import json
import os
import sys
from collections import Counter
from importlib.util import find_spec
from typing import NamedTuple

from benchmarks.gpu_check.run import Verdict, gpu_properties

_MOST_WORKERS, _BYTES_FOR_A_WORKER = 14, 2**31
_MOST_FAILURES_SHOWN = 25
_NOTHING_COLLECTED = 5  # pytest's status


class Tests(NamedTuple):
    verdict: Verdict
    #: What `plugin` wrote of each test.
    rows: list[dict]


def _workers():
    """Most of the time goes in compiling, on the host, but each worker has a CUDA context."""
    room = gpu_properties()["totalGlobalMem"] // _BYTES_FOR_A_WORKER
    return max(min(os.cpu_count(), room, _MOST_WORKERS), 1)


def run_tests(run, *paths, under=()):
    """Run the tests that `plugin` selects for this stage. `under` is a tool to run Python under."""
    command = [*under, sys.executable, "-m", "pytest", "-q", "--tb=short"]
    # Old versions of pytest-benchmark warn under xdist, and warnings are errors.
    command += ["-p", "no:benchmark", "-p", "benchmarks.gpu_check.plugin"]
    command += [f"--gpu-stage={run.name}", f"--gpu-results={run.results}"]
    command += ["--portops-backend=cupy,cupy-jit", "conformance", "tests/fuse/test_cuda.py", *paths]
    if find_spec("xdist") and not under:
        command += ["-n", str(_workers()), "--dist", "worksteal"]
    start = run.results.stat().st_size
    status = run.command(*command, *run.options.for_pytest)
    rows = list(map(json.loads, run.results.read_bytes()[start:].split(b"\n")[:-1]))
    selected = next((row["selected"] for row in rows if "selected" in row), None)
    rows = [row for row in rows if "test" in row]
    return Tests(_summarize(run, status, selected, rows), rows)


def _summarize(run, status, selected, rows):
    if selected is None:
        run.say("pytest did not get as far as selecting the tests.")
        return Verdict.UNFINISHED if status is None else Verdict.FAILED
    failures = {row["test"]: row for row in reversed(rows) if row["outcome"] == "failed"}
    outcomes = {row["test"]: row["outcome"] for row in [*rows, *failures.values()]}
    for test in sorted(failures)[:_MOST_FAILURES_SHOWN]:
        run.say(f"FAILED {test.partition('::')[2]}: {failures[test]['error']}")
    unrun = {test: op for test, op in selected.items() if test not in outcomes}
    counts = Counter(outcomes.values()) + Counter({"not run": len(unrun)})
    run.say(
        f"Of {len(selected)} tests: " + ", ".join(f"{n} {x}" for x, n in sorted(counts.items()))
    )
    if unrun:
        run.record(unrun=list(unrun))
        ops = list(dict.fromkeys(unrun.values()))
        only = "" if None in ops else f" --op '{','.join(ops)}'"
        run.say(f"Run the rest with: --stages {run.name}{only}")
    if failures or status not in (0, None, _NOTHING_COLLECTED):
        return Verdict.FAILED
    if unrun or status is None:
        return Verdict.UNFINISHED
    return Verdict.PASSED if counts["passed"] else Verdict.EMPTY
