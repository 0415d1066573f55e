"""Every property against its closed form, and the variance from tables that have been mistreated."""

import numpy as np
import pandas as pd
from scipy.special import gamma

from bagwise import PropertyRegressor
from bagwise.multiobs.properties.derived import as_property
from bagwise.properties import CentralMoment, MeanPlusStd, Norm
from benchmarks.timing import print_header, print_row

# E|Z - Z'| for a gamma variable of shape 4, scaled to variance 1.
_GINI = gamma(4.5) / gamma(4) / np.sqrt(np.pi)


def _parameters(x):
    """The mean and scale of a gamma label, its correlation with a second one, and the share of a class."""
    return 10 + 2 * np.sin(9 * x), 0.5 + x, x - 0.2, 0.1 + 0.5 * x


def true_values(x):
    mean, scale, correlation, share = _parameters(x)
    return {
        "variance": scale**2,
        "std": scale,
        "gini_mean_difference": _GINI * scale,
        "skewness": np.ones(len(x)),
        "kurtosis": np.full(len(x), 1.5),
        "dispersion": scale**2 / mean,
        "coefficient_of_variation": scale / mean,
        "sharpe_ratio": mean / scale,
        "expected_minimum": mean - _GINI * scale / 2,
        "expected_maximum": mean + _GINI * scale / 2,
        "covariance": scale * correlation,
        "correlation": correlation,
        "agreement": share**2 + (1 - share) ** 2,
        "diversity": 2 * share * (1 - share),
        CentralMoment(3): scale**3,
        MeanPlusStd(-2.0): mean - 2 * scale,
        Norm(3): (share**3 + (1 - share) ** 3) ** (1 / 3),
    }


def draw_labels(wanted, x, rng):
    """A label of the kind that the property takes, at each x in [0, 1]."""
    (mean, scale, correlation, share), wanted = _parameters(x), as_property(wanted)
    noise = (rng.gamma(4, size=len(x)) - 4) / 2
    if wanted.on_classes:
        return rng.random(len(x)) < share
    if wanted.components[-1].n_targets == 1:
        return mean + scale * noise
    second = 5 * x + correlation * noise + np.sqrt(1 - correlation**2) * rng.normal(size=len(x))
    return np.column_stack([mean + scale * noise, second])


def relative_error(predicted, truth):
    return float(np.linalg.norm(predicted - truth) / np.linalg.norm(truth))


def closed_forms(seeds, sizes=(500, 4000, 32_000)):
    """One label a row; the second column is idle."""
    test = np.random.default_rng(0).random((1000, 2))
    print_header("Relative error", *(f"{n:,} rows" for n in sizes))
    for wanted, truth in true_values(test[:, 0]).items():
        errors = np.empty((len(seeds), len(sizes)))
        for i, j in np.ndindex(errors.shape):
            rng = np.random.default_rng([seeds[i], j])
            X = rng.random((sizes[j], 2))
            model = PropertyRegressor(wanted).fit(X, draw_labels(wanted, X[:, 0], rng))
            errors[i, j] = relative_error(model.predict(test), truth)
        print_row(wanted, *errors.mean(axis=0).round(3).tolist())


def _damaged(rng, n=8000):
    """For each kind of damage: X, y and the true variance of each row."""
    X, noise = rng.random((n, 2)), rng.normal(size=n)

    def labels(X):
        return 4 * np.sin(20 * X[:, 0]) * np.sin(20 * X[:, 1]) + (0.5 + X[:, 0]) * noise

    y, variance, tied, paired = labels(X), (0.5 + X[:, 0]) ** 2, X.round(1), np.repeat(X[::2], 2, axis=0)
    order, kinds = np.argsort(labels(tied)), rng.integers(3, size=n)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": np.array(["u", "v", "w"])[kinds]})
    frame["gappy"] = np.where(rng.random(n) < 0.3, np.nan, rng.random(n))
    return {
        "none": (X, y, variance),
        "every row copied": (np.tile(X, (2, 1)), np.tile(y, 2), np.tile(variance, 2)),
        "true pairs, rounded to whole numbers": (
            paired,
            labels(paired).round(),
            (0.5 + paired[:, 0]) ** 2 + 1 / 12,
        ),
        "sorted by label, 121 distinct rows": (tied[order], labels(tied)[order], (0.5 + tied[order, 0]) ** 2),
        "labels + 1e9": (X, y + 1e9, variance),
        "labels × 1e-8": (X, y * 1e-8, variance * 1e-16),
        "80% zero labels": (X, (rng.random(n) < 0.2) * (0.5 + X[:, 0]) * noise, 0.2 * variance),
        "a category and missing values": (frame, y + 3 * kinds, variance),
    }


def damaged_tables(seeds):
    errors = {}
    for seed in seeds:
        for name, (X, y, truth) in _damaged(np.random.default_rng(seed)).items():
            errors.setdefault(name, []).append(
                relative_error(PropertyRegressor().fit(X, y).predict(X), truth)
            )
    print_header("Damage", "Relative error of the variance")
    for name, values in errors.items():
        print_row(name, round(float(np.mean(values)), 3))
