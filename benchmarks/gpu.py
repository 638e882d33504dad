"""Time the representative ops and the whole programs on a GPU, beside each installed peer."""

import argparse
import itertools
import json
import math
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks import gpu_peers, gpu_programs, program_cases
from benchmarks.cases import CASES
from benchmarks.isolation import Lost, run_jobs
from benchmarks.throughput import MODES, check_agreement

ROOT = Path(__file__).resolve().parents[1]
# So that a bare checkout will do, in this process and in the peers'.
sys.path.insert(0, str(ROOT / "src"))

NAMES = [name for name, case in CASES.items() if case.suite == "representative"]
#: The targets, which hold for arrays of `TARGET_MEGABYTES`.
TARGET_MEGABYTES, TARGET_SHARE, TARGET_SPEEDUP = 256, 0.85, 3.0
_SPEEDUP_CASES = ("logsumexp", "linear_interpolate")
#: The seconds that a peer may take over one row, compiling included.
PATIENCE = 120


def _if_it_agrees(case_name, ours, theirs):
    if isinstance(ours, Lost) or isinstance(theirs, Lost):
        return theirs
    try:
        check_agreement("", CASES[case_name], ours.samples, theirs.samples)
    except (AssertionError, ValueError) as error:
        return gpu_peers.disagreement(error)
    return theirs


def _measure(rows, side, deadline):
    """Fill in the rows, and yield each peer's name and row as soon as it has been tried."""
    (copy,) = run_jobs(gpu_peers.OnCuPy, [(gpu_peers.copy_bandwidth, side)], PATIENCE, deadline)
    jobs = [(gpu_peers.time_row, side, row["case"], row["mode"]) for row in rows]
    ours = {}
    for done, name in enumerate(gpu_peers.PEERS):
        # A peer that keeps hanging must leave time for the rest.
        is_limited = 0 < done < len(gpu_peers.PEERS) - 1
        until = (time.monotonic() + deadline) / 2 if is_limited else deadline
        for at, figures in enumerate(
            run_jobs(partial(gpu_peers.start, name), jobs, PATIENCE, until)
        ):
            row = rows[at]
            figures = _if_it_agrees(row["case"], ours.setdefault(at, figures), figures)
            if isinstance(figures, Lost):
                row["lost"][name] = figures.reason
            else:
                row["seconds"][name] = figures.seconds
            if name == "portops" and name in row["seconds"]:
                row["bytes_per_second"] = figures.least_bytes / figures.seconds
                if isinstance(copy, Lost):
                    row["lost"]["copy"] = copy.reason
                else:
                    row["share_of_copy"] = row["bytes_per_second"] / copy
                    row["copy_bytes_per_second"] = copy
            yield name, row


def _label(row):
    return f"{row['case']}, {row['mode']}"


def _line(row):
    rate, share = (row.get(key, math.nan) for key in ("bytes_per_second", "share_of_copy"))
    times = "  ".join(f"{name} {1e3 * seconds:.3f}" for name, seconds in row["seconds"].items())
    return f"{row['case']:19}{row['mode']:14}{rate / 1e9:6.0f} GB/s {share:4.0%}  ms: {times}"


def _losses(rows):
    """Yield a line for each peer and reason, with the rows that it cost."""
    labels = {}
    for row in rows:
        for loss in row["lost"].items():
            labels.setdefault(loss, []).append(_label(row))
    for (name, reason), lost in labels.items():
        yield f"{name}: {reason}" + ("" if len(lost) == len(rows) else f" [{'; '.join(lost)}]")


def _is_sound(row):
    """Tell whether a row has the figures that the targets need, and no peer disputes its values."""
    return not gpu_peers.is_disputed(row) and row["lost"].keys().isdisjoint(
        {"portops", "cupy", "copy"}
    )


def missed_targets(row):
    """Yield each target that a row falls short of."""
    share, seconds = row.get("share_of_copy", math.inf), row["seconds"]
    if share < TARGET_SHARE:
        yield f"{_label(row)}: {share:.0%} of a copy's bandwidth, not {TARGET_SHARE:.0%}"
    if row["case"].startswith(_SPEEDUP_CASES) and {"portops", "cupy"} <= seconds.keys():
        speedup = seconds["cupy"] / seconds["portops"]
        if speedup < TARGET_SPEEDUP:
            yield f"{_label(row)}: {speedup:.1f}x unfused CuPy, not {TARGET_SPEEDUP:.0f}x"


def require_gpu():
    """Stop with a message unless CuPy can use a GPU."""
    from portops.testing._targets import TARGETS

    if reason := TARGETS["cupy"].missing():
        sys.exit(
            f"This needs CuPy and an NVIDIA GPU, but {reason}. "
            "`nox -s cuda-host` checks the CUDA kernels without one."
        )


def add_options(parser):
    parser.add_argument("--megabytes", type=float, default=TARGET_MEGABYTES, help="of each array")
    names = list(program_cases.CASES)
    parser.add_argument("--programs", nargs="*", choices=names, default=names, metavar="NAME")
    parser.add_argument(
        "--longest", type=int, help="cut the programs' sizes to this, for a rehearsal"
    )
    parser.add_argument(
        "--json",
        type=Path,
        metavar="X.json",
        help="also write the figures there, and to X.programs.json",
    )


def report(options, deadline, say, record):
    """Run the benchmark, and return whether its figures are sound and miss no target."""
    side = math.isqrt(int(options.megabytes * 2**20) // 4)
    rows = [
        {"case": case, "mode": mode, "side": side, "seconds": {}, "lost": {}}
        for case, mode in itertools.product(NAMES, MODES)
    ]
    for name, row in _measure(rows, side, deadline):
        record(peer=name, **row)
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1))
        if name == "portops":
            say(_line(row))
    copy = max(row.get("copy_bytes_per_second", 0) for row in rows) or math.nan
    say(f"\nfloat32, {side}x{side}; a device-to-device copy moves {copy / 1e9:.0f} GB/s")
    say("\n".join([*map(_line, rows), *_losses(rows)]))
    sound = all(map(_is_sound, rows))
    if options.megabytes != TARGET_MEGABYTES:
        say(f"The targets are set at {TARGET_MEGABYTES} MB, and were not checked.")
        return sound
    missed = [f"MISSED {line}" for row in rows for line in missed_targets(row)]
    say("\n".join(missed) or ("Every target is met." if sound else "Some rows are in doubt."))
    return sound and not missed


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add_options(parser)
    options = parser.parse_args()
    require_gpu()
    settings = options, math.inf, partial(print, flush=True), lambda **figure: None
    sound = report(*settings), gpu_programs.report(*settings)
    sys.exit(0 if all(sound) else 1)


if __name__ == "__main__":
    main()
