"""Slow, literal versions of the kernels, and small random bags to try them on."""

import numpy as np

from bagwise import Bags
from bagwise.kernels import GeneralizedT, Polynomial, RationalQuadratic
from bagwise.multiobs.design.bag_rows import encode_bags

RADIAL = {
    "gaussian": lambda r: np.exp(-(r**2) / 2),
    "exponential": lambda r: np.exp(-r),
    "cauchy": lambda r: 1 / (1 + r**2),
    "generalized_t": lambda r: 1 / (1 + r),
    "inverse_multiquadric": lambda r: 1 / np.sqrt(1 + r**2),
    "rational_quadratic": lambda r: (1 + r**2 / 4) ** -2,
    "matern32": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "matern52": lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    GeneralizedT(0.6): lambda r: 1 / (1 + r**0.6),
    GeneralizedT(1.5): lambda r: 1 / (1 + r**1.5),
    RationalQuadratic(0.7): lambda r: (1 + r**2 / 1.4) ** -0.7,
    RationalQuadratic(900): lambda r: (1 + r**2 / 1800) ** -900.0,
}
DOT = {
    "linear": lambda x: x,
    "polynomial": lambda x: (1 + x) ** 2,
    Polynomial(3): lambda x: (1 + x) ** 3,
    Polynomial(5): lambda x: (1 + x) ** 5,
}


def literal_set_kernel(A, B, kernel="gaussian", bandwidth=1.0):
    gram = np.zeros((len(A), len(B)))
    for i, (p, v) in enumerate(_with_weights(A)):
        for j, (q, w) in enumerate(_with_weights(B)):
            if kernel in DOT:
                values = DOT[kernel](p @ q.T / bandwidth**2)
            else:
                values = RADIAL[kernel](np.linalg.norm(p[:, None] - q, axis=2) / bandwidth)
            gram[i, j] = v @ values @ w
    return gram


def _with_weights(bags):
    return zip(
        (bag.astype(float) for bag in bags), np.split(bags.point_weights(), bags.offsets[1:-1]), strict=True
    )


def random_bags(sizes, d=2, seed=0, weighted=False, offset=0.0, dtype=float):
    """Bags of normal points around centres of their own."""
    rng = np.random.default_rng(seed)
    offsets = np.broadcast_to(offset, len(sizes))
    points = [
        rng.normal(rng.normal(size=d) + o, 1, size=(n, d)).astype(dtype)
        for n, o in zip(sizes, offsets, strict=True)
    ]
    return Bags(points, [rng.random(n) + 0.01 for n in sizes] if weighted else None)


def spread_task(n_bags, n_points, seed=0):
    """The label is the standard deviation of both columns."""
    rng = np.random.default_rng(seed)
    spread = rng.uniform(0.5, 2, n_bags)
    return Bags(rng.normal(size=(n_bags, n_points, 2)) * spread[:, None, None]), spread


def mean_task(sizes, seed=0):
    """The label is the mean of the first column's law; the second is idle."""
    rng = np.random.default_rng(seed)
    y = rng.uniform(0, 3, len(sizes))
    return Bags([rng.normal([mean, 0], 1, (n, 2)) for mean, n in zip(y, sizes, strict=True)]), y


def rmse(predicted, y):
    return np.sqrt(np.mean((predicted - y) ** 2))


def statistics_of(bags, y=None):
    """The encoder of a model of rows, and its rows for these bags."""
    y = np.full(len(bags), np.nan) if y is None else y
    encoder, table, _ = encode_bags(bags, y, np.ones(len(bags)), 0, 1, "the model")
    return encoder, table.values
