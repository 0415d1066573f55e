"""Whole numbers beyond 2⁵³, which floats cannot tell apart, stay distinct wherever they name something."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bagwise import Repeats, labeled_bags, scan_labeled_bags, scan_rows
from bagwise.data.encoder import fit_encoder
from bagwise.data.keys import as_keys, factorize
from bagwise.data.labels import check_groups
from bagwise.data.table import as_table

BIG = 2**60
FRAMES = [
    pl.DataFrame,
    pa.table,
    lambda columns: pd.DataFrame({name: pd.array(values, "Int64") for name, values in columns.items()}),
    lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
]


@pytest.mark.parametrize("frame", FRAMES)
@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.none() | st.integers(BIG, BIG + 5), max_size=12))
def test_codes_are_those_of_a_dictionary(frame, values):
    values = [BIG, *values]
    distinct, column = sorted(set(values) - {None}), frame({"id": values})["id"]
    for given_as in (column, as_keys(column), [np.nan if v is None else v for v in values]):
        codes, levels = factorize(given_as)
        assert levels.tolist() == distinct
        assert codes.tolist() == [-1 if v is None else distinct.index(v) for v in values]


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("read", [labeled_bags, scan_labeled_bags])
def test_groups_and_classes_with_gaps_stay_apart(frame, read):
    ids, sparse = [BIG, BIG, BIG + 1, BIG + 2], [None, BIG + 1, BIG + 2, BIG + 3]
    points = {"id": ids, "x": [1, 2, 3, 4]}
    labels = frame({"id": [BIG + 9, *ids[1:]], "g": sparse, "y": sparse})
    for table, more in ((points | {"g": sparse, "y": sparse}, None), (points, labels)):
        bags, y = read(frame(table), "id", "y", labels=more, group="g")
        assert bags.ids.tolist() == ids[1:]
        assert bags.groups.tolist() == y.tolist() == sparse[1:]


def test_groups_of_several_columns_and_of_both_signs_stay_apart():
    for frame in (pd.DataFrame, pl.DataFrame):
        assert check_groups(frame({"a": [BIG, BIG + 1], "b": [0.5, 0.5]}), 2).tolist() == [0, 1]
    assert check_groups([-1, 2**63, 2**63 + 1], 3).tolist() == [0, 1, 2]


@pytest.mark.parametrize("frame", FRAMES)
def test_repeated_classes_stay_apart(frame):
    labels = Repeats(frame({"a": [BIG, BIG + 1], "b": [None, BIG + 2]})).labels
    assert labels.tolist() == [BIG, BIG + 1, BIG + 2]


def test_categories_stay_apart_and_are_not_guessed_from_floats():
    shops = pd.DataFrame({"shop": pd.array([BIG, None, BIG + 1], "Int64")})
    encoder = fit_encoder(as_table(shops.astype("category")))
    assert encoder.columns[0].categories == (str(BIG), str(BIG + 1))
    with pytest.raises(ValueError, match="too large to tell apart"):
        encoder.align(shops)


def test_groups_that_some_files_hold_as_floats_are_refused(tmp_path):
    pl.DataFrame({"id": [1, 2], "x": 0.0, "g": [BIG, BIG + 1]}).write_parquet(tmp_path / "a.parquet")
    pl.DataFrame({"id": [3], "x": 0.0, "g": [5.0]}).write_parquet(tmp_path / "b.parquet")
    with pytest.raises(ValueError, match="too large to be exact"):
        scan_labeled_bags(tmp_path, "id", None, group="g")


def test_a_sample_of_scanned_rows_keeps_replicates_whole():
    item = BIG + np.arange(2000) // 4
    rows = scan_rows(pl.LazyFrame({"item": item, "x": 0.0, "y": 1.0}))
    sample = rows.sample(["x"], ["y"], replicate="item", n_rows=200)
    assert sample["item"].value_counts()["count"].to_list() == [4] * 50
