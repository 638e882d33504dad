"""Time one program's derivative in each library, by turns, with the results compared."""

import functools
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np

from benchmarks import measure
from benchmarks.isolation import Lost, attempt
from benchmarks.libraries import LIBRARIES

_TURNS = 5
_ready = {}


@functools.cache
def started(name, warm_up):
    """Return a library that has compiled `warm_up`: a process pays only once for starting up."""
    library = LIBRARIES[name]()
    bound(library, warm_up)()
    return library


def bound(library, build):
    """Return a call of the derivative of the case that `build` makes from a `lib`."""
    function, arrays, count = build(library.lib)
    return partial(library.derivative(function, count), *map(library.array, arrays))


def _prepare(name, warm_up, build):
    library = started(name, warm_up)
    call = _ready["call"] = bound(library, build)
    return measure.seconds_once(call), list(map(library.to_numpy, call()))


def _time():
    return measure.median_seconds(_ready["call"])


def check_agreement(ours, theirs, label=""):
    for got, want in zip(ours, theirs, strict=True):
        tolerance = (1e-3 if want.dtype == np.float32 else 1e-8) * abs(want).max()
        np.testing.assert_allclose(got, want, atol=tolerance, equal_nan=False, err_msg=label)


def against_fastest(seconds):
    """Name the fastest peer, and say how many times as fast portops is."""
    rival = min(seconds.keys() - {"portops"} or seconds, key=seconds.get)
    return {"fastest_peer": rival, "ratio": seconds[rival] / seconds["portops"]}


def _compare(processes, warm_up, case, build):
    firsts, results, lost = {}, {}, {}
    for name, process in processes.items():
        # torch.compile cannot take every program. Any other failure is a fault of the benchmark.
        job = (attempt, _prepare) if name == "torch.compile" else (_prepare,)
        if isinstance(prepared := process(*job, name, warm_up, build), Lost):
            lost[name] = prepared.reason
        else:
            firsts[name], results[name] = prepared
            check_agreement(results["portops"], results[name], f"{case} on {name}")
    turns = [{name: processes[name](_time) for name in firsts} for _ in range(_TURNS)]
    seconds = {name: min(turn[name] for turn in turns) for name in firsts}
    row = {"case": case, "seconds": seconds, "first_seconds": firsts, "lost": lost}
    return row | against_fastest(seconds)


@contextmanager
def against(peers, warm_up):
    """Give a function from a case's name and its `build` to a row of figures."""
    with ExitStack() as stack:
        processes = {name: stack.enter_context(measure.Process()) for name in ("portops", *peers)}
        yield partial(_compare, processes, warm_up)
