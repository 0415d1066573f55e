"""Parquet data that is too large for memory, or that a cluster is to read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl

from bagwise.cli.reading.cells import (
    PerBag,
    Reader,
    as_written,
    read_bag_ids,
    read_weights,
    show_id,
    tightest,
)
from bagwise.cli.request import Request, Source
from bagwise.cli.terminal import progress
from bagwise.io.columns import kind_of, read_categories, read_column
from bagwise.io.reader import flatten, is_parquet, read_sheet, reading_parquet
from bagwise.io.sheet import Dialect, FileError, Sheet, listing

if TYPE_CHECKING:
    from bagwise.io.scan import Partitions

Result = TypeVar("Result")

# Reading a table whole takes about four times its size, so this keeps a command near 1 GB.
MOST_BYTES = 2**28
NEIGHBORHOOD = "(neighborhood)"
_PREVIEW_CELLS = 2**20


def needs_streaming(source: Source, files: list[Path]) -> bool:
    """Whether to scan. One file of another format may lie among the others: it can be the labels."""
    parquet = list(filter(is_parquet, files))
    if not parquet or len(files) - len(parquet) > 1:
        if source.scheduler:
            raise FileError(f"{source.data}: --scheduler reads only Parquet. Convert it, or leave that out.")
        return False
    n_bytes = 0
    for file in parquet:
        with reading_parquet(file):
            frame = pl.scan_parquet(file, glob=False, hive_partitioning=False)
            n_cells = frame.select(pl.len()).collect().item() * frame.collect_schema().len()
        n_bytes += max(8 * n_cells, file.stat().st_size)
        if source.scheduler or n_bytes > MOST_BYTES:
            return True
    return False


def header(file: Path, dialect: Dialect) -> Sheet:
    """The columns of a file, without the rows if it is Parquet."""
    if not is_parquet(file):
        return read_sheet(file, dialect)
    with reading_parquet(file):
        schema = pl.scan_parquet(file, glob=False, hive_partitioning=False).collect_schema()
    return Sheet(file, flatten(pl.DataFrame(schema=schema), file), str, dialect)


@dataclass(frozen=True)
class _Preparation:
    """Gives each piece of a file tidy names, its bag's name as the column `key`, and typed columns."""

    key: str | None
    bag_name: Callable[[Path], str]
    dialect: Dialect
    readers: tuple[tuple[str, str, Reader], ...] = ()  # The new name, the file's name and the reader.

    def __call__(self, frame: pl.DataFrame, file: Path, first: int) -> pl.DataFrame:
        cells = flatten(frame, file)
        if self.key is not None:
            cells = cells.with_columns(pl.lit(self.bag_name(file)).alias(self.key))
        sheet = Sheet(file, cells, lambda row: f"{file}, row {first + row + 1}", self.dialect)
        typed = (
            read(sheet, sheet.require(name, "which other files have")).alias(new)
            for new, name, read in self.readers
        )
        return cells.with_columns(typed)


def _read_like(kind: Any, known: Sequence[str], sheet: Sheet, name: str) -> pl.Series:
    return read_categories(sheet, name, known) if kind == "category" else read_column(sheet, name, kind)


def _on_sheet(function: Callable[[Sheet], Result], path: Path, dialect: Dialect, part: Any) -> Result:
    return function(Sheet(path, part.frame, part.locate, dialect))


class Scan:
    """The files behind a sample. With a `key`, each file is a bag. `closing` ends whatever is opened."""

    def __init__(
        self,
        source: Source,
        labels: Sheet | None,
        key: str | None,
        bag_name: Callable[[Path], str],
        closing: ExitStack,
    ) -> None:
        self._source, self._closing = source, closing
        self._labels = None if labels is None else labels.path
        self._plain = _Preparation(key, bag_name, source.dialect)
        self._parts = self._open(None)
        empty = pl.DataFrame(schema=self._parts.schema)
        if key is not None or flatten(empty, source.data).columns != empty.columns:
            self._parts = self._open(self._plain)
        self.n_rows = self._parts.n_rows

    def _open(self, prepare: _Preparation | None) -> "Partitions":
        from bagwise.io.scan import open_partitions

        data, scheduler = self._source.data, self._source.scheduler
        parts = open_partitions(data, scheduler=scheduler, prepare=prepare, exclude=self._labels)
        return self._closing.enter_context(parts)

    def _sheet(self, cells: pl.DataFrame, place: Callable[[int], str] | None = None) -> Sheet:
        data = self._source.data
        return Sheet(data, cells, place or (lambda _: f"{data}, in one of its rows"), self._source.dialect)

    def preview(self, *, fair: bool) -> Sheet:
        """Rows from all over the data; or, where only the columns' names and types matter, its first."""
        from bagwise.io.scan import scan_rows

        names = list(self._parts.schema)
        if not fair:
            return self._sheet(next(self._parts.map(attrgetter("frame"), names))[:1000])
        progress(f"Sampling {self.n_rows:,} rows")
        return self._sheet(scan_rows(self._parts).preview(max(1000, _PREVIEW_CELLS // len(names))))

    def training_sample(
        self,
        request: Request,
        features: list[str],
        labels: Sequence[str],
        replicate: Sequence[str],
        others: list[str],
    ) -> Sheet:
        """As many rows as memory holds, with their replicates, and maybe their `NEIGHBORHOOD`."""
        from bagwise.io.scan import scan_rows

        progress("Drawing rows to learn from")
        self._parts.require_everywhere(features)
        # Intervals need neighbours to share a fold, which folds by group or time cannot promise.
        cells = NEIGHBORHOOD if request.property or not (request.group or request.time) else None
        site, rows = next(iter(replicate), None), scan_rows(self._parts)
        return self._sheet(
            rows.sample(features, labels, replicate=site, neighborhood=cells, keep=others, seed=request.seed)
        )

    def map(self, function: Callable[[Sheet], Result], columns: Sequence[str]) -> Iterator[Result]:
        """`function` of each part of the table, in order."""
        self._parts.require_everywhere(columns := list(dict.fromkeys(columns)))
        return self._parts.map(partial(_on_sheet, function, self._source.data, self._source.dialect), columns)

    def gather(
        self,
        sample: Sheet,
        keys: Sequence[str],
        features: dict[str, pl.Series],
        weight: str | None,
        sampled: bool | str,
        wanted: Sequence[PerBag],
    ) -> tuple[Any, pl.DataFrame, list[pl.Series]]:
        """The bags, their ids, and a value for each from the `wanted` columns."""
        from bagwise.io.scan import scan_bags

        self._parts.require_everywhere(features)
        # A reduction works on typed values, so it gets a column of its own where the file has none.
        sources = {
            column: f"{column.name} ({column.reduce})"
            if column.reduce and not sample.cells[column.name].dtype.is_numeric()
            else column.name
            for column in wanted
        }
        readers = [(new, column.name, column.read) for column, new in sources.items() if new != column.name]
        readers += _needed_readers(sample, keys, features, weight)
        parts = self._open(replace(self._plain, readers=tuple(readers))) if readers else self._parts
        names = [column.name for column in features.values()]
        bags = self._closing.enter_context(
            scan_bags(parts, by=list(keys), features=names, weight=weight, sampled=sampled)
        )
        ids = pl.DataFrame(tightest(as_written(self._sheet(bags.keys), key)) for key in keys)
        if (twice := ids.is_duplicated()).any():
            bag = show_id(ids.filter(twice).row(0))
            raise FileError(
                f"{sample.path}: bag {bag!r} is spelled in several ways in {listing(keys)}. Use one."
            )
        return bags, ids, [self._per_bag(bags, ids, column, sources[column]) for column in wanted]

    def _per_bag(self, bags: Any, ids: pl.DataFrame, column: PerBag, source: str) -> pl.Series:
        data = self._source.data
        if column.reduce == "all":
            raise FileError(f"{data}, column {column.name!r} varies within bags. Reduce it with --aggregate.")
        progress(f"Reading {column.name}")
        values = bags.per_bag(source, column.reduce).alias(column.name)
        sheet = self._sheet(values.to_frame(), lambda row: f"{data}, bag {show_id(ids.row(row))!r}")
        return column.read(sheet, column.name)


def _needed_readers(
    sample: Sheet, keys: Sequence[str], features: dict[str, pl.Series], weight: str | None
) -> list[tuple[str, str, Reader]]:
    """Readers for the columns that are not stored as they are used. Without any, a scan reads less."""
    schema = sample.cells.schema
    readers: list[tuple[str, str, Reader]] = []
    for name, typed in features.items():
        kind, dtype = kind_of(typed), schema[name]
        stored = "number" if dtype.is_numeric() else "date" if dtype in (pl.Date, pl.Datetime) else None
        if typed.name != name or (kind != stored and not (kind == "list" and dtype.is_nested())):
            known = typed.drop_nulls().unique().sort().to_list() if kind == "category" else []
            readers.append((typed.name, name, partial(_read_like, kind, known)))
    for key in keys:
        if schema[key] == pl.String and not as_written(sample, key).equals(sample.cells[key]):
            readers.append((key, key, read_bag_ids))
    if weight is not None and not schema[weight].is_numeric():
        readers.append((weight, weight, read_weights))
    return readers
