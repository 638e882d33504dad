"""One run of the check: its time limit, its files, and the commands that it starts."""

import contextlib
import json
import math
import os
import signal
import subprocess
import threading
import time
import traceback
from enum import StrEnum

from benchmarks.gpu import ROOT


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "FAILED"
    UNFINISHED = "UNFINISHED"
    EMPTY = "no test was selected"


def append(path, **row):
    """Add one line of JSON to a file, at once."""
    with open(path, "a") as file:
        file.write(json.dumps(row) + "\n")


def gpu_properties():
    import cupy

    return cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)


def _describe_gpu():
    import cupy

    name, cuda = gpu_properties()["name"].decode(), cupy.cuda.runtime.runtimeGetVersion()
    return f"{name}, CuPy {cupy.__version__}, CUDA {cuda}"


def _environment():
    """Let a child import portops from this checkout, and all else from where we do."""
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    path = os.pathsep.join(map(os.path.abspath, [ROOT / "src", ROOT, *inherited]))
    return os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}


def _kill(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


class Run:
    """Each stage adds to a log of its own, and to one file of results that all share."""

    def __init__(self, options):
        self.options, self.folder = options, options.out.resolve()
        self.results = self.folder / "results.jsonl"
        self.deadline = time.monotonic() + 60 * options.minutes
        self.name = None  # of the stage that is running
        self._verdicts = set()

    @property
    def passed(self):
        return self._verdicts - {Verdict.EMPTY} == {Verdict.PASSED}

    @property
    def seconds_left(self):
        return self.deadline - time.monotonic()

    def say(self, text):
        print(text, flush=True)
        with open(self.folder / f"{self.name}.log", "a", encoding="utf-8") as log:
            print(text, file=log)

    def record(self, **row):
        append(self.results, stage=self.name, **row)

    def stage(self, name, function):
        """Return the verdict of ``function(self)``. An error in it costs no other stage."""
        self.name, start, machine = name, time.monotonic(), _describe_gpu()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.say(f"=== {name}, on {machine}")
        self.record(machine=machine)
        try:
            if self.seconds_left > 0:
                verdict = function(self)
            else:
                self.say(f"No time was left to start. Run it with: --stages {name}")
                verdict = Verdict.UNFINISHED
        except Exception:
            self.say(traceback.format_exc())
            verdict = Verdict.FAILED
        seconds = round(time.monotonic() - start)
        self.say(f"=== {name}, after {seconds} s: {verdict}")
        self.record(verdict=verdict, seconds=seconds)
        self._verdicts.add(verdict)
        return verdict

    def command(self, *words):
        """Log a command's output, and return its status, or None if it ran out of time."""
        with subprocess.Popen(
            words,
            cwd=ROOT,
            env=_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            process_group=0,  # so that its workers can be stopped with it
        ) as process:
            timer = threading.Timer(self.seconds_left, _kill, [process])
            if self.deadline < math.inf:
                timer.start()
            try:
                for line in process.stdout:
                    self.say(line.rstrip())
                status = process.wait()
            finally:
                timer.cancel()
                _kill(process)
        if status and self.seconds_left <= 0:
            self.say(f"Stopped at the limit of {self.options.minutes:g} minutes.")
            return None
        return status
