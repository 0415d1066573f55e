"""Write the present format's folder of model files: python -m tests.model_files.make [NAME ...]

Each model gets a file and a record of what it answers (see `records.py`); the tables of queries go in
`queries/`. Only what is missing is written. The files of a release stand for those that its users have, so
they are never written again, and any that are added later must come from that release's code.
"""

import inspect
import json
import sys
import tempfile
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import polars as pl
from scipy.special import expit, softmax
from sklearn import model_selection as splitters

import bagwise
from bagwise import (
    BagClassifier,
    BagRegressor,
    BagSurvival,
    DistributionRidge,
    MeanEmbedding,
    MeanVarianceRegressor,
    PropertyRegressor,
    kernels,
    properties,
)
from bagwise.cli import main as command_line
from bagwise.distribution.representations.base import PointMeans, Representation
from bagwise.distribution.representations.registry import REPRESENTATIONS
from bagwise.io.models.formats import FORMAT
from bagwise.io.models.saved_types import HOMES, find_type
from bagwise.multiobs import samplers
from bagwise.multiobs.properties.statistics import Excess
from bagwise.predictors.algebra import Apply
from tests.model_files import records

METHODS = ("predict", "predict_proba", "predict_interval", "predict_std", "predict_noise_std", "transform")
CALLS = (
    *((method, {}) for method in METHODS),
    ("predict_interval", {"coverage": 0.5}),
    ("predict_quantiles", {"quantiles": [0.001, 0.25, 0.5, 0.999]}),
    ("predict_exceedance", {"threshold": 0.5}),
    ("predict_table", {"coverage": 0.8, "above": 0.5}),
    ("get_feature_names_out", {}),
    ("effects", {}),
    ("familiarity", {}),
    ("predict_survival", {"times": [2, 9]}),
    ("explain", {}),
    ("predict_points", {}),
    ("column_importances", {}),
    ("profile", {"share": 0.23, "output": 0}),
    ("score", {}),
)
ATTRIBUTES = (
    *(
        "n_features_in_",
        "feature_names_in_",
        "held_out_",
        "members_",
        "member_errors_",
        "ladder_",
        "classes_",
    ),
    *("solver_", "bandwidth_", "outer_bandwidth_", "alpha_", "method_"),
    *("sampler_", "center_", "averages_", "diagnostics_", "fitted_on"),
)

# One model of each estimator, on one table


def points(n_bags, seed):
    """A number with gaps, a category and a date, in bags of 1 to 12 points."""
    rng = np.random.default_rng(seed)
    bag = np.repeat(np.arange(n_bags), 1 + np.arange(n_bags) % 12)
    level = rng.random(n_bags)
    table = {
        "bag": bag,
        "x": pl.Series(rng.normal(3 * level[bag], 1)).round(3).scatter([2], None),
        "kind": rng.choice(["a", "b", "ç"], len(bag)),
        "day": [date(2024, 1, 1) + timedelta(int(days)) for days in rng.integers(0, 365, len(bag))],
    }
    return pl.DataFrame(table), level


def fitted():
    """Each model, and whether it takes bags."""
    table, level = points(40, 0)
    bags, rows, rng = bagwise.Bags.from_rows(table, by="bag"), table.drop("bag"), np.random.default_rng(1)
    x = rows["x"].fill_null(0).to_numpy()
    y, votes = x + rng.normal(0, np.exp(x / 3)), rng.binomial(5, 1 / (1 + np.exp(-x)))
    repeats = bagwise.Repeats(rng.normal(0, 0.2 + level[:, None], (40, 4)))
    features = {"solver": "features", "n_components": 32}
    large = (bags.sizes > 7) | (bags.ids == 1)  # That one has the gap.
    on_bags = {
        "mean_embedding": bagwise.MeanEmbedding(n_components=16).fit(bags),
        "mean_embedding_nystroem": bagwise.MeanEmbedding(n_components=16, method="nystroem").fit(bags),
        "distribution_ridge": bagwise.DistributionRidge(**features).fit(bags, level),
        "distribution_ridge_exact": bagwise.DistributionRidge(outer_kernel="exponential", solver="exact").fit(
            bags, level
        ),
        "bag_regressor": bagwise.BagRegressor(effort="low").fit(bags, level),
        "bag_regressor_with_ladder": bagwise.BagRegressor(effort="low").fit(
            bags[large], (level[large] - 0.5).clip(min=0)
        ),
        "bag_classifier": bagwise.BagClassifier(effort="low").fit(bags, np.where(level > 0.5, "high", "low")),
        "property_of_bags": bagwise.PropertyRegressor("std").fit(bags, repeats),
    }
    on_rows = {
        "mean_variance": bagwise.MeanVarianceRegressor().fit(rows[:45], y[:45]),
        "property_variance": bagwise.PropertyRegressor("variance").fit(rows, y),
        "property_agreement": bagwise.PropertyRegressor("agreement").fit(
            rows, bagwise.Counts(np.c_[votes, 5 - votes])
        ),
    }
    return {name: (model, name in on_bags) for name, model in (on_bags | on_rows).items()}


# Tables with every kind of column and label. Each model picks the few that it needs.


def _columns(rng, signal):
    """Columns that all tell something of a `signal` between 0 and 1."""
    n = len(signal)
    noisy = (signal + rng.normal(0, 0.15, (4, n))).clip(0, 0.999)
    return {
        "x": rng.normal(3 * signal, 0.5),
        "tail": np.exp(rng.normal(2 * signal, 1.5)),
        "gappy": pl.Series(np.where(rng.random(n) < 0.4 * signal, np.nan, rng.normal(signal, 0.3))).fill_nan(
            None
        ),
        "kind": np.array(["a", "b", "ç"])[(3 * noisy[0]).astype(int)],
        "flag": noisy[1] > 0.5,
        "day": [date(2024, 1, 1) + timedelta(int(400 * share)) for share in noisy[2]],
        "moment": [datetime(2024, 3, 1) + timedelta(minutes=int(20_000 * share)) for share in noisy[3]],
        "code": [f"c{80 * rank // n}" for rank in (signal + rng.normal(0, 0.05, n)).argsort().argsort()],
        "weight": rng.uniform(0.2, 2, n),
    }


def _labels(rng, signal):
    n = len(signal)
    y = signal + rng.normal(0, 0.02 + 0.15 * signal)
    # Each item has an offset that no column shows, so its own labels are worth remembering.
    repeats = (2 + signal + rng.normal(0, 0.3, n)) + rng.normal(0, 0.03 + 0.2 * signal, (4, n))
    counts = rng.multinomial(6, softmax(np.outer(4 * signal - 2, [-1, 0, 1]), axis=1))
    return {
        "y": y,
        "other": 10 - 5 * y * signal + rng.normal(0, 0.2, n),
        "positive": rng.gamma(4, 1 + signal),
        "heavy": signal + (0.1 + signal) * rng.standard_t(2, n),
        "amount": np.where(signal > 0.28, 5.0, 0) + (signal > 0.97),
        "step": np.where(signal > 0.5, 1.0, 0.0) + np.where(rng.random(n) < 0.1, 3, 0),
        "high": y > 0.5,
        "grade": np.array(["low", "middle", "élevé"])[(3 * signal).astype(int)],
        "stars": 1 + (4 * signal).astype(int),
        "group": [f"g{i % 6}" for i in range(n)],
        **{f"z{k}": column for k, column in enumerate(repeats)},
        **{f"n{k}": column for k, column in enumerate(counts.T)},
    }


def _rounded(table):
    return table.with_columns(pl.col(pl.Float64).round(3))


def bag_table(sizes, seed):
    """A row per point, with its bag's labels and covariates. `code` has up to 80 levels."""
    rng, bag = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    signal = (rng.permutation(len(sizes)) + rng.random(len(sizes))) / len(sizes)
    covariates = {"height": rng.normal(signal, 0.2), "region": np.where(signal > 0.4, "north", "south")}
    per_bag = pl.DataFrame(_labels(rng, signal) | covariates)[bag]
    return _rounded(pl.DataFrame({"bag": bag + 1000 * seed} | _columns(rng, signal[bag])).hstack(per_bag))


def row_table(n, seed):
    """A row per item. `p0` to `p2` are probabilities, and `oblique` is a wave across `u0` to `u2`."""
    rng = np.random.default_rng(seed)
    signal, u = (rng.permutation(n) + rng.random(n)) / n, rng.normal(size=(3, n))
    chances = softmax(np.outer(4 * signal - 2, [-1, 0, 1]) + rng.normal(0, 0.3, (n, 3)), axis=1)
    extra = {f"p{k}": chances[:, k] for k in range(3)} | {f"u{k}": u[k] for k in range(3)}
    extra["sample_id"] = [f"s{seed}-{i}" for i in range(n)]
    extra["oblique"] = 3 * np.sin(u.sum(axis=0)) + rng.normal(0, 0.05 + 0.1 * expit(u[0]))
    table = _columns(rng, signal) | _labels(rng, signal) | extra
    # Labels whose noise changes in size, shape and correlation, clearly enough for a small model to follow.
    first, second = rng.normal(size=(2, n))
    table |= {
        "fan": signal + np.exp(3 * signal - 2) * first,
        "partner": (4 * signal - 2) * first + second / 3,
    }
    table["vote"] = np.where(rng.random(n) < signal, rng.choice(["no", "maybe"], n), "yes")
    hits = rng.binomial(40, 0.5 - 0.4 * signal)
    table |= {"hits": hits, "misses": 40 - hits}
    return _rounded(pl.DataFrame(table))


def level_table(high, n_per_level, seed):
    """A category alone decides the labels. Their means are one of two numbers, which keeps trees small."""
    rng, level = np.random.default_rng(seed), np.repeat(np.arange(len(high)), n_per_level)
    a, b = np.where(high[level], 1, 0.125) * rng.integers(1, 4, (2, len(level)))
    table = {"code": [f"c{k:03}" for k in level], "x": np.arange(len(level)) % float(n_per_level)}
    return pl.DataFrame(
        table | {f"z{k}": 4 * high[level] + offset for k, offset in enumerate([a, -a, b, -b])}
    )


def shop_table(n_items, n_points, seed):
    """Fourteen shops that differ in mean and noise, on successive days. Most days have no `sales` at all."""
    rng, item = np.random.default_rng(seed), np.arange(n_items).repeat(n_points)
    shop, on = np.arange(n_items) % 14, rng.random(n_items) < 0.3
    y = rng.normal(3 * np.sin(shop), np.where(shop % 2, 0.1, 1))
    table = {"shop": [f"s{k}" for k in shop], "on": 1.0 * on, "y": y, "sales": on * (10 + y)}
    table |= {
        "growth": rng.normal(np.arange(n_items) / 10, 0.1),
        "day": [date(2024, 1, 1) + timedelta(k) for k in range(n_items)],
    }
    table = pl.DataFrame(table)[item].with_columns(x=rng.normal(y[item]))
    return _rounded(table if n_points == 1 else table.with_columns(bag=item + 1000 * seed))


def _with_new(training, n, new):
    """A training table and its queries: its first n items, which a model may remember, and new ones."""
    seen = training.filter(pl.col("bag") < training["bag"][0] + n) if "bag" in new else training[:n]
    return training, pl.concat([seen, new])


def histories(n_bags, seed):
    """Dated events with a remark each, and a censored time."""
    rng, bag = np.random.default_rng(seed), np.arange(n_bags).repeat(6)
    risk = rng.normal(size=n_bags)[bag]
    table = {
        "bag": bag + 1000 * seed,
        "x": rng.normal(risk, 0.3),
        "day": [date(2024, 5, 1) + timedelta(int(k)) for k in rng.integers(0, 9, len(bag))],
        "kind": np.resize(["a", "b"], len(bag)),
        "visit": np.resize([1, 2], len(bag)),
        "note": [" ".join(words) for words in rng.choice(["ok", "late", "van", "red"], (len(bag), 5))],
    }
    return _rounded(pl.DataFrame(table | {"months": np.exp(2 - risk), "died": 1 * (bag % 4 > 0)}))


def count_table(n_rows, seed):
    rng = np.random.default_rng(seed)
    x, time = rng.random(n_rows), 0.1 + 3 * rng.random(n_rows)
    return _rounded(pl.DataFrame({"x": x, "time": time, "y": rng.poisson(3 * x * time)}))


def noisy_shops(n_rows, seed):
    """Each shop has a noise of its own."""
    shop, rng = np.arange(n_rows) % 14, np.random.default_rng(seed)
    y = rng.normal(0, np.where(shop % 2, 0.1, 2)).round(3)
    return pl.DataFrame({"shop": [f"s{k}" for k in shop], "x": rng.random(n_rows).round(3), "y": y})


def decided(n_bags, seed):
    """In each bag one point or none lies far out, which is its class; its `total` sums over the points."""
    rng, bag = np.random.default_rng(seed), np.arange(n_bags).repeat(4 + np.arange(n_bags) % 13)
    x, z = rng.normal(size=(2, len(bag)))
    marked = (np.diff(bag, prepend=-1) > 0) & (bag % 2 == 1)
    # The far point is usual in each column, and unusual only in the two together.
    x, z = np.where(marked, 1.3, x), np.where(marked, -1.3, x + z / 5)
    table = {"bag": bag + 1000 * seed, "x": x, "z": z, "high": bag % 2 == 1}
    table["widest"] = np.maximum.reduceat(x - z, np.flatnonzero(np.diff(bag, prepend=-1)))[bag]
    return _rounded(pl.DataFrame(table | {"total": 9 + np.bincount(bag, np.abs(table["x"]))[bag]}))


def tables():
    """For each name, the table to fit on and the table to ask about."""
    new_bags, new_rows, visits = bag_table([1, 2, 3, 5, 8, 14], 1), row_table(12, 2), row_table(16, 3)
    noise = np.random.default_rng(4).normal(0, 0.05, 64).round(3)
    visits = pl.concat([visits] * 4).with_columns(y=(pl.col("z0") - 2 + noise).round(3))
    levels = level_table(np.isin(np.arange(300) // 20, [1, 6, 13]), 1, 5)
    # Boosted trees split on sets of levels only where each level has dozens of rows.
    full_levels = level_table(np.random.default_rng(5).random(300) < 0.3, 30, 5)
    return {
        # A bag is recognised by a hash of its statistics. Only for two points is their rounding portable.
        "bags": _with_new(bag_table(2 + np.arange(18) % 7, 6), 1, new_bags),
        "few_bags": _with_new(bag_table(2 + np.arange(10) % 7, 13), 1, new_bags),
        "large_bags": _with_new(bag_table([32] * 10, 7), 0, bag_table([1, 2, 3, 8, 15, 32, 45], 8)),
        "many_bags": _with_new(bag_table([1, 2] * 36, 9), 2, new_bags),
        "rows": _with_new(row_table(80, 10), 4, new_rows),
        "few_rows": _with_new(row_table(20, 11), 4, new_rows),
        "many_rows": _with_new(row_table(300, 12), 4, new_rows),
        "visits": _with_new(visits, 6, new_rows),
        "shops": _with_new(shop_table(168, 1, 14), 6, shop_table(8, 1, 15)),
        "histories": _with_new(histories(16, 25), 2, histories(4, 26)),
        "counts": _with_new(count_table(120, 23), 3, count_table(6, 24)),
        "noisy_shops": _with_new(noisy_shops(168, 19), 6, noisy_shops(8, 20)),
        "few_shops": _with_new(shop_table(42, 1, 18), 6, shop_table(8, 1, 15)),
        "shop_bags": _with_new(shop_table(98, 4, 16), 2, shop_table(6, 2, 17)),
        "decided": _with_new(decided(40, 21), 2, decided(6, 22)),
        "levels": (levels, levels[::7]),
        "full_levels": (full_levels, full_levels[::151]),
    }


def unfamiliar(table):
    """The same queries with gaps, unseen categories and values far out of range."""
    row = pl.int_range(pl.len())
    odd = {"x": (None, 60.0), "kind": (None, "new"), "code": (None, "new"), "day": (None, date(2040, 6, 1))}
    odd["shop"] = (None, "new")
    return table[:10].with_columns(
        pl.when(row == k).then(pl.lit(gap)).when(row == k + 5).then(pl.lit(far)).otherwise(name).alias(name)
        for k, (name, (gap, far)) in enumerate(odd.items())
        if name in table
    )


# The models


@dataclass
class Case:
    """An estimator, or the options of `bagwise fit`, with its table's name and the layout of X and y."""

    model: Any
    table: str
    layout: dict[str, Any]
    fit_with: dict[str, str] = field(default_factory=dict)  # Further arguments of `fit`, and their columns.
    before_saving: Any = None


def on_bags(model, columns, table="bags", fit_with=None, **layout):
    return Case(model, table, {"bags": True, "columns": columns.split(), **layout}, fit_with or {})


def on_rows(model, columns, table="rows", fit_with=None, **layout):
    return Case(model, table, {"columns": columns.split(), **layout}, fit_with or {})


GROUPS, WEIGHTS = {"groups": "group"}, {"sample_weight": "weight"}
REPEATS, COUNTS, COVARIATES = ["z0", "z1", "z2", "z3"], ["n0", "n1", "n2"], ["height", "region"]


def kernel_cases():
    def ridge(*kernel, **settings):
        return DistributionRidge(*kernel, **{"n_components": 16} | settings)

    def embedding(*kernel, **settings):
        return MeanEmbedding(*kernel, n_components=8, **settings)

    def with_notes(model, X):
        """Whatever a user sets on a model is saved with it. Nothing else puts a Table in a file."""
        model.fitted_on, model.covariates_seen = [date(2025, 1, 2), datetime(2025, 1, 2, 3, 4)], X.covariates

    features = {"solver": "features"}
    return {
        "embedding_codes": on_bags(embedding("matern32"), "x code"),
        "embedding_weighted": replace(
            on_bags(embedding("polynomial"), "x moment", weights="weight", covariates=COVARIATES),
            before_saving=with_notes,
        ),
        "embedding_integer_names": on_bags(embedding("cauchy", scale=False), "x gappy", integer_names=[7, 3]),
        "ridge_codes": on_bags(
            ridge(cv=splitters.GroupKFold(3), **features), "x code", fit_with=GROUPS, target="y"
        ),
        "ridge_codes_exact": on_bags(ridge("matern52", cv=splitters.LeaveOneOut()), "x code", target="y"),
        "ridge_dates": on_bags(
            ridge(kernels.RationalQuadratic(1.5), cv=splitters.TimeSeriesSplit(3, gap=1), **features),
            "day moment flag tail",
            target="y",
        ),
        "ridge_weighted": on_bags(
            ridge(kernels.GeneralizedT(0.7), outer_kernel="gaussian", cv=splitters.LeaveOneGroupOut()),
            "x gappy",
            fit_with=GROUPS | WEIGHTS,
            weights="weight",
            covariates=COVARIATES,
            target=["y", "other"],
        ),
        "ridge_outer_features": on_bags(
            ridge(outer_kernel="matern32", cv=splitters.LeavePGroupsOut(2), **features),
            "x kind",
            fit_with=GROUPS,
            target=["y", "other"],
        ),
        "ridge_polynomial": on_bags(
            ridge(
                kernels.Polynomial(3), cv=splitters.ShuffleSplit(4, test_size=0.4, random_state=1), **features
            ),
            "x gappy",
            integer_names=[7, 3],
            target="y",
        ),
        "ridge_linear": on_bags(
            ridge(
                "linear", alpha=0.1, scale=False, fit_intercept=False, cv=[(np.arange(6), np.arange(6, 18))]
            ),
            "x tail",
            array="float32",
            target=["y"],
        ),
        "ridge_ladder": on_bags(
            ridge(cv=splitters.GroupShuffleSplit(6, test_size=0.5, random_state=2), **features),
            "x",
            "large_bags",
            fit_with=GROUPS,
            target="y",
        ),
    }


def blend_cases():
    """The seeds give small files that between them have every kind of member."""

    def blend(model, columns, table="few_bags", **layout):
        return on_bags(model, columns, table, **layout)

    def regressor(**settings):
        return BagRegressor(**{"effort": "low", "cv": 2} | settings)

    def classifier(**settings):
        return BagClassifier(effort="low", **settings)

    return {
        "regressor_codes": blend(regressor(random_state=1), "code", "bags", target="y"),
        "regressor_dates": blend(regressor(), "day moment", target="y"),
        "regressor_median": blend(
            regressor(loss="absolute_error", random_state=1), "x gappy", integer_names=[7, 3], target="step"
        ),
        "regressor_hurdle": blend(regressor(random_state=20), "height", "many_bags", target="amount"),
        "regressor_ladder": blend(regressor(random_state=1), "x", "large_bags", target="y"),
        "classifier_three": blend(
            classifier(
                cv=splitters.StratifiedGroupKFold(2), class_weight={"low": 2.0, "middle": 1, "élevé": 1}
            ),
            "x",
            fit_with=GROUPS,
            target="grade",
        ),
        "classifier_four": blend(
            classifier(cv=splitters.StratifiedShuffleSplit(2, test_size=0.5, random_state=0)),
            "x",
            weights="weight",
            target="stars",
        ),
        "classifier_ladder": blend(
            classifier(cv=splitters.StratifiedKFold(2), class_weight="balanced", random_state=4),
            "x",
            "large_bags",
            target="high",
        ),
    }


def mean_variance_cases():
    def model(cv=2):
        return MeanVarianceRegressor(cv=cv)

    return {
        "mean_variance_revisits": on_rows(model(), "x gappy kind day", "visits", target="y"),
        "mean_variance_groups": on_rows(
            model(), "x code", "few_rows", GROUPS | WEIGHTS, integer_names=[7, 3], repeats=REPEATS
        ),
        "mean_variance_forward": on_rows(
            model(splitters.TimeSeriesSplit(3)), "x moment", "few_rows", target="y"
        ),
        "mean_variance_levels": on_rows(model(), "code", "levels", repeats=REPEATS),
        "mean_variance_bags": on_bags(model(), "x", repeats=REPEATS),
        "mean_variance_bags_mixed": on_bags(model(), "gappy kind day", repeats=REPEATS),
        "mean_variance_bags_weighted": on_bags(
            model(), "x", weights="weight", covariates=COVARIATES, target="y"
        ),
    }


def property_cases():
    def of(wanted, columns="x", table="rows", sampler="auto", cv=2, center="auto", **layout):
        return on_rows(
            PropertyRegressor(wanted, sampler=sampler, center=center, cv=cv), columns, table, **layout
        )

    def of_bags(wanted, columns, **layout):
        return on_bags(PropertyRegressor(wanted, cv=2), columns, **layout)

    def without_function(model, X):
        """Only `fit` and `score` call the function, and a model can be saved once it is gone."""
        model.set_params(property=replace(model.property, function=None))
        model.property_ = model.property

    p, two, hits = properties, ["fan", "partner"], {"counts": ["misses", "hits"], "values": [0, 1]}
    close = p.Expectation(lambda a, b: abs(a - b) < 0.1, low=0, high=1, ignores_shift=True)
    return {
        "property_std": of(p.Std(), sampler=samplers.Matching(90, 0.5), table="many_rows", target="fan"),
        "property_gini": of(
            p.GiniMeanDifference(), sampler=samplers.Naive(120), center=False, table="many_rows", target="fan"
        ),
        "property_dispersion": of(p.Dispersion(), sampler=samplers.Sliding(), target="positive"),
        "property_variation": of(p.CoefficientOfVariation(), sampler=samplers.Nearby(), target="positive"),
        "property_sharpe": of(p.SharpeRatio(0.1), sampler=samplers.Neighbors(n_neighbors=3), target="y"),
        "property_maximum": of(p.ExpectedMaximum(3), cv=splitters.KFold(2), repeats=REPEATS),
        "property_minimum": of(p.ExpectedMinimum(), counts=COUNTS, values=[1, 2, 5]),
        "property_excess": of(Excess(3, -1), sampler="replicates", repeats=REPEATS),
        "property_kurtosis": of(p.StandardizedMoment(4, -3.0), **hits),
        "property_moment": of(p.CentralMoment(3), cv=splitters.PredefinedSplit(np.arange(80) % 2), **hits),
        "property_mean": of(p.Mean(), "x tail moment flag", fit_with=GROUPS | WEIGHTS, target="y"),
        "property_oblique": of(p.MeanPlusStd(-2.0), "u0 u1 u2", "many_rows", target="oblique"),
        "property_heavy": of(p.Variance(), "x gappy", "many_rows", integer_names=[7, 3], target="heavy"),
        "property_covariance": of(p.Covariance(), table="many_rows", target=two),
        "property_correlation": of(p.Correlation(), table="many_rows", array="float64", target=two),
        "property_log_odds": of(p.Agreement(3), "p0 p1 p2 x", counts=COUNTS),
        "property_diversity": of(p.Diversity(), "x kind", "many_rows", target="vote"),
        "property_norm": of(p.Norm(2), counts=COUNTS),
        "property_expectation": replace(of(close, repeats=REPEATS), before_saving=without_function),
        "property_levels": of("variance", "code x", "full_levels", repeats=REPEATS),
        "property_bags": of_bags("expected_maximum", "x tail", repeats=REPEATS),
        "property_bags_mixed": of_bags("sharpe_ratio", "gappy kind day", repeats=REPEATS),
        "property_bags_codes": of_bags("expected_minimum", "code", repeats=REPEATS),
        "property_bags_weighted": of_bags(
            "agreement", "x", weights="weight", covariates=COVARIATES, counts=COUNTS
        ),
    }


def command_cases():
    """Between them, these files have every role. `write_for_command` makes the inputs that they name."""
    return {
        "command_regressor": on_bags(
            "@points.csv --labels @labels.csv --bag bag --weight weight --target y,other --covariates height",
            "x",
            "few_bags",
            weights="weight",
            covariates=["height"],
            target=["y", "other"],
        ),
        "command_classifier": on_bags(
            "@by_file --labels @labels.csv --bag bag --target grade --seed 5", "x", "few_bags", target="grade"
        ),
        "command_mean_variance": on_rows(
            "@rows.csv --target y --group group", "x kind day", "few_rows", target="y"
        ),
        "command_property": on_rows("@rows.csv --repeats z* --property std", "x gappy", repeats=REPEATS),
    }


def soft_maxima(study):
    return Representation(PointMeans(Apply("exp"), study.sets.points.shape[1]), Apply("log"))


def added_cases():
    """With the types and fields that only special data gives."""
    repeated, forward = (
        splitters.RepeatedKFold(n_splits=2, n_repeats=1, random_state=0),
        splitters.TimeSeriesSplit(3),
    )
    stratified = splitters.RepeatedStratifiedKFold(n_splits=2, n_repeats=1, random_state=0)
    ridge = partial(DistributionRidge, solver="features", n_components=16)
    return {
        "added_visits": on_rows(MeanVarianceRegressor(cv=2), "shop on", "shops", target="sales"),
        "added_exposure": on_rows(
            MeanVarianceRegressor(cv=2), "x", "counts", {"exposure": "time"}, target="y"
        ),
        "added_shop_bags": on_bags(MeanVarianceRegressor(cv=repeated), "shop", "shop_bags", target="y"),
        "added_shops": on_rows(MeanVarianceRegressor(cv=2), "shop growth", "few_shops", target="y"),
        "added_noisy_shops": on_rows(MeanVarianceRegressor(cv=2), "shop x", "noisy_shops", target="y"),
        "added_muted": on_rows(PropertyRegressor("std", cv=forward), "shop day", "shops", target="y"),
        "added_trend": replace(
            on_bags(ridge(), "x day", "shop_bags", target="growth"),
            before_saving=lambda model, X: setattr(model, "seen", X[:1].table()),
        ),
        "added_pooling": on_bags(BagRegressor(effort="low"), "x", "few_bags", target="y"),
        "added_rare_points": on_bags(BagClassifier(effort="low", cv=3), "x z", "decided", target="high"),
        "added_maximum": on_bags(BagRegressor(effort="low", cv=2), "x z", "decided", target="widest"),
        "added_idle_function": on_bags(BagClassifier(effort="low", cv=2), "x z", "decided", target="high"),
        "added_total": on_bags(BagRegressor(effort="low", cv=2), "x z", "decided", target="total"),
        "added_survival": on_bags(
            BagSurvival(effort="low", cv=2),
            "x day kind note",
            "histories",
            target=["months", "died"],
            options={"as_of": "2024-06-01"},
        ),
        "added_nested": on_bags(
            BagRegressor(effort="low", cv=2), "x", "histories", target="months", options={"within": "visit"}
        ),
        "added_ridge_strata": on_bags(ridge(), "on", "shop_bags", target="sales"),
        "added_codes": on_bags(ridge(cv=splitters.LeavePOut(1)), "x code", integer_names=[7, 3], target="y"),
        "added_classifier": on_bags(
            BagClassifier(effort="low", cv=stratified), "x day", "few_bags", target="grade"
        ),
        "added_command": on_bags(
            "@points.csv --labels @labels.csv --bag bag --weight weight --target y --sampled",
            "x",
            "few_bags",
            weights="weight",
            target="y",
        ),
    }


def cases():
    first = kernel_cases() | blend_cases() | mean_variance_cases() | property_cases() | command_cases()
    return first | added_cases()


# Writing


def create(path, content):
    """Write text or bytes, unless the file exists. Nothing reaches the folder in any other way."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
        print(f"Wrote {path.name}: {path.stat().st_size:,} bytes")


def as_json(entries):
    """A line for each entry, or for each item of one that is a list of objects."""

    def text(entry):
        if isinstance(entry, list) and entry and isinstance(entry[0], dict):
            return "[\n  " + ",\n  ".join(map(json.dumps, entry)) + "\n]"
        return json.dumps(entry)

    return (
        "{\n" + ",\n".join(f"{json.dumps(name)}: {text(entry)}" for name, entry in entries.items()) + "\n}\n"
    )


def write_for_command(folder, table, case):
    """The table as the files that the case's words name after an @."""
    layout, words = case.layout, case.model.split()
    answers = np.atleast_1d(layout.get("target") or layout["repeats"]).tolist()
    if not layout.get("bags"):
        others = ["sample_id", *(["group"] if "--group" in words else [])]
        create(folder / "rows.csv", table.select(*others, *layout["columns"], *answers).write_csv())
        return
    per_bag = records.items(table, layout).select("bag", *answers, *layout.get("covariates", ()))
    create(folder / "labels.csv", per_bag.write_csv())
    table = table.select("bag", *layout["columns"], *([layout["weights"]] if "weights" in layout else []))
    if "@by_file" in words:
        for (bag,), part in table.partition_by("bag", as_dict=True, include_key=False).items():
            create(folder / "by_file" / f"{bag}.csv", part.write_csv())
    else:
        create(folder / "points.csv", table.write_csv())


def commands_for(path, case, asked):
    """`predict` and `explain` with no option that the file's roles make needless."""
    inputs = f"queries/{path.stem}"
    write_for_command(path.parent / inputs, asked, case)
    data, *options = case.model.replace("@", f"@{inputs}/").split()
    given = [data, *(options[:2] if "covariates" in case.layout else [])]
    return [["predict", *given], ["explain", *given], ["explain", *given, "--by", "column"]]


def fit_file(case, table, scratch):
    """The bytes of the case's model file."""
    path, items = scratch / "model.bagwise", records.items(table, case.layout)
    if isinstance(case.model, str):
        with tempfile.TemporaryDirectory(dir=scratch) as inputs:
            write_for_command(Path(inputs), table, case)
            command_line(
                ["fit", *(word.replace("@", f"{inputs}/") for word in case.model.split()), "-o", str(path)]
            )
    else:
        X, arguments = (
            records.features(table, case.layout),
            {k: items[v].to_numpy() for k, v in case.fit_with.items()},
        )
        model = case.model.fit(X, records.labels(table, case.layout), **arguments)
        if case.before_saving:
            case.before_saving(model, X)
        bagwise.save(model, path)
    return path.read_bytes()


def calls_for(model, query, y):
    """Everything on the main query, and the predictions on any other."""
    calls = [call for call in CALLS if hasattr(model, call[0])]
    if isinstance(model, MeanVarianceRegressor):
        calls += [("predict", {"return_std": True}), ("nll_scorer", {})]
    if query != "main":
        return [call for call in calls if call[0] in ("predict", "predict_proba", "predict_std", "transform")]
    cannot_score = y is None or isinstance(getattr(model, "property", None), properties.Expectation)
    if getattr(model, "takes_exposure_", False):
        calls, cannot_score = [*calls, ("predict_table", {"exposure": 5.0, "above": 2})], True
    return [call for call in calls if not (cannot_score and call[0] in ("score", "nll_scorer"))]


def record(path, queries, commands, scratch):
    """What the model in the file answers."""
    model, calls = bagwise.load(path), []
    for name, query in queries.items():
        X, y = records.read_query(path.parent, query)
        for method, options in calls_for(model, name, y):
            output = records.plain(records.ask(model, method, X, y, options))
            calls.append({"query": name, "method": method, "options": options, "output": output})
    entries = {
        "estimator": type(model).__name__,
        "params": records.plain(model.get_params()),
        "attributes": {
            name: records.plain(getattr(model, name)) for name in ATTRIBUTES if hasattr(model, name)
        },
        "queries": queries,
        "calls": calls,
        "commands": [
            {"command": c, "output": records.plain(records.run(path, c, scratch))} for c in commands
        ],
    }
    return as_json(entries)


def write_basics(folder, scratch):
    """The models of `fitted`. Their predictions are also in `expected.json`."""
    create(folder / "points.csv", points(6, 2)[0].write_csv())
    table, expected = records.read_table(folder / "points.csv"), {}
    for name, (model, takes_bags) in fitted().items():
        path, layout = folder / f"{name}.bagwise", {"bags": takes_bags, "columns": ["x", "kind", "day"]}
        bagwise.save(model, scratch / "model.bagwise")
        create(path, (scratch / "model.bagwise").read_bytes())
        model, X = bagwise.load(path), records.features(table, layout)
        outputs = {method: getattr(model, method)(X).tolist() for method in METHODS if hasattr(model, method)}
        expected[name] = {"takes_bags": takes_bags, "outputs": outputs}
        queries = {"main": {"table": "points.csv", "layout": layout}}
        create(path.with_suffix(".json"), record(path, queries, [], scratch))
    create(folder / "expected.json", as_json(expected))


def write_case(path, case, training, asked, scratch):
    folder, stem = path.parent, f"queries/{case.table}"
    main_table, odd_table = f"{stem}.csv", f"{stem}_unfamiliar.csv"
    create(folder / main_table, asked.write_csv())
    create(folder / odd_table, unfamiliar(asked).write_csv())
    if not path.exists():
        create(path, fit_file(case, training, scratch))
    if path.with_suffix(".json").exists():
        return
    queries = {"main": main_table, "unfamiliar": odd_table}
    queries = {name: {"table": table, "layout": case.layout} for name, table in queries.items()}
    commands = commands_for(path, case, asked) if isinstance(case.model, str) else []
    create(path.with_suffix(".json"), record(path, queries, commands, scratch))


def main(names):
    folder, data = Path(__file__).parent / f"format{FORMAT}", tables()
    print(f"Writing with {Path(bagwise.__file__).parent}")
    fields = {name: list(inspect.signature(find_type(name)).parameters) for name in HOMES}
    create(folder / "fields.json", as_json(fields))
    with tempfile.TemporaryDirectory() as scratch:
        if not names:
            write_basics(folder, Path(scratch))
        for name, case in cases().items():
            if not names or name in names:
                with patch.dict(
                    REPRESENTATIONS, {"soft maxima": soft_maxima} if name == "added_pooling" else {}
                ):
                    write_case(folder / f"{name}.bagwise", case, *data[case.table], Path(scratch))


if __name__ == "__main__":
    main(sys.argv[1:])
