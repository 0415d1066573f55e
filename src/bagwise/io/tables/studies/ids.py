"""Columns that name rows or bags rather than describing them."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from bagwise.io.tables.columns.kinds import kind_of, read_column
from bagwise.io.tables.columns.text import as_written, read_ids
from bagwise.io.tables.formats.layout import UNNAMED
from bagwise.io.tables.names import words
from bagwise.io.tables.sheet import FileError, Sheet
from bagwise.io.tables.studies.fields import numbered
from bagwise.io.tables.studies.opening import Tables

_ID_NAME = re.compile(
    rf"^(unnamed|rownames?$|row( ?(n|no|num|number|index))?$|index$|level 0$|index level \d)"
    rf"|^{UNNAMED}|(^| )(id|uid|uuid|guid|key|idx|no|nr|serial|barcode)$|^id "
)
# Measurements that may well run 1, 2, 3 down the rows.
_SCALE_NAME = re.compile(
    r"(^| )(t|time|year|month|week|day|hour|minute|age|dose|depth|size|cycle|step)s?( |$)"
)
_FRACTION = r"-?\d*[.,]\d*[1-9]\d*([eE][-+]?\d+)?"
FEWEST_ROWS = 5
COUNTER = "a row counter"


def is_id(name: str) -> bool:
    """Whether a column is named as an id is."""
    return name in ("#", "№") or bool(_ID_NAME.search(words(name)))


def says_id(name: str) -> bool:
    """Whether the name leaves no room for a measurement."""
    return words(name).split()[-1:] in (["id"], ["rownames"])


@dataclass(frozen=True)
class IdFinder:
    """Judges the columns of a `sheet`, whose rows belong to bags if there are `keys`.

    It holds `n_rows`, or a sample of them.
    """

    sheet: Sheet
    keys: tuple[str, ...]
    n_rows: int

    @classmethod
    def of(cls, tables: Tables, sheet: Sheet) -> IdFinder:
        return cls(sheet, tables.keys, tables.n_rows if sheet is tables.points else sheet.cells.height)

    def why_id(self, name: str, *, text_only: bool = False) -> str | None:
        """Why a column is an id; None if it is none."""
        column, by_name = self.sheet.cells[name], is_id(name)
        if column.dtype.is_nested() or column.dtype.is_temporal() or column.dtype in (pl.Binary, pl.Boolean):
            return None
        # Fractions are measurements, even of NO or of an index, unless the name says id in so many letters.
        if not says_id(name) and all(re.fullmatch(_FRACTION, str(column[row])) for row in (0, -1)):
            return None
        cells = column.drop_nulls().gather_every(1 + column.count() // 1000).to_frame()
        spread = replace(self.sheet, cells=cells, notes=[])
        some = read_ids(spread, name).drop_nulls()
        if len(some) < (1 if by_name else FEWEST_ROWS):
            return None
        are_digits = bool(some.str.contains(r"^[0-9]+(\.0+)?$").all())
        is_whole = are_digits and not _SCALE_NAME.search(words(name)) and not text_only
        is_text = not are_digits and _is_category(spread, name)
        if not (is_text or is_whole or (by_name and not text_only)):
            return None
        ids = as_written(self.sheet, name)
        if is_text or says_id(name):
            return self._why_never_again(ids, is_whole) or self._why_in_bags(ids, by_name, is_whole)
        return self._why_number(ids, by_name, is_whole) or self._why_in_bags(ids, by_name, is_whole)

    def _why_never_again(self, ids: pl.Series, is_whole: bool) -> str | None:
        """A category is of no use if a new row or bag is likely to bring a new value.

        By Good and Turing's estimate, that chance is the share of the values that only one of them has.
        """
        value, bag, kept = pl.col("value"), pl.col("bag"), self._without_copies(ids)
        rows = kept.to_frame("value")
        if self.keys:
            rows = rows.with_columns(bag=self._bags.hash_rows()).drop_nulls().group_by("value", "bag").len()
            if rows["bag"].n_unique() < FEWEST_ROWS and not is_id(ids.name):
                return None
            shares = pl.col("len") / pl.col("len").sum().over(bag) / bag.n_unique()
            chance = rows.select(shares.filter(value.is_unique()).sum()).item()
        else:
            rows = rows.drop_nulls()
            chance = rows["value"].is_unique().mean()
        # A sample misses most of the times that a value comes again. Shares may round up.
        if chance <= (0.9 if self._is_sample else 0.5) + 1e-9:
            return None
        if self.keys and rows["bag"].is_unique().all():
            return "another name for the bag"
        if is_whole and self._counts_rows(kept):
            return COUNTER
        if kept.drop_nulls().is_unique().all() or is_id(ids.name):
            return "a unique id"
        return f"an id or free text, different in most {'bags' if self.keys else 'rows'}"

    def _why_number(self, ids: pl.Series, by_name: bool, is_whole: bool) -> str | None:
        kept = self._without_copies(ids)
        if kept.n_unique() <= 0.9 * kept.count():
            return None
        return COUNTER if is_whole and self._counts_rows(kept) else "a unique id" if by_name else None

    @property
    def _is_sample(self) -> bool:
        return self.sheet.cells.height < self.n_rows

    def _counts_rows(self, ids: pl.Series) -> bool:
        return _counts(ids.drop_nulls(), self.n_rows if self._is_sample else len(ids))

    @cached_property
    def _bags(self) -> pl.DataFrame:
        return numbered([self.sheet.cells[key] for key in self.keys])

    def _content(self, but: str | None = None) -> pl.Series:
        """A hash of each row, apart from columns that a second export may number anew."""
        columns = [column for column in self.sheet.cells if not is_id(column.name) and column.name != but]
        return numbered([*columns, pl.zeros(self.sheet.cells.height, eager=True)]).hash_rows()

    @cached_property
    def _whole_rows(self) -> pl.Series:
        return self._content()

    @cached_property
    def _n_different(self) -> int:
        return self._whole_rows.n_unique()

    def _without_copies(self, ids: pl.Series) -> pl.Series:
        """The ids, with one for a row that stands several times, if its other cells alone show that."""
        n_values = ids.n_unique()
        if self.keys or not FEWEST_ROWS <= n_values < len(ids) or 2 * n_values < self._n_different:
            return ids
        first = numbered([self._whole_rows, ids]).select(pl.struct("0", "1").is_first_distinct()).to_series()
        are_copies = not first.all() and self._content(but=ids.name).n_unique() == first.sum()
        return ids.filter(first) if are_copies else ids

    def _why_in_bags(self, ids: pl.Series, by_name: bool, is_whole: bool) -> str | None:
        """Numbers that count the bags, or the points of each."""
        if not self.keys:
            return None
        rows, keys, value = self._bags.with_columns(value=ids), self._bags.columns, pl.col("value")
        number, head = value.cast(pl.Float64, strict=False), rows[:20_000]
        if head.n_unique(keys) < head.n_unique() < head.height:  # It varies in bags, and repeats too.
            return None
        bags = rows.group_by(keys).agg(
            n=pl.len(), distinct=value.n_unique(), low=number.min(), high=number.max()
        )
        if (bags["distinct"] == 1).all():
            counts = is_whole and bags.height >= FEWEST_ROWS and _counts(ids.unique(), 0)
            return (
                "another name for the bag" if ids.n_unique() == bags.height and (by_name or counts) else None
            )
        if not (bags["distinct"] == bags["n"]).all():
            return None
        runs = is_whole and (bags["low"] <= 1).all() and (bags["high"] - bags["low"] + 1 == bags["n"]).all()
        # In bags of one size, 1 to n is as likely a position, which the other columns are read against.
        return "a counter within each bag" if by_name or (runs and bags["n"].n_unique() > 1) else None


def _is_category(sheet: Sheet, name: str) -> bool:
    try:
        return kind_of(read_column(sheet, name)) == "category"
    except FileError:  # Reading it as a feature will say what is wrong.
        return False


def _counts(ids: pl.Series, n_rows: int) -> bool:
    """Whether whole numbers are all different and (but for rows that were deleted) leave none out."""
    numbers = ids.cast(pl.Float64, strict=False).to_numpy()
    span, n = numbers.max() - numbers.min() + 1, max(len(ids), n_rows)
    return bool(ids.n_unique() == len(ids) and 0.99 * n <= span <= (1.1 * n if n >= 50 else n))
