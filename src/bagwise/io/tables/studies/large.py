"""Parquet data that is too large for memory, or that a cluster is to read."""

import atexit
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import polars as pl

from bagwise.data.progress import log
from bagwise.io import scan
from bagwise.io.tables.columns.kinds import kind_of
from bagwise.io.tables.columns.text import as_written, tightest
from bagwise.io.tables.formats import arrays
from bagwise.io.tables.formats.folder import with_constants
from bagwise.io.tables.formats.parquet import is_parquet, open_parquet, read_parquet
from bagwise.io.tables.formats.reader import flatten, read_sheet
from bagwise.io.tables.names import listing
from bagwise.io.tables.sheet import Dialect, FileError, NoRowsError, Sheet, matching
from bagwise.io.tables.studies.fields import Field, read_as, read_bag_ids, read_weights
from bagwise.io.tables.studies.request import Request

# Reading a table whole takes about four times its size, so this keeps a command near 1 GB.
MOST_BYTES = 2**28
NEIGHBORHOOD = "(neighborhood)"
_PREVIEW_CELLS = 2**20


def needs_streaming(request: Request, files: list[Path]) -> bool:
    """Whether to scan. One file of another format may lie among the others: it can be the labels."""
    parquet, n_bytes = list(filter(is_parquet, files)), 0
    for file in parquet if len(files) - len(parquet) <= 1 else ():
        with open_parquet(file, file) as (frame, _):
            n_cells = frame.select(pl.len()).collect().item() * frame.collect_schema().len()
        if (n_bytes := n_bytes + max(8 * n_cells, file.stat().st_size)) > MOST_BYTES or request.scheduler:
            return True
    if request.scheduler:
        raise FileError(f"{request.data}: --scheduler reads only Parquet. Convert it, or leave that out.")
    return False


def as_parquet(request: Request, files: list[Path], wanted: Sequence[str]) -> Request:
    """A large folder of arrays as a temporary one of Parquet files, which lasts as long as the process."""
    sizes = [file.stat().st_size for file in files if file.suffix.lower() in arrays.ENDINGS]
    if len(sizes) < 2 or sum(sizes) <= MOST_BYTES:
        return request
    atexit.register(shutil.rmtree, folder := Path(tempfile.mkdtemp(prefix="bagwise-")), ignore_errors=True)
    for number, file in enumerate(files, 1):
        log.info(f"Converting file {number:,} of {len(files):,}")
        (copy := folder / request.data.name / file.relative_to(request.data)).parent.mkdir(
            parents=True, exist_ok=True
        )
        if file.suffix.lower() not in arrays.ENDINGS:
            shutil.copyfile(file, copy)
            continue
        with suppress(NoRowsError):
            sheet = read_sheet(file, request)
            cells = sheet.cells.drop(sheet.bookkeeping - {*matching([sheet], wanted)})
            cells.write_parquet(copy.with_suffix(".parquet"), compression="uncompressed", statistics=False)
    return replace(request, data=folder / request.data.name)


def header(file: Path, dialect: Dialect) -> Sheet:
    """The columns of a file, with just one of the rows if it is Parquet."""
    if not is_parquet(file):
        return read_sheet(file, dialect)
    return flatten(read_parquet(file, file, dialect, n_rows=1))


def _prepare(
    blank: Sheet,
    constants: dict[Path, Any],
    fields: dict[str, Field],
    frame: pl.DataFrame,
    file: Path,
    first: int,
) -> pl.DataFrame:
    """A piece of a file with tidy names, its file's `constants`, and the `fields` typed under new names."""
    sheet = replace(
        blank, path=file, cells=frame, locate=lambda row: f"{file}, row {first + row + 1}", notes=[]
    )
    sheet = with_constants(flatten(sheet), constants.get(file, {}))
    typed = (
        f.read(sheet, sheet.require(f.name, "which other files have")).alias(new) for new, f in fields.items()
    )
    return sheet.cells.with_columns(typed)


def _on_sheet[Result](function: Callable[[Sheet], Result], blank: Sheet, part: Any) -> Result:
    return function(replace(blank, cells=part.frame, locate=part.locate, notes=[]))


class Scan:
    """The files whose `headers` these are. With a `key`, each file is the bag that this column names."""

    def __init__(self, request: Request, headers: list[Sheet], labels: Sheet | None, key: str | None) -> None:
        if others := [sheet.path for sheet in headers if not is_parquet(sheet.path)]:
            raise FileError(
                f"{others[0]} lies among Parquet files. Move it away or, if it labels bags, give --labels."
            )
        self._request, self._labels = request, labels.path if labels else None
        self._blank = replace(headers[0], path=request.data, cells=pl.DataFrame(), locate=str)
        self._constants = {
            sheet.path: {key: sheet.cells[key][0]} for sheet in headers if key and len(sheet.cells)
        }
        self._parts = self._open(None)
        stored = pl.DataFrame(schema=self._parts.schema)
        if key or flatten(self._sheet(stored)).cells.schema != stored.schema:
            self._parts = self._open({})
        self.n_rows = self._parts.n_rows

    def _open(self, fields: dict[str, Field] | None) -> scan.Partitions:
        """The files as they are stored, of which a pass can read just some columns; or else prepared."""
        prepare = None if fields is None else partial(_prepare, self._blank, self._constants, fields)
        data, scheduler = self._request.data, self._request.scheduler
        return scan.open_partitions(data, scheduler=scheduler, prepare=prepare, exclude=self._labels)

    def _sheet(self, cells: pl.DataFrame) -> Sheet:
        data = self._request.data
        return replace(self._blank, cells=cells, locate=lambda _: f"{data}, in one of its rows", notes=[])

    def preview(self, *, fair: bool) -> Sheet:
        """Rows from all over the data; or, where only the columns' names and types matter, its first."""
        names = list(self._parts.schema)
        if not fair:
            return self._sheet(next(self._parts.map(attrgetter("frame"), names))[:1000])
        log.info(f"Sampling {self.n_rows:,} rows")
        return self._sheet(scan.scan_rows(self._parts).preview(max(1000, _PREVIEW_CELLS // len(names))))

    def training_sample(
        self, features: list[str], labels: Sequence[str], replicate: str | None, others: list[str]
    ) -> Sheet:
        """As many rows as memory holds, with their replicates, and maybe their `NEIGHBORHOOD`."""
        log.info("Drawing rows to learn from")
        self._parts.require_everywhere(features)
        request, rows = self._request, scan.scan_rows(self._parts)
        # Intervals need neighbours to share a fold, which folds by group or time cannot promise.
        cells = NEIGHBORHOOD if request.property or not (request.group or request.time) else None
        return self._sheet(
            rows.sample(
                features, labels, replicate=replicate, neighborhood=cells, keep=others, seed=request.seed
            )
        )

    def map[Result](self, function: Callable[[Sheet], Result], columns: Sequence[str]) -> Iterator[Result]:
        """`function` of each part of the table, in order."""
        self._parts.require_everywhere(columns := list(dict.fromkeys(columns)))
        return self._parts.map(partial(_on_sheet, function, self._blank), columns)

    def gather(
        self,
        sample: Sheet,
        keys: Sequence[str],
        features: dict[str, pl.Series],
        weight: str | None,
        sampled: bool | str,
        wanted: Sequence[Field],
    ) -> tuple[Any, pl.DataFrame, dict[Field, pl.Series]]:
        """The bags, their ids, and a value for each from the `wanted` columns."""
        self._parts.require_everywhere(features)
        if pooled := [field.name for field in wanted if field.reduce == "all"]:
            raise FileError(
                f"{sample.path}, column {pooled[0]!r} varies within bags. Reduce it with --aggregate."
            )
        # A reduction works on typed values, so it gets a column of its own where the file has none.
        as_text = (f for f in wanted if f.reduce and not sample.cells[f.name].dtype.is_numeric())
        own = {field: f"{field.name} ({field.reduce})" for field in as_text}
        fields = {new: field for field, new in own.items()} | _to_convert(sample, keys, features, weight)
        names = [column.name for column in features.values()]
        bags = scan.scan_bags(
            self._open(fields) if fields else self._parts, keys, names, weight, sampled=sampled
        )
        ids = pl.DataFrame(tightest(as_written(self._sheet(bags.keys), key)) for key in keys)
        if twice := ids.filter(ids.is_duplicated())[:1].rows():
            raise FileError(
                f"{sample.path}: bag {listing(twice)} is spelled in several ways in {listing(keys)}. Use one."
            )
        sheet = replace(sample, locate=lambda row: f"{sample.path}, bag {listing([ids.row(row)])}")
        values = {}
        for field in wanted:
            log.info(f"Reading {field.name}")
            column = bags.per_bag(own.get(field, field.name), field.reduce).alias(field.name)
            values[field] = (
                column if field in own else field.read(replace(sheet, cells=column.to_frame()), field.name)
            )
        return bags, ids, values


def _to_convert(
    sample: Sheet, keys: Sequence[str], features: dict[str, pl.Series], weight: str | None
) -> dict[str, Field]:
    """The columns that are not stored as they are used. Without any, a scan reads less."""
    cells, fields = sample.cells, {}
    for name, typed in features.items():
        kind = kind_of(typed)
        is_stored = (typed.name, kind) == (name, kind_of(cells[name])) and name not in sample.categorical
        if kind == "category" or not is_stored:
            known = typed.drop_nulls().unique().sort().to_list() if kind == "category" else []
            fields[typed.name] = Field(name, partial(read_as, typed.name, kind, known))
    for key in keys:
        if cells[key].dtype == pl.String and not as_written(sample, key).equals(cells[key]):
            fields[key] = Field(key, read_bag_ids)
    if weight is not None and not cells[weight].dtype.is_numeric():
        fields[weight] = Field(weight, read_weights)
    return fields
