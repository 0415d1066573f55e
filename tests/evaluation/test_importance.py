import numpy as np
import polars as pl
import pytest

from bagwise.multiobs.importance import shuffled_shares


@pytest.fixture
def rows():
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, 1000))
    return pl.DataFrame({"a": a, "b": b, "c": c, "like_c": c + 0.1 * noise}).sort("a")


def shares(rows, formula):
    return shuffled_shares(lambda X: X.select(formula).to_series().to_numpy(), rows)


def test_shares_of_independent_columns_are_shares_of_the_variance(rows):
    expected = {"a": 0.8, "b": 0.2, "c": 0, "like_c": 0}
    assert shares(rows, 2 * pl.col("a") + pl.col("b")) == pytest.approx(expected, abs=0.04)
    assert shares(rows, pl.col("a") * pl.col("b")) == pytest.approx(expected | {"a": 0.5, "b": 0.5}, abs=0.08)


def test_columns_that_offset_each_other_do_not_hide_the_one_that_matters(rows):
    assert shares(rows, pl.col("a") + 3 * (pl.col("c") - pl.col("like_c")))["a"] > 0.75


def test_a_column_keeps_its_share_beside_a_copy_that_the_model_ignores(rows):
    assert shares(rows, 2 * pl.col("c") + pl.col("b"))["c"] == pytest.approx(0.8, abs=0.05)
