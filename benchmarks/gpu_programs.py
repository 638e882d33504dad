"""The whole programs on a GPU, beside each peer that is installed."""

import json
import time
from functools import partial

from benchmarks import contest, gpu_peers, measure, programs
from benchmarks.isolation import Lost, run_jobs
from benchmarks.libraries import LIBRARIES
from benchmarks.program_cases import build

#: The seconds that a peer may take over one program, compiling included.
_PATIENCE = 180


def _start(name):
    """Return a library whose arrays are on the GPU, and what times it there."""
    if isinstance(timer := gpu_peers.start(name), Lost):
        return timer
    library = LIBRARIES[name]()
    library.array, library.to_numpy = timer.array, timer.to_numpy
    if name == "jax.jit":  # it is to queue its calls and multiply in full float32, as the rest do
        library.compiled = library.jax.jit
        library.jax.config.update("jax_default_matmul_precision", "highest")
    contest.bound(library, programs.warm_up)()
    return library, timer


def _time(started, name, longest):
    library, timer = started
    call, results = contest.bound(library, partial(build, name, longest=longest)), []
    first = measure.seconds_once(lambda: results.extend(map(library.to_numpy, call())))
    return results, first, gpu_peers.seconds_per_call(timer, call)


def _enter(row, peer, ours, figures):
    """Put a peer's figures into a row, or else why there are none."""
    if isinstance(figures, Lost):
        row["lost"][peer] = figures.reason
        return
    results, first, seconds = figures
    try:
        contest.check_agreement(results if isinstance(ours, Lost) else ours[0], results)
    except (AssertionError, ValueError) as error:
        row["lost"][peer] = gpu_peers.disagreement(error).reason
    else:
        row["first_seconds"][peer], row["seconds"][peer] = first, seconds


def _measure(names, longest, deadline):
    """Yield each peer's name, and a program's row as soon as that peer has tried it."""
    rows = [{"case": name, "seconds": {}, "first_seconds": {}, "lost": {}} for name in names]
    jobs, ours = [(_time, name, longest) for name in names], {}
    for peer in LIBRARIES:
        # A peer that keeps hanging must leave time for the rest.
        until = (
            deadline if peer in ("portops", "torch.compile") else (time.monotonic() + deadline) / 2
        )
        for at, figures in enumerate(run_jobs(partial(_start, peer), jobs, _PATIENCE, until)):
            _enter(rows[at], peer, ours.setdefault(at, figures), figures)
            yield peer, rows[at]


def report(options, deadline, say, record):
    """Time the programs, and return whether portops ran them all and no peer disputes it."""
    rows = {}
    for peer, row in _measure(options.programs, options.longest, deadline):
        if "portops" in row["seconds"] and len(row["seconds"]) > 1:
            row |= contest.against_fastest(row["seconds"])
        rows[row["case"]] = row
        record(peer=peer, **row)
        if options.json:
            options.json.with_suffix(".programs.json").write_text(
                json.dumps([*rows.values()], indent=1)
            )
    say("\n".join(map(programs.line, rows.values())))
    if compared := [row for row in rows.values() if "ratio" in row]:
        say(programs.summary(compared))
    return not any("portops" in row["lost"] or gpu_peers.is_disputed(row) for row in rows.values())
