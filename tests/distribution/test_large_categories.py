"""Categories beyond those with an indicator count in the point kernel."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline

from bagwise import Bags, DistributionRidge, MeanEmbedding
from bagwise.data.encoder import fit_encoder
from bagwise.distribution.representations.points import dense_sets, fair_sample, fit_bag_encoder


def bags_of(codes):
    owner = np.repeat(np.arange(len(codes)), codes.shape[1])
    return Bags.from_rows(pl.DataFrame({"item": [f"k{code}" for code in codes.ravel()]}), owner)


@pytest.mark.parametrize(("n_categories", "overlap"), [(64, 0), (65, 0), (128, 0), (129, 0.65), (1000, 0.65)])
def test_codes_are_nearly_as_far_apart_as_indicators(n_categories, overlap):
    bags = bags_of(np.arange(n_categories)[None])
    encoder = fit_bag_encoder(fair_sample(bags, 0), True)
    points = dense_sets(encoder, bags, "").points
    assert points.shape[1] == len(encoder.dense_sources) <= 128
    assert_allclose(points @ points.T, np.eye(n_categories), atol=overlap + 1e-6)
    assert np.std(points @ points.T - np.eye(n_categories)) < 0.13
    assert not encoder.dense(np.array([[np.nan]])).any()
    assert len(fit_encoder(bags.table()).dense_sources) == 64  # Rows get indicators alone.


@pytest.mark.parametrize(
    "model", [DistributionRidge(), make_pipeline(MeanEmbedding(), RidgeCV(np.geomspace(1e-4, 1, 9)))]
)
def test_a_label_that_only_rare_categories_decide_is_learned(model):
    rng = np.random.default_rng(0)
    y = rng.random(400)
    rare = 64 + 2 * rng.integers(0, 68, (400, 30)) + (rng.random((400, 30)) < y[:, None])
    bags = bags_of(np.hstack([rare, rng.integers(0, 64, (400, 30))]))
    assert model.fit(bags[:300], y[:300]).score(bags[300:], y[300:]) > 0.5
