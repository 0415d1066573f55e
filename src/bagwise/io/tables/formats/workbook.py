"""Excel and OpenDocument workbooks, from bytes to the cells that the same table would have as CSV."""

import re
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from bagwise.io.tables.formats.layout import HEAD_ROWS, column_names, find_header, trim
from bagwise.io.tables.names import counted, listing, match_name
from bagwise.io.tables.sheet import Dialect, FileError, Sheet, Trait

MAX_UNPACKED_BYTES = 2 << 30
# How xlsx, ods and xls say that day numbers count from 1904.
_FROM_1904 = re.compile(rb'date1904="(1|true)"|null-date [^>]*"1904-|\x22\0\x02\0\x01\0\x0e\0\x02\0')


def read_workbook(path: Path, data: bytes, dialect: Dialect) -> Sheet:
    """The one table in a workbook, or the one on `dialect.sheet`."""
    try:
        settings, is_ods = _settings(path, data)
        book = CalamineWorkbook.from_filelike(BytesIO(data))
        page = _choose_page(path, book, dialect.sheet, is_ods)
    except (CalamineError, BadZipFile) as error:
        raise FileError(f"{path} cannot be read as a workbook ({error}). Save it again as xlsx.") from None
    others = [title for title in book.sheet_names if title != page.name]
    place = f"{path}, sheet {page.name!r}" if others else str(path)
    rows = page.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    _unmerge(rows, [] if is_ods or dialect.legacy else page.merged_cell_ranges)
    left = page.start[1] if page.start else 0
    head = [list(map(_text, row[left:])) for row in rows[:HEAD_ROWS]]
    header = find_header(head, place)
    names, body = column_names(head[header], f"{place}, row {header + 1}"), rows[header + 1 :]
    cells = pl.DataFrame([_column(name, [row[j] for row in body]) for j, name in enumerate(names, left)])
    traits: frozenset[Trait] = frozenset({"1904" if _FROM_1904.search(settings) else "1900"})
    sheet = Sheet(path, cells, lambda row: f"{place}, row {header + 2 + row}", dialect, traits)
    if others and dialect.sheet is None:
        choice = f"read the sheet {page.name!r}, not {listing(others)}"
        sheet.notes.append(f"{path}: {choice}. --sheet chooses another.")
    errors = [(i, j) for i, row in enumerate(body) for j, cell in enumerate(row) if type(cell) is CellError]
    if errors:
        i, j = errors[0]
        where, more = f"{sheet.locate(i)}, column {names[j - left]!r}", counted(len(errors), "such cell")
        sheet.notes.append(f"{where}: read {body[i][j].value} as a missing value ({more} in all).")
    return trim(sheet, head[:header])


def _settings(path: Path, data: bytes) -> tuple[bytes, bool]:
    """The part of a workbook that has its date system, and whether it is in OpenDocument format."""
    if not data.startswith(b"PK"):
        return data, False
    archive = ZipFile(BytesIO(data))
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise FileError(f"{path} unpacks to more than 2 GiB, the limit for a workbook. Use CSV or Parquet.")
    parts = {"xl/workbook.xml", "content.xml"} & set(archive.namelist())
    return b"".join(map(archive.read, parts)), "content.xml" in parts


def _choose_page(path: Path, book: CalamineWorkbook, wanted: str | None, is_ods: bool) -> Any:
    """Sheets of notes are much smaller than the table."""
    titles = [page.name for page in book.sheets_metadata if page.visible == SheetVisibleEnum.Visible]
    if wanted is not None and len(book.sheet_names) > 1:
        if (title := match_name(wanted, book.sheet_names)) is None:
            raise FileError(f"{path} has no sheet {wanted!r}. Its sheets are {listing(book.sheet_names)}.")
        titles = [title]
    pages = [
        book.get_sheet_by_name(title, load_merged_cells=not is_ods) for title in titles or book.sheet_names
    ]
    sizes = [page.height * (page.width - 1) for page in pages]
    tables = [page for page, size in zip(pages, sizes, strict=True) if 5 * size > max(sizes)] or pages[:1]
    if len(tables) > 1:
        found = listing(page.name for page in tables)
        raise FileError(f"{path} has tables on several sheets: {found}. Choose one with --sheet.")
    return tables[0]


def _unmerge(rows: list[list[Any]], ranges: list[Any]) -> None:
    """A merged cell's value holds in each of its rows and, unless it is a title or a name, its columns."""
    for (top, left), (bottom, right) in ranges:
        for row in rows[top : bottom + 1] if top < len(rows) and left < len(rows[0]) else ():
            is_data = any(cell is not None and not isinstance(cell, str) for cell in rows[top])
            for column in range(left, min(right + 1, len(row)) if is_data else left + 1):
                row[column] = rows[top][left]


def _text(cell: Any) -> str | None:
    if isinstance(cell, bool | float):
        return repr(cell).lower().removesuffix(".0")
    return None if cell is None or isinstance(cell, CellError) else str(cell)


def _column(name: str, cells: list[Any]) -> pl.Series:
    """Numbers stay numbers, whatever decimal mark the text in the workbook has."""
    if {int, float} & (types := set(map(type, cells))) and types <= {int, float, type(None), CellError}:
        return pl.Series(name, [None if type(cell) is CellError else cell for cell in cells], pl.Float64)
    return pl.Series(name, list(map(_text, cells)), pl.String)
