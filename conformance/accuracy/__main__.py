"""Measure the worst errors of ops over their whole domains, against mpmath."""

import argparse
import functools
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from conformance.accuracy import page
from conformance.accuracy.measure import DTYPES, PATHS, allowed, is_swept, measure_record
from conformance.accuracy.peers import PEERS, installed_peers
from conformance.accuracy.topics import RELATIVE, measure_topic
from conformance.record import all_records, select

PAGE = Path(__file__).parents[2] / "docs" / "accuracy.md"


def _parse():
    parser = argparse.ArgumentParser(prog="python -m conformance.accuracy", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"ops or topics, such as {', '.join(RELATIVE)} (default: all)"
    )
    parser.add_argument("--points", type=int, default=1000, help="for each dtype (default: 1000)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", choices=DTYPES, help="measure only this one")
    parser.add_argument("--peers", action="store_true", help="measure PyTorch and JAX too")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
    parser.add_argument("--write", action="store_true", help="rewrite docs/accuracy.md")
    options = parser.parse_args()
    if options.write and (options.names or options.dtype or options.seed):
        parser.error("--write measures everything, so it takes no names, --dtype or --seed")
    if options.write and (PATHS["compiled"].missing() or installed_peers() != list(PEERS)):
        parser.error("--write needs llvmlite, torch and jax")
    if options.points < 20 or options.jobs < 1:
        parser.error("--points must be at least 20, and --jobs at least 1")
    options.topics = [topic for topic in RELATIVE if topic in (options.names or RELATIVE)]
    others = [name for name in options.names if name not in RELATIVE]
    try:
        chosen = select(others) if others or not options.names else []
        options.records = list(filter(is_swept, chosen))
    except ValueError as error:
        parser.error(str(error))
    if not (options.records or options.topics):
        parser.error("none of these has an Elementwise record with an mpmath formula")
    return options


def _report(record, by_dtype):
    """Print a record's errors, and return whether they are within its bounds."""
    passed = True
    for dtype, row in by_dtype.items():
        cells = "   ".join(f"{column} {page.cell(worst)}" for column, worst in row.items())
        print(f"{record.label:24} {dtype}   {cells}", flush=True)
        for column in row.keys() & PATHS.keys():
            for order, worst in row[column].items():
                if worst.ulps > allowed(record, order):
                    print(f"    MISS {column} {order}: {worst}")
                    passed = False
    return passed


def main():
    options = _parse()
    peers = installed_peers() if options.peers or options.write else []
    task = functools.partial(
        measure_record,
        dtypes=[options.dtype] if options.dtype else DTYPES,
        count=options.points,
        seed=options.seed,
        peers=peers,
    )
    run = map if options.jobs == 1 else ProcessPoolExecutor(options.jobs, get_context("spawn")).map
    topics = run(
        functools.partial(measure_topic, count=options.points, peers=peers), options.topics
    )
    rows = run(task, [all_records().index(record) for record in options.records])
    results, passed = {}, True
    for record, row in zip(options.records, rows, strict=True):
        results[record] = row
        passed &= _report(record, row)
    relative = dict(zip(options.topics, topics, strict=True))
    for row in (row for rows in relative.values() for row in rows):
        cells = "   ".join(f"{name} {page.relative_cell(x)}" for name, x in row.errors.items())
        print(f"{row.name:24} {row.dtype}   {cells}{'' if row.passes() else '   MISS'}")
        passed &= row.passes()
    if options.write:
        PAGE.write_text(page.render(results, relative, options.points))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
