"""Check portops on a real GPU: conformance, speed, streams, and which ops wait for the device.

Options that are not listed here go to pytest, such as ``--op softmax``.
"""

import argparse
import math
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

from benchmarks import gpu
from benchmarks.gpu_check.run import Run
from benchmarks.gpu_check.stages import OPTIONAL, STAGES

_MINUTES = 7.5


def _stage_names(text):
    names = text.split(",")
    if unknown := [name for name in names if name not in STAGES]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(STAGES)}")
    return names


def _parse():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu_check",
        description=__doc__,
        epilog="stages:\n" + "\n".join(f"  {name:11}{x.__doc__}" for name, x in STAGES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "--stages",
        type=_stage_names,
        metavar="NAMES",
        help=f"run these, in this order (default: all but {' and '.join(OPTIONAL)})",
    )
    parser.add_argument(
        "--minutes",
        type=float,
        help=f"stop after so long in all (default: {_MINUTES} with --stages, and else never)",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=gpu.ROOT / "build" / "gpu_check",
        metavar="FOLDER",
        help="where results are added as they come (default: build/gpu_check)",
    )
    gpu.add_options(parser)
    options, options.for_pytest = parser.parse_known_args()
    if options.minutes is None:
        options.minutes = _MINUTES if options.stages else math.inf
    options.stages = options.stages or [name for name in STAGES if name not in OPTIONAL]
    return options


def main():
    options = _parse()
    run = Run(options)
    gpu.require_gpu()
    absent = [name for name in ("pytest", "mpmath", "scipy") if find_spec(name) is None]
    if absent and {*options.stages} - {"benchmark", "programs", "profile"}:
        sys.exit(f"The conformance suite needs {' and '.join(absent)}: pip install -e '.[dev]'")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated."))  # so that children end too
    verdicts = {name: run.stage(name, STAGES[name]) for name in options.stages}
    print(f"\nThe results are in {run.folder}")
    print("\n".join(f"{name}: {verdict}" for name, verdict in verdicts.items()))
    sys.exit(0 if run.passed else 1)


if __name__ == "__main__":
    main()
