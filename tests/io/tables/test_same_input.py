"""Each type of column gives a model the same input, whatever holds it."""

import datetime as dt
from decimal import Decimal
from uuid import UUID

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import bagwise
from bagwise.io.models.fitted import input_encoder
from tests.io.tables.files import xlsx

DAY, NAN = 86_400, np.nan
JANUARY = 19_723 * DAY  # 2024-01-01
MOMENTS = [dt.datetime(2024, 1, 1, 6, 30), None, dt.datetime(2024, 1, 2, 23, 0)]
SECONDS = [JANUARY + 23_400, NAN, JANUARY + DAY + 82_800]
INDIA = dt.timezone(dt.timedelta(hours=5, minutes=30))
UUIDS = [UUID(int=2**127 + 1), None, UUID(int=2**127 + 2)]


def zoned(zone):
    return pd.Series(MOMENTS).dt.tz_localize(zone)


# The column in pandas, the kind and unit that it must get, and its values; for categories, their names.
COLUMNS = {
    "float": (pd.Series([1.234, None, -1e-9]), "number", [1.234, NAN, -1e-9]),
    "integer": (pd.Series([25_000, None, -7], dtype="Int64"), "number", [25_000, NAN, -7]),
    "decimal": (pd.Series([Decimal("1.50"), None, Decimal("2.25")]), "number", [1.5, NAN, 2.25]),
    "boolean": (pd.Series([True, None, False], dtype="boolean"), "number", [1, NAN, 0]),
    "text": (pd.Series(["NA", None, "EU"]), "category", ["NA", None, "EU"]),
    "codes": (pd.Series(["12E3", None, "120E2"]), "category", ["12E3", None, "120E2"]),
    "versions": (pd.Series(["1.2.0", None, "1.2.10"]), "category", ["1.2.0", None, "1.2.10"]),
    "categorical": (pd.Series(["b", None, "a"], dtype="category"), "category", ["b", None, "a"]),
    "integer categorical": (pd.Series(pd.Categorical([30, None, 4])), "category", ["30", None, "4"]),
    "uuid": (pd.Series(UUIDS), "category", [u and str(u) for u in UUIDS]),
    "date": (pd.Series([m and m.date() for m in MOMENTS]), "date", [JANUARY, NAN, JANUARY + DAY]),
    "datetime": (pd.Series(MOMENTS), "date", SECONDS),
    "zoned": (zoned("Asia/Tokyo"), "date", SECONDS),
    "arrow zoned": (
        zoned("Asia/Tokyo").astype(pd.ArrowDtype(pa.timestamp("us", "Asia/Tokyo"))),
        "date",
        SECONDS,
    ),
    "offset": (zoned(INDIA), "date", SECONDS),
    "period": (
        pd.Series(["2024-01", None, "2024-02"], dtype="period[M]"),
        "date",
        [JANUARY, NAN, JANUARY + 31 * DAY],
    ),
    "time": (pd.Series([m and m.time() for m in MOMENTS]), "number s", [23_400, NAN, 82_800]),
    "duration": (pd.Series(pd.to_timedelta([2, None, 30], "h")), "number s", [7200, NAN, 108_000]),
    "list": (pd.Series([[1.5], None, [2.5]]), "number", [1.5, NAN, 2.5]),
}


def cell(value):
    """As a spreadsheet holds it."""
    if isinstance(value, pd.Timestamp | pd.Period):
        return getattr(value, "start_time", value).tz_localize(None).to_pydatetime()
    if isinstance(value, pd.Timedelta):
        return value.to_pytimedelta()
    return None if pd.isna(value) else str(value) if isinstance(value, UUID) else value


def from_file(path, name):
    # Text and worksheets cannot say that numbers are categories.
    categorical = "x" if name == "integer categorical" and path.suffix != ".parquet" else None
    return bagwise.read_bags(path, "bag", features="x", categorical=categorical)[0]


def in_csv(path, name, frame):
    frame.to_csv(path := path.with_suffix(".csv"), index=False)
    return from_file(path, name)


def in_workbook(path, name, frame):
    rows = [
        ["bag", "x"],
        *([bag, cell(x)] for bag, x in zip(frame["bag"], frame["x"].astype(object), strict=True)),
    ]
    (path := path.with_suffix(".xlsx")).write_bytes(xlsx(rows))
    return from_file(path, name)


def as_parquet(path, frame):
    if isinstance(frame["x"][0], UUID):
        frame = frame.assign(x=[u and u.bytes for u in frame["x"]])
    frame.to_parquet(path := path.with_suffix(".parquet"))
    return path


def in_parquet(path, name, frame):
    return from_file(as_parquet(path, frame), name)


def in_scanned_parquet(path, name, frame):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bagwise.io.tables.studies.large.MOST_BYTES", 0)
        return in_parquet(path, name, frame).load()


def in_pandas(path, name, frame):
    return bagwise.Bags.from_rows(frame, "bag")


def in_polars(path, name, frame):
    if name in ("offset", "period", "uuid", "integer categorical"):  # Polars has no such types.
        values = [cell(x) for x in frame["x"].astype(object)]
        x = pl.Series(values).cast(pl.String).cast(pl.Categorical) if name[0] == "i" else pl.Series(values)
        return bagwise.Bags.from_rows(pl.DataFrame({"bag": [0, 1, 2], "x": x}), "bag")
    return bagwise.Bags.from_rows(pl.from_pandas(frame), "bag")


def in_dask(path, name, frame):
    with dask.config.set({"dataframe.convert-string": False}):  # Dask would make text of dates and lists.
        return bagwise.scan_bags(dd.from_pandas(frame, 2), "bag").load()


HOLDERS = [in_csv, in_workbook, in_parquet, in_scanned_parquet, in_pandas, in_polars, in_dask]
CASES = [(name, holder) for name in COLUMNS for holder in HOLDERS[2 * (name == "list") :]]


@pytest.mark.parametrize(("name", "holder"), CASES, ids=lambda value: getattr(value, "__name__", value))
def test_a_column_is_the_same_in_every_format(tmp_path, name, holder):
    column, kind, expected = COLUMNS[name]

    bags = holder(tmp_path / "table", name, pd.DataFrame({"bag": [0, 1, 2], "x": column}))

    (found,), values = bags.columns, bags.points[:, 0]
    assert f"{found.kind} {found.unit}".strip() == kind
    if kind == "category":
        assert [None if np.isnan(code) else found.categories[int(code)] for code in values] == expected
    else:
        assert_array_equal(values, expected)


@pytest.mark.parametrize("frequency", ["Y", "Y-JUN", "Q", "Q-MAR", "M", "W", "W-WED", "D", "h", "min", "s"])
def test_a_period_in_parquet_is_its_start(tmp_path, frequency):
    periods = pd.Series(pd.period_range("1969-11-05", periods=5, freq=frequency))
    periods.to_frame("x").to_parquet(tmp_path / "t.parquet")
    assert bagwise.read_rows(tmp_path / "t.parquet")[0]["x"].to_list() == periods.dt.start_time.to_list()


@pytest.mark.parametrize("most_bytes", [0, 1 << 30], ids=["scanned", "in memory"])
def test_uuids_name_bags_and_odd_columns_can_be_dropped(tmp_path, monkeypatch, most_bytes):
    monkeypatch.setattr("bagwise.io.tables.studies.large.MOST_BYTES", most_bytes)
    ids = [UUID(int=2**120 * k) for k in (1, 2, 3)]
    odd = {"at": zoned(INDIA), "month": COLUMNS["period"][0], "span": pd.interval_range(0, 3)}
    pd.DataFrame({"id": [u.bytes for u in ids], "x": [0.5, 1.5, 2.5], **odd}).to_parquet(
        path := tmp_path / "t.parquet"
    )
    pd.DataFrame({"id": ids[::-1], "y": [3, 2, 1]}).to_csv(labels := tmp_path / "y.csv", index=False)

    bags, y = bagwise.read_bags(path, "id", "y", labels, drop="at,month,span*")

    assert (bags.ids.tolist(), y.tolist(), bags.width) == (list(map(str, ids)), [1, 2, 3], 1)
    assert bagwise.scan_labeled_bags(path, "id", "y", ["x"], labels=labels)[1].tolist() == [1, 2, 3]


def test_integer_categoricals_of_dask_stay_numbers_as_ids_and_labels_and_are_categories_in_rows():
    codes = pd.Categorical(np.arange(40) % 4 * 5)
    frame = dd.from_pandas(pd.DataFrame({"id": codes, "y": codes, "x": np.arange(40) / 7}), 2)
    bags, y = bagwise.scan_labeled_bags(frame, "id", "y", aggregate="median")
    assert bags.ids.tolist() == y.tolist() == [0, 5, 10, 15]
    model = bagwise.scan_rows(frame).fit(bagwise.PropertyRegressor("std"), "x", ["id"])
    assert input_encoder(model).columns[0].kind == "category"
