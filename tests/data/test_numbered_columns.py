"""Columns named by numbers are matched by name between frames, and by position against arrays."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bagwise import Bags, MeanEmbedding, labeled_bags
from bagwise.data.encoder import fit_encoder
from bagwise.data.table import as_table
from tests.literal import statistics_of

VALUES, OWNERS = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60) // 10
pytestmark = pytest.mark.parametrize("names", [[0, 1, 2], [2, 0, 1], [400, 500, 600], [1, 2, 3]], ids=str)


def test_rows(names):
    frame = pd.DataFrame(VALUES, columns=names)
    encoder, plain = fit_encoder(as_table(frame)), fit_encoder(as_table(VALUES))
    for order in map(list, permutations(names)):
        for X in (frame[order], frame[order].rename(columns=str), frame[order].assign(extra=1)):
            assert_array_equal(encoder.align(X), VALUES)
    assert_array_equal(encoder.align(VALUES), VALUES)
    assert_array_equal(plain.align(frame), VALUES)


def test_bags(names):
    frame = pd.DataFrame(VALUES, columns=names)
    features, _ = statistics_of(Bags.from_rows(frame[:48], np.arange(48) // 8))
    expected, turned = features.transform(Bags.from_rows(VALUES, OWNERS)), frame[names[::-1]]
    for bags in (
        Bags.from_rows(turned, OWNERS),
        labeled_bags(turned.assign(id=OWNERS), "id", None)[0],
        Bags([(turned if i % 2 else frame)[i == OWNERS] for i in (0, 1, 2, 3, 4, 5)]),
    ):
        assert_allclose(features.transform(bags), expected, atol=1e-12)


def test_covariates(names):
    points, covariates = VALUES.reshape(6, 10, 3), pd.DataFrame(VALUES[:6], columns=names)
    model = MeanEmbedding(n_components=8).fit(Bags(points, covariates=covariates))
    expected = model.transform(Bags(points, covariates=VALUES[:6]))
    assert_allclose(model.transform(Bags(points, covariates=covariates[names[::-1]])), expected)
