"""Run a script in a process of its own, so that a crash or a hang fails only its test."""

import os
import subprocess
import sys
import textwrap

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, forks or signals")

_START = """
import gc, os, signal, sys, threading, time, numpy as np, portops as po
x = np.ones(10**6)
threads = lambda: len(os.listdir('/proc/self/task'))
"""


def run_script(*parts, shell_first=":", **environment):
    limits = ("OMP_NUM_THREADS", "PORTOPS_NUM_THREADS")
    inherited = {name: value for name, value in os.environ.items() if name not in limits}
    # From Python 3.12, `fork` warns if there are threads.
    warnings = ["-W", "error", "-W", "ignore::DeprecationWarning"]
    script = "\n".join(map(textwrap.dedent, (_START, *parts)))
    command = [
        "sh",
        "-c",
        f'{shell_first}; exec "$@"',
        "sh",
        sys.executable,
        *warnings,
        "-c",
        script,
    ]
    subprocess.run(command, check=True, timeout=300, env=inherited | environment)
