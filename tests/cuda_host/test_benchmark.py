"""The GPU benchmark, as far as it can run on the doubles. Its times here mean nothing."""

import argparse
import importlib
import itertools
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import cupy
import numpy as np
import pytest

from benchmarks import gpu, gpu_check, peers
from tests.cuda_host.array import to_device


@pytest.fixture
def _stand_ins(monkeypatch):
    """Stand in for what only the benchmark uses of CuPy. Each reading of a clock is 1 ms."""
    event = SimpleNamespace(record=lambda: None, synchronize=lambda: None)
    random = np.random.default_rng(0).random
    monkeypatch.setattr(cupy.cuda, "Event", lambda: event)
    monkeypatch.setattr(cupy.cuda, "get_elapsed_time", lambda start, stop: 1.0)
    monkeypatch.setattr(cupy, "fuse", lambda kernel_name: lambda function: function)
    monkeypatch.setattr(cupy.random, "random", lambda *args: to_device(random(*args)))
    pointer = property(
        lambda x: SimpleNamespace(ptr=x._host.ctypes.data, copy_from_device_async=lambda *_: None)
    )
    monkeypatch.setattr(cupy.ndarray, "data", pointer)
    monkeypatch.setattr(gpu, "_ROUNDS", 1)
    monkeypatch.setattr(gpu, "_CALLS", 1)
    for peer in (peers.Torch, peers.JaxJit):
        monkeypatch.setattr(peer, "__init__", lambda self: importlib.import_module("not_installed"))


@pytest.mark.usefixtures("_stand_ins")
def test_the_peers_agree_and_misses_are_reported(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(gpu, "TARGET_MEGABYTES", 0.25)
    options = argparse.Namespace(megabytes=0.25, json=tmp_path / "gpu.json")
    assert not gpu.report(options, isolated=lambda function, *args: function(*args))
    rows = {(row["case"], row["mode"]): row for row in json.loads(options.json.read_text())}
    assert list(rows) == list(itertools.product(gpu.NAMES, gpu.MODES))
    assert list(rows["sqrt", "forward"]["seconds"]) == ["portops", "cupy", "cupy.fuse"]
    # With equal times, a share is the number of arrays moved over the copy's two.
    assert rows["sqrt", "forward"]["share_of_copy"] == pytest.approx(1)
    assert rows["linear_interpolate", "forward + VJP"]["share_of_copy"] == pytest.approx(5.5)
    printed = capsys.readouterr().out
    assert all(f"{name}: absent" in printed for name in ("torch", "torch.compile", "jax.jit"))
    assert "MISSED logsumexp axis=1, forward: 50% of a copy's bandwidth" in printed
    assert "MISSED linear_interpolate, forward: 1.0x unfused CuPy" in printed
    assert "MISSED sqrt" not in printed


def test_the_check_runs_the_conformance_suite(capfd):
    assert gpu_check.run_tests(["tests/cuda_host", "--op", "floor", "-n0"], ["cuda-host"])
    assert " passed" in capfd.readouterr().out


def test_the_check_stops_without_a_gpu():
    result = subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu_check"],
        cwd=gpu_check.ROOT,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert result.stderr.startswith("This needs CuPy and an NVIDIA GPU, but there is no GPU.")
