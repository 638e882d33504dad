"""Find the turn, zoom and shift that carry one image onto another, from coarse to fine."""

import numpy as np
from scipy import ndimage
from scipy.optimize import minimize

import portops as po

SIDE = 128


def warped(image, motion):
    """Turn and zoom an image about its centre, and shift it by a share of its side."""
    turn, zoom, down, right = motion
    side = len(image)
    i, j = np.indices(image.shape) - (side - 1) / 2
    cos, sin = np.exp(zoom) * np.cos(turn), np.exp(zoom) * np.sin(turn)
    rows, columns = cos * i - sin * j + down * side, sin * i + cos * j + right * side
    return po.map_coordinates(image, np.stack([rows, columns]) + (side - 1) / 2, mode="reflect")


def mismatch(motion, moving, fixed):
    return np.mean((warped(moving, motion) - fixed) ** 2)


def register(moving, fixed):
    motion, slope = np.zeros(4), po.fuse(po.value_and_grad(mismatch))
    for size in (8, 4, 2, 1):  # a coarse image has fewer false minima
        coarse = tuple(po.avg_pool(image, (size, size)) for image in (moving, fixed))
        motion = minimize(slope, motion, args=coarse, jac=True, tol=1e-9).x
    return motion


if __name__ == "__main__":
    moving = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(SIDE, SIDE)), 6) * 20
    true_motion = np.array([0.2, -0.1, 0.05, -0.04])
    # SciPy makes the other image, with cubic splines.
    matrix = np.exp(-0.1) * np.array([[np.cos(0.2), -np.sin(0.2)], [np.sin(0.2), np.cos(0.2)]])
    centre = np.full(2, (SIDE - 1) / 2)
    offset = centre - matrix @ centre + SIDE * true_motion[2:]
    fixed = ndimage.affine_transform(moving, matrix, offset, mode="reflect")
    motion = register(moving, fixed)
    print(f"found {motion.round(4)} for {true_motion}")
