"""Learn which of two feature vectors to attend to, and regress on the gated features."""

import numpy as np

import portops as po

FEATURES, HIDDEN = 4, 16


def initial_layers(rng):
    sizes = {
        "hidden": (2 * FEATURES, HIDDEN),
        "gates": (HIDDEN, 2),
        "regressor": (2 * FEATURES, 1),
    }
    return {
        name: (po.random.normal(shape, scale=shape[0] ** -0.5, rng=rng), np.zeros(shape[1]))
        for name, shape in sizes.items()
    }


def linear(layer, x):
    weights, bias = layer
    return x @ weights + bias


def predict(layers, first, second, rng=None):
    hidden = po.rrelu(linear(layers["hidden"], po.concat([first, second], axis=1)), rng=rng)
    first_gate, second_gate = po.split(po.softmax(linear(layers["gates"], hidden)), 2, axis=1)
    gated = po.concat([first_gate * first, second_gate * second], axis=1)
    return linear(layers["regressor"], gated)[:, 0]


def loss(layers, first, second, targets, rng=None):
    return po.mean((predict(layers, first, second, rng) - targets) ** 2)


def evaluate(layers, *data):
    with po.using_config(train=False):
        return float(loss(layers, *data))


def train(layers, data, rng, steps=200, rate=0.3):
    gradient = po.grad(loss)
    for _ in range(steps):
        slopes = gradient(layers, *data, rng)
        layers = {
            name: tuple(x - rate * dx for x, dx in zip(layer, slopes[name], strict=True))
            for name, layer in layers.items()
        }
    return layers


def make_data(rng, count=256):
    """The target comes from whichever vector has the larger first feature."""
    first, second = rng.normal(size=(2, count, FEATURES))
    return first, second, np.where(first[:, 0] > second[:, 0], first[:, 1], second[:, 2])


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    layers, held_out = initial_layers(rng), make_data(rng)
    print(f"held-out loss before training: {evaluate(layers, *held_out):.3f}")
    layers = train(layers, make_data(rng), rng)
    print(f"held-out loss after training:  {evaluate(layers, *held_out):.3f}")
