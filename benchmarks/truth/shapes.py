"""Predictive distributions against known ones: python -m benchmarks.truth.shapes [PATTERN]"""

import re
import sys
import warnings

import numpy as np

from bagwise import BagRegressor, Bags, DistributionRidge, MeanVarianceRegressor
from benchmarks.timing import print_header, print_row
from benchmarks.truth.label_laws import EXPOSED, LAWS, oracle_crps


def _rows(rng, X, new):
    return X


def _few_settings(rng, X, new):
    X[:, :2] = np.round(2 * X[:, :2]) / 2
    return X[:, :2]


def _bags(rng, X, new):
    return Bags(X[:, None, :2] + rng.normal(0, 0.3, (len(X), 40, 2)))


def _smaller_bags(rng, X, new):
    return Bags(X[:, None, :2] + rng.normal(0, 0.3, (len(X), 2 if new else 40, 2)))


# Each subject: its estimator, how items are shown to it, and how many it is fitted on.
SUBJECTS = {
    "3,000 rows": (MeanVarianceRegressor, _rows, 3000),
    "300 rows": (MeanVarianceRegressor, _rows, 300),
    "9 settings": (MeanVarianceRegressor, _few_settings, 1500),
    "BagRegressor": (BagRegressor, _bags, 800),
    "BagRegressor, smaller bags": (BagRegressor, _smaller_bags, 800),
    "DistributionRidge": (DistributionRidge, _bags, 800),
}


def measure(subject, law, seed, n=None):
    """The CRPS over the truth's; the least and greatest coverage, and the largest error of a mean exceedance.

    Those are of each third of the items by their predicted mean and, with exposures, by those. Thresholds
    are the point masses, places between them, and three quantiles.
    """
    (make, show, usual), rng, exposed = SUBJECTS[subject], np.random.default_rng(seed), law in EXPOSED
    X, new = rng.random((n or usual, 4)), rng.random((900, 4))
    shown = show(rng, X, False), show(rng, new, True)
    exposures = [np.exp(rng.uniform(-4, 2, len(each))) if exposed else None for each in (X, new)]
    y = law(rng, X[:, 0], X[:, 1], *exposures[:1] * exposed)
    draws = law(rng, *(np.tile(each[:, None], 100) for each in [*new.T[:2], *exposures[1:] * exposed]))
    with warnings.catch_warnings(action="ignore"):
        d = make().fit(shown[0], y, exposure=exposures[0]).predict_distribution(shown[1], exposures[1])
    ratio = np.mean([d.crps(each) for each in draws.T[:40]]) / oracle_crps(draws[:, :41])
    thirds = [rows for key in [d.mean(), *exposures[1:] * exposed] for rows in np.split(np.argsort(key), 3)]
    low, high = d.interval(0.9).T[..., None]
    covered = [((low <= draws) & (draws <= high))[rows].mean() for rows in thirds]
    masses = d.support.masses
    thresholds = np.r_[masses, masses + 0.05 * y.std(), np.quantile(y, [0.1, 0.5, 0.9], method="lower")]
    errors = d.sf([thresholds]) - (draws[..., None] > thresholds).mean(axis=1)
    return ratio, min(covered), max(covered), np.abs([errors[rows].mean(axis=0) for rows in thirds]).max()


def main(pattern="", seed=100):
    print_header(
        "Subject", "Law", "CRPS / the truth's", "Coverage of a third", "Largest error of an exceedance"
    )
    for subject in SUBJECTS:
        for law in (law for law in LAWS + EXPOSED if re.search(pattern, f"{subject} {law.__name__}")):
            ratio, least, most, error = measure(subject, law, int(seed))
            print_row(subject, law.__name__, f"{ratio:.3f}", f"{least:.0%} to {most:.0%}", f"{error:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
