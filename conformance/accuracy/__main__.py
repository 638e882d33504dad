"""Measure the worst errors of elementwise ops over their whole domains, against mpmath."""

import argparse
import functools
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from conformance.accuracy import page
from conformance.accuracy.measure import DTYPES, PATHS, allowed, is_swept, measure_record
from conformance.accuracy.peers import PEERS, installed_peers
from conformance.record import all_records, select

PAGE = Path(__file__).parents[2] / "docs" / "accuracy.md"


def _parse():
    parser = argparse.ArgumentParser(prog="python -m conformance.accuracy", description=__doc__)
    parser.add_argument("names", nargs="*", help="ops or topics (default: all)")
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
    try:
        options.records = list(filter(is_swept, select(options.names)))
    except ValueError as error:
        parser.error(str(error))
    if not options.records:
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
    task = functools.partial(
        measure_record,
        dtypes=[options.dtype] if options.dtype else DTYPES,
        count=options.points,
        seed=options.seed,
        peers=installed_peers() if options.peers or options.write else [],
    )
    indices = [all_records().index(record) for record in options.records]
    if options.jobs == 1:
        rows = map(task, indices)
    else:
        rows = ProcessPoolExecutor(options.jobs, get_context("spawn")).map(task, indices)
    results, passed = {}, True
    for record, row in zip(options.records, rows, strict=True):
        results[record] = row
        passed &= _report(record, row)
    if options.write:
        PAGE.write_text(page.render(results, options.points))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
