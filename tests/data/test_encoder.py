import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import StandardScaler

from bagwise.data.encoder import UnfamiliarDataWarning, fit_encoder
from bagwise.data.table import as_table

START = datetime.datetime(2024, 1, 1)  # A Monday.
MIXED = {
    "x": [1.0, None, 3.0, 4.0],
    "count": [1, 2, None, 4],
    "flag": [True, False, None, True],
    "colour": ["red", "blue", None, "red"],
    "when": [START, None, START + datetime.timedelta(days=5, hours=6), START + datetime.timedelta(days=300)],
    "day": [START.date(), None, START.date(), START.date()],
    "wait": [datetime.timedelta(seconds=5), None, datetime.timedelta(0), datetime.timedelta(0)],
    "vector": [[1.0, 2.0], [3.0, 4.0], None, [5.0, 6.0]],
}


def dense(X, **options):
    encoder = fit_encoder(as_table(X), **options)
    return encoder.dense(encoder.align(X))


@pytest.mark.parametrize(
    "frame", [pd.DataFrame, pl.DataFrame, pa.table, lambda data: pd.DataFrame(data).convert_dtypes()]
)
def test_every_kind_of_column_is_read_alike_from_each_library(frame):
    table, seconds = as_table(frame(MIXED)), 1704067200

    assert table.names[-2:] == ["vector[0]", "vector[1]"]
    assert_array_equal(table.values[0], [1, 1, 1, 1, seconds, seconds, 5, 1, 2])
    assert np.isnan(table.values).sum(axis=0).tolist() == [1] * 9
    assert np.isfinite(dense(frame(MIXED))).all()


def test_dates_give_time_of_day_and_weekday_on_the_local_clock():
    frame = pl.DataFrame(MIXED).select(pl.col("when").dt.replace_time_zone("Asia/Tokyo"))
    encoder = fit_encoder(as_table(frame))
    assert_allclose(encoder.plain(encoder.align(frame))[2, 1:3], [6 / 24, 5.25 / 7])


def test_ordinary_numbers_are_standardised_and_constants_vanish():
    X = np.random.default_rng(0).normal([1e6, 0, 7], [1, 1e-9, 0], size=(200, 3))
    assert_allclose(dense(X), StandardScaler().fit_transform(X), atol=1e-8)
    assert_array_equal(dense(X, scale=False), X)


def test_weights_count_as_copies():
    rng = np.random.default_rng(0)
    X, copies = rng.lognormal(0, [0.1, 2], size=(300, 2)), rng.integers(1, 4, 300)
    assert_allclose(dense(X, weights=copies * 1.0).repeat(copies, axis=0), dense(X.repeat(copies, axis=0)))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_very_skewed_column_ends_near_its_logarithm(sign):
    logs = np.random.default_rng(0).normal(0, 2, 5000)
    assert np.corrcoef(dense(sign * np.exp(logs)[:, None])[:, 0], sign * logs)[0, 1] > 0.98


def test_columns_and_categories_are_matched_by_name():
    encoder = fit_encoder(as_table(pd.DataFrame({"x": [1, 2, 3], "c": pd.Categorical([7, 9, 9])})))
    new = pl.DataFrame({"other": [[1], [1, 2]], "c": [9, 7], "x": [3, 1]})
    assert_array_equal(encoder.align(new), [[3, 0], [1, 1]])
    with pytest.raises(ValueError, match="missing: 'x'"):
        encoder.align(new.drop("x"))
    with pytest.raises(ValueError, match="'x' holds text such as 'a'"):
        encoder.align(new.with_columns(x=pl.lit("a")))


def test_unfamiliar_values_raise_one_warning_that_names_the_columns():
    encoder = fit_encoder(as_table(pl.DataFrame({"a": [1, 2], "b": [1, 2], "c": ["u", "v"]})))
    with pytest.warns(
        UnfamiliarDataWarning, match="unseen.*'c'.*missing values.*'a'.*far outside.*'b'"
    ) as caught:
        values = encoder.align(pl.DataFrame({"a": [None], "b": [1e300], "c": ["w"]}))
    assert len(caught) == 1
    assert np.isfinite(encoder.dense(values).astype(np.float32) ** 2).all()


def test_a_stray_word_among_numbers_is_an_error():
    with pytest.raises(ValueError, match="'x' mixes text, such as 'oops'"):
        as_table(pd.DataFrame({"x": [1.0, "oops", 2.0]}))
