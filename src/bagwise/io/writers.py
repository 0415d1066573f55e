"""Tables out: CSV, TSV, xlsx, Parquet and JSON Lines, by the file's ending."""

import gzip
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from io import BytesIO
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import IO, Any, cast

import polars as pl

from bagwise.io.atomic import atomic_write, writing
from bagwise.io.tables.formats.folder import ending
from bagwise.io.tables.sheet import FileError

Parts = Iterable[pl.DataFrame]

_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARACTERS = 1_048_575, 16_384, 32_767
# A spreadsheet runs whatever starts so, unless it is a number, such as the id -12, dashes or an @name.
_FORMULA, _HARMLESS = r"^\s*[-+=@]", r"^(?:[-+][0-9]*[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?%?|-+|\+|@\w+)$"


class _TooLargeError(Exception):
    """A table does not fit on a worksheet."""


def _defused(table: pl.DataFrame) -> pl.DataFrame:
    """Text with an apostrophe before whatever a spreadsheet would run."""

    def defuse(text: pl.Series) -> pl.Series:
        runs = text.str.contains(_FORMULA) & ~text.str.contains(_HARMLESS)
        return ("'" + text).zip_with(runs.fill_null(False), text).alias(text.name)

    texts = (column for column in table if column.dtype in (pl.String, pl.Categorical, pl.Enum))
    table = table.with_columns(defuse(column.cast(pl.String)) for column in texts)
    return table.rename(dict(zip(table.columns, defuse(pl.Series(table.columns)), strict=True)))


def write_csv(parts: Parts, stream: IO[bytes], separator: str = ",", *, header: bool = True) -> None:
    """UTF-8 text with every digit of each number."""
    for number, part in enumerate(parts):
        _defused(part).write_csv(stream, separator=separator, include_header=header and not number)


def _write_records(parts: Parts, stream: IO[bytes]) -> None:
    for part in parts:
        part.write_ndjson(stream)


def _write_parquet(parts: Parts, stream: IO[bytes]) -> None:
    """Polars writes a file in one call, so several parts wait for it on disk."""
    parts = iter(parts)
    first, second = next(parts), next(parts, None)
    if second is None:
        return first.write_parquet(stream)
    with TemporaryDirectory() as folder:
        paths = []
        for number, part in enumerate(chain([first, second], parts)):
            paths.append(Path(folder, str(number)))
            with writing(gettempdir()):
                part.write_ipc(paths[-1], compression="lz4")
        whole = pl.concat((pl.scan_ipc(path, glob=False) for path in paths), how="vertical_relaxed")
        whole.sink_parquet(stream)
    return None


def _for_workbook(parts: Parts) -> pl.DataFrame:
    """The parts as one table, which is refused as soon as it outgrows a worksheet."""
    kept, n_rows = [], 0
    for part in parts:
        kept.append(part)
        n_rows += part.height
        too_long = any(
            (text.str.len_chars() > _EXCEL_CHARACTERS).any() for text in part if text.dtype == pl.String
        )
        if n_rows > _EXCEL_ROWS or part.width > _EXCEL_COLUMNS or too_long:
            raise _TooLargeError
    return pl.DataFrame(map(_for_worksheet, pl.concat(kept, how="vertical_relaxed")))


def _for_worksheet(column: pl.Series) -> pl.Series:
    """Numbers where a worksheet can hold them to the last digit, and otherwise text."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
        return column if column.is_finite().all() else column.cast(pl.String)
    return column if column.dtype.is_integer() and (column.abs() < 10**15).all() else column.cast(pl.String)


def _write_xlsx(parts: Parts, stream: IO[bytes]) -> None:
    """Packed in memory, since an archive that could not be finished complains again when it is freed."""
    from xlsxwriter import Workbook

    table, packed = _for_workbook(parts), BytesIO()
    with writing(gettempdir()), TemporaryDirectory() as folder:
        book = Workbook(packed, {"constant_memory": True, "tmpdir": folder})
        page = book.add_worksheet()
        try:
            _fill(page, table, book.add_format({"bold": True}))
            book.close()
        finally:
            with suppress(OSError):
                page.row_data_fh.close()
    stream.write(packed.getbuffer())


def _fill(page: Any, table: pl.DataFrame, bold: Any) -> None:
    page.freeze_panes(1, 0)
    for index, name in enumerate(table.columns):
        page.set_column(index, index, min(max(12, len(name) + 2), 40))
        page.write_string(0, index, name, bold)
    # The typed writers, unlike `write`, never take text for a formula or a link.
    writers = [page.write_number if dtype.is_numeric() else page.write_string for dtype in table.dtypes]
    for number, row in enumerate(table.iter_rows(), 1):
        for index, cell in enumerate(row):
            if cell is not None:
                writers[index](number, index, cell)


_WRITERS: dict[str, Callable[[Parts, IO[bytes]], object]] = {
    ".csv": write_csv,
    ".tsv": partial(write_csv, separator="\t"),
    ".xlsx": _write_xlsx,
    ".parquet": _write_parquet,
    ".jsonl": _write_records,
    ".ndjson": _write_records,
    ".json": lambda parts, stream: stream.write(
        pl.concat(parts, how="vertical_relaxed").write_json().encode()
    ),
}


def table_format(path: Path) -> str:
    """The ending that selects the format of an output file; checked before any long work."""
    if (found := ending(path) or ".csv") not in _WRITERS:
        raise FileError(f"{path}: bagwise does not write {found} files. Choose from {', '.join(_WRITERS)}.")
    return found


def write_table(parts: Parts, path: Path) -> int:
    """Write all the parts as one table, or nothing, and return the number of rows."""
    write, heights = _WRITERS[table_format(path)], []

    def counted() -> Iterator[pl.DataFrame]:
        for part in parts:
            heights.append(part.height)
            yield part

    try:
        with atomic_write(path) as stream:
            if path.suffix.lower() != ".gz":
                write(counted(), stream)
            else:
                with gzip.GzipFile("", "wb", compresslevel=3, fileobj=stream, mtime=0) as packed:
                    write(counted(), cast(IO[bytes], packed))
    except _TooLargeError:
        raise FileError(
            f"{path}: the table, or one of its cells, is too large for a worksheet. Use .csv or .parquet."
        ) from None
    return sum(heights)
