"""Values and gradients of large NumPy arrays, as compiled kernels."""

import time

import numpy as np

import portops as po


def loss(x, y):
    mixed = po.linear_interpolate(0.25, po.rrelu(x, train=False), po.clip(y, -1.0, 1.0))
    return po.sum(po.logsumexp(mixed, axis=1))


def timed(f, *args):
    """Return the result and the best time in milliseconds, not counting compilation."""
    result, times = f(*args), []
    for _ in range(3):
        start = time.perf_counter()
        f(*args)
        times.append(time.perf_counter() - start)
    return result, 1000 * min(times)


def main():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 2000, 2000), dtype=np.float32)

    # One op: NumPy in, NumPy out. Arrays this large are compiled without being asked.
    rows, pullback = po.logsumexp.vjp(x, axis=1)
    (slopes,) = pullback(np.ones_like(rows))
    print(f"logsumexp of {x.shape} {x.dtype}: {rows[:3]} ...")
    print(f"each row of its gradient sums to 1: {slopes.sum(axis=1)[:3]} ...")

    # A whole function and its gradient, fused.
    step = po.value_and_grad(loss)
    (value, gradient), fused_ms = timed(po.fuse(step), x, y)
    with po.using_config(jit=False):
        (plain_value, plain_gradient), plain_ms = timed(step, x, y)
    np.testing.assert_allclose(value, plain_value, rtol=1e-5)
    np.testing.assert_allclose(gradient, plain_gradient, rtol=1e-4)

    print(f"loss {value:.2f}, gradient {gradient.shape} {gradient.dtype}")
    print(f"kernels for both: {len(po.explain(step, x, y).kernels)}")
    print(f"fused {fused_ms:.1f} ms, unfused {plain_ms:.1f} ms, and the results agree")


if __name__ == "__main__":
    main()
