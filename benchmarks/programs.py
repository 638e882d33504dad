"""Gradients of whole programs, beside JAX and PyTorch."""

import math
import statistics
from functools import partial

import numpy as np

from benchmarks import contest, measure
from benchmarks.libraries import LIBRARIES
from benchmarks.program_cases import build


def warm_up(lib):
    return lambda x: lib.sum(lib.exp(-x) * x), [np.ones((300, 300))], 1


def line(row):
    times, firsts = (
        "  ".join(f"{name} {1e3 * seconds:.4g}" for name, seconds in row[key].items())
        for key in ("seconds", "first_seconds")
    )
    losses = "".join(f"  | {name} {reason}" for name, reason in row["lost"].items())
    ratio = row.get("ratio", math.nan)
    return f"{row['case']:18}{ratio:5.2f}x  ms: {times}  | first call: {firsts}{losses}"


def summary(rows):
    worst = min(rows, key=lambda row: row["ratio"])
    mean = statistics.geometric_mean(row["ratio"] for row in rows)
    return (
        f"Geometric mean of {len(rows)} programs: {mean:.2f}x the fastest peer. "
        f"Worst case: {worst['ratio']:.2f}x, `{worst['case']}`."
    )


def run(names, peers):
    """Print and return one row for each program."""
    rows = []
    with contest.against([peer for peer in peers if peer in LIBRARIES], warm_up) as compare:
        for name in names:
            rows.append(compare(name, partial(build, name)))
            print(line(rows[-1]), flush=True)
    print(summary(rows))
    return rows


def _solve_by_rows(xp, triangle, b):
    x = xp.zeros_like(b)
    for i in range(b.shape[0]):
        x[i] = (b[i] - triangle[i, :i] @ x[:i]) / triangle[i, i]
    return x


def substitution(size=2000):
    """A triangular solve as a Python loop over rows. It yields rows as those of `overheads` do."""
    library = contest.started("portops", warm_up)
    po, rng = library.lib, np.random.default_rng(0)
    triangle, b = np.eye(size) + np.tril(rng.random((size, size))) / size, rng.random(size)
    gradient = library.derivative(lambda *args: po.sum(_solve_by_rows(po, *args)), 2)
    calls = partial(gradient, triangle, b), partial(_solve_by_rows, np, triangle, b)
    first = measure.seconds_once(calls[0])
    of_b = np.linalg.solve(triangle.T, np.ones(size))
    contest.check_agreement(calls[0](), [-np.tril(np.outer(of_b, calls[1]())), of_b])
    turns = [[measure.median_seconds(call) for call in calls] for _ in range(3)]
    name = f"gradient of a {size}x{size} triangular solve by rows"
    yield name, *(1e3 * np.min(turns, axis=0)), "ms", "NumPy's forward pass"
    yield f"{name}, first call", 1e3 * first, None, "ms", None
