"""The gradient of a logistic loss over several times more data than a Dask cluster can hold."""

import argparse
import resource
import sys
import time

import dask.array as da
import distributed
import numpy as np

import portops as po

WORKERS, FEATURES, ROWS_PER_CHUNK = 2, 32, 2**16


def features(index):
    """Make one chunk of the data. It stands for reading a file."""
    return np.random.default_rng(index).random((ROWS_PER_CHUNK, FEATURES)) - 0.5


def loss(w, x):
    return po.mean(po.softplus(x @ w))


def by_hand(w, chunks):
    """Return the loss and its gradient from the textbook's formulas, in plain NumPy."""
    value, gradient = 0.0, np.zeros(FEATURES)
    for x in map(features, range(chunks)):
        margin = x @ w
        value += np.logaddexp(0, margin).sum()
        gradient += x.T @ (1 / (1 + np.exp(-margin)))
    return value / (chunks * ROWS_PER_CHUNK), gradient / (chunks * ROWS_PER_CHUNK)


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=int, default=400, help="each worker's memory, in MiB")
    parser.add_argument("--times", type=int, default=4, help="the data over all workers' memory")
    options = parser.parse_args()
    chunks = options.times * WORKERS * options.limit * 2**20 // (8 * ROWS_PER_CHUNK * FEATURES)
    x = da.map_blocks(
        lambda block_id: features(block_id[0]),
        chunks=((ROWS_PER_CHUNK,) * chunks, (FEATURES,)),
        meta=np.empty((0, 0)),
    )
    w = np.linspace(-1, 1, FEATURES)
    lazy = po.fuse(po.value_and_grad(loss))(da.asarray(w), x)
    cluster = distributed.LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=options.limit * 2**20,
        host="127.0.0.1",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, distributed.Client(cluster) as client:
        start = time.perf_counter()
        found = client.compute(lazy, sync=True)
        seconds = time.perf_counter() - start
        peak = max(client.run(peak_bytes).values())
        spilled = client.run(
            lambda dask_worker: dask_worker.data.cumulative_metrics.get(("disk-write", "bytes"), 0)
        )
    pairs = zip(found, by_hand(w, chunks), strict=True)
    error = max(np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in pairs)
    print(f"data     {x.nbytes / 2**30:.1f} GiB in {chunks} chunks")
    print(f"workers  {WORKERS} of {options.limit} MiB each")
    print(f"time     {seconds:.1f} s")
    print(f"memory   {peak / 2**20:.0f} MiB in a worker at most")
    print(f"spilled  {sum(spilled.values()) / 2**20:.0f} MiB")
    print(f"error    {error:.1e} against NumPy, relative")
    if not error < 1e-12:
        raise SystemExit("the result is wrong")


if __name__ == "__main__":
    main()
