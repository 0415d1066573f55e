"""Dates, times of day and durations as people write them."""

import re
from datetime import datetime
from functools import partial

import polars as pl

from bagwise.io.tables.columns.text import per_distinct
from bagwise.io.tables.names import words
from bagwise.io.tables.sheet import Sheet

DATETIME, DURATION = pl.Datetime("us"), pl.Duration("us")

# Only a name that can mean nothing else makes a date of 25000. Numbers such as 20240131 need just a hint.
_DATE_NAME = re.compile(
    r"(^|(?<!\bto) )(date|datum|fecha|datetime|timestamp|dob)( \d+)?$|^(date (of|\w+ed\b)|fecha |datum )"
    r"|^(day|when)$|(ed|en) (on|at)$"
)
_DATE_HINT = re.compile(r"\b(date|timestamp|stamp|created|updated|modified|born|dob|dt)\b| (on|at)$")
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([ T])\d\d:\d\d:\d\d(?:\.\d+)?(Z?))?")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_CLOCK = r"(?<hour>\d+):(?<minute>[0-5]\d)(?::(?<second>[0-5]\d(?:\.\d+)?))? ?(?<half>[ap]m)?"
_TIME = rf"(?:(?:t|,? +){_CLOCK} ?(?:z|utc|[-+]\d\d(?::?\d\d)?)?)?"
_DURATION = rf"^(?:(?<days>-?\d+) days?,? ?\+?)?(?:(?<sign>-)?{_CLOCK})?$"
_YEAR = r"(?<year>\d{4}|\d\d)"
_LAYOUTS = (
    r"(?<year>\d{4})[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)",
    r"(?<year>\d{4})-(?<month>\d\d)(?<day>)",
    rf"(?<day>\d\d?)\.(?<month>\d\d?)\.{_YEAR}",
    rf"(?<day>\d\d?)[-. ]+(?<month>{_MONTH})[-., ]+{_YEAR}",
    rf"(?<month>{_MONTH})\.? (?<day>\d\d?),? {_YEAR}",
    rf"(?<month>{_MONTH})[- ](?<day>)(?<year>\d{{4}})",
)
_DAY_FIRST = rf"(?<day>\d\d?)[-/](?<month>\d\d?)[-/]{_YEAR}"
_MONTH_FIRST = rf"(?<month>\d\d?)[-/](?<day>\d\d?)[-/]{_YEAR}"
_ANY_LAYOUT = "|".join(re.sub(r"\?<\w+>", "?:", layout) for layout in (*_LAYOUTS, _DAY_FIRST))
LIKE_DATE = rf"(?i)^(?:{_ANY_LAYOUT})(?:$|t\d|,? +\d\d?:)"
LIKE_DURATION = r"(?i)^(?:-?\d+ days?,? \+?)?-?\d\d?:[0-5]\d(?:$|[: ap])|^-?\d+:[0-5]\d:"


def _number(part: str) -> pl.Expr:
    return pl.col(part).cast(pl.Float64).fill_null(0)


def _clock_seconds() -> pl.Expr:
    of_half = _number("hour") % 12 + 12 * (pl.col("half") == "pm")
    return (of_half.fill_null(_number("hour")) * 60 + _number("minute")) * 60 + _number("second")


def _duration(seconds: pl.Expr) -> pl.Expr:
    return (seconds * 1e6).round().cast(pl.Int64, strict=False).cast(DURATION)


def _read_durations(text: pl.Series) -> pl.Series:
    parts = text.str.to_lowercase().str.extract_groups(_DURATION).struct.unnest()
    seconds = 86_400 * _number("days") + (1 - 2 * pl.col("sign").is_not_null()) * _clock_seconds()
    return parts.select(
        pl.when(pl.coalesce("days", "hour").is_not_null()).then(_duration(seconds))
    ).to_series()


def parse_durations(text: pl.Series) -> pl.Series:
    """The durations in `filled_text`, null where a cell is none. A time of day counts from midnight."""
    return per_distinct(_read_durations, text)


def _read_dates(layout: str, text: pl.Series) -> pl.Series:
    """The times on the local clock under one layout; null where they do not fit it."""
    parts = text.str.to_lowercase().str.extract_groups(f"^{layout}{_TIME}$").struct.unnest()
    month = pl.col("month").str.head(3).replace({name: str(n) for n, name in enumerate(_MONTHS, 1)})
    year = pl.col("year").cast(pl.Int32)
    year = pl.when(year < 69).then(year + 2000).when(year < 100).then(year + 1900).otherwise(year)
    day = pl.concat_str(year, month, pl.col("day").replace("", "1"), separator="-")
    instant = day.str.to_date("%Y-%m-%d", strict=False).cast(DATETIME) + _duration(_clock_seconds())
    return parts.select(pl.when(_number("hour") <= 24).then(instant)).to_series()


def plain_dates(column: pl.Series) -> pl.Series | None:
    """The quick reading of a column that is written as a program would write it; None for any other."""
    if not (start := _ISO.fullmatch(str(column.slice(0, 30).first(ignore_nulls=True)))):
        return None
    layout = "%Y-%m-%d" + (f"{start[1]}%H:%M:%S%.f{start[2]}" if start[1] else "")
    values = column.str.to_datetime(layout, time_unit="us", strict=False)
    is_plain = values.is_between(datetime(1000, 1, 1), datetime.max).sum() == column.count()
    return values if is_plain else None


def parse_dates(sheet: Sheet, name: str, text: pl.Series) -> pl.Series:
    """The instants in `filled_text`, null where a cell is no date. The whole column settles 01/02/2024."""
    values = pl.Series(dtype=DATETIME).extend_constant(None, len(text))
    for layout in _LAYOUTS:
        values = values.fill_null(per_distinct(partial(_read_dates, layout), text))
        if values.count() == text.count():
            return values
    day_first, month_first = (per_distinct(partial(_read_dates, x), text) for x in (_DAY_FIRST, _MONTH_FIRST))
    if sheet.dialect.dates is not None:
        return values.fill_null(day_first if sheet.dialect.dates == "day-first" else month_first)
    if day_first.count() == month_first.count():
        remedy = "Say which with --dates day-first or --dates month-first."
        sheet.refuse(name, day_first != month_first, f"may have the day or the month first. {remedy}")
    return values.fill_null(max(day_first, month_first, key=pl.Series.count))


def named_as_date(name: str) -> bool:
    """Whether a header suggests that its column holds dates."""
    return bool(_DATE_NAME.search(words(name)) or _DATE_HINT.search(words(name)))


def dates_from_numbers(sheet: Sheet, name: str, values: pl.Series, *, expected: bool) -> pl.Series:
    """Numbers like 20240131, or a spreadsheet's day numbers (1954 to 2119), as dates; others as they are.

    They must be `expected` to be dates, or be named so.
    """
    if not (expected or named_as_date(name)) or not values.count():
        return values
    if values.is_between(1900_01_01, 2199_12_31).all():
        dates = values.cast(pl.Int64).cast(pl.String).str.to_date("%Y%m%d", strict=False)
        return dates.cast(DATETIME) if dates.count() == values.count() else values
    if not (expected or _DATE_NAME.search(words(name))) or not values.is_between(20_000, 80_000).all():
        return values
    from_1904 = "1904" in sheet.traits and not sheet.dialect.legacy
    if from_1904 and "1900" in sheet.traits:
        problem = "is a day number, which some files count from 1900 and some from 1904. Format it as a date."
        sheet.refuse(name, values.is_not_null(), problem)
    seconds = (
        (pl.first() - (24_107 if from_1904 else 25_569)) * 86_400
    ).round()  # The numbers of 1970-01-01.
    return values.to_frame().select(_duration(seconds).cast(pl.Int64).cast(DATETIME)).to_series()
