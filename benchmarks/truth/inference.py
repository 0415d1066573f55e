"""Intervals for a property and tests of its columns, on studies whose truth is known.

python -m benchmarks.truth.inference [PATTERN]

A study gives X, y, further arguments of `fit`, new rows, and the true property there. Its columns from
`n_real` on are idle.
"""

import re
import sys
import warnings
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit

from bagwise import Counts, PropertyRegressor, Repeats
from benchmarks.timing import print_header, print_row

_LEVEL = 0.05


class Study(NamedTuple):
    X: np.ndarray
    y: object
    new: np.ndarray
    truth: np.ndarray
    n_real: int
    wanted: str = "std"
    fit: dict | None = None


def _noise(rng, shape, kind):
    draws = {
        "normal": lambda: rng.normal(size=shape),
        "heavy": lambda: rng.standard_t(5, shape) / np.sqrt(5 / 3),
        "skewed": lambda: rng.exponential(size=shape) - 1,
    }
    return draws[kind]()


def factorial(rng, n_factors=4, n_repeats=4, effect=0.0, kind="normal"):
    """16 runs. Factors beyond four are products of those. Two move the mean, and the first the noise."""
    base = np.array(list(product([-1.0, 1.0], repeat=4)))
    words = sorted((w for w in product([0, 1], repeat=4) if sum(w) > 1), key=lambda w: sum(w) != 3)
    X = np.column_stack([base, *(base[:, np.flatnonzero(w)].prod(axis=1) for w in words)])[:, :n_factors]
    std, mean = np.exp(effect * X[:, 0]), 2 * X[:, 1] + X[:, 2] + X[:, 1] * X[:, 2]
    y = mean[:, None] + std[:, None] * _noise(rng, (16, n_repeats), kind)
    return Study(X, Repeats(y), X, std, int(effect != 0))


def observed(rng, n=1000, d=5, shape="line", kind="normal"):
    """One label a row. The last column moves the mean."""
    logs = {
        "flat": lambda X: 0 * X[:, 0],
        "line": lambda X: 0.8 * X[:, 0],
        "wave": lambda X: 0.5 * np.sin(9 * X[:, 0]),
        "step": lambda X: 0.8 * (X[:, 0] > 0.6),
        "product": lambda X: 3 * (X[:, 0] - 0.5) * (X[:, 1] - 0.5),
    }[shape]
    X, new = rng.random((n, d)), rng.random((300, d))
    y = 2 * np.sin(3 * X[:, -1]) + np.exp(logs(X)) * _noise(rng, n, kind)
    return Study(X, y, new, np.exp(logs(new)), {"flat": 0, "product": 2}.get(shape, 1))


def batches(rng):
    """20 batches with noises of their own. The second column is set by batch, and the third within it."""
    batch = np.arange(400) // 20
    X = np.c_[rng.random(400), rng.random(20)[batch], rng.random(400)]
    std = np.exp(0.8 * X[:, 0] + rng.normal(0, 0.3, 20)[batch])
    y = Repeats(std[:, None] * rng.normal(size=(400, 3)))
    return Study(X, y, X, np.exp(0.8 * X[:, 0] + 0.3**2), 1, fit={"groups": batch})


def few_settings(rng):
    X = np.array(list(product([0.0, 1.0], repeat=2)))
    rows = X.repeat(40, axis=0)
    return Study(rows, 3 * rows[:, 1] + rng.normal(0, 1 + rows[:, 0]), X, 1 + X[:, 0], 1)


def unequal_repeats(rng):
    """The second factor says how often a run was repeated, and nothing else."""
    X = np.c_[rng.random(80), np.arange(80) % 2, rng.random(80)]
    rows = X.repeat(2 + 6 * (np.arange(80) % 2), axis=0)
    return Study(rows, rng.normal(0, np.exp(rows[:, 0])), X, np.exp(X[:, 0]), 1)


def raters(rng):
    X, new = rng.random((400, 3)), rng.random((300, 3))
    votes, p = rng.binomial(5, expit(3 * X[:, 0])), expit(3 * new[:, 0])
    return Study(X, Counts(np.c_[votes, 5 - votes]), new, p**2 + (1 - p) ** 2, 1, "agreement")


def skews(rng):
    X, new = rng.random((2000, 3)), rng.random((300, 3))
    shapes, truth = (4 / (0.3 + each[:, 0]) ** 2 for each in (X, new))
    y = (rng.gamma(shapes[:, None], size=(2000, 4)) - shapes[:, None]) / np.sqrt(shapes[:, None])
    return Study(X, Repeats(y * (1 + X[:, 1:2])), new, 2 / np.sqrt(truth), 1, "skewness")


def variation(rng):
    """The second column moves the mean and the noise in proportion."""
    X, new = rng.random((300, 3)), rng.random((300, 3))
    y = (5 + 5 * X[:, 1:2]) * (1 + (0.1 + 0.1 * X[:, :1]) * rng.normal(size=(300, 4)))
    return Study(X, Repeats(y), new, 0.1 + 0.1 * new[:, 0], 1, "coefficient_of_variation")


def correlations(rng):
    X, new, (a, b) = rng.random((1000, 3)), rng.random((300, 3)), rng.normal(size=(2, 1000))
    r = 0.8 * X[:, 0]
    return Study(
        X,
        np.c_[a + X[:, 2], (r * a + np.sqrt(1 - r**2) * b) * (1 + X[:, 1])],
        new,
        0.8 * new[:, 0],
        1,
        "correlation",
    )


# Each with its settings, and how often it is repeated.
STUDIES = {
    "16 runs × 4, no effect": (factorial, {}, 150),
    "16 runs × 4": (factorial, {"effect": 0.3}, 150),
    "16 runs × 2": (factorial, {"effect": 0.5, "n_repeats": 2}, 150),
    "16 runs × 4, 8 factors": (factorial, {"effect": 0.3, "n_factors": 8}, 150),
    "16 runs × 6, 15 factors": (factorial, {"effect": 0.3, "n_factors": 15, "n_repeats": 6}, 100),
    "16 runs × 4, heavy tails": (factorial, {"effect": 0.3, "kind": "heavy"}, 150),
    "16 runs × 10, skewed": (factorial, {"effect": 0.25, "kind": "skewed", "n_repeats": 10}, 100),
    "16 runs × 1, no effect": (factorial, {"n_repeats": 1}, 150),
    "4 settings × 40": (few_settings, {}, 100),
    "unequal repeats": (unequal_repeats, {}, 100),
    "batches": (batches, {}, 60),
    "100 rows": (observed, {"n": 100}, 100),
    **{
        f"1,000 rows, {shape}": (observed, {"shape": shape}, 40)
        for shape in ("flat", "line", "wave", "step", "product")
    },
    "1,000 rows, heavy tails": (observed, {"kind": "heavy"}, 40),
    "1,000 rows, 40 columns": (observed, {"d": 40}, 20),
    "10,000 rows, wave": (observed, {"n": 10_000, "shape": "wave"}, 15),
    "agreement": (raters, {}, 40),
    "skewness": (skews, {}, 30),
    "coefficient of variation": (variation, {}, 40),
    "correlation": (correlations, {}, 30),
}


def log_variance_p_value(X, y):
    """Of the first factor, in a regression of log s² on all."""
    A, z = np.c_[np.ones(len(X)), X], np.log(y.var(axis=1, ddof=1))
    beta, (squares,), rank, _ = np.linalg.lstsq(A, z)
    error = np.sqrt(squares / (len(z) - rank) * np.linalg.inv(A.T @ A)[1, 1])
    return 2 * stats.t.sf(abs(beta[1]) / error, len(z) - rank)


def measure(make, settings, seeds):
    """Coverage of 90% intervals; how often idle and real columns are called real; the peer's power."""
    found = []
    for rng in map(np.random.default_rng, seeds):
        study = make(rng, **settings)
        with warnings.catch_warnings(action="ignore"):
            model = PropertyRegressor(study.wanted).fit(study.X, study.y, **(study.fit or {}))
            (low, high), table = model.predict_interval(study.new).T, model.effects()
        p = dict(zip(table["column"], table["p_value"], strict=True))
        called = np.array([p[f"x{j}"] < _LEVEL for j in range(len(p))])
        peer = np.nan
        if make is factorial and study.n_real and study.X.shape[1] < 15:
            peer = log_variance_p_value(study.X, study.y.labels.reshape(16, -1)) < _LEVEL
        real = called[: study.n_real].mean() if study.n_real else np.nan
        found.append(
            [np.mean((low <= study.truth) & (study.truth <= high)), called[study.n_real :].mean(), real, peer]
        )
    return np.mean(found, axis=0)


def main(pattern="", first_seed=1000):
    print_header("Study", "Coverage", "Idle columns called real", "Real ones", "By a regression on log s²")
    for name, (make, settings, n_repeats) in STUDIES.items():
        if re.search(pattern, name):
            figures = measure(make, settings, int(first_seed) + np.arange(n_repeats))
            print_row(name, *("" if np.isnan(value) else f"{value:.1%}" for value in figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
