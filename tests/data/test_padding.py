"""Padding, by NaN or by a mask, gives the bags that were there before they were padded."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bagwise import Bags, Counts, DistributionRidge, Repeats, labeled_bags
from bagwise.data.labels import check_classes, check_groups, check_labels, check_weights
from bagwise.data.table import as_table


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.integers(0, 999), st.integers(1, 3), st.sampled_from(["float32", "float64", "int64"]), st.booleans()
)
def test_padded_bags_equal_ragged_ones(seed, width, dtype, weighted):
    rng = np.random.default_rng(seed)
    points, real = rng.integers(0, 9, (4, 6, width)).astype(dtype), rng.random((4, 6)) < 0.6
    real[np.arange(4), rng.integers(0, 6, 4)] = True
    real[0, :2] = True, False
    weights = np.where(real, rng.random((4, 6)), np.nan) if weighted else None
    ragged = Bags(
        *(
            [a[r] for a, r in zip(given, real, strict=True)]
            for given in (points, weights)
            if given is not None
        )
    )
    masked = np.ma.masked_array(points, np.repeat(~real[..., None], width, axis=2))
    padded = masked.astype(float).filled(np.nan)
    forms = [
        (form, weights)
        for form in (masked, list(masked), [list(bag) for bag in masked], padded, list(padded))
    ]
    if weighted:
        forms.append((points, np.ma.masked_invalid(weights)))

    for bags in (Bags(*form) for form in forms):
        assert_array_equal(bags.sizes, real.sum(axis=1))
        assert_array_equal(bags.points, ragged.points)
        assert_allclose(bags.point_weights(), ragged.point_weights())
        assert_array_equal(bags.rows, np.flatnonzero(real))
    assert Bags(masked).points.dtype == ragged.points.dtype


def test_a_masked_cell_is_a_gap():
    row = np.ma.masked_array([1, 2], [False, True])
    assert_array_equal(Bags(row[None, None]).points, [[1, np.nan]])
    assert_array_equal(as_table([row, row]).values, [[1, np.nan]] * 2)


def test_a_gap_in_a_tables_only_column_is_a_point():
    frame = pd.DataFrame({"x": [1.0, np.nan], "z": np.nan})
    for columns, size in ((["x"], 2), (["x", "z"], 1)):
        assert Bags([frame[columns]]).sizes == Bags.from_rows(frame[columns], [0, 0]).sizes == size


def test_a_bag_of_nan_is_one_point_and_a_masked_bag_is_empty():
    points = np.full((2, 3, 2), np.nan)
    points[0] = 1
    bags = Bags(points, weights=[[1, 1, 2], [0, 0, 0]])
    assert_allclose(bags.weights, [0.25, 0.25, 0.5, 1])
    with pytest.raises(ValueError, match="no points in bag 1"):
        Bags(np.ma.masked_invalid(points))


def test_a_row_without_features_still_gives_its_label():
    frame = pl.DataFrame({"id": [2, 1, 1], "x": [1, None, 2], "c": ["a", None, "b"], "y": [3, 5, None]})
    bags, y = labeled_bags(frame, "id", "y")
    assert (bags.rows.tolist(), y.tolist()) == ([2, 0], [5, 3])


def test_explanations_line_up_with_the_points_that_are_there():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(20, 8, 2))
    points[rng.random((20, 8)) < 0.3] = np.nan
    model = DistributionRidge().fit(points, np.nanmean(points[..., 0], axis=1))
    scores = np.full(160, np.nan)
    scores[Bags(points).rows] = np.concatenate(model.explain(points))
    assert_array_equal(np.isnan(scores), np.isnan(points[..., 0]).ravel())
    assert_allclose(np.nanmean(scores.reshape(20, 8), axis=1), model.predict(points), atol=1e-6)


@pytest.mark.parametrize("check", [check_labels, check_classes, check_weights, check_groups])
def test_masked_labels_weights_and_groups_are_missing(check):
    values = np.ma.masked_array([1, 2, 1], [False, True, False])
    for form in (values, list(values)):
        with pytest.raises(ValueError, match=r"row 1 is (missing|nan)"):
            check(form, 3)


def test_masked_repeats_and_counts_are_left_out():
    table = np.ma.masked_array([[1, 9], [2, 3]], [[False, True], [False, False]])
    for form in (table, list(table)):
        assert Repeats(form).labels.tolist() == [1, 2, 3]
        assert Counts(form).sizes.tolist() == [1, 5]
    assert Repeats(table.astype(str)).labels.tolist() == ["1", "2", "3"]
