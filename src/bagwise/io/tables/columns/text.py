"""Text: what stands for a missing value, and columns of ids and of categories."""

from collections.abc import Callable, Sequence

import polars as pl

from bagwise.io.tables.names import listing
from bagwise.io.tables.sheet import FileError, Sheet

MISSING_TEXT = frozenset({
    *("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "NaT", "?", "\\N"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"),
})  # fmt: skip
# Among numbers and dates these are missing too, in any letter case. Among words they may be categories.
MISSING_NUMBERS = frozenset(map(str.lower, MISSING_TEXT)) | {
    *("none", "nil", "missing", "unknown", "n.a.", "n.a", "n.d.", "nd", "-nan", "(blank)", "k.a."),
    *("-", "--", "---", "–", "—", ".", "..", "...", "#nv", "#na"),
}
# A soft hyphen, spaces without width and marks of direction. Joiners are a part of some scripts' spelling.
_INVISIBLE = "[\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]"


def per_distinct(function: Callable[[pl.Series], pl.Series], column: pl.Series) -> pl.Series:
    """`function(column)`, for a function of each cell alone, which is spared the cells that repeat."""
    probe = column[:20_000]
    if not probe.count() or probe.n_unique() > 0.9 * len(probe):
        return function(column)
    distinct = column.unique().drop_nulls()
    if (results := function(distinct)).equals(distinct, check_dtypes=True):
        return column
    return column.replace_strict(distinct, results, default=None, return_dtype=results.dtype)


def filled_text(column: pl.Series) -> pl.Series:
    """Numbers or dates as text without its surrounding spaces, and with null for each missing value."""

    def tidy(cells: pl.Series) -> pl.Series:
        text = cells.str.normalize("NFKC").str.strip_chars()
        return text.set(text.str.to_lowercase().is_in(list(MISSING_NUMBERS)).fill_null(False), None)

    return per_distinct(tidy, column)


def _spelled(sheet: Sheet, name: str) -> pl.Series:
    """Any column as text, null where it is empty. What prints the same is the same."""
    column = sheet.cells[name].alias("")  # Polars would take a name such as ^a$ for a pattern.
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        raise FileError(f"{sheet.path}, column {name!r} holds lists or raw bytes, not single values.")
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype == pl.Datetime:
        return column.dt.to_string("%Y-%m-%d %H:%M:%S%.f").str.strip_suffix(" 00:00:00")
    if column.dtype.is_temporal():
        return column.dt.to_string()

    return per_distinct(_as_printed, column.cast(pl.String))


def _as_printed(cells: pl.Series) -> pl.Series:
    text = cells.str.normalize("NFC").str.replace_all(_INVISIBLE, "").str.replace_all(r"\p{Zs}", " ")
    return text.str.strip_chars(" \t\n\0").replace("", None)


def _without(column: pl.Series, marks: frozenset[str]) -> pl.Series:
    return per_distinct(lambda cells: cells.set(cells.is_in(list(marks)).fill_null(False), None), column)


def read_ids(sheet: Sheet, name: str) -> pl.Series:
    """A column as text, spelled as in the file. NA is a country and an element, unless among numbers."""
    column = _spelled(sheet, name)
    others = _without(column.unique(), MISSING_TEXT).drop_nulls()
    among_numbers = len(others) and not others.cast(pl.Float64, strict=False).has_nulls()
    return (_without(column, MISSING_TEXT) if among_numbers else column).alias(name)


def as_written(sheet: Sheet, name: str) -> pl.Series:
    """A column of ids: integers as they are, and anything else as text in its own spelling."""
    column = sheet.cells[name]
    return column if column.dtype.is_numeric() and not column.dtype.is_float() else read_ids(sheet, name)


def tightest(column: pl.Series) -> pl.Series:
    """Text as numbers if that changes no spelling: 7 and 2.5 become numbers, 007 and 1.10 do not."""
    for dtype in (pl.Int64, pl.Float64) if column.dtype == pl.String else ():
        numbers = column.cast(dtype, strict=False)
        if numbers.cast(pl.String).equals(column) and numbers.is_finite().all():
            return numbers
    return column


def _spelling_key(text: pl.Series) -> pl.Series:
    """One key for North, north, NORTH and "North.". Short codes such as Aa and aa keep their case."""
    text = text.str.normalize("NFKC").str.replace_all(_INVISIBLE, "").str.strip_chars()
    text = text.str.replace(r"(\p{L}{3})\.$", "$1").str.replace_all(r"\s+", " ")
    text = text.str.replace(r"^(-?\d+)\.0+$", "$1")  # Whole numbers, from a column with missing values.
    is_word = text.str.contains(r"(?i)^(?:no|true|false)$|^\P{L}*(?-i:\p{L}\p{Ll}{2}|\p{Lu}{3})")
    return text.str.to_lowercase().zip_with(is_word, text)


def read_categories(sheet: Sheet, name: str, known: Sequence[str] = ()) -> pl.Series:
    """A column as text, each word in its `known` spelling or else in its commonest one.

    NA is a category where the column marks its missing values in another way.
    """
    column = sheet.cells[name].alias("") if sheet.cells[name].dtype == pl.String else _spelled(sheet, name)
    cells, counts = column.value_counts(parallel=True)
    spelled = _as_printed(cells)
    has_words = not spelled.drop_nulls().is_in(list(MISSING_TEXT)).all()
    has_na = has_words and not sheet.dialect.legacy and ("nulls" in sheet.traits or spelled.has_nulls())
    spelled = _without(spelled, MISSING_TEXT - {*known, *["NA"] * has_na})
    totals = pl.DataFrame({"text": spelled, "count": counts}).drop_nulls().group_by("text").sum()
    ranked = totals.sort("count", "text", descending=[True, False])["text"]
    text = pl.concat([pl.Series("text", known, pl.String), ranked]).unique(maintain_order=True)
    table = pl.DataFrame([text, _spelling_key(text).alias("key")])
    table = table.with_columns(usual=pl.col("text").first().over("key"))[len(set(known)) :]
    if (merged := table.filter(pl.col("text") != pl.col("usual"))).height:
        pairs = f"{listing(merged['text'], 3)} as {listing(merged['usual'][:3])}"
        sheet.notes.append(f"{sheet.path}, column {name!r}: read {pairs}.")
        spelled = spelled.replace(merged["text"], merged["usual"])
    return (column if spelled.equals(cells) else column.replace_strict(cells, spelled)).alias(name)


def read_groups(sheet: Sheet, name: str) -> pl.Series:
    """Names in any letter case: two spellings of one patient must not end up in two folds."""
    names = read_categories(sheet, name)
    ids = read_ids(sheet, name)
    return names.fill_null(ids).set(ids.is_null(), None)
