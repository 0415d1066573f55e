"""Parquet files as one table: finding them, uniting their schemas, and reading runs of rows."""

import glob
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from bagwise.io.locations import as_path, is_local, same_file
from bagwise.io.scan.partitions import (
    PartedTable,
    Partition,
    Read,
    bytes_per_row,
    common_type,
    on_threads,
    rows_per_partition,
    type_family,
)
from bagwise.io.tables.formats.folder import files_below, folder_values
from bagwise.io.tables.formats.parquet import is_parquet, open_parquet
from bagwise.io.tables.sheet import FileError

Prepare = Callable[[pl.DataFrame, Path, int], pl.DataFrame]

_ENDINGS = (".parquet", ".parq", ".pq")
# What pandas and Dask call an index without a name. It tells the rows' order, and so may tell their labels.
_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_TYPES_IN_FOLDERS = (
    ("0|-?[1-9][0-9]{0,17}", pl.Int64),
    (r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?", pl.Float64),
    ("[0-9]{4}-[0-9]{2}-[0-9]{2}", pl.Date),
)
_MOST_FILES = 256  # in a partition


def parquet_files(folder: Path) -> list[Path]:
    """A damaged file is known by its ending, and must not be passed over."""
    return [file for file in files_below(folder) if file.suffix.lower() in _ENDINGS or is_parquet(file)]


def _matching(pattern: Path) -> list[Path]:
    if is_local(pattern):
        return sorted(map(Path, glob.glob(str(pattern), recursive=True)))
    bucket = pattern.parents[-1] if pattern.parents else pattern
    return sorted(bucket.glob(str(pattern).removeprefix(str(bucket)))) if glob.has_magic(str(pattern)) else []


def find_files(paths: Sequence[Any]) -> list[Path]:
    """The files that paths of files, of folders or with wildcards stand for, each once."""
    files: list[Path] = []
    for given in map(str, paths):
        matches = [path] if (path := as_path(given)).exists() else _matching(path)
        if not matches:
            raise FileNotFoundError(f"There is no file or folder {given}.")
        found = [file for match in matches for file in (parquet_files(match) if match.is_dir() else [match])]
        if not found:
            raise FileError(f"{given} holds no Parquet files. For CSV, pass polars.scan_csv(path) in Python.")
        files += found
    return list({file.resolve(): file for file in files}.values())


@dataclass(frozen=True)
class _File:
    path: Path
    absolute: Path  # Workers, and later calls, may have another working folder.
    n_rows: int
    schema: Mapping[str, pl.DataType]
    categorical: frozenset[str]
    constants: dict[str, Any]  # from the name=value folders above it

    def read(self, first: int, n_rows: int, columns: Sequence[str]) -> pl.DataFrame:
        """Those of the columns that it has."""
        stored = [name for name in columns if name in self.schema]
        frame = pl.DataFrame(height=n_rows)
        if not self.absolute.exists():
            raise FileError(
                f"{self.path} is not there. On a cluster, each worker must be able to read it there."
            )
        if stored:
            with open_parquet(self.path, self.absolute) as (query, _):
                frame = query.select(pl.selectors.by_name(stored)).slice(first, n_rows).collect()
        if frame.height != n_rows:
            raise FileError(f"{self.path} changed while it was being read. Scan it again.")
        return frame.with_columns(
            pl.lit(v).alias(name) for name, v in self.constants.items() if name in columns
        )


def _open(path: Path) -> _File:
    with open_parquet(path, path) as (frame, categorical):
        n_rows, schema = frame.select(pl.len()).collect().item(), frame.collect_schema()
    kept = {name: dtype for name, dtype in schema.items() if not _INDEX.fullmatch(name)}
    return _File(path, path.absolute(), n_rows, kept, categorical, {})


def _typed(texts: pl.Series) -> pl.Series:
    """Numbers or dates, if that keeps different texts apart. A leading zero, as in 007, marks a name."""
    for pattern, dtype in _TYPES_IN_FOLDERS:
        if texts.str.contains(f"^(?:{pattern})$").all():
            values = texts.str.to_date("%Y-%m-%d", strict=False) if dtype == pl.Date else texts.cast(dtype)
            if values.drop_nulls().n_unique() == len(texts):
                return values
    return texts


def _add_folder_columns(files: list[_File], roots: list[Path]) -> dict[str, pl.DataType]:
    """Fill in each file's constants from the folders below the `roots`; all files decide their types."""
    for file in files:
        root = next(
            (
                root
                for root in roots
                if is_local(root) == is_local(file.path) and file.path.is_relative_to(root)
            ),
            None,
        )
        found = folder_values(file.path if root is None else file.path.relative_to(root))
        file.constants.update({name: text for name, text in found.items() if name not in file.schema})
    dtypes: dict[str, pl.DataType] = {}
    for name in dict.fromkeys(name for file in files for name in file.constants):
        having = [file for file in files if file.constants.get(name) is not None]
        texts = pl.Series(sorted({file.constants[name] for file in having}), dtype=pl.String)
        values = _typed(texts)
        typed, dtypes[name] = dict(zip(texts, values, strict=True)), values.dtype
        for file in having:
            file.constants[name] = typed[file.constants[name]]
    return dtypes


_Span = tuple[_File, int, int]


def _locate(spans: list[_Span], row: int) -> str:
    for file, first, n_rows in spans:
        if row < n_rows:
            return f"{file.path}, row {first + row + 1}"
        row -= n_rows
    raise IndexError(row)


def _as_type(frame: pl.DataFrame, name: str, dtype: pl.DataType) -> pl.Series:
    """A column of another family is known to hold only missing values."""
    if name in frame.schema and type_family(frame.schema[name]) == type_family(dtype):
        return frame[name].cast(dtype)
    return pl.repeat(None, frame.height, dtype=dtype, eager=True)


def _read(spans: list[_Span], start: int, schema: dict[str, pl.DataType], _: None) -> Partition:
    frames = [file.read(first, n_rows, list(schema)) for file, first, n_rows in spans]
    for position, frame in enumerate(frames):
        if list(frame.schema.items()) != list(schema.items()):
            frames[position] = pl.DataFrame({name: _as_type(frame, name, schema[name]) for name in schema})
    return Partition(pl.concat(frames), start, partial(_locate, spans))


def _read_prepared(
    spans: list[_Span], start: int, columns: list[str], prepare: Prepare, _: None
) -> Partition:
    frames = []
    for file, first, n_rows in spans:
        frame = prepare(file.read(first, n_rows, [*file.schema, *file.constants]), file.path, first)
        if missing := [name for name in columns if name not in frame.schema]:
            raise FileError(f"{file.path} lacks the column {missing[0]!r}. Give all files the same columns.")
        if frame.height != n_rows:
            raise ValueError("prepare must keep every row. To filter, pass a Dask or a lazy Polars frame.")
        frames.append(frame[columns])
    return Partition(pl.concat(frames, how="vertical_relaxed"), start, partial(_locate, spans))


class ParquetTable(PartedTable):
    """Files whose columns may differ in order and precision. Opening reads little but their footers."""

    def __init__(
        self, paths: Sequence[Any], prepare: Prepare | None, n_jobs: int | None, exclude: Path | None = None
    ) -> None:
        found = [file for file in find_files(paths) if not (exclude and same_file(file, exclude))]
        self.name = str(paths[0]) + " and the other files" * (len(paths) > 1)
        self.files = [file for file in on_threads(_open, found, n_jobs) if file.n_rows]
        if not self.files:
            raise FileError(f"{self.name} has no rows of data.")
        self.prepare = prepare
        self.schema: dict[str, pl.DataType] = {}
        self.uneven: dict[str, str] = {}
        self._clashes: dict[str, str] = {}
        roots = [root for root in map(as_path, paths) if root.is_dir()]
        self._folders = [root.resolve() for root in roots if is_local(root)]
        self._unite(_add_folder_columns(self.files, roots))
        first = self.files[0]
        self.categorical = first.categorical if prepare is None else frozenset()
        head = first.read(0, min(first.n_rows, 1000), [*first.schema, *first.constants])
        self.widths = dict.fromkeys(self.schema, 8.0) | bytes_per_row(head)
        if prepare is not None:
            self.schema, self.uneven = dict.fromkeys(prepare(head, first.path, 0).columns, pl.Null()), {}

    @property
    def n_rows(self) -> int:
        return sum(file.n_rows for file in self.files)

    def would_include(self, path: Path) -> bool:
        """Whether a file written here would replace one of the table's, or join them."""
        inside = any(map(path.resolve().is_relative_to, self._folders)) and path.suffix.lower() in _ENDINGS
        return inside or (path.exists() and any(same_file(path, file.absolute) for file in self.files))

    def _unite(self, from_folders: dict[str, pl.DataType]) -> None:
        layouts = {
            (*file.schema.items(), *((n, from_folders[n]) for n in file.constants)): file
            for file in self.files
        }
        schemas = [(file, dict(layout)) for layout, file in layouts.items()]
        for name in dict.fromkeys(name for _, schema in schemas for name in schema):
            typed = [(file, schema[name]) for file, schema in schemas if schema.get(name, pl.Null) != pl.Null]
            if len({type_family(dtype) for _, dtype in typed}) > 1:
                typed = self._with_values(name, from_folders)
            families = {type_family(dtype): file.path for file, dtype in typed}
            if len(families) > 1:
                kinds = " but ".join(f"{family} in {path}" for family, path in list(families.items())[:2])
                self._clashes[name] = f"Column {name!r} holds {kinds}. Give it one type in all files."
            self.schema[name] = common_type(dtype for _, dtype in typed) if len(families) == 1 else pl.Null()
            if lacking := [file for file, schema in schemas if name not in schema]:
                having = next(file for file, schema in schemas if name in schema)
                self.uneven[name] = (
                    f"{lacking[0].path} lacks the column {name!r}, which {having.path} has. Move files that "
                    "are not data out of the folder, or name the features: a named one is missing where a "
                    "file lacks it."
                )

    def _with_values(
        self, name: str, from_folders: dict[str, pl.DataType]
    ) -> list[tuple[_File, pl.DataType]]:
        """Each file's type for a column, unless it is empty there, for which writers make up a type."""
        typed = [(file, from_folders[name]) for file in self.files if name in file.constants]
        for file in (file for file in self.files if name in file.schema):
            column = pl.selectors.by_name(name)
            values = column.fill_nan(None) if file.schema[name].is_float() else column
            with open_parquet(file.path, file.absolute) as (query, _):
                if query.select(values.drop_nulls()).head(1).collect(engine="streaming").height:
                    typed.append((file, file.schema[name]))
        return typed

    def reads(self, columns: Sequence[str]) -> Iterator[Read]:
        if self.prepare is None and (clashing := [name for name in columns if name in self._clashes]):
            raise FileError(self._clashes[clashing[0]])
        start, schema = 0, {name: self.schema[name] for name in columns}
        for spans in self._spans(rows_per_partition(self.widths, self.widths if self.prepare else columns)):
            if self.prepare is None:
                yield partial(_read, spans, start, schema), None
            else:
                yield partial(_read_prepared, spans, start, list(columns), self.prepare), None
            start += sum(n_rows for _, _, n_rows in spans)

    def _spans(self, most: int) -> Iterator[list[_Span]]:
        """Large files in even runs, and small ones together."""
        spans: list[_Span] = []
        filled = 0
        for file in self.files:
            size = -(-file.n_rows // -(-file.n_rows // most))
            for first in range(0, file.n_rows, size):
                n_rows = min(size, file.n_rows - first)
                if filled + n_rows > most or len(spans) == _MOST_FILES:
                    yield spans
                    spans, filled = [], 0
                spans.append((file, first, n_rows))
                filled += n_rows
        yield spans
