import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from bagwise import Bags, scan_bags
from bagwise.data.equality import in_order
from bagwise.data.fingerprints import equal_bags

EXPORTS = {
    "exact": lambda bag: bag,
    "single precision": lambda bag: bag.astype(np.float32).astype(float),
    "six decimals": lambda bag: bag.round(6),
    "three decimals": lambda bag: bag.round(3),
}


@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
@pytest.mark.parametrize("shape", [(60, 25, 3), (60, 2, 1), (40, 5, 50), (12, 9000, 2)])
def test_copies_are_found_in_any_order_of_points(export, shape):
    rng = np.random.default_rng(0)
    bags = rng.normal(size=shape)
    drawn = np.r_[np.arange(len(bags)), rng.integers(0, len(bags), len(bags))]
    copies = [export(rng.permutation(bags[i])) for i in drawn[len(bags) :]]
    assert_array_equal(equal_bags(Bags([*bags, *copies])), drawn)


@pytest.mark.parametrize("shape", [(3000, 1, 1), (3000, 2, 1), (300, 20, 4)])
@pytest.mark.parametrize("shift", [0, 1e7])
def test_distinct_bags_stay_apart(shape, shift):
    bags = Bags(shift + np.random.default_rng(0).normal(size=shape))
    assert equal_bags(bags).max() >= 0.995 * (len(bags) - 1)


def test_bags_of_few_values_are_equal_where_their_sorted_points_are():
    points = np.random.default_rng(0).integers(0, 2, (400, 4, 2)) / 2
    literal = pd.factorize(pd.Series([str(sorted(bag.tolist())) for bag in points]))[0]
    assert_array_equal(equal_bags(Bags(points)), literal)


def test_weights_covariates_categories_and_gaps_count():
    frame = pd.DataFrame({"element": ["Fe", "C"], "mass": [55.8, np.nan]})
    frames = [frame, frame[::-1], frame, frame, frame.assign(element=["Fe", "Si"])]
    weights = [[0.99, 0.01], [1, 99], [0.9901, 0.0099], [0.99, 0.01], [0.99, 0.01]]
    bags = Bags(frames, weights, covariates=np.c_[[1, 1, 1, 2, 1]])
    assert equal_bags(bags).tolist() == [0, 0, 1, 2, 3]


@pytest.mark.parametrize("size", [10, 70_000])
def test_scanned_bags_are_matched_as_those_in_memory(size):
    rng = np.random.default_rng(0)
    bags, drawn = rng.normal(size=(3, size)), np.array([2, 0, 2, 1, 0])
    values = np.concatenate([rng.permutation(bags[i]) for i in drawn])
    with scan_bags(pl.LazyFrame({"id": np.arange(5).repeat(size), "x": values}), by="id") as scanned:
        assert_array_equal(equal_bags(scanned), in_order(drawn))
