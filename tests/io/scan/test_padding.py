import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bagwise import labeled_bags, scan_labeled_bags


@pytest.mark.slow
@pytest.mark.usefixtures("small_parts")
@pytest.mark.parametrize("features", [["x"], ["x", "z"], ["x", "soil"], ["pair"]], ids=str)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("on_dask", [False, True])
def test_a_scan_leaves_out_the_rows_that_memory_does(points, write, features, weighted, on_dask):
    blank = pl.Series(np.random.default_rng(0).random(points.height) < 0.2) | (points["id"] == "site 5")
    frame = points.with_columns(pair=pl.concat_list("x", "x"), w=pl.col("w") + 1)
    frame = frame.with_columns(pl.when(~blank).then(pl.col("x", "z", "soil", "pair")))
    weight, folder = "w" if weighted else None, write(frame)
    data = dd.from_pandas(frame.to_pandas(), npartitions=3) if on_dask and features != ["pair"] else folder

    expected, y = labeled_bags(frame, "id", "y", features, weight, aggregate="median")
    scan, labels = scan_labeled_bags(data, "id", "y", features, weight, aggregate="median")

    n_empty_bags = frame["id"].n_unique() - frame["id"].filter(~blank).n_unique()
    assert scan.sizes.sum() == (frame.height if features == ["x"] else (~blank).sum() + n_empty_bags)
    assert_allclose(labels, y)
    assert_allclose(scan.effective_sizes, expected.effective_sizes)
    loaded = scan.load()
    for name in ("offsets", "points", "rows"):
        assert_array_equal(getattr(loaded, name), getattr(expected, name))
    assert_allclose(loaded.point_weights(), expected.point_weights())
