"""Whole programs without loops, each written once for every library.

A case returns what those of `loop_cases` do. It passes each length that may shrink through `size`,
so that tests can build it small.
"""

import numpy as np

from benchmarks.libraries import JACOBIANS


def _weights(rng, *shapes):
    return [(rng.standard_normal(shape) / shape[0] ** 0.5).astype(np.float32) for shape in shapes]


def _coin_flips(rng, count):
    return (rng.random(count) < 0.5).astype(float)


def _logistic_loss(lib, logits, outcomes):
    return lib.sum(lib.softplus(logits) - outcomes * logits)


def mlp(lib, rng, size):
    """A classifier with layers of 784, 256, 128 and 10 units, on a batch of 128."""
    pixels, wide, narrow, batch = map(size, (784, 256, 128, 128))

    def loss(first, second, last, images, labels):
        features = lib.tanh(lib.tanh(images @ first) @ second)
        return -lib.mean(lib.log_softmax(features @ last) * labels)

    layers = _weights(rng, (pixels, wide), (wide, narrow), (narrow, 10))
    images = rng.standard_normal((batch, pixels), np.float32)
    return loss, [*layers, images, np.eye(10, dtype=np.float32)[rng.integers(10, size=batch)]], 3


def transformer(lib, rng, size):
    """One causal block with 4 heads and a width of 128, on 8 sequences of 128 tokens."""
    batch, tokens, width, heads = 8, size(128), size(128), 4

    def by_head(x):
        return lib.permute_dims(lib.reshape(x, (batch, tokens, heads, -1)), (0, 2, 1, 3))

    def loss(to_query, to_key, to_value, to_output, up, down, x, causal):
        normal = lib.layer_norm(x)
        query, key, value = (by_head(normal @ each) for each in (to_query, to_key, to_value))
        attention = lib.softmax(query @ key.mT / (width // heads) ** 0.5 + causal)
        x = x + lib.reshape(lib.permute_dims(attention @ value, (0, 2, 1, 3)), x.shape) @ to_output
        x = x + lib.gelu(lib.layer_norm(x) @ up) @ down
        return lib.mean(x * x)

    layers = _weights(rng, *[(width, width)] * 4, (width, 4 * width), (4 * width, width))
    causal = np.triu(np.full((tokens, tokens), -1e9, np.float32), 1)
    return loss, [*layers, rng.standard_normal((batch, tokens, width), np.float32), causal], 6


def mixture(lib, rng, size):
    """The likelihood of 5,000 points under 25 Gaussians with full covariances, in 10 dimensions."""
    count = size(25)

    def loss(log_weights, centres, roots, points):
        white = (points[None] - centres[:, None]) @ lib.tril(roots)
        log_dets = lib.sum(lib.log(lib.abs(lib.linalg.diagonal(roots))), -1)
        log_joint = (log_weights + log_dets)[:, None] - 0.5 * lib.sum(white * white, -1)
        return lib.sum(lib.logsumexp(log_joint, 0))

    shapes = count, (count, 10), (count, 10, 10), (size(5000), 10)
    log_weights, centres, noise, points = map(rng.standard_normal, shapes)
    return loss, [log_weights, centres, np.eye(10) + 0.1 * noise, points], 3


def nbody(lib, rng, size):
    """The softened Lennard-Jones energy of 1,000 particles."""

    def energy(positions):
        gaps = positions[:, None, :] - positions[None, :, :]
        squares = lib.sum(gaps * gaps, -1) + 0.5
        attraction = 1 / (squares * squares * squares)
        return lib.sum(attraction * attraction - attraction)

    return energy, [10 * rng.random((size(1000), 3))], 1


def multilevel(lib, rng, size):
    """A logistic regression of 100,000 outcomes, with a line for each of 1,000 groups."""
    count, groups = size(100_000), size(1000)

    def loss(intercepts, slopes, members, x, outcomes):
        logits = lib.take(intercepts, members, axis=0) + lib.take(slopes, members, axis=0) * x
        return _logistic_loss(lib, logits, outcomes) + lib.sum(intercepts**2) + lib.sum(slopes**2)

    lines, members = rng.standard_normal((2, groups)), rng.integers(groups, size=count)
    return loss, [*lines, members, rng.standard_normal(count), _coin_flips(rng, count)], 2


def messages(lib, rng, size):
    """One round of message passing: 32 features, 10,000 nodes and 100,000 edges."""
    nodes = size(10_000)

    def loss(features, senders, receivers):
        gaps = lib.take(features, senders, axis=0) - lib.take(features, receivers, axis=0)
        return lib.sum(lib.segment_sum(lib.tanh(gaps), receivers, nodes) ** 2)

    features = rng.standard_normal((nodes, 32), np.float32)
    return loss, [features, *rng.integers(nodes, size=(2, size(100_000)))], 1


def elasticity(lib, rng, size):
    """The neo-Hookean energy of 20,000 tetrahedra."""

    def energy(deformed, at_rest):
        stretch = deformed @ lib.linalg.inv(at_rest)
        swelling = lib.log(lib.linalg.det(stretch))
        return lib.sum(0.5 * lib.sum(stretch * stretch, (1, 2)) - swelling + swelling * swelling)

    return energy, [*np.eye(3) + 0.05 * rng.standard_normal((2, size(20_000), 3, 3))], 2


def reprojection(lib, rng, size):
    """The 2x12 Jacobians of 20,000 observations in bundle adjustment."""

    def pixel(row):
        rotation, ray = row[:3], row[9:] - row[3:6]
        angle = lib.sqrt(lib.sum(rotation * rotation))
        unit = rotation / angle
        seen = (
            ray * lib.cos(angle)
            + lib.linalg.cross(unit, ray) * lib.sin(angle)
            + unit * lib.sum(unit * ray) * (1 - lib.cos(angle))
        )
        ideal = seen[:2] / (seen[2] + 20)
        square = lib.sum(ideal * ideal)
        return ideal * row[6] * (1 + row[7] * square + row[8] * square * square)

    return pixel, [rng.standard_normal((size(20_000), 12))], JACOBIANS


def evidence(lib, rng, size):
    """The marginal likelihood of a Gaussian process, for 500 points in 3 dimensions."""
    count = size(500)

    def loss(logs, points, values, eye):
        gaps = (points[:, None, :] - points[None, :, :]) * lib.exp(logs[:3])
        covariance = lib.exp(logs[3] - 0.5 * lib.sum(gaps * gaps, -1)) + lib.exp(logs[4]) * eye
        root = lib.linalg.cholesky(covariance)
        white = lib.solve_lower(root, values)
        return 0.5 * lib.sum(white * white) + lib.sum(lib.log(lib.linalg.diagonal(root)))

    points, values = rng.standard_normal((count, 3)), rng.standard_normal((count, 1))
    return loss, [np.zeros(5), points, values, np.eye(count)], 1


def small_posterior(lib, rng, size):
    """A Bayesian logistic regression with 20 coefficients and 500 outcomes."""
    count = size(500)

    def loss(weights, design, outcomes):
        return _logistic_loss(lib, design @ weights, outcomes) + 0.5 * lib.sum(weights * weights)

    weights, design = rng.standard_normal(20), rng.standard_normal((count, 20))
    return loss, [weights, design, _coin_flips(rng, count)], 1


def phase_retrieval(lib, rng, size):
    """The misfit of a 256x256 complex image to 4 coded diffraction patterns."""
    side = size(256)

    def loss(amplitude, phase, masks, measured):
        far_field = lib.fft2(masks * (amplitude * lib.exp(1j * phase))) / side
        return lib.sum((lib.abs(far_field) - measured) ** 2)

    masks = np.exp(2j * np.pi * rng.random((4, side, side))).astype(np.complex64)
    image, measured = (rng.random((count, side, side), np.float32) for count in (2, 4))
    return loss, [*image, masks, measured], 2


def transfer_function(lib, rng, size):
    """The misfit of 12 damped modes and a delay to a response at 10,000 frequencies."""
    count = size(10_000)

    def loss(dampings, resonances, gains, delay, frequencies, measured):
        s, poles = 1j * frequencies, 1j * resonances - dampings
        modes = gains / ((s[:, None] - poles) * (s[:, None] - lib.conj(poles)))
        error = lib.sum(modes, 1) * lib.exp(-delay * s) - measured
        return lib.sum(lib.real(error * lib.conj(error)))

    model = [0.1 + rng.random(12), np.linspace(1, 9, 12), rng.standard_normal(12), np.full(1, 0.2)]
    measured = rng.standard_normal(count) + 1j * rng.standard_normal(count)
    return loss, [*model, np.linspace(0.1, 10, count), measured], 4


def survival(lib, rng, size):
    """Cox's partial likelihood for 50,000 patients, the longest lived first, and 20 covariates."""
    count = size(50_000)

    def loss(weights, covariates, died):
        risks = covariates @ weights
        return lib.sum(died * (lib.logcumsumexp(risks, 0) - risks))

    weights, covariates = 0.2 * rng.standard_normal(20), rng.standard_normal((count, 20))
    return loss, [weights, covariates, _coin_flips(rng, count)], 1


def rendering(lib, rng, size):
    """The colours and depths of 4,096 rays through a volume, with 64 samples on each."""
    rays, samples = size(4096), size(64)

    def loss(densities, colours, steps, pixels, depths):
        clear = lib.exp(-lib.softplus(densities) * steps)
        reaching = lib.concat([lib.ones_like(clear[:, :1]), clear[:, :-1]], axis=1)
        weights = (1 - clear) * lib.cumulative_prod(reaching, axis=1)
        seen = lib.sum(weights[:, :, None] * lib.sigmoid(colours), 1)
        depth = lib.sum(weights * lib.cumulative_sum(steps, axis=1), 1)
        return lib.mean((seen - pixels) ** 2) + 0.1 * lib.mean((depth - depths) ** 2)

    field = [rng.standard_normal(x, np.float32) for x in ((rays, samples), (rays, samples, 3))]
    steps, *targets = (rng.random(x, np.float32) for x in ((rays, samples), (rays, 3), rays))
    return loss, [*field, 0.1 * steps, *targets], 2


def noisy_or(lib, rng, size):
    """A noisy-or of 16 causes in 10,000 cases, with the strengths of the nearest of 32 codes."""
    count = size(10_000)

    def loss(causes, codes, strengths, outcomes):
        gaps = causes[:, None, :] - codes
        nearest = lib.argmin(lib.sum(gaps * gaps, 2), axis=1)
        chances = lib.sigmoid(causes + lib.take(strengths, nearest, axis=0))
        spared = lib.prod(1 - chances, 1)
        fit = outcomes * lib.log1p(-spared) + (1 - outcomes) * lib.log(spared)
        return lib.mean((causes - lib.take(codes, nearest, axis=0)) ** 2) - lib.mean(fit)

    causes, codes, strengths = (rng.standard_normal((rows, 16)) for rows in (count, 32, 32))
    return loss, [causes, codes, strengths - 3, _coin_flips(rng, count)], 3


def pulses(lib, rng, size):
    """The misfit of a fading train of peaks, each a power of a tangent, to 100,000 readings."""
    count = size(100_000)

    def loss(p, times, readings):
        period, height, fading, sharpness, tail = (p[at] for at in range(5))
        cycle, phase = lib.floor_divide(times, period), lib.remainder(times, period) / period
        peak = (1 + sharpness * lib.tan(np.pi * (phase - 0.5)) ** 2) ** -tail
        return lib.sum((height * fading**cycle * peak - readings) ** 2)

    return loss, [np.array([1.3, 2, 0.98, 4, 1.7]), 100 * rng.random(count), rng.random(count)], 1


def wavelets(lib, rng, size):
    """Denoising 64 signals of 8,192 samples, with a penalty on 5 levels of Haar coefficients."""
    shape = size(64), 32 * size(256)

    def loss(signals, penalties, noisy):
        smooth, details = signals, []
        for _ in range(5):
            even, odd = smooth[:, ::2], smooth[:, 1::2]
            smooth, details = (even + odd) * 0.5**0.5, [(even - odd) * 0.5**0.5, *details]
        coefficients = lib.concat([smooth, *details], axis=1)
        sparsity = lib.sum(penalties * lib.sqrt(coefficients * coefficients + 0.01))
        return sparsity + 0.5 * lib.sum((signals - noisy) ** 2)

    signals, noisy = rng.standard_normal((2, *shape), np.float32)
    return loss, [signals, rng.random(shape[1], np.float32), noisy], 2


CASES = {
    each.__name__: each
    for each in (
        *(mlp, transformer, mixture, nbody, multilevel, messages, elasticity, reprojection),
        *(evidence, small_posterior, phase_retrieval, transfer_function, survival, rendering),
        *(noisy_or, pulses, wavelets),
    )
}


def build(name, lib, longest=None):
    """Return a case with the same data in every process, and its sizes cut to `longest`."""
    return CASES[name](lib, np.random.default_rng(0), lambda full: min(full, longest or full))
