"""A typical call of every public op, and the same in NumPy or SciPy, as source to be timed.

The arrays are those of `arguments`. An op that is not listed takes `x`, or `x` and `y`, and has
a namesake in NumPy or in `scipy.special`.
"""

import functools
import re

import numpy as np
from scipy import linalg, ndimage, signal, sparse, special
from scipy.spatial import distance

import portops as po
from portops._core.namespace import OPS, load_every_member

load_every_member()

_ON_INTEGERS = ["bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift"]
_ON_INTEGERS += ["bitwise_right_shift"]
_ON_MATRICES = "cholesky det eig eigh eigvals eigvalsh inv matrix_norm matrix_rank pinv qr slogdet"
_ON_MATRICES += " svd svdvals"
_ALONG_ROWS = "sum prod mean max min var std argmax argmin any all count_nonzero cumulative_sum"
_ALONG_ROWS += " cumulative_max cumulative_prod average linalg.vector_norm"

ARGUMENTS = {
    **dict.fromkeys(_ON_INTEGERS, "i, i"),
    **{f"linalg.{name}": "a" for name in _ON_MATRICES.split()},
    **dict.fromkeys([*_ALONG_ROWS.split(), "logsumexp", "logcumsumexp"], "x, axis=1"),
    **dict.fromkeys(["matmul", "chain_matmul", "logmatmulexp"], "x, a"),
    **dict.fromkeys(["linalg.solve", "linalg.solve_triangular", "linalg.cho_solve"], "a, a"),
    **dict.fromkeys(["concat", "stack"], "[x, y]"),
    **dict.fromkeys(["dropout", "gumbel_softmax", "rrelu"], "x, rng=rng"),
    **dict.fromkeys(["multiply_add", "linear_interpolate", "gaussian_nll"], "x, y, x"),
    **dict.fromkeys(["linalg.outer", "meshgrid"], "row, row"),
    **{f"fft.{name}": "z" for name in ("fft", "ifft", "fftn", "ifftn", "irfft", "irfftn", "hfft")},
    "acosh": "above_one",
    "angle": "z",
    "astype": "x, np.int32",
    "avg_pool": "image, 2",
    "batch_norm": "x",
    "betainc": "above_one, y, x",
    "bincount": "labels",
    "bitwise_invert": "i",
    "broadcast_arrays": "x, row",
    "broadcast_to": "row, shape",
    "cdist": "x, few_rows",
    "clip": "x, 0.2, 0.8",
    "conv": "image, weights",
    "conv_transpose": "image, weights",
    "cross_entropy": "x, labels",
    "ctc_loss": "frames, transcripts, durations, label_counts",
    "einsum": "'ij,jk->ik', x, a",
    "expand_dims": "x, axis=0",
    "full_like": "x, 2.0",
    "group_norm": "x, 2",
    "isin": "i, labels",
    "linalg.cross": "triples, triples",
    "linalg.expm": "a",
    "linalg.logm": "a",
    "linalg.lstsq": "a, row",
    "linalg.matrix_power": "a, 3",
    "linalg.polar": "a",
    "linalg.solve_sylvester": "a, a, a",
    "linalg.solve_tridiagonal": "band, diagonal, band, row",
    "linalg.sqrtm": "a",
    "log1mexp": "negative",
    "map_coordinates": "x, places",
    "max_pool": "image, 2",
    "moveaxis": "x, 0, 1",
    "multigammaln": "above_one, 3",
    "one_hot": "labels, 4",
    "pad": "x, 1",
    "permute_dims": "x, (1, 0)",
    "polygamma": "1, x",
    "repeat": "x, 2, axis=0",
    "reshape": "x, (-1,)",
    "roll": "x, 1, axis=1",
    "scatter_add": "x, labels, y",
    "searchsorted": "ordered, x",
    "segment_max": "x, labels, 4",
    "segment_sum": "x, labels, 4",
    "sliding_window": "x, 2",
    "sparse_matmul": "first_column, labels, labels, x, num_rows=4",
    "split": "x, 2",
    "squeeze": "column, 1",
    "take": "x, labels, axis=0",
    "take_along_axis": "x, i, axis=1",
    "tensordot": "x, a, axes=1",
    "tile": "x, (2, 1)",
    "top_k": "x, 2",
    "where": "mask, x, y",
    "zeta": "above_one, y",
}

_PEAK = "(peak := x.max(1, keepdims=True))"
_LOG_SUM = f"(np.log(np.exp(x - {_PEAK}).sum(1, keepdims=True)) + peak)"
_CENTRED = (
    "(c := x - x.mean({0}, keepdims=True)) / np.sqrt((c * c).mean({0}, keepdims=True) + 1e-5)"
)
_SOFTMAX = f"(e := np.exp(x - {_PEAK})) / e.sum(1, keepdims=True)"
BY_HAND = {
    "argsort": "np.argsort(x, stable=True)",  # as the standard has it by default
    "avg_pool": "x.reshape(len(x) // 2, 2, -1, 2).mean((1, 3))[None, None]",
    "batch_norm": _CENTRED.format(0),
    "binary_cross_entropy": "np.logaddexp(0, x) - x * y",
    "cdist": "distance.cdist(x, few_rows)",
    "chain": "np.where((x == 0) | (y == 0), 0, x * y)",
    "chain_divide": "np.where((x == 0) | np.isinf(y), 0, x / y)",
    "chain_matmul": "x @ a",
    "conv": "signal.correlate2d(x, weights[0, 0], 'valid')[None, None]",
    "conv_transpose": "signal.convolve2d(x, weights[0, 0])[None, None]",
    "cross_entropy": f"{_LOG_SUM}[:, 0] - x[np.arange(len(x)), labels]",
    "ctc_loss": "ctc_by_hand(frames, transcripts)",
    "cumulative_max": "np.maximum.accumulate(x, 1)",
    "dropout": "np.where(rng.random(x.shape, x.dtype) < 0.5, 0, x / 0.5)",
    "elu": "np.where(x > 0, x, np.expm1(x))",
    "gaussian_kl_divergence": "0.5 * (x * x + np.exp(y) - y - 1)",
    "gaussian_nll": "0.5 * (x + np.square(x - y) * np.exp(-x) + 1.8378770664093453)",
    "gelu": "x * special.ndtr(x)",
    "glu": "(halves := np.split(x, 2, 1))[0] * special.expit(halves[1])",
    "group_norm": f"(lambda x: {_CENTRED.format(2)})(x.reshape(len(x), 2, -1)).reshape(x.shape)",
    "gumbel_softmax": f"(lambda x: {_SOFTMAX})(x + rng.gumbel(size=x.shape))",
    "hard_sigmoid": "np.clip(x / 6 + 0.5, 0, 1)",
    "hinge_loss": "np.maximum(1 - x * y, 0)",
    "huber_loss": "np.where((d := np.abs(x - y)) < 1, 0.5 * d * d, d - 0.5)",
    "i0": "special.i0(x)",  # quicker than NumPy's
    "layer_norm": _CENTRED.format(1),
    "leaky_relu": "np.where(x >= 0, x, 0.01 * x)",
    "lgamma": "special.gammaln(x)",
    "linalg.cho_solve": "linalg.cho_solve((a, True), a)",
    "linalg.expm": "linalg.expm(a)",
    "linalg.logm": "linalg.logm(a)",
    "linalg.polar": "linalg.polar(a)",
    "linalg.solve_sylvester": "linalg.solve_sylvester(a, a, a)",
    "linalg.solve_triangular": "linalg.solve_triangular(a, a)",
    "linalg.solve_tridiagonal": (
        "linalg.solve_banded((1, 1), np.stack([row, row + 2, np.roll(row, -1)]), row)"
    ),
    "linalg.sqrtm": "linalg.sqrtm(a)",
    "linear_interpolate": "x * y + (1 - x) * x",
    "log1mexp": "np.where((n := negative) > -0.7, np.log(-np.expm1(n)), np.log1p(-np.exp(n)))",
    "log_gammainc": "np.log(special.gammainc(x, y))",
    "log_gammaincc": "np.log(special.gammaincc(x, y))",
    "log_sigmoid": "special.log_expit(x)",
    "log_softmax": f"x - {_LOG_SUM}",
    "logcumsumexp": "np.logaddexp.accumulate(x, 1)",
    "logmatmulexp": f"np.log(np.exp(x - {_PEAK}) @ np.exp(a - (top := a.max(0)))) + peak + top",
    "logsumexp": f"{_LOG_SUM}[:, 0]",
    "map_coordinates": "ndimage.map_coordinates(x, places, order=1, mode='nearest')",
    "max_pool": "x.reshape(len(x) // 2, 2, -1, 2).max((1, 3))[None, None]",
    "mish": "x * np.tanh(np.logaddexp(0, x))",
    "multiply_add": "x * y + x",
    "normalize": "x / np.sqrt((x * x).sum(1, keepdims=True))",
    "one_hot": "(labels[:, None] == np.arange(4)).astype(float)",
    "poisson_nll": "np.exp(x) - y * x + special.gammaln(y + 1)",
    "prelu": "np.where(x >= 0, x, x * y)",
    "product_error": "(x.astype(np.longdouble) * y - x * y).astype(x.dtype)",
    "relu": "np.maximum(x, 0)",
    "relu6": "np.clip(x, 0, 6)",
    "rms_norm": "x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5)",
    "rrelu": "np.where(x >= 0, x, x * rng.uniform(1 / 8, 1 / 3, x.shape))",
    "rsqrt": "1 / np.sqrt(x)",
    "scatter_add": "np.add.at(x.copy(), labels, y)",
    "segment_max": "np.maximum.at(np.full((4, x.shape[1]), -np.inf, x.dtype), labels, x)",
    "segment_sum": "np.add.at(np.zeros((4, x.shape[1]), x.dtype), labels, x)",
    "selu": "1.05 * np.where(x > 0, x, 1.67 * np.expm1(x))",
    "sigmoid": "special.expit(x)",
    "silu": "x * special.expit(x)",
    "sliding_window": "np.lib.stride_tricks.sliding_window_view(x, 2, 1).copy()",
    "softmax": _SOFTMAX,
    "softplus": "np.logaddexp(0, x)",
    "sort": "np.sort(x, stable=True)",
    "sparse_matmul": "sparse.coo_array((first_column, (labels, labels)), (4, len(x))) @ x",
    "sum_error": "(x - ((s := x + y) - (b := s - x))) + (y - b)",
    "top_k": "np.take_along_axis(x, np.argpartition(x, (-2, -1))[:, :-3:-1], 1)",
}


def ctc_by_hand(log_probs, targets):
    """Return the losses of examples that use all of their frames, and never repeat a label."""
    spaced = np.zeros((len(targets), 2 * targets.shape[1] + 1), int)
    spaced[:, 1::2] = targets
    state = np.full((len(targets), spaced.shape[1] + 2), -np.inf, log_probs.dtype)
    state[:, 2] = 0
    for frame in np.take_along_axis(log_probs, spaced[None], 2):
        skipping = np.where(spaced > 0, state[:, :-2], -np.inf)
        state[:, 2:] = np.logaddexp(np.logaddexp(state[:, 2:], state[:, 1:-1]), skipping) + frame
    return -np.logaddexp(state[:, -1], state[:, -2])


def public_ops():
    """Return each public op by its name."""
    return {
        name: op
        for name, op in sorted(OPS.items())
        if isinstance(op, po.Op) and name == op.name and not name.startswith("_")
    }


def arguments(shape, dtype):
    """Return what the sources may name."""
    rng, (rows, columns) = np.random.default_rng(0), shape
    x, y = rng.uniform(0.1, 0.9, (2, *shape)).astype(dtype)
    half = rng.uniform(0, 1, (columns, columns))
    return {
        **{"np": np, "po": po, "special": special, "linalg": linalg, "rng": rng, "shape": shape},
        **{"x": x, "y": y, "z": x + 1j * y, "above_one": x + 1, "negative": -x, "mask": x > y},
        **{"row": x[0], "ordered": np.sort(x[0]), "column": x[:, None], "triples": x[:, :3]},
        **{"ndimage": ndimage, "signal": signal, "sparse": sparse, "first_column": x[:, 0].copy()},
        **{
            "image": x[None, None],
            "weights": y[None, None, :3, :3],
            "places": 4 * np.stack([x, y]),
        },
        **{"distance": distance, "few_rows": y[:8], "ctc_by_hand": ctc_by_hand},
        "frames": np.log(x[:, : columns // 4 * 4]).reshape(rows, -1, 4),
        "durations": np.full(columns // 4, rows),
        "transcripts": np.tile(np.arange(1 + rows // 8) % 3 + 1, (columns // 4, 1)),
        "label_counts": np.full(columns // 4, 1 + rows // 8),
        **{"band": x[0, 1:], "diagonal": x[0] + 2},
        **{"i": rng.integers(4, size=shape), "labels": rng.integers(4, size=rows)},
        "a": (half @ half.T / columns + np.eye(columns)).astype(dtype),
    }


def listed_arguments(name):
    """Return the source of the arguments that an op is called with."""
    op = OPS[name]
    return ARGUMENTS.get(name) or ("x", "x, y")[len(op.parameters.names) - len(op.optional) > 1]


def size_of(name, names):
    """Return the number of elements in the first array that an op is called with."""
    words = re.findall(r"\w+", listed_arguments(name))
    return next(names[word].size for word in words if isinstance(names.get(word), np.ndarray))


def namesake(module, name):
    """Return the function that a module has under an op's name, or None."""
    return functools.reduce(lambda found, part: getattr(found, part, None), name.split("."), module)


def in_numpy(name):
    """Return the source that does the work of an op's call without portops."""
    module = "np" if namesake(np, name) else "special"
    return BY_HAND.get(name) or f"{module}.{name}({listed_arguments(name)})"
