"""Time portops beside NumPy, PyTorch, torch.compile and jax.jit. Run nothing else meanwhile."""

import argparse
import json
from pathlib import Path

from benchmarks import overheads, report, throughput
from benchmarks.cases import CASES
from benchmarks.peers import PEERS


def main():
    suites = [*dict.fromkeys(case.suite for case in CASES.values()), *overheads.SUITES]
    rivals = [name for name in PEERS if name != "portops"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=suites, default=suites)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    parser.add_argument("--peers", nargs="*", choices=rivals, default=rivals)
    parser.add_argument("--sides", nargs="+", type=int, default=[1000, 4096])
    parser.add_argument("--dtypes", nargs="+", choices=["float32", "float64"], default=["float32"])
    parser.add_argument("--json", type=Path, help="also write every figure to this file")
    options = parser.parse_args()

    names = [name for name in options.cases if CASES[name].suite in options.suites]
    rows = throughput.run(names, options.peers, options.sides, options.dtypes) if names else []
    for suite, dtype, side, mean, worst in throughput.summarize(rows):
        sizes = f"{side}x{side}" if side else "all sizes"
        print(f"{suite}, {dtype}, {sizes}: {mean:.2f}x the fastest peer, worst case {worst:.2f}x")
    others = [
        row for suite in options.suites if suite in overheads.SUITES for row in overheads.run(suite)
    ]
    if options.json:
        figures = {"machine": report.machine(), "throughput": rows, "overheads": others}
        options.json.write_text(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
