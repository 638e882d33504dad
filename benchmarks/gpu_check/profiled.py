"""Launch the kernels of a few cases once each, for a profiler. The argument is their megabytes."""

import math
import sys

from benchmarks.cases import CASES, make_inputs
from benchmarks.gpu_peers import Portops


def main(megabytes):
    peer, side = Portops(), math.isqrt(int(megabytes * 2**20) // 4)
    for name in ("logsumexp axis=1", "logsumexp axis=0", "rrelu"):
        print(f"Launching {name}")
        args = map(peer.array, make_inputs(CASES[name], side, "float32"))
        peer.to_numpy(CASES[name].function(peer.lib, *args))


if __name__ == "__main__":
    main(float(sys.argv[1]))
