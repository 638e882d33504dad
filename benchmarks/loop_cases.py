"""Programs with loops, each written once for every library.

A case takes the library and a generator. It returns a loss, its arguments, and how many of those
are differentiated.
"""

import numpy as np


def kalman(lib, rng):
    """A filter with 4 states and 2 observations, for 500 steps."""

    def loss(move, see, drift, noise, observations):
        def step(belief, observed):
            mean, spread = move @ belief[0], move @ belief[1] @ move.T + drift
            expected, surprise = see @ spread @ see.T + noise, observed - see @ mean
            precision = lib.linalg.inv(expected)
            gain = spread @ see.T @ precision
            cost = surprise @ precision @ surprise + lib.log(lib.linalg.det(expected))
            return (mean + gain @ surprise, spread - gain @ see @ spread), cost

        return lib.sum(lib.scan(step, (0 * move[0], drift), observations)[1])

    model = [0.9 * np.eye(4), rng.standard_normal((2, 4)), np.eye(4), np.eye(2)]
    return loss, [*model, rng.standard_normal((500, 2))], 4


def predators(lib, rng):
    """300 Runge-Kutta steps of the Lotka-Volterra equations."""

    def loss(rates, first, counts):
        def growth(n):
            return lib.stack(
                [n[0] * (rates[0] - rates[1] * n[1]), n[1] * (rates[2] * n[0] - rates[3])]
            )

        def step(n, counted):
            a = growth(n)
            b = growth(n + 0.005 * a)
            c = growth(n + 0.005 * b)
            n = n + (a + 2 * b + 2 * c + growth(n + 0.01 * c)) / 600
            return n, lib.sum((n - counted) ** 2)

        return lib.sum(lib.scan(step, first, counts)[1])

    return loss, [np.array([1.5, 1.0, 1.0, 3.0]), np.ones(2), rng.random((300, 2))], 2


def waves(lib, rng):
    """100 steps of the wave equation on a 256x256 grid."""

    def loss(speed, first, pulses):
        def step(fields, pulse):
            u, earlier = fields
            up, down, left, right = (
                lib.roll(u, by, axis=axis) for axis in (0, 1) for by in (1, -1)
            )
            return (2 * u - earlier + speed * (up + down + left + right - 4 * u) + pulse, u), u[
                5, 5
            ]

        return lib.sum(lib.scan(step, (first, first), pulses)[1] ** 2)

    arrays = [
        0.1 + 0.1 * rng.random((256, 256)),
        rng.standard_normal((256, 256)),
        0.01 * rng.random(100),
    ]
    return loss, [x.astype(np.float32) for x in arrays], 1


def lstm(lib, rng):
    """128 units, a batch of 16, and 50 steps."""

    def loss(of_input, of_hidden, inputs):
        def step(state, x):
            gates = x @ of_input + state[0] @ of_hidden
            enter, keep, show, new = (gates[:, at : at + 128] for at in range(0, 512, 128))
            cell = lib.sigmoid(keep) * state[1] + lib.sigmoid(enter) * lib.tanh(new)
            hidden = lib.sigmoid(show) * lib.tanh(cell)
            return (hidden, cell), lib.mean(hidden * hidden)

        return lib.sum(lib.scan(step, (0 * inputs[0], 0 * inputs[0]), inputs)[1])

    weights = 0.1 * rng.standard_normal((2, 128, 512), np.float32)
    return loss, [*weights, rng.standard_normal((50, 16, 128), np.float32)], 2


def garch(lib, rng, steps=1000):
    """The likelihood of GARCH(1, 1), for 1,000 returns."""

    def loss(p, returns):
        def step(variance, r):
            return p[0] + p[1] * r * r + p[2] * variance, lib.log(variance) + r * r / variance

        return lib.sum(lib.scan(step, p[0] / (1 - p[1] - p[2]), returns)[1])

    return loss, [np.array([0.1, 0.1, 0.8]), rng.standard_normal(steps)], 1


#: `garch`'s gradient, by carrying the variance's slopes forward.
GARCH_IN_C = """
void gradient(const double *p, const double *returns, long steps, double *out) {
    double left = 1 - p[1] - p[2], variance = p[0] / left;
    double slopes[3] = {1 / left, variance / left, variance / left}, total[3] = {0, 0, 0};
    for (long t = 0; t < steps; t++) {
        double square = returns[t] * returns[t], inverse = 1 / variance;
        double weight = inverse - square * inverse * inverse, direct[3] = {1, square, variance};
        for (int k = 0; k < 3; k++) {
            total[k] += weight * slopes[k];
            slopes[k] = direct[k] + p[2] * slopes[k];
        }
        variance = p[0] + p[1] * square + p[2] * variance;
    }
    for (int k = 0; k < 3; k++) out[k] = total[k];
}
"""


def markov(lib, rng):
    """The likelihood of a hidden Markov model with 12 states, for 1,000 steps."""

    def loss(moves, centres, observations):
        def step(belief, observed):
            return lib.logsumexp(belief[:, None] + moves, 0) - (observed - centres) ** 2, observed

        return lib.logsumexp(lib.scan(step, 0 * centres, observations)[0], 0)

    return loss, [rng.standard_normal(shape) for shape in ((12, 12), 12, 1000)], 2


def recurrent(lib, rng):
    """A plain recurrent network of 32 units, for one sequence of 500 steps."""

    def loss(weights, inputs):
        def step(hidden, x):
            hidden = lib.tanh(weights @ hidden + x)
            return hidden, lib.sum(hidden * x)

        return lib.sum(lib.scan(step, 0 * inputs[0], inputs)[1])

    return loss, [0.1 * rng.standard_normal((32, 32)), rng.standard_normal((500, 32))], 1


def planets(lib, rng):
    """200 leapfrog steps of 16 bodies."""

    def loss(masses, positions, times):
        def step(state, dt):
            gaps = state[0][None] - state[0][:, None]
            squares = lib.sum(gaps * gaps, 2) + 0.5
            pull = lib.sum(gaps * (masses / (squares * lib.sqrt(squares)))[:, :, None], 1)
            speeds = state[1] + dt * pull
            return (state[0] + dt * speeds, speeds), dt

        return lib.sum(lib.scan(step, (positions, 0 * positions), times)[0][0] ** 2)

    return loss, [rng.random(16), rng.standard_normal((16, 3)), np.full(200, 0.005)], 2


def pendulums(lib, rng):
    """500 steps of 2,000 pendulums at once."""

    def loss(lengths, angles, pushes):
        def step(state, push):
            speed = state[1] + 0.01 * (push - lib.sin(state[0]) / lengths)
            return (state[0] + 0.01 * speed, speed), lib.mean(speed * speed)

        return lib.sum(lib.scan(step, (angles, 0 * angles), pushes)[1])

    return loss, [1 + rng.random(2000), rng.standard_normal(2000), rng.standard_normal(500)], 2


#: Those that the target is set for, and others.
CASES = {each.__name__: each for each in (kalman, predators, waves, lstm, garch)}
OTHERS = {each.__name__: each for each in (markov, recurrent, planets, pendulums)}
