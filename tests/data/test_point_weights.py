import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from bagwise import Bags, labeled_bags, scan_bags, scan_labeled_bags


@pytest.mark.parametrize("read", [labeled_bags, scan_labeled_bags])
@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(0, 999))
def test_weighted_labels_are_those_of_copies_of_the_points(read, seed):
    rng = np.random.default_rng(seed)
    owner, counts, y = np.arange(24) % 4, rng.integers(0, 4, 24), rng.normal(size=24)
    counts[:4] = 1
    y[4:][rng.random(20) < 0.2] = np.nan
    frame, known = pl.DataFrame({"id": owner, "x": 0.0, "w": counts / 10, "y": y}), ~np.isnan(y)
    copies = [y.repeat(counts * known * (owner == i)) for i in range(4)]
    expected = {"mean": np.mean, "median": np.median, "min": np.min, "max": np.max, np.ptp: np.ptp}
    for aggregate, literal in (expected | {"sum": lambda values: np.unique(values).sum()}).items():
        labels = read(frame, "id", "y", weight="w", aggregate=aggregate)[1]
        assert_allclose(labels, [literal(values) for values in copies])


@pytest.mark.parametrize(
    ("weights", "sampled"),
    [
        ([[2, 2], [5, 5, 5]], True),
        (np.random.default_rng(0).lognormal(size=(5, 40)), True),
        ([[2, 1], [1, 1], [90, *[1] * 10]], False),
    ],
    ids=["equal", "a survey", "compounds"],
)
def test_only_a_few_unequal_weights_make_a_mixture(weights, sampled):
    owner = np.repeat(range(len(weights)), [len(w) for w in weights])
    frame = pl.DataFrame({"id": owner, "x": 0.0, "w": np.concatenate(weights)})
    for setting, expected in (("auto", sampled), (not sampled, not sampled)):
        assert Bags.from_rows(frame, "id", "w", sampled=setting).sampled is expected
        assert scan_bags(frame, "id", weight="w", sampled=setting).sampled is expected
