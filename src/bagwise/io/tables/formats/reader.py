"""The one reader: any supported file, told by its content, as a `Sheet`."""

import gzip
import re
import zlib
from codecs import BOM_UTF8, lookup
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import polars as pl

from bagwise.io.tables.formats import arrays, parquet
from bagwise.io.tables.formats.delimited import read_delimited
from bagwise.io.tables.formats.fcs import read_fcs
from bagwise.io.tables.formats.layout import column_names
from bagwise.io.tables.formats.records import read_records
from bagwise.io.tables.formats.workbook import read_workbook
from bagwise.io.tables.names import tidy_name
from bagwise.io.tables.sheet import Dialect, FileError, NoRowsError, Sheet
from bagwise.runtime.forks import require_polars

MAX_BYTES = 4 << 30

_JSON_START = re.compile(rb'\s*((//|```).*\n\s*)?(\[\s*)?\{\s*"')
_ZIP, _OLD_EXCEL, _GZIP = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b"


def read_sheet(path: Path, dialect: Dialect = Dialect()) -> Sheet:  # noqa: B008
    """The table in a CSV, TSV, JSON Lines, workbook, Parquet or FCS file, gzipped or not; or arrays."""
    require_polars()
    if path.suffix.lower() in arrays.ENDINGS:
        sheet = arrays.read_arrays(path, dialect)
    elif (data := _read_bytes(path)).startswith(parquet.MAGIC):
        sheet = parquet.read_parquet(path, data, dialect)
    elif data.startswith((_ZIP, _OLD_EXCEL)):
        sheet = read_workbook(path, data, dialect)
    elif re.match(rb"FCS\d\.\d ", data):
        sheet = read_fcs(path, data, dialect)
    else:
        data = _as_utf8(path, data, dialect.encoding)
        sheet = (read_records if _JSON_START.match(data) else read_delimited)(path, data, dialect)
    if sheet.cells.is_empty():
        raise NoRowsError(f"{path} has no rows of data.")
    return flatten(sheet)


def flatten(sheet: Sheet) -> Sheet:
    """The sheet with tidy names, a column for each field of a nested record, and UUIDs as text."""
    cells, path = sheet.cells, sheet.path
    while nested := [name for name, dtype in cells.schema.items() if dtype == pl.Struct]:
        cells = cells.unnest(nested, separator=".")
    if any(tidy_name(name) != name or not name for name in cells.columns):
        cells = cells.rename(dict(zip(cells.columns, column_names(cells.columns, str(path)), strict=True)))
    uuids = (column for column in cells if column.dtype == pl.Binary and (column.bin.size() == 16).all())
    dashed = (c.bin.encode("hex").str.replace("(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-") for c in uuids)
    return replace(sheet, cells=cells.with_columns(dashed))


def _read_bytes(path: Path) -> bytes:
    if (size := path.stat().st_size) <= MAX_BYTES and (data := path.read_bytes()).startswith(_GZIP):
        try:
            with gzip.open(BytesIO(data)) as stream, BytesIO() as unpacked:
                while unpacked.write(stream.read(1 << 24)) and unpacked.tell() <= MAX_BYTES:
                    pass
                size = len(data := unpacked.getvalue())
        except (OSError, EOFError, zlib.error) as error:
            raise FileError(f"{path} is a damaged gzip file ({error}). Copy or export it again.") from None
    if size > MAX_BYTES:
        raise FileError(
            f"{path} holds more than 4 GiB, the limit for a table in memory. As Parquet it is read in parts."
        )
    return data


def _as_utf8(path: Path, data: bytes, encoding: str | None) -> bytes:
    """Text as Polars takes it, in UTF-8, with lines that end in a line feed."""
    is_whole, data = True, data if encoding else data.removeprefix(BOM_UTF8)
    if encoding or not data.isascii():
        from bs4 import UnicodeDammit

        tried = [encoding] if encoding else ["utf-8", "windows-1252"]
        text = UnicodeDammit(data, user_encodings=tried)
        # Once those have failed, the library goes on to guess, and to replace what it cannot decode.
        expected = [lookup(name) for name in (*tried, text.detector.sniffed_encoding) if name]
        is_whole = lookup(text.original_encoding or "utf-8") in expected
        is_whole &= not text.contains_replacement_characters
        data = (text.unicode_markup or "").encode()
    start = data[:4000].decode(errors="ignore")[:1000]
    if start.count("\0") > 20 or re.match(r"[^\n]*[\0-\x08]", start):
        raise FileError(
            f"{path} is not a table that bagwise reads (CSV, TSV, xlsx, Parquet, JSON Lines, FCS). "
            "If it is text, save it as UTF-8 or give --encoding."
        )
    if not is_whole:
        raise FileError(
            f"{path} is not text in {encoding or 'UTF-8 or Windows-1252'}. Name its encoding, as with "
            "--encoding shift_jis, or save it as UTF-8."
        )
    return re.sub(rb"\r(?!\n)", b"\n", data).replace(b"\r", b"") if b"\r" in data else data
