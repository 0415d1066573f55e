"""A new representation is one function and one line."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import bagwise
from bagwise import BagRegressor, Bags, MeanVarianceRegressor, PropertyRegressor, scan_bags
from bagwise.distribution.representations.base import PointMeans, Representation
from bagwise.distribution.representations.registry import REPRESENTATIONS
from bagwise.io.scan import shards
from bagwise.predictors.algebra import Apply, Linear, chain


def soft_maxima(directions, **options):
    pooling = PointMeans(
        chain(Linear(directions, np.zeros(directions.shape[1])), Apply("exp")), directions.shape[1]
    )
    return Representation(pooling, Apply("log"), **options)


def along_the_diagonal(study):
    return soft_maxima(np.full((study.sets.points.shape[1], 1), 3.0))


def best_direction(study):
    """The random direction whose soft maximum goes best with the labels, in all bags and in each fold's."""
    bags = study.labelled
    directions = 2 * np.random.default_rng(0).normal(size=(bags.sets.points.shape[1], 400))
    pooled = np.log(soft_maxima(directions).pooling.embed(bags.sets))
    trains = [*bags.trains, np.ones(len(pooled), bool)]
    best = [np.abs(np.corrcoef(bags.y[train, 0], pooled[train].T)[0, 1:]).argmax() for train in trains]
    *by_fold, chosen = np.arange(len(best))[:, None]
    return soft_maxima(directions[:, best], by_fold=tuple(by_fold), chosen=chosen)


def maxima(n_bags, seed, n_columns=4):
    points = np.random.default_rng(seed).normal(size=(n_bags, 30, n_columns))
    return points, points.sum(axis=2).max(axis=1)


@pytest.mark.parametrize("make", [BagRegressor, MeanVarianceRegressor, PropertyRegressor])
def test_it_serves_bags_means_and_properties(make, monkeypatch, tmp_path):
    monkeypatch.setitem(REPRESENTATIONS, "diagonal", along_the_diagonal)
    (bags, y), (new, truth) = maxima(150, 0), maxima(200, 1)
    if make is PropertyRegressor:
        y = bagwise.Repeats(np.random.default_rng(0).normal(0, y[:, None] ** 0.5, (150, 400)))
    bagwise.save(make().fit(bags, y), tmp_path / "model")
    assert np.std(bagwise.load(tmp_path / "model").predict(new) - truth) < 0.3 * truth.std()


@pytest.mark.slow
def test_one_that_learns_from_labels_works_alike_in_memory_and_scanned(monkeypatch):
    monkeypatch.setitem(REPRESENTATIONS, "learned", best_direction)
    monkeypatch.setattr(shards, "SHARD_BYTES", 20_000)
    (points, y), (new, truth) = maxima(120, 0, 3), maxima(200, 1, 3)
    frame = pl.DataFrame(points.reshape(-1, 3), orient="row").with_columns(bag=np.arange(120).repeat(30))
    held, scanned = (
        BagRegressor(effort="low").fit(read(frame, by="bag"), y) for read in (Bags.from_rows, scan_bags)
    )

    assert held.member_errors_["ridge on learned"] < 0.1
    assert np.std(held.predict(new) - truth) < 0.3 * truth.std()
    assert_allclose(scanned.predict(new), held.predict(new), atol=1e-3)


@pytest.mark.slow
def test_what_it_learns_from_noise_does_not_flatter_held_out_errors(monkeypatch):
    def relative_errors(planner):
        monkeypatch.setitem(REPRESENTATIONS, "learned", planner)
        for seed in range(4):
            y = np.random.default_rng(seed).normal(size=40)
            errors = (
                BagRegressor(effort="low").fit(Bags(maxima(40, seed, 12)[0], sampled=False), y).member_errors_
            )
            yield errors["ridge on learned"] / errors["constant"]

    assert np.mean(list(relative_errors(lambda study: replace(best_direction(study), by_fold=None)))) < 0.9
    assert np.mean(list(relative_errors(best_direction))) > 0.97
