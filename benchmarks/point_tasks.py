"""Bags whose label a few points decide, or all of them add up to.

A task is a function of a seed, which fixes its law, and gives `draw(n_bags, part)`. Parts 0 and 1, for
training and testing, share no point. `draw` returns the bags, their labels, and each point's true part in its
bag's label.
"""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.datasets import load_digits

from bagwise import Bags


def _planted(seed, points, n_rare):
    """Every other bag is positive. `points(rng, part, rare)` makes a bag, given which points are rare."""

    def draw(n_bags, part):
        rng, y = np.random.default_rng([seed, part]), np.arange(n_bags) % 2
        marks = [rng.permutation(np.arange(n) < k * label) for label in y for n, k in [n_rare(rng)]]
        return Bags([points(rng, part, rare).astype(np.float32) for rare in marks]), y, np.concatenate(marks)

    return draw


def _from_pool(seed, X, wanted, n_rare):
    half = np.random.default_rng(seed).permutation(len(X)) % 2

    def points(rng, part, rare):
        common, few = (np.flatnonzero((half == part) & (wanted == kind)) for kind in (False, True))
        return X[np.where(rare, rng.choice(few, len(rare)), rng.choice(common, len(rare)))]

    return _planted(seed, points, n_rare)


def digits(seed, digit=9):
    """One to three images of a digit among 100."""
    X, shown = load_digits(return_X_y=True)
    return _from_pool(seed, X, shown == digit, lambda rng: (100, rng.integers(1, 4)))


def sentences(path, seed, topic="email"):
    """Two to six sentences on one topic among 400, from the file that `benchmarks.sentences` writes."""
    saved = np.load(path)
    clear = saved["topics"] != "unclear"
    return _from_pool(
        seed, saved["vectors"][clear], saved["topics"][clear] == topic, lambda rng: (400, rng.integers(2, 7))
    )


def cells(seed, n_markers=20, size=4000, share=0.003):
    """A population with a dozen others' levels of each marker, but three flipped from its nearest's."""
    panel = np.random.default_rng(seed)
    kinds = 3.0 * (panel.random((12, n_markers)) < 0.4)
    new, flipped = kinds[0].copy(), panel.choice(n_markers, 3, replace=False)
    new[flipped] = 3 - new[flipped]

    def points(rng, _, rare):
        centers = kinds + rng.normal(0, 0.15, kinds.shape)
        chosen = centers[rng.choice(12, len(rare), p=rng.dirichlet(np.full(12, 3)))]
        return np.where(rare[:, None], new, chosen) + rng.normal(
            rng.normal(0, 0.2, n_markers), 0.6, chosen.shape
        )

    return _planted(seed, points, lambda _: (size, round(share * size)))


def real_cells(data, seed, share=0.003):
    """Patients' cells, of which some take on a combination of three markers that is rare in real ones."""
    frame = pl.read_parquet(Path(data, "bags", "cyto_hvtn.points.parquet"))
    patients = [part.drop("bag").to_numpy() for part in frame.partition_by("bag")]
    markers = np.random.default_rng(seed).choice(patients[0].shape[1], 3, replace=False)
    low, high = np.quantile(np.vstack(patients)[:, markers], [0.02, 0.98], axis=0)

    def points(rng, part, rare):
        own = patients[2 * rng.integers(len(patients) // 2) + part]
        own = own[rng.choice(len(own), len(rare), replace=False)]
        own[np.ix_(rare, markers)] = high + (high - low) * rng.normal(0.1, 0.05, (rare.sum(), 3))
        return own

    return _planted(seed, points, lambda _: (1000, round(1000 * share)))


def tiles(seed, d=384, distance=6.0, sizes=(300, 900), shares=(0.003, 0.03)):
    """Vectors in 20 clusters, with an offset for each slide. The rare ones lie `distance` from a cluster."""
    law = np.random.default_rng(seed)
    kinds, away = law.normal(0, 1, (20, d)) * max(0.5, 3 / d**0.5), law.normal(size=d)
    new = kinds[0] + distance * away / np.linalg.norm(away)

    def points(rng, _, rare):
        chosen = kinds[rng.choice(20, len(rare), p=rng.dirichlet(np.full(20, 2)))]
        return np.where(rare[:, None], new, chosen) + rng.normal(0, 0.2, d) + rng.normal(size=chosen.shape)

    def n_rare(rng):
        size = rng.integers(*sizes)
        return size, max(1, round(size * np.exp(rng.uniform(*np.log(shares)))))

    return _planted(seed, points, n_rare)


def amounts(kind, seed, d=10, sizes=(10, 100), mixed=False):
    """A number that is a maximum, a count or a sum over the points. `draw` takes a factor on the sizes."""
    direction = np.random.default_rng(seed).normal(size=d)
    direction /= np.linalg.norm(direction)
    # The columns that are shown may be correlated mixtures of those that count.
    mixing = np.eye(d) + mixed * np.random.default_rng(seed).normal(size=(d, d))
    part_of = {
        "maximum": lambda X: X @ direction,
        "count": lambda X: 1.0 * (X @ direction > 1.5),
        "count in a column": lambda X: 1.0 * (X[:, 0] > 1.5),
        "sum": lambda X: np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + 0.5 * X[:, 2],
        "sum with products": lambda X: X[:, 0] * X[:, 1] + np.abs(X[:, 2]) - 0.8,
        "oblique sum": lambda X: np.logaddexp(0, 3 * X @ direction),
    }[kind]

    def draw(n_bags, part, factor=1):
        rng = np.random.default_rng([seed, part])
        bags = [rng.normal(rng.normal(0, 0.3, d), 1, (factor * n, d)) for n in rng.integers(*sizes, n_bags)]
        parts = [part_of(bag) for bag in bags]
        y = np.array([each.max() if kind == "maximum" else each.sum() for each in parts])
        return Bags([bag @ mixing for bag in bags]), y, np.concatenate(parts)

    return draw


def rare_share(seed, d=15, size=2000):
    """The label is the percentage, up to 1, of a population like that of `cells`."""
    law = np.random.default_rng(seed)
    kinds = 3.0 * (law.random((13, d)) < 0.4)
    kinds[12], flipped = kinds[0], law.choice(d, 3, replace=False)
    kinds[12, flipped] = 3 - kinds[12, flipped]

    def draw(n_bags, part):
        rng = np.random.default_rng([seed, part])
        shares = [
            np.append(rng.dirichlet(np.full(12, 3)) * (1 - p), p) for p in rng.uniform(1e-3, 0.01, n_bags)
        ]
        kind = np.array([rng.choice(13, size, p=p) for p in shares])
        X = rng.normal(kinds[kind] + rng.normal(0, 0.2, (n_bags, 1, d)), 0.6)
        return Bags(X), 100 * (kind == 12).mean(axis=1), (kind == 12).ravel()

    return draw


def shape(kind, seed, d=10, size=150):
    """The label is the share of points on which some columns are tied, though any fewer are independent."""
    turn = np.linalg.qr(np.random.default_rng(seed).normal(size=(d, d)))[0]

    def draw(n_bags, part):
        rng = np.random.default_rng([seed, part])
        y, X = rng.random(n_bags), rng.normal(size=(n_bags, size, d))
        tied, n = rng.random((n_bags, size)) < y[:, None], 4 if kind == "parity of four" else 3
        X[tied, 0] = np.abs(X[tied, 0]) * np.sign(X[tied, 1:n]).prod(axis=1)
        return Bags(X @ turn if kind == "turned parity" else X), y, tied.ravel()

    return draw


# Each task, and how many bags it is trained on.
RARE = {
    "digits: nines": (digits, 300),
    "digits: fours": (partial(digits, digit=4), 300),
    "cells": (cells, 60),
    "tiles": (tiles, 200),
    "one point, 5 columns": (partial(tiles, d=5, distance=9, sizes=(50, 150), shares=(1e-3, 1e-3)), 100),
    "one point, 50 columns": (partial(tiles, d=50, distance=7, sizes=(100, 300), shares=(1e-3, 1e-3)), 100),
    "40 slides, 1,500 columns": (
        partial(tiles, d=1500, distance=12, sizes=(100, 300), shares=(0.01, 0.03)),
        40,
    ),
}
AMOUNTS = {
    kind: (partial(amounts, kind), 300)
    for kind in ("maximum", "count", "count in a column", "sum", "sum with products", "oblique sum")
} | {
    "maximum, 100 columns": (partial(amounts, "maximum", d=100), 500),
    "maximum, correlated": (partial(amounts, "maximum", mixed=True), 300),
    "rare share": (rare_share, 80),
}
SHAPES = {
    kind: (partial(shape, kind), 250) for kind in ("parity of three", "turned parity", "parity of four")
}


SHAPES["parity of three, 20 columns"] = (partial(shape, "parity of three", d=20), 250)
