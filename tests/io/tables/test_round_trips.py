"""What is written in any of the documented ways is read back."""

import csv
import io
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from bagwise.io.tables.columns.kinds import read_column
from bagwise.io.tables.formats.delimited import read_delimited
from bagwise.io.tables.sheet import Dialect, Sheet

seeded = settings(max_examples=40, derandomize=True, deadline=None)
CLOCKS = ["", " %H:%M", "T%H:%M:%S", " %I:%M:%S %p", "T%H:%M:%S+05:30"]
DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y"]


def read(cells, **dialect):
    sheet = Sheet(Path("t.csv"), pl.DataFrame({"x": cells}), str, Dialect(**dialect))
    return read_column(sheet, "x").to_list()


@seeded
@given(
    cents=st.lists(st.none() | st.integers(-(10**11), 10**11), min_size=1, max_size=6).filter(any),
    marks=st.sampled_from(
        [(",", "."), (".", ","), (" ", ","), ("\u202f", ","), ("'", "."), ("", "."), ("", ",")]
    ),
    unit=st.sampled_from(["{}", "${}", "{} €", "₹{}", "{}%"]),
    minus=st.sampled_from(["-{}", "−{}", "({})"]),
    missing=st.sampled_from([None, "NA", "-", "#DIV/0!"]),
)
def test_amounts(cents, marks, unit, minus, missing):
    def written(amount):
        text = unit.format(f"{abs(amount) / 100:,.2f}".translate(dict(zip(b",.", marks, strict=True))))
        return minus.format(text) if amount < 0 else text

    expected = [amount and amount / 100 / (100 if "%" in unit else 1) for amount in cents]
    assert read([missing if amount is None else written(amount) for amount in cents]) == expected


@seeded
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1),
    st.sampled_from(["{!r}", "{:.17E}"]),
)
def test_floats_keep_every_digit(numbers, form):
    assert read(list(map(form.format, numbers))) == numbers


@seeded
@given(
    st.lists(st.datetimes(datetime(1969, 1, 1), datetime(2068, 12, 31)), min_size=1, max_size=5),
    st.sampled_from(DAYS),
    st.sampled_from(CLOCKS),
)
def test_dates(moments, day, clock):
    cells = [moment.strftime(day + clock) for moment in moments]
    expected = [datetime.strptime(cell, day + clock) for cell in cells]
    assert read(cells, dates="month-first" if day.startswith("%m") else "day-first") == expected


@seeded
@given(st.lists(st.timedeltas(timedelta(-3), timedelta(400)), min_size=1, max_size=5))
def test_durations(durations):
    assert read(list(map(str, durations))) == durations


@seeded
@given(
    rows=st.lists(
        st.tuples(st.sampled_from(["a", "b c", "d,e"]), st.integers(), st.integers()), min_size=3, max_size=12
    ),
    title=st.sampled_from([[], [["Loads"]], [["Loads, by site"], []], [["Made", "2024-05-01"], []]]),
    footer=st.sampled_from([[], [["Total", 1, 2]], [[], ["Source: us"]], [["Mean", 1, 2], [], ["Note"]]]),
    blank=st.integers(0, 12),
    margin=st.integers(0, 2),
    separator=st.sampled_from(",;\t|"),
)
def test_layouts(rows, title, footer, blank, margin, separator):
    page = [*title, ["site", "x", "y"], *rows[:blank], [], *rows[blank:], *footer]
    padded = ([*[""] * margin, *row, *[""] * (3 - len(row))] for row in page)
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator="\n").writerows(padded)

    cells = read_delimited(Path("t.csv"), text.getvalue().encode(), Dialect()).cells

    assert cells.columns == ["site", "x", "y"]
    assert cells.rows() == [tuple(map(str, row)) for row in rows]
