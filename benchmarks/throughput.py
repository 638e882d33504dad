"""Large arrays: each case beside every peer, in turns, with the results compared."""

import functools
import statistics
from contextlib import ExitStack

import numpy as np

from benchmarks import measure
from benchmarks.cases import CASES, make_inputs
from benchmarks.peers import PEERS, as_tuple

MODES = ("forward", "forward + VJP")
_ROUNDS = 3
_ready = {}


@functools.cache
def peer_named(name):
    return PEERS[name]()


def sample(array):
    flat = array.reshape(-1)
    return flat[:: max(len(flat) // 50_001, 1)].astype(float)


def _prepare(peer_name, case_name, side, dtype, mode):
    """In a peer's process: compile the case. Return samples of its results, and its bytes."""
    _ready.clear()
    peer, case = peer_named(peer_name), CASES[case_name]
    arrays = make_inputs(case, side, dtype)
    args = [peer.array(x) for x in arrays]
    call = peer.forward(case, args)
    if mode != "forward":
        shapes = [x.shape for x in as_tuple(case.function(peer.lib, *args))]
        seeds = [np.random.default_rng(1).uniform(0.5, 1, x).astype(dtype) for x in shapes]
        call = peer.with_vjp(case, args, tuple(map(peer.array, seeds)))
    if call is None:
        return None
    _ready["call"] = call
    results = [peer.to_numpy(x) for x in as_tuple(call())]
    return [sample(x) for x in results], sum(x.nbytes for x in results)


def _time():
    return measure.median_seconds(_ready["call"])


def _peak():
    return measure.peak_bytes(_ready["call"])


def check_agreement(label, case, ours, theirs):
    for got, want in zip(ours, theirs, strict=True):
        if case.random:  # the streams differ, so only the distributions can agree
            np.testing.assert_allclose(got.mean(), want.mean(), rtol=0.01, err_msg=label)
        else:
            scale = np.abs(want).max()
            np.testing.assert_allclose(got, want, rtol=2e-3, atol=1e-3 * scale, err_msg=label)


def _measure(processes, name, side, dtype, mode):
    prepared = {
        peer: run(_prepare, peer, name, side, dtype, mode) for peer, run in processes.items()
    }
    able = [peer for peer in processes if prepared[peer]]
    samples, output_bytes = prepared["portops"]
    for peer in able:
        check_agreement(f"{name} on {peer}", CASES[name], samples, prepared[peer][0])
    rounds = [{peer: processes[peer](_time) for peer in able} for _ in range(_ROUNDS)]
    seconds = {peer: min(each[peer] for each in rounds) for peer in able}
    rival = min(able[1:] or able, key=seconds.get)
    return {
        "suite": CASES[name].suite,
        "case": name,
        "side": side,
        "dtype": dtype,
        "mode": mode,
        "seconds": seconds,
        "peak_bytes": {peer: processes[peer](_peak) for peer in able},
        "output_bytes": output_bytes,
        "fastest_peer": rival,
        "ratio": seconds[rival] / seconds["portops"],
    }


def _line(row):
    times = "  ".join(f"{peer} {1e3 * time:.2f}" for peer, time in row["seconds"].items())
    peaks = [row["peak_bytes"][peer] / 2**20 for peer in ("portops", row["fastest_peer"])]
    return (
        f"{row['case']:21}{row['dtype']} {row['side']:5} {row['mode']:14}{row['ratio']:5.2f}x  "
        f"ms: {times}  | peak MiB: {peaks[0]:.0f} (outputs {row['output_bytes'] / 2**20:.0f}; "
        f"{row['fastest_peer']} {peaks[1]:.0f})"
    )


def run(names, peers, sides, dtypes, pages):
    """Print and return one row for each case, size, dtype and mode."""
    rows = []
    measure.use_pages(pages)
    with ExitStack() as stack:
        processes = {peer: stack.enter_context(measure.Process()) for peer in ("portops", *peers)}
        for dtype in dtypes:
            for name in names:
                for side in sides:
                    for mode in MODES:
                        rows.append(_measure(processes, name, side, dtype, mode) | {"pages": pages})
                        print(_line(rows[-1]), flush=True)
    return rows


def summarize(rows):
    """Yield each suite's geometric mean and worst ratio: over all sizes, and for each.

    A case that draws is left out, since it mostly compares the libraries' generators.
    """
    rows = [row for row in rows if not CASES[row["case"]].random]
    for suite, dtype in dict.fromkeys((row["suite"], row["dtype"]) for row in rows):
        chosen = [row for row in rows if (row["suite"], row["dtype"]) == (suite, dtype)]
        for side in (None, *sorted({row["side"] for row in chosen})):
            ratios = [row["ratio"] for row in chosen if side in (None, row["side"])]
            yield suite, dtype, side, statistics.geometric_mean(ratios), min(ratios)
