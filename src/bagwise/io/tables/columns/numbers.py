"""Numbers as people write them."""

import re
from functools import partial

import polars as pl

from bagwise.io.tables.columns.text import MISSING_TEXT, filled_text, per_distinct
from bagwise.io.tables.sheet import Sheet

_PLAIN = re.compile(r"[-+]?\d*[.,]?\d*([eE][-+]?\d+)?")
_DOUBTFUL = r"^\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*$|^\d+E\d+$"
_CURRENCY = r"\p{Sc}"


def _reading(decimal: str, text: pl.Series) -> pl.Series:
    """The values under one decimal mark, also of money, percentages, true and false; else null."""
    bare = text
    if text.str.contains(r"[^\d.,-]|-$").any():
        bare = text.str.to_lowercase().replace({"true": "1", "false": "0"}).str.replace_all("[−–]", "-")
        bare = bare.str.replace(rf"^([-+(]?){_CURRENCY} ?| ?[{_CURRENCY}%](\)?)$", "${1}${2}")
        bare = bare.str.replace(r"^\((.*)\)$|^(.*\d)-$", "-${1}${2}")
    group = "[, '’]" if decimal == "." else "[. '’]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}})"
    number = rf"^[-+]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?|inf|infinity)$"
    cell = pl.first()
    value = cell.str.replace_all(group, "").str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    values = bare.to_frame().select(pl.when(cell.str.contains(number)).then(value)).to_series()
    return values / (text.str.contains("%", literal=True).cast(pl.Float64) * 99 + 1)


def _readings(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each cell's value if the decimal mark is a point, and if it is a comma."""
    return per_distinct(partial(_reading, "."), text), per_distinct(partial(_reading, ","), text)


def _marks(point: pl.Series, comma: pl.Series) -> set[str]:
    """The decimal marks that some cell cannot be read without."""
    needs = {"point": point.is_not_null() & comma.is_null(), "comma": comma.is_not_null() & point.is_null()}
    return {mark for mark, cells in needs.items() if cells.any()}


def _sheet_marks(sheet: Sheet) -> set[str]:
    """The decimal marks in the columns that hold nothing but numbers."""
    marks: set[str] = set()
    for column in sheet.cells[:10_000].select(pl.col(pl.String)):
        point, comma = _readings(filled_text(column).drop_nulls().unique())
        if not point.fill_null(comma).has_nulls():
            marks |= _marks(point, comma)
    return marks


def plain_numbers(column: pl.Series) -> pl.Series | None:
    """The quick reading of a column that is written as a program would write it; None for any other."""
    head = [cell for cell in column.slice(0, 30).to_list() if cell and cell not in MISSING_TEXT]
    mark = "," if any("," in cell for cell in head) else "."
    if not all(map(_PLAIN.fullmatch, head)) or (mark == "," and column.str.contains(".", literal=True).any()):
        return None
    cell = pl.first().str.replace(",", ".", literal=True) if mark == "," else pl.first()
    values = column.to_frame().select(cell.cast(pl.Float64, strict=False)).to_series()  # On all threads.
    if values.count() < column.count() and filled_text(column.filter(values.is_null()).unique()).count():
        return None
    # A cell in which the mark cannot separate thousands settles it. Without one, 1.234 or 12E3 is in doubt.
    if any(mark in cell and not re.search(_DOUBTFUL, cell) for cell in head):
        return values
    return None if column.str.contains(_DOUBTFUL).any() else values


def parse_numbers(sheet: Sheet, name: str, text: pl.Series) -> pl.Series:
    """The values of `filled_text`, null where a cell is no number.

    A cell such as 1,234 follows the rest of its column, else the rest of the file, and is refused if neither
    settles it.
    """
    point, comma = _readings(text)
    doubtful = (point != comma).fill_null(False)
    if not doubtful.any():
        return point.fill_null(comma)
    marks = {sheet.dialect.decimal} if sheet.dialect.decimal else _marks(point, comma) or _sheet_marks(sheet)
    if len(marks) != 1 and ("semicolons" in sheet.traits or text.str.contains(",", literal=True).any()):
        row = doubtful.arg_true()[0]
        remedy = "Say which with --decimal point or --decimal comma."
        sheet.refuse(name, doubtful, f"may be {point[row]:g} or {comma[row]:g}. {remedy}")
    return comma.fill_null(point) if marks == {"comma"} else point.fill_null(comma)


def require_one_unit(sheet: Sheet, name: str, text: pl.Series, values: pl.Series) -> None:
    """Refuse two currencies, or percentages among other numbers. Zero is zero in any unit.

    A currency's sign may be left out of some cells, as accountants do below the first row.
    """
    units = text.str.extract(f"({_CURRENCY}|%)")
    if units.count():
        units = (units.fill_null("") if "%" in units else units).set((values == 0).fill_null(True), None)
        usual = units.drop_nulls().mode().sort().first()
        example = text.filter(units.eq_missing(usual)).first()
        sheet.refuse(name, units != pl.Series([usual]), f"is in another unit than {example!r}. Use one unit.")
