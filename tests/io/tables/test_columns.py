from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

from bagwise.io.tables.columns.kinds import read_amounts, read_column
from bagwise.io.tables.columns.text import read_categories, read_ids
from bagwise.io.tables.sheet import Dialect, FileError, Sheet


def sheet(x, semicolons=False, dialect=None, **others):
    cells = pl.DataFrame({"x": x, **others})
    traits = frozenset(["semicolons"] * semicolons)
    return Sheet(Path("t.csv"), cells, lambda row: f"line {row + 2}", dialect or Dialect(), traits)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "1,234"], [1.5, 1.234]),
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1\u202f234,5", "1'234.5", "1,23,456"], [1234.5, 1234.5, 123456]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["12%", "7,5 %", "0"], [0.12, 0.075, 0]),
        (["€ 3", "-€4", "5-", "(6)", "１２", "7 €"], [3, -4, -5, -6, 12, 7]),
        (["1,5E-3", " 2 "], [0.0015, 2]),
        (["TRUE", "false", "NA"], [1, 0, None]),
        (["1", "-", "None", "NaN", "#DIV/0!", ".", " "], [1, *[None] * 6]),
    ],
)
def test_numbers_as_people_write_them(cells, expected):
    assert read_column(sheet(cells), "x").to_list() == pytest.approx(expected)


def test_a_doubtful_number_follows_the_rest_of_the_file():
    assert read_column(sheet(["1.200", "3"], semicolons=True, y=["0,5", "1"]), "x").to_list() == [1200, 3]
    assert read_column(sheet(["1.200", "3"], semicolons=True, y=["0.5", "1"]), "x").to_list() == [1.2, 3]
    assert read_column(sheet(["1,200", "3"], y=["0.5", "1"]), "x").to_list() == [1200, 3]


@pytest.mark.parametrize(
    ("cells", "question", "answer", "expected"),
    [
        (["3", "1,200"], "--decimal", Dialect(decimal="point"), [3, 1200]),
        (["3", "1.200"], "--decimal", Dialect(decimal="comma"), [3, 1200]),
        (
            ["1/1/24", "01/02/2024"],
            "--dates",
            Dialect(dates="day-first"),
            [datetime(2024, m, 1) for m in (1, 2)],
        ),
    ],
)
def test_what_nothing_settles_is_asked(cells, question, answer, expected):
    with pytest.raises(FileError, match=f"line 3, column 'x'.*{question}"):
        read_column(sheet(cells, semicolons=True), "x")
    assert read_column(sheet(cells, semicolons=True, dialect=answer), "x").to_list() == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-02-01 15:30", "2024-03-25"],
        ["2024-02-01T15:30:00.000+02:00", "2024-03-25T00:00:00Z"],
        ["01/02/2024 15:30", "25/03/2024"],
        ["2/1/24 3:30 PM", "3/25/24 12:00 AM"],
        ["1.2.2024 15:30", "25.03.24"],
        ["1 Feb 2024 15:30", "March 25, 2024"],
        [datetime(2024, 2, 1, 15, 30, tzinfo=UTC), datetime(2024, 3, 25, tzinfo=UTC)],
    ],
)
def test_dates_as_people_write_them(cells):
    assert read_column(sheet(cells), "x").to_list() == [datetime(2024, 2, 1, 15, 30), datetime(2024, 3, 25)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2024-02-01T15:30:00.25Z", None], [datetime(2024, 2, 1, 15, 30, 0, 250_000), None]),
        (["2024-02-01 15:30:00", "2024-02-02"], [datetime(2024, 2, 1, 15, 30), datetime(2024, 2, 2)]),
        (["1/2/2024", "13/2/2024", "-"], [datetime(2024, 2, 1), datetime(2024, 2, 13), None]),
        (["1,5", "-2", "n/a"], [1.5, -2, None]),
        (["$1,200.50", "$7", None], [1200.5, 7, None]),
        ([" ", "NA"], [None, None]),
    ],
)
def test_a_long_column_is_read_as_a_short_one_is(cells, expected):
    assert read_column(sheet(cells), "x").to_list() == expected
    assert read_column(sheet(cells * 1500), "x").to_list() == expected * 1500


def test_day_numbers_are_dates_only_where_the_name_or_the_model_says_so():
    table = sheet(["45322", "45323"], OrderDate=["45322", "45323"], day=["20240131", "20240201"])
    expected = [datetime(2024, 1, 31), datetime(2024, 2, 1)]
    assert read_column(table, "x").to_list() == [45322, 45323]
    named = sheet(["1"], seen_on=["45322"], steps_per_day=["45322"])
    assert (read_column(named, "seen_on")[0], read_column(named, "steps_per_day")[0]) == (expected[0], 45322)
    assert read_column(table, "x", "date").to_list() == expected
    assert read_column(table, "OrderDate").to_list() == read_column(table, "day").to_list() == expected


@pytest.mark.parametrize(
    ("cells", "kind", "message"),
    [
        (["2024-01-30", "2024-02-30", "2024-03-30"], None, "line 3.*is not a date"),
        (["1", "inf"], None, "line 3.*infinite"),
        (["0.1", "0.2", "0.3", "<0.05", "<0.05", "<0.05", "<0.05"], None, "line 5.*--categorical"),
        (["low", "high"], "number", "line 2.*is not a number"),
        (["3", "4"], "date", "line 2.*is not a date"),
        ([date(2024, 1, 1)], "number", "line 2.*is not a number"),
    ],
)
def test_a_cell_that_does_not_fit_is_an_error(cells, kind, message):
    with pytest.raises(FileError, match=message):
        read_column(sheet(cells), "x", kind)


def test_the_model_decides_the_kind():
    assert read_column(sheet(["01", "2"]), "x", "category").to_list() == ["01", "2"]
    assert read_column(sheet(["NA", "-"]), "x", "number").to_list() == [None, None]
    assert read_column(sheet(["12E3"]), "x", "number").to_list() == [12_000]


def test_words_merge_across_letter_case_but_codes_do_not():
    cells = ["North", "North", "NORTH", "north.", "AA", "Aa", "aa", "None", "-", "N/A", "A1", "4+"]
    expected = [*["North"] * 4, "AA", "Aa", "aa", "None", "-", None, "A1", "4+"]
    table = sheet(cells)
    assert read_column(table, "x").to_list() == expected
    assert "'NORTH', 'north.'" in table.notes[0]
    assert read_categories(sheet(["2.0", "02"]), "x", ["2"]).to_list() == ["2", "02"]
    assert read_categories(sheet(["SOUTH", "East"]), "x", ["South"]).to_list() == ["South", "East"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["007", " 7", "1.10", "NA"], ["007", "7", "1.10", None]),
        (["NA", "ZA", "za", ""], ["NA", "ZA", "za", None]),
        ([7.0, 1.5, float("nan")], ["7", "1.5", None]),
        ([datetime(2024, 1, 2)], ["2024-01-02"]),
    ],
)
def test_ids_keep_their_spelling(cells, expected):
    assert read_ids(sheet(cells), "x").to_list() == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["$10", "$20", "¥1000"], "line 4.*'¥1000' is in another unit than '\\$10'"),
        (["50%", "50", "20%"], "line 3.*'50' is in another unit"),
        (["5", "50%", "0.2"], "line 3.*'50%' is in another unit"),
        (["10:30", "10.5", "9:00"], "line 3.*'10.5' is not a duration"),
        (["1.5", "1.2.3", "2.5"], "line 3.*'1.2.3' is not a number"),
        (["100", "12E3", "250"], "line 3.*'12E3' is not a number.*--categorical"),
    ],
)
def test_a_column_that_mixes_units_is_refused_at_the_odd_cell(cells, message):
    with pytest.raises(FileError, match=message):
        read_column(sheet(cells), "x")


@pytest.mark.parametrize(
    "name", ["jobs created", "rows_updated", "born", "sales to date", "date palms", "lights_on", "dt"]
)
def test_a_count_is_no_date_whatever_its_name_hints_at(name):
    assert read_column(sheet(["1"], **{name: ["25000"]}), name).to_list() == [25_000]


def test_times_and_durations_are_hours_only_as_labels():
    table = sheet(["10:30", "3:15 PM", "1 days 06:00:00", "100:00:00", "-0:45", None])
    hours = [10.5, 15.25, 30, 100, -0.75]
    assert read_column(table, "x").to_list() == [*(timedelta(hours=h) for h in hours), None]
    assert read_amounts(table, "x").to_list() == [*hours, None]
    assert read_column(sheet(["3 days", "1 week", "3 days"]), "x").dtype == pl.String


@pytest.mark.parametrize(
    ("cells", "known", "expected"),
    [
        (["NA", "EU", None, "N/A"], [], ["NA", "EU", None, None]),
        (["NA", "EU"], [], [None, "EU"]),
        (["NA"], ["EU", "NA"], ["NA"]),
    ],
)
def test_na_is_a_category_where_missing_values_are_empty_or_the_model_knows_it(cells, known, expected):
    assert read_categories(sheet(cells), "x", known).to_list() == expected


def test_ids_that_print_the_same_are_the_same():
    cells = ["New York", "New\xa0York", "New\u202fYork\u3000", "\ufeffNew York\u200b", "New Yo\xadrk"]
    assert set(read_ids(sheet(cells), "x")) == set(read_categories(sheet(cells), "x")) == {"New York"}
