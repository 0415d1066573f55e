"""What each estimator must get right. A check yields figures, each with its range and its noise.

The noise is a figure's standard deviation between studies, as theory gives it for an ideal estimator.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from bagwise import BagClassifier, BagRegressor, DistributionRidge, MeanVarianceRegressor, PropertyRegressor
from benchmarks.truth.views import as_bags, as_rows


class Figure(NamedTuple):
    name: str
    value: float
    low: float
    high: float
    noise: float = 0.0


def _rms(values, weights=None):
    return float(np.sqrt(np.average(np.square(values), weights=weights)))


def _below(study, limits):
    """Each new label's chance of lying below its limit: exact for normal noise, and otherwise one draw."""
    new = study.new
    return 1.0 * (new.y <= limits) if study.heavy_tailed else ndtr((limits - new.mean) / (new.std + 1e-300))


def _held_out_ratio(study, held_out, new):
    """Of errors; a model that saw all items may do a little better than the folds' did."""
    if study.like_held_out is not None and not study.heavy_tailed:
        usual = ~np.isnan(held_out) & (np.abs(study.train.y - study.train.mean) < 100)
        weights = study.fit.get("sample_weight", np.ones(len(usual)))[usual]
        ratio = _rms(held_out[usual], weights) / _rms(new[study.like_held_out])
        yield Figure("held-out / new error", ratio, 0.92, 1.3, 0.8 / study.n_units**0.5)


def _coverage(study, model, X, sizes):
    low, high = model.predict_interval(X, coverage=0.9).T
    hits, noise = _below(study, high + 1e-9) - _below(study, low - 1e-9), 0.3 / study.n_units**0.5
    # Intervals that cover a point mass cover more than they say.
    most = 1 if (study.new.std == 0).any() else 0.96
    yield Figure("coverage", hits.mean(), 0.88, most, noise)
    by_size = {f"bags of {n}": sizes == n for n in np.unique(sizes)} if np.ptp(sizes) else {}
    for name, rows in (study.subgroups | by_size).items():
        yield Figure(f"coverage, {name}", hits[rows].mean(), 0.84, 0.98, 1.5 * noise)


def _noise(study, std):
    """Against the true noise; that of few labels, or of a heavy tail, comes out low in most samples."""
    if study.noise_known and not study.heavy_tailed and len(study.bag_sizes[1]) == 1:
        ratio = _rms(std) / _rms(study.new.std)
        yield Figure("noise / truth", ratio, 0.88, 1.12 + 6 / study.n_units, 0.8 / study.n_units**0.5)


def regression(make, study, X, new_X):
    model, new, train = make(cv=study.cv).fit(X, study.train.y, **study.fit), study.new, study.train
    predicted, n = model.predict(new_X), study.n_units
    # The error of the true mean of the training items stands for that of the best constant.
    noise, constant = _rms(new.std), np.mean((new.mean - train.mean.mean()) ** 2)
    spread = np.sqrt(noise**2 + new.mean.var())
    # A trend is not followed beyond the training data.
    slack = 0.05 if study.cv is None else 0.05 + abs(new.mean.mean() - train.mean.mean()) / spread / 4
    yield Figure("bias / spread", np.mean(predicted - new.mean) / spread, -slack, slack, 1 / n**0.5)
    allowed = (1 - study.least_gain) * constant + (0.02 + 8 / n) * spread**2
    # The paper's formula takes a bag's embedding as it is, however few its points. Its intervals must hold.
    if make is not DistributionRidge or study.bag_sizes[0] == study.bag_sizes[1]:
        yield Figure("error / allowed", np.mean((predicted - new.mean) ** 2) / allowed, 0, 1, 0.2)
    yield from _held_out_ratio(study, train.y - model.held_out_, np.hypot(new.mean - predicted, new.std))
    yield from _coverage(study, model, new_X, getattr(new_X, "sizes", np.ones(1)))
    if hasattr(model, "predict_noise_std"):
        yield from _noise(study, model.predict_noise_std(new_X))


def noise(make, study, X, new_X):
    yield from _noise(study, make("std", cv=study.cv).fit(X, study.train.y, **study.fit).predict(new_X))


def gini(make, study, X, new_X):
    """E|Y₁ - Y₂| is 2 / √π standard deviations of normal noise."""
    model = make("gini_mean_difference", cv=study.cv).fit(X, study.train.y, **study.fit)
    yield from _noise(study, model.predict(new_X) * np.sqrt(np.pi) / 2)


def skewness(make, study, X, new_X):
    """With exponential noise in place of the normal. A small sample's skewness falls short of the true 2."""
    if study.noise_known and not study.heavy_tailed and study.train.std.all() and study.n_units >= 300:
        train, n = study.train, study.n_units
        standard = (train.y - train.mean) / train.std
        y = np.where(
            np.abs(standard) > 10, train.y, train.mean - train.std * (np.log(ndtr(standard.clip(-9, 9))) + 1)
        )
        value = make("skewness", cv=study.cv).fit(X, y, **study.fit).predict(new_X).mean()
        yield Figure("skewness", value, 1.6, 2.2, 8 / n**0.5)


def agreement(make, study, X, new_X):
    """Of two labels on whether they are in the upper third. A class or two cannot show a level's chances."""
    cut = np.quantile(study.train.y, 2 / 3)
    if study.noise_known and not study.heavy_tailed and study.n_units >= 100 and not study.sparse:
        p, model = _below(study, cut + 1e-9), make("agreement", cv=study.cv)
        predicted = model.fit(X, study.train.y > cut, **study.fit).predict(new_X)
        yield Figure(
            "agreement - truth",
            np.mean(predicted - p**2 - (1 - p) ** 2),
            -0.05,
            0.03,
            0.4 / study.n_units**0.5,
        )


def classification(make, study, X, new_X):
    """Whether the label is in its upper third; where it is mostly zero, whether it is above that."""
    cut = np.quantile(study.train.y, 2 / 3)
    y, truth = study.train.y > cut, 1 - _below(study, cut + 1e-9)
    model = make(cv=study.cv).fit(X, y, **study.fit)
    p, n = model.predict_proba(new_X)[:, 1], study.n_units
    excess = np.mean(np.maximum(p, 1 - p)) - np.mean(np.where(p > 0.5, truth, 1 - truth))
    yield Figure("confidence - accuracy", excess, -0.1 - 2 / n, 0.03, 0.5 / n**0.5)
    losses, constant = ((guess - truth) ** 2 + truth * (1 - truth) for guess in (p, y.mean()))
    brier = losses.mean() / constant.mean()
    yield Figure("Brier score / a constant's", brier, 0, 1.02 + 2 / n, 0.3 / n**0.5)
    if study.like_held_out is not None and study.cv is None:
        gap = np.nanmean((model.held_out_[:, 1] - y) ** 2) - losses[study.like_held_out].mean()
        yield Figure("held-out - new Brier score", gap, -0.015, 0.04 + 1 / n, 0.2 / n**0.5)


# Each subject: how items are shown to it, its check, its estimator, and the most items that it is given.
SUBJECTS = {
    "MeanVarianceRegressor": (as_rows, regression, MeanVarianceRegressor, 10**5),
    "PropertyRegressor": (as_rows, noise, PropertyRegressor, 10**5),
    "PropertyRegressor, Gini": (as_rows, gini, PropertyRegressor, 10**4),
    "PropertyRegressor, skewness": (as_rows, skewness, PropertyRegressor, 10**4),
    "PropertyRegressor, agreement": (as_rows, agreement, PropertyRegressor, 10**4),
    "BagRegressor": (as_bags, regression, BagRegressor, 2400),
    "DistributionRidge": (as_bags, regression, DistributionRidge, 2400),
    "BagClassifier": (as_bags, classification, BagClassifier, 2400),
    "MeanVarianceRegressor on bags": (as_bags, regression, MeanVarianceRegressor, 700),
    "PropertyRegressor on bags": (as_bags, noise, PropertyRegressor, 700),
}
