"""The geometric mean of positive-definite matrices, by gradient descent from the identity.

All the eigenvalues of the identity tie, so a gradient through `eigh` would fail at the first step.
"""

import numpy as np

import portops as po
from portops.linalg import expm, hermitian_function, sqrtm


def spread(mean, matrices):
    """Half the mean squared distance from `mean` to `matrices`, in the affine-invariant metric."""
    whiten = hermitian_function(po.rsqrt, mean)
    logs = hermitian_function(po.log, whiten @ matrices @ whiten)
    return po.sum(logs * logs) / (2 * len(matrices))


def geometric_mean(matrices, steps=20):
    """Go down the gradient along geodesics, which never leave the positive-definite matrices."""
    mean = np.eye(matrices.shape[-1])
    for _ in range(steps):
        root = sqrtm(mean)
        mean = root @ expm(-root @ po.grad(spread)(mean, matrices) @ root) @ root
    return mean


if __name__ == "__main__":
    samples = np.random.default_rng(0).normal(size=(6, 3, 10)) * [[1.0], [2.0], [0.5]]
    matrices = samples @ samples.mT / 10
    first_gradient = po.grad(spread)(np.eye(3), matrices)
    mean = geometric_mean(matrices)
    print(f"the gradient at the identity:\n{first_gradient.round(4)}\nthe mean:\n{mean.round(4)}")
