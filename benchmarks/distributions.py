"""Whole predictive distributions and their peers: python -m benchmarks.distributions DATA_DIR [SECTION ...]

The sections are named, further, uci and development; by default, all of them.
"""

import sys
import warnings

import numpy as np
import pandas as pd

from bagwise import MeanVarianceRegressor
from benchmarks.label_tables import DEVELOPMENT, FURTHER, NAMED, UCI, load
from benchmarks.peers.quantiles import fitting_glm, pinball_crps, quantile_boosting, quantile_forest
from benchmarks.timing import print_header, print_row

LEVELS = (np.arange(50) + 0.5) / 50
PEERS = quantile_forest, quantile_boosting, fitting_glm


def numbers(X):
    X = pd.get_dummies(X).astype(float)
    return X.fillna(X.median()).to_numpy()


def tables(folder, names):
    print_header(
        "CRPS", "bagwise", "Quantile forest", "LightGBM", "GLM", "Ours / the better tree peer", "Coverage"
    )
    ratios = []
    for name in names:
        X, y, folds = load(folder, name)
        found, plain = [], numbers(X)
        for train, test in folds:
            d = MeanVarianceRegressor().fit(X.iloc[train], y[train]).predict_distribution(X.iloc[test])
            quantiles = d.ppf(LEVELS), *(peer(plain[train], y[train], plain[test], LEVELS) for peer in PEERS)
            low, high = d.interval(0.9).T
            covered = np.mean((low <= y[test]) & (y[test] <= high))
            found.append([*(pinball_crps(y[test], each, LEVELS) for each in quantiles), covered])
        *scores, covered = np.mean(found, axis=0)
        ratios.append(scores[0] / min(scores[1:3]))
        print_row(name, *(f"{score:.4g}" for score in scores), f"{ratios[-1]:.3f}", f"{covered:.0%}")
    print_row("Geometric mean", "", "", "", "", f"{np.exp(np.log(ratios).mean()):.3f}", "")


def main(folder, *wanted):
    warnings.simplefilter("ignore")  # Test folds hold unfamiliar values, and the peers' solvers complain.
    sections = {"named": NAMED, "further": FURTHER, "uci": UCI, "development": DEVELOPMENT}
    for name in wanted or sections:
        tables(folder, sections[name])


if __name__ == "__main__":
    main(*sys.argv[1:])
