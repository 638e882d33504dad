"""Classify scikit-learn's digits with two layers of convolutions, trained with momentum."""

import numpy as np
from sklearn.datasets import load_digits

import portops as po


def new_layers(rng):
    shapes = {"first": (8, 1, 3, 3), "second": (16, 8, 3, 3), "last": (10, 64)}
    return {
        name: (rng.normal(size=shape) * np.sqrt(2 / np.prod(shape[1:])), np.zeros(shape[0]))
        for name, shape in shapes.items()
    }


def logits(layers, images):
    x = images[:, None]
    for weights, bias in (layers["first"], layers["second"]):
        x = po.max_pool(po.relu(po.conv(x, weights, padding="same") + bias[:, None, None]), 2)
    weights, bias = layers["last"]
    return x.reshape(len(x), -1) @ weights.T + bias


def loss(layers, images, labels):
    return po.mean(po.cross_entropy(logits(layers, images), labels))


@po.fuse
def step(layers, velocity, images, labels, rate):
    slopes = po.grad(loss)(layers, images, labels)
    velocity = po.tree.map(lambda v, slope: 0.9 * v - rate * slope, velocity, slopes)
    return po.tree.map(po.add, layers, velocity), velocity


def fit(images, labels, rng, epochs=20):
    layers = new_layers(rng)
    velocity = po.tree.map(np.zeros_like, layers)
    for rate in np.linspace(0.08, 0.01, epochs).tolist():
        for batch in rng.permutation(len(images)).reshape(-1, 50):
            layers, velocity = step(layers, velocity, images[batch], labels[batch], rate)
    return layers


if __name__ == "__main__":
    digits = load_digits()
    images, labels = digits.images / 16, digits.target
    layers = fit(images[:1500], labels[:1500], np.random.default_rng(0))
    accuracy = np.mean(po.argmax(logits(layers, images[1500:]), axis=1) == labels[1500:])
    print(f"held-out accuracy: {accuracy:.3f}")
