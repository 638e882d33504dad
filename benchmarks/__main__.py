"""Time portops beside NumPy, PyTorch, torch.compile and jax.jit. Run nothing else meanwhile."""

import argparse
import json
from pathlib import Path

from benchmarks import measure, overheads, program_cases, programs, report, small, throughput
from benchmarks.cases import CASES
from benchmarks.peers import PEERS


def main():
    suites = [*dict.fromkeys(case.suite for case in CASES.values()), "programs"]
    suites += [*overheads.SUITES, "small"]
    cases = {name: case.suite for name, case in CASES.items()}
    cases |= dict.fromkeys(program_cases.CASES, "programs")
    rivals = [name for name in PEERS if name != "portops"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=suites, default=suites)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases), metavar="CASE")
    parser.add_argument("--peers", nargs="*", choices=rivals, default=rivals)
    parser.add_argument("--sides", nargs="+", type=int, default=[1000, 4096])
    parser.add_argument("--dtypes", nargs="+", choices=["float32", "float64"], default=["float32"])
    parser.add_argument("--pages", choices=["huge", "default"], default="huge")
    parser.add_argument("--json", type=Path, help="also write every figure to this file")
    options = parser.parse_args()

    wanted = [name for name in options.cases if cases[name] in options.suites]
    names = [name for name in wanted if name in CASES]
    settings = options.peers, options.sides, options.dtypes, options.pages
    rows = throughput.run(names, *settings) if names else []
    for suite, dtype, side, mean, worst in throughput.summarize(rows):
        sizes = f"{side}x{side}" if side else "all sizes"
        print(f"{suite}, {dtype}, {sizes}: {mean:.2f}x the fastest peer, worst case {worst:.2f}x")
    measure.use_pages(options.pages)  # a process reads the setting as it starts
    names = [name for name in wanted if name in program_cases.CASES]
    whole = programs.run(names, options.peers) if names else []
    chosen = [suite for suite in options.suites if suite in overheads.SUITES]
    others = [row for suite in chosen for row in measure.in_fresh_process(overheads.run, suite)]
    groups = measure.in_fresh_process(small.run) if "small" in options.suites else []
    if options.json:
        figures = {"machine": report.machine(), "throughput": rows, "programs": whole}
        figures |= {"overheads": others, "small": groups}
        options.json.write_text(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
