"""Classify scikit-learn's digits, by Newton's method with exact Hessian-vector products."""

import numpy as np
from scipy.optimize import minimize
from sklearn.datasets import load_digits

import portops as po

CLASSES = 10


def logits(parameters, images):
    table = po.reshape(parameters, (-1, CLASSES))
    return images @ table[:-1] + table[-1]


def loss(parameters, images, labels):
    weights = parameters[:-CLASSES]
    return po.sum(po.cross_entropy(logits(parameters, images), labels)) + po.sum(weights**2) / 2


def fit(images, labels):
    start = np.zeros((images.shape[1] + 1) * CLASSES)
    return minimize(
        po.value_and_grad(loss),
        start,
        args=(images, labels),
        method="trust-ncg",
        jac=True,
        hessp=po.hvp(loss),
    ).x


if __name__ == "__main__":
    images, labels = load_digits(return_X_y=True)
    images = images / 16
    parameters = fit(images[:1500], labels[:1500])
    predicted = po.argmax(logits(parameters, images[1500:]), axis=1)
    print(f"held-out accuracy: {np.mean(predicted == labels[1500:]):.3f}")
