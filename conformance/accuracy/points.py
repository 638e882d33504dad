"""Choose the inputs of a sweep."""

import numpy as np


def _candidates(interval, near, dtype, count, rng):
    """Return draws from several distributions, which between them reach every region."""
    info = np.finfo(dtype)
    least, most = np.log2(float(info.smallest_subnormal)), np.log2(float(info.max))

    def signed(sizes):
        return sizes * rng.choice([-1, 1], count)

    def log_spaced(low, high):
        return signed(np.exp2(rng.uniform(low, high, count)))

    # Where exp(x) and exp(-x * x) or exp(-x * x / 2) leave the range.
    exponents = rng.uniform(0.9 * most, -1.05 * least, count) * np.log(2)
    tails = np.concatenate([exponents, np.sqrt(exponents), np.sqrt(2 * exponents)])
    extremes = [log_spaced(most - 3, most), log_spaced(least, least + info.nmant + 3)]
    draws = [
        log_spaced(least, most),
        log_spaced(least, most),
        log_spaced(-info.nmant - 4, 0),
        log_spaced(0, info.nmant + 4),
        log_spaced(-4, 7),
        rng.uniform(-1, 1, count),
        rng.uniform(-6, 6, count),
        rng.uniform(-40, 40, count),
        signed(rng.choice(tails, count)),
        rng.choice(np.concatenate(extremes), count),
    ]
    landmarks = [point for point in (*interval, *near) if np.isfinite(point) and point != 0]
    if landmarks:
        draws += [
            rng.choice(landmarks, count) * (1 + log_spaced(low, 0)) for low in (-info.nmant, -8)
        ]
    if np.isfinite(interval).all():
        draws.append(rng.uniform(*interval, count))
    return np.concatenate(draws).astype(dtype)


def sweep_points(record, dtype, count, seed=0):
    """Return one array of `count` points for each argument, inside its interval and not 0."""
    rng = np.random.default_rng(seed)
    columns = []
    with np.errstate(all="ignore"):
        for low, high in record.domain:
            found = _candidates((low, high), record.near, dtype, count, rng)
            wide = found.astype(float)
            column = rng.choice(
                found[(low < wide) & (wide < high) & (wide != 0)], count, replace=False
            )
            if (
                columns
            ):  # arguments that nearly agree, or are of one size, are a region of their own
                offsets = np.exp2(rng.uniform(-np.finfo(dtype).nmant, 8, count) * rng.random(count))
                close = (columns[-1] * (1 + offsets * rng.choice([-1, 1], count))).astype(dtype)
                wide = close.astype(float)
                usable = (low < wide) & (wide < high) & (wide != 0) & (rng.random(count) < 0.25)
                column = np.where(usable, close, column)
            columns.append(column)
    return columns
