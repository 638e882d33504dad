"""What each of Chainer's functions means, as a NumPy formula with sample arguments."""

import itertools

import numpy as np
from scipy import special

rng = np.random.default_rng(0)

#: By Chainer's name: the formula, and its arguments under the names that the recipes use.
FORMULAS = {}
#: These draw random numbers. Each row of a result is a draw from the same distribution.
RANDOM = {"rrelu", "dropout", "gaussian", "gumbel_softmax", "simplified_dropconnect", "zoneout"}


def means(names, formula, **arguments):
    FORMULAS.update(dict.fromkeys(names.split(), (formula, arguments)))


def normal(*shape):
    return rng.normal(size=shape)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


def by_channel(vector):
    return vector.reshape(1, -1, 1, 1)


def tabulated(shape, element):
    return np.reshape([element(*at) for at in np.ndindex(*shape)], shape)


A, B, P, IMAGES = 4 * normal(5, 3), normal(5, 3), rng.uniform(0.1, 0.9, (5, 3)), normal(2, 4, 4, 6)
V, POSITIVE, T = normal(4), rng.uniform(1, 2, 4), np.array([0, 2, 1, 1, 0])

# Elementwise functions
for name in ("ceil", "cos", "cosh", "exp", "expm1", "floor", "sign", "sin", "sinh", "square"):
    means(name, getattr(np, name), x=A)
for name in ("tan", "tanh", "arctan", "absolute", "fliplr", "flipud"):
    means(name, getattr(np, name), x=A)
for name in ("log", "log10", "log1p", "log2", "sqrt", "arccos", "arcsin", "arctanh"):
    means(name, getattr(np, name), x=P)
for name in ("digamma", "erf", "erfc", "erfcinv", "erfcx", "erfinv", "log_ndtr", "ndtr", "ndtri"):
    means(name, getattr(special, name), x=P)
for name in ("maximum", "minimum", "arctan2", "fmod"):
    means(name, getattr(np, name), x1=A, x2=B)
means("fix", lambda x: x.astype(int), x=A)
means("rsqrt", lambda x: x**-0.5, x=P)
means("lgamma", special.gammaln, x=P)
means("polygamma", special.polygamma, n=2, x=P)
means("zeta", special.zeta, x=3, q=P)
means("clip", np.clip, x=A, x_min=-1.0, x_max=2.0)
means("linear_interpolate", lambda p, x, y: p * x + (1 - p) * y, p=P, x=A, y=B)
means("identity", lambda x: x, x=A)
means("add", lambda xs: xs[0] + xs[1] + xs[2], xs=[A, B, P])
means("bias", lambda x, y: x + by_channel(y), x=IMAGES, y=V)
means("scale", lambda x, y: x * by_channel(y), x=IMAGES, y=V)

# Activations
means("elu", lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x), x=A, alpha=0.7)
means("relu", lambda x: np.maximum(x, 0), x=A)
means("relu6", lambda x: np.minimum(np.maximum(x, 0), 6), x=3 * A)
means("clipped_relu", lambda x, z: np.minimum(np.maximum(x, 0), z), x=A, z=2.0)
means("selu", lambda x: 1.0507009873555 * np.where(x < 0, 1.6732632423544 * np.expm1(x), x), x=A)
means("sigmoid", sigmoid, x=A)
means("softplus", lambda x, beta: np.log1p(np.exp(beta * x)) / beta, x=A, beta=2.0)
means("softmax", softmax, x=IMAGES)
means("log_softmax", lambda x: np.log(softmax(x)), x=IMAGES)
means("leaky_relu", lambda x: np.where(x < 0, 0.2 * x, x), x=A)
means("prelu", lambda x, W: np.where(x < 0, by_channel(W) * x, x), x=IMAGES, W=V)
means("hard_sigmoid", lambda x: np.select([x < -2.5, x > 2.5], [0, 1], x / 5 + 0.5), x=A)
means("crelu", lambda x: np.hstack([np.maximum(x, 0), np.maximum(-x, 0)]), x=IMAGES)
means("swish", lambda x, beta: x * sigmoid(by_channel(beta) * x), x=IMAGES, beta=V)
means("maxout", lambda x, _: np.maximum(x[:, ::2], x[:, 1::2]), x=IMAGES, pool_size=2)

# Reductions and linear algebra
SQUARES = normal(2, 3, 3)
for name in ("argmax", "argmin", "max", "mean", "min", "prod", "sum", "cumsum", "cumprod"):
    means(name, getattr(np, name), x=A, axis=1)
means("average", np.average, x=A, axis=1, weights=P[0])
means("logsumexp", lambda x, axis: np.log(np.exp(x).sum(axis)), x=A, axis=1)
means("sum_to", lambda x, _: x.sum(0).sum(1, keepdims=True), x=IMAGES, shape=(4, 1, 6))
means("batch_l2_norm_squared", lambda x: (x * x).sum((1, 2, 3)), x=IMAGES)
means("einsum", np.einsum, subscripts="ij,kj->ik", a=A, b=B)
means("matmul", np.matmul, a=A, b=B.T)
means("tensordot", np.tensordot, a=A, b=B)
means("batch_matmul", lambda a, b: a @ b[:, :, None], a=SQUARES, b=B[:2])
means("det", np.linalg.det, a=SQUARES[0])
means("batch_det", np.linalg.det, a=SQUARES)
means("inv", np.linalg.inv, a=SQUARES[0])
means("batch_inv", np.linalg.inv, a=SQUARES)
means("cholesky", np.linalg.cholesky, a=A.T @ A)
means("fft", lambda real, imag: np.fft.fft(real + 1j * imag), real=A, imag=B)
means("ifft", lambda real, imag: np.fft.ifft(real + 1j * imag), real=A, imag=B)


def sparse_matmul(data, row, col, b, num_rows):
    dense = np.zeros((num_rows, len(b)))
    dense[row, col] = data
    return dense @ b


means("sparse_matmul", sparse_matmul, data=V, row=T[:4], col=np.arange(1, 5), b=B, num_rows=4)

# Shapes and indexing
RAGGED = [A, B[:3], P[:2]]
for name in ("stack", "dstack", "hstack", "vstack"):
    means(name, getattr(np, name), xs=[A, B])
for name in ("expand_dims", "flip"):
    means(name, getattr(np, name), x=A, axis=1)
for name in ("moveaxis", "rollaxis", "swapaxes"):
    means(name, getattr(np, name), x=IMAGES, first=1, second=3)
for name in ("diagonal", "squeeze", "transpose"):
    means(name, getattr(np, name), x=IMAGES[:, :, :1])
means("broadcast_to", np.broadcast_to, x=A, shape=(2, 5, 3))
means("reshape", np.reshape, x=A, shape=(3, -1))
means("tile", np.tile, x=A, reps=(2, 3))
means("repeat", np.repeat, x=A, repeats=2)
means("where", np.where, condition=P > 0.5, x=A, y=B)
means("pad", np.pad, x=A, pad_width=(1, 2), mode="constant")
means("broadcast", np.broadcast_arrays, a=A, b=B[0])
means("cast", lambda x, typ: x.astype(typ), x=A, typ=np.float32)
means("separate", tuple, x=A)
means("split_axis", np.split, x=IMAGES, indices_or_sections=[1, 3], axis=1)
means("concat", np.hstack, xs=[A, B])
means("flatten", np.ravel, x=A)
means("get_item", lambda x, _: x[1:, ::2], x=A, slices=np.s_[1:, ::2])
means("scatter_add", lambda a, t, b: a + np.eye(5)[t].T @ b, a=A, slices=T, b=B)
means("select_item", lambda x, t: x[range(5), t], x=A, t=T)
means("permutate", lambda x, indices: x[indices], x=A, indices=np.array([3, 0, 4, 2, 1]))
means("copy", lambda x, _: x, x=A, dst="cpu")
means("forget", lambda func, xs: func(*xs), func=np.hypot, xs=[A, B])
means("transpose_sequence", lambda xs: [[A[0], B[0]], [A[1], B[1]], [A[2]]], xs=[A[:3], B[:2]])


def as_strided(x, shape, strides, offset):
    return np.lib.stride_tricks.as_strided(x.ravel()[offset:], shape, 8 * np.array(strides))


def pad_sequence(xs, length):
    padded = np.zeros((len(xs), length, 3))
    for row, x in zip(padded, xs, strict=True):
        row[: len(x)] = x
    return padded


def space2depth(x, r):
    return np.hstack([x[..., i::r, j::r] for i, j in np.ndindex(r, r)])


def depth2space(x, r):
    n, c, h, w = x.shape
    y = np.zeros((n, c // r**2, h * r, w * r))
    for (i, j), part in zip(np.ndindex(r, r), np.split(x, r**2, 1), strict=True):
        y[..., i::r, j::r] = part
    return y


means("as_strided", as_strided, x=A, shape=(3, 4), strides=(3, 2), storage_offset=1)
means("pad_sequence", pad_sequence, xs=RAGGED, length=6)
means("space2depth", space2depth, x=IMAGES, r=2)
means("depth2space", depth2space, x=normal(2, 8, 2, 3), r=2)


# Layers, convolution and pooling
def bilinear(e1, e2, W, V1, V2, b):
    return tabulated((5, 4), lambda n, k: e1[n] @ W[..., k] @ e2[n]) + e1 @ V1 + e2 @ V2 + b


def taps(small, kernel, large, stride, pad, dilate=1):
    """Yield each place in the smaller array and in the kernel, and where that is in the larger."""
    for at, tap in itertools.product(np.ndindex(*small), np.ndindex(*kernel)):
        source = stride * np.array(at) + dilate * np.array(tap) - pad
        if (source >= 0).all() and (source < large).all():
            yield (..., *at), (..., *tap), (..., *source)


def block_diagonal(matrix, groups):
    rows = np.arange(len(matrix)) // (len(matrix) // groups)
    return np.tile(matrix, groups) * (rows[:, None] == np.arange(groups).repeat(matrix.shape[1]))


def convolution(x, W, stride=1, pad=0, dilate=1, groups=1):
    sizes = (np.array(x.shape[2:]) + 2 * pad - dilate * (np.array(W.shape[2:]) - 1) - 1) // stride
    y = np.zeros((len(x), len(W), *sizes + 1))
    for at, tap, source in taps(y.shape[2:], W.shape[2:], x.shape[2:], stride, pad, dilate):
        y[at] += x[source] @ block_diagonal(W[tap], groups).T
    return y


def deconvolution(x, W, stride, pad, dilate, groups, extra):
    sizes = stride * (np.array(x.shape[2:]) - 1) + dilate * (np.array(W.shape[2:]) - 1) + 1
    y = np.zeros((len(x), W.shape[1] * groups, *sizes - 2 * pad + extra))
    for at, tap, target in taps(x.shape[2:], W.shape[2:], y.shape[2:], stride, pad, dilate):
        y[target] += x[at] @ block_diagonal(W[tap], groups)
    return y


def average_pooling(x, ksize, stride, pad):
    kernel = (ksize,) * (x.ndim - 2)
    y = np.zeros((*x.shape[:2], *(np.array(x.shape[2:]) + 2 * pad - ksize) // stride + 1))
    for at, _, source in taps(y.shape[2:], kernel, x.shape[2:], stride, pad):
        y[at] += x[source] / np.prod(kernel)
    return y


def max_pooling(x, ksize, stride, pad):
    sizes = np.ceil((np.array(x.shape[2:]) + 2 * pad - ksize) / stride).astype(int) + 1
    y = np.full((*x.shape[:2], *sizes), -np.inf)
    for at, _, source in taps(sizes, [ksize] * len(sizes), x.shape[2:], stride, pad):
        y[at] = np.maximum(y[at], x[source])
    return y


def unpooling(x, ksize, stride, pad):
    sizes = stride * (np.array(x.shape[2:]) - 1) + ksize - 2 * pad
    y = np.zeros((*x.shape[:2], *sizes))
    for at, _, target in taps(x.shape[2:], [ksize] * len(sizes), sizes, stride, pad):
        y[target] += x[at]
    return y


for suffix, rank in {"1d": 1, "2d": 2, "3d": 3, "nd": 2}.items():
    grid, kernel = normal(2, 4, *(6, 5, 4)[:rank]), (3, 2, 2)[:rank]
    steps = {"stride": 2, "pad": 1}
    options = {**steps, "dilate": 2, "groups": 2}
    means(f"convolution_{suffix}", convolution, x=grid, W=normal(6, 2, *kernel), **options)
    options["extra"] = 1
    means(f"deconvolution_{suffix}", deconvolution, x=grid, W=normal(4, 3, *kernel), **options)
    for formula in (average_pooling, max_pooling, unpooling):
        means(f"{formula.__name__}_{suffix}", formula, x=grid, ksize=3, **steps)
FORMULAS["dilated_convolution_2d"] = FORMULAS["convolution_2d"]


def depthwise(x, W):
    return np.hstack([convolution(x[:, [c]], W[:, [c]]) for c in range(x.shape[1])])


def local_convolution(x, W):
    return tabulated(
        (2, *W.shape[:3]), lambda n, o, i, j: np.sum(x[n, :, i : i + 2, j : j + 3] * W[o, i, j])
    )


def im2col(x, _):
    return np.stack([x[:, c, i : i + 2, j : j + 4] for c, i, j in np.ndindex(4, 3, 3)], axis=1)


def pyramid(x, _):
    quarters = x.reshape(2, 4, 2, 2, 2, 3).max((3, 5))
    return np.hstack([x.max((2, 3)), quarters.reshape(2, -1)])[..., None, None]


def upsampling(x, before, ksize):
    peaks, values = (a.repeat(2, 2).repeat(2, 3) for a in (max_pooling(before, ksize, 2, 0), x))
    return np.where(before == peaks, values, 0)


def sampled(x, rows, columns):
    """Interpolate bilinearly, with zeros all round: each pixel's weight is a tent."""
    down = np.maximum(0, 1 - abs(rows[..., None] - np.arange(x.shape[2])))
    across = np.maximum(0, 1 - abs(columns[..., None] - np.arange(x.shape[3])))
    return np.einsum("nchw,nijh,nijw->ncij", x, down, across)


def resized(x, out_h, out_w):
    rows, columns = np.indices((len(x), out_h, out_w))[1:]
    return sampled(x, rows * 3 / (out_h - 1), columns * 5 / (out_w - 1))


def affine_grid(theta, out_h, out_w):
    xs, ys = np.linspace(-1, 1, out_w), np.linspace(-1, 1, out_h)
    return tabulated((2, 2, out_h, out_w), lambda n, k, i, j: theta[n, k] @ [xs[j], ys[i], 1])


def sampler(x, grid):
    return sampled(x, (grid[:, 1] + 1) * 3 / 2, (grid[:, 0] + 1) * 5 / 2)


means("linear", lambda x, W, b: np.einsum("nk,ok->no", x, W) + b, x=A, W=normal(4, 3), b=V)
means("bilinear", bilinear, e1=A, e2=B, W=normal(3, 3, 4), V1=normal(3, 4), V2=normal(3, 4), b=V)
means("embed_id", lambda x, W: W[x], x=T[:4].reshape(2, 2), W=A)
means("depthwise_convolution_2d", depthwise, x=IMAGES, W=normal(2, 4, 2, 3))
means("local_convolution_2d", local_convolution, x=IMAGES, W=normal(2, 3, 4, 4, 2, 3))
means("im2col", im2col, x=IMAGES, ksize=3)
means("spatial_pyramid_pooling_2d", pyramid, x=IMAGES, pyramid_height=2)
means("upsampling_2d", upsampling, x=normal(2, 4, 2, 3), before=IMAGES, ksize=2)
means("resize_images", resized, x=IMAGES, out_h=7, out_w=4)
means("spatial_transformer_grid", affine_grid, theta=normal(2, 2, 3), out_h=3, out_w=4)
means("spatial_transformer_sampler", sampler, x=IMAGES, grid=normal(2, 2, 3, 5))


# Recurrent networks
def lstm(c_prev, x):
    a, i, f, o = np.moveaxis(x.reshape(len(x), -1, 4), 2, 0)
    c = np.tanh(a) * sigmoid(i) + c_prev * sigmoid(f)
    return c, np.tanh(c) * sigmoid(o)


def rnn(hx, ws, bs, xs):
    hs = [hx]
    for x in xs:
        hs.append(np.tanh(np.hstack([x, hs[-1]]) @ np.hstack(ws).T + sum(bs)))
    return hs[-1], hs[1:]


means("lstm", lstm, c_prev=B, x=normal(5, 12))
means("n_step_rnn", rnn, hx=B, ws=[normal(3, 2), normal(3, 3)], bs=normal(2, 3), xs=normal(4, 5, 2))


# Normalisation and noise
def fixed_batch(x, gamma, beta, mean, var):
    return by_channel(gamma / np.sqrt(var + 2e-5)) * (x - by_channel(mean)) + by_channel(beta)


def batch(x, gamma, beta, running_mean, running_var):
    mean, var, unbiased = x.mean((0, 2, 3)), x.var((0, 2, 3)), x.var((0, 2, 3), ddof=1)
    y = fixed_batch(x, gamma, beta, mean, var)
    return y, 0.9 * running_mean + 0.1 * mean, 0.9 * running_var + 0.1 * unbiased


def layer(x, gamma, beta):
    return gamma * (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5) + beta


def group(x, groups, gamma, beta):
    unit = layer(x.reshape(len(x) * groups, -1), 1, 0).reshape(x.shape)
    return by_channel(gamma) * unit + by_channel(beta)


def whitened(x):
    x = x - x.mean(0)
    values, vectors = np.linalg.eigh(x.T @ x / len(x) + 2e-5 * np.eye(3))
    return (vectors @ np.diag(values**-0.5) @ vectors.T @ x.T).T


def local_response(x, n, k, alpha, beta):
    is_near = abs(np.subtract.outer(range(4), range(4))) <= n // 2
    return x * (k + alpha * np.einsum("cd,ndhw->nchw", is_near, x * x)) ** -beta


AFFINE = {"gamma": V, "beta": normal(4)}
means("batch_normalization", batch, x=IMAGES, **AFFINE, running_mean=-V, running_var=POSITIVE)
for name in ("fixed_batch_normalization", "fixed_batch_renormalization"):
    means(name, fixed_batch, x=IMAGES, **AFFINE, mean=-V, var=POSITIVE)
means("layer_normalization", layer, x=normal(3, 4), **AFFINE)
means("group_normalization", group, x=IMAGES, groups=2, **AFFINE)
means("decorrelated_batch_normalization", whitened, x=A)
means(
    "fixed_decorrelated_batch_normalization",
    lambda x, mean, projection: (projection @ (x.T - mean[..., None]))[0].T,
    **{"x": A, "mean": B[:1], "projection": SQUARES[:1]},
)
means("local_response_normalization", local_response, x=IMAGES, n=3, k=2, alpha=0.1, beta=0.75)
means("normalize", lambda x: x / (np.sqrt((x * x).sum(1, keepdims=True)) + 1e-5), x=IMAGES)


def kept(shape, ratio):
    return rng.random(shape) >= ratio


def dropconnect(x, W, b, ratio):
    return np.einsum("noi,ni->no", W * kept((len(x), *W.shape), ratio) / (1 - ratio), x) + b


ROWS = np.tile([-2.0, -1.0, 0.5], (20_000, 1))
means("rrelu", lambda x: np.where(x < 0, x * rng.uniform(1 / 8, 1 / 3, x.shape), x), x=ROWS)
means("dropout", lambda x, ratio: x * kept(x.shape, ratio) / (1 - ratio), x=ROWS, ratio=0.3)
means("gaussian", lambda mean, v: rng.normal(mean, np.sqrt(np.exp(v))), mean=ROWS, ln_var=-ROWS)
means("gumbel_softmax", lambda x: softmax((x + rng.gumbel(size=x.shape)) / 0.1), log_pi=ROWS / 2)
means("simplified_dropconnect", dropconnect, x=ROWS, W=B[:4], b=V, ratio=0.3)
means("zoneout", lambda h, x, r: np.where(kept(x.shape, r), x, h), h=ROWS, x=-ROWS, ratio=0.3)


# Losses and metrics
def huber(x, t, delta):
    gap = abs(x - t)
    return np.where(gap < delta, gap**2 / 2, delta * (gap - delta / 2)).sum(1)


def bernoulli(logits, t):
    return -t * np.log(sigmoid(logits)) - (1 - t) * np.log(sigmoid(-logits))


def gaussian_nll(x, mean, ln_var):
    var = np.exp(ln_var)
    return -np.log(np.exp(-((x - mean) ** 2) / (2 * var)) / np.sqrt(2 * np.pi * var)).sum()


def squared_distance(a, b):
    return ((a - b) ** 2).sum(1)


def contrastive(x0, x1, y, margin):
    squares = squared_distance(x0, x1)
    return (y * squares + (1 - y) * np.maximum(margin - np.sqrt(squares), 0) ** 2) / 2


def triplet(anchor, positive, negative, margin):
    gaps = squared_distance(anchor, positive) - squared_distance(anchor, negative)
    return np.maximum(gaps + margin, 0).mean()


def covariances(y, z):
    return np.cov(y.T, z.T, bias=True)[:3, 3:]


def negative_sampling(x, t, W, samples):
    scores = x @ W.T
    wrong = np.take_along_axis(scores, samples, 1)
    return -np.log(sigmoid(scores[range(5), t])).sum() - np.log(sigmoid(-wrong)).sum()


def black_out(x, t, W, samples):
    p = softmax(np.take_along_axis(x @ W.T, np.column_stack([t, samples]), 1))
    return np.mean(-np.log(p[:, 0]) - np.log(1 - p[:, 1:]).sum(1))


def ctc(x, t, blank, input_length, label_length):
    """Add up the paths that give the labels once repeats, and then blanks, are dropped."""
    totals = np.zeros(len(t))
    for n, steps in enumerate(input_length):
        for path in np.ndindex(*[3] * steps):
            if [k for k, _ in itertools.groupby(path) if k != blank] == [*t[n, : label_length[n]]]:
                totals[n] += np.prod([softmax(x[i])[n, k] for i, k in enumerate(path)])
    return -np.log(totals).mean()


def crf(cost, xs, ys):
    def weight(n, path):
        return np.exp(xs[range(3), n, path].sum() + cost[path[:-1], path[1:]].sum())

    totals = [sum(weight(n, path) for path in np.ndindex(3, 3, 3)) for n in range(2)]
    return -np.mean([np.log(weight(n, ys[:, n]) / totals[n]) for n in range(2)])


def precision(y, t, label_num):
    return np.array([np.mean(t[y.argmax(1) == k] == k) for k in range(label_num)])


def recall(y, t, label_num):
    return np.array([np.mean(y.argmax(1)[t == k] == k) for k in range(label_num)])


def r2_score(pred, true):
    return np.mean(1 - ((pred - true) ** 2).sum(0) / ((true - true.mean(0)) ** 2).sum(0))


BITS, SIGNS = (P > 0.5).astype(np.int32), np.where(T[:, None] == range(3), 1, -1)
SAMPLED = {"x": B, "t": T, "W": normal(6, 3), "samples": rng.integers(6, size=(5, 2))}
SCORED = {"y": normal(60, 3), "t": rng.integers(3, size=60), "label_num": 3}
means("absolute_error", lambda a, b: abs(a - b), x0=A, x1=B)
means("mean_absolute_error", lambda a, b: abs(a - b).mean(), x0=A, x1=B)
means("squared_error squared_difference", lambda a, b: (a - b) ** 2, x0=A, x1=B)
means("mean_squared_error", lambda a, b: ((a - b) ** 2).mean(), x0=A, x1=B)
means("huber_loss", huber, x=A, t=B, delta=2.0)
means("softmax_cross_entropy", lambda x, t: -np.log(softmax(x)[range(5), t]).mean(), x=A, t=T)
means("sigmoid_cross_entropy", lambda x, t: bernoulli(x, t).mean(), x=A, t=BITS)
means("bernoulli_nll", lambda x, y: bernoulli(y, x).sum(), x=P, y=A)
means("gaussian_nll", gaussian_nll, x=A, mean=B, ln_var=P)
means("gaussian_kl_divergence", lambda m, v: np.sum(m**2 + np.exp(v) - v - 1) / 2, mean=B, ln_var=P)
means("hinge", lambda x, _: np.maximum(0, 1 - SIGNS * x).sum() / 5, x=A, t=T)
means("contrastive", contrastive, x0=B, x1=P, y=T % 2, margin=2.0)
means("triplet", triplet, anchor=B, positive=P, negative=-P, margin=0.2)
means("cross_covariance", lambda y, z: np.sum(covariances(y, z) ** 2) / 2, y=A, z=B)
means("decov", lambda h: (np.sum(covariances(h, h) ** 2) - np.sum(h.var(0) ** 2)) / 2, h=A)
means("negative_sampling", negative_sampling, **SAMPLED)
means("black_out", black_out, **SAMPLED)
means(
    "connectionist_temporal_classification",
    ctc,
    x=list(normal(4, 2, 3)),
    t=np.array([[0, 0], [1, 0]]),
    blank_symbol=2,
    input_length=np.array([4, 3]),
    label_length=np.array([2, 1]),
)
means("crf1d", crf, cost=SQUARES[0], xs=normal(3, 2, 3), ys=np.array([[0, 1], [2, 1], [1, 0]]))
means("accuracy", lambda y, t, n: recall(y, t, n) @ np.bincount(t) / len(t), **SCORED)
means("binary_accuracy", lambda y, t: np.where(y < 0, 1 - t, t).mean(), y=A, t=BITS)
means("precision", precision, **SCORED)
means("recall", recall, **SCORED)
means("f1_score", lambda *given: 2 / (1 / precision(*given) + 1 / recall(*given)), **SCORED)
means("r2_score", r2_score, pred=B, true=A)
