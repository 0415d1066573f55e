"""Where the table lies on a page: titles above the header, blank rows and columns, totals and footnotes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import polars as pl

from bagwise.io.tables.columns.text import MISSING_NUMBERS
from bagwise.io.tables.names import counted, tidy_name
from bagwise.io.tables.sheet import FileError, Sheet

Row = Sequence[str | None]

HEAD_ROWS = 200
MAX_COLUMNS = 20_000
UNNAMED = "unnamed column"

_FIGURE = re.compile(r"[-+−(]?[$€£]?\s?[.,]?\d[\d\s.,:/'T+Z-]*([eE][-+]?\d+)?[)%€]?")
_TOTAL = re.compile(r"((grand|overall) )?(totals?|sum|summe|gesamt|totale|totaal|average|mean):?", re.I)


def _filled(row: Row) -> dict[int, str]:
    cells = ((index, cell.strip()) for index, cell in enumerate(row) if cell)
    return {index: cell for index, cell in cells if cell}


def _values(row: dict[int, str]) -> dict[int, str]:
    return {index: cell for index, cell in row.items() if cell.lower() not in MISSING_NUMBERS}


def _figure_columns(rows: list[dict[int, str]]) -> set[int]:
    """The columns that mostly hold numbers or dates."""
    votes: Counter[int] = Counter()
    for row in rows:
        for index, cell in _values(row).items():
            votes[index] += 1 if _FIGURE.fullmatch(cell) else -1
    return {index for index, vote in votes.items() if vote > 0}


def find_header(head: Sequence[Row], place: object) -> int:
    """Which of the first rows of the page at `place` names the columns.

    It is the row with the most distinct names above the first row that looks like the data further down.
    """
    rows = {number: cells for number, row in enumerate(head) if (cells := _filled(row))}
    if not rows:
        raise FileError(f"{place} is empty.")
    sample = list(rows.values())[len(rows) // 2 :][-10:]
    figures, width = _figure_columns(sample), max(map(len, sample))
    wide = [number for number, row in rows.items() if 2 * len(row) > width]

    def is_data(row: dict[int, str]) -> bool:
        found = [bool(_FIGURE.fullmatch(cell)) for index, cell in _values(row).items() if index in figures]
        return 2 * sum(found) > len(found)

    def n_names(number: int) -> int:
        return len(set(_values(rows[number]).values()))

    # "Exported, 2024-01-31" above a narrow table looks like data, but a blank row and real names follow it.
    restarts = [
        number
        for number in wide[1:20]
        if number - 1 not in rows
        and n_names(number) >= width
        and not any(_FIGURE.fullmatch(cell) for cell in rows[number].values())
    ]
    if figures and restarts:
        wide = wide[wide.index(restarts[0]) :]
    first_data = next((place for place, number in enumerate(wide) if is_data(rows[number])), 0)
    return max(wide[: max(first_data, 1)], key=n_names)


def column_names(header: Row, place: str) -> list[str]:
    """The names in a header row, which stands at `place`."""
    if len(header) > MAX_COLUMNS:
        raise FileError(f"{place} has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
    names = [tidy_name(cell or "") or f"{UNNAMED} {index + 1}" for index, cell in enumerate(header)]
    if _is_values(list(_filled(header).values())):
        raise FileError(f"{place} holds values, not names. Add a header row that names the columns.")
    return require_distinct(names, place)


def require_distinct(names: list[str], place: str) -> list[str]:
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise FileError(f"{place} has {count} columns called {name!r}. Give each column a name of its own.")
    return names


def _is_values(cells: list[str]) -> bool:
    """Years, wavelengths and column numbers are names too, but those rise or fall steadily."""
    try:
        numbers = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return False
    steps = {(after > before) - (after < before) for before, after in pairwise(numbers)}
    return steps not in ({1}, {-1}) and numbers != [0]


def _blank(cells: pl.DataFrame, name: str) -> pl.Expr:
    """Whether a column's cells are empty, or only part of a ruled line."""
    if cells[name].dtype == pl.String:
        return (
            pl.nth(cells.get_column_index(name)).str.strip_chars_start(" \t\n\xa0\x1a-").fill_null("") == ""
        )
    return pl.nth(cells.get_column_index(name)).is_null()


def _blank_rows(cells: pl.DataFrame) -> pl.Series:
    rows = cells.select(_blank(cells, cells.columns[0]).arg_true()).to_series()
    if len(rows):
        suspects = cells[rows]
        rows = rows.filter(
            suspects.select(pl.all_horizontal(_blank(cells, c) for c in cells.columns)).to_series()
        )
    return rows


def _footer(cells: pl.DataFrame) -> list[int]:
    """The last rows, where they are a total or footnotes rather than data."""
    last = [str(cell).strip() for cell in cells.row(-1) if cell is not None] if cells.height else []
    if all(last[:2]) and len(last) > 1 and not _TOTAL.fullmatch(last[0]):
        return []
    start = max(0, cells.height - 12)
    tail = cells[start:].select(pl.all().cast(pl.String)).rows()
    rows = {start + offset: filled for offset, row in enumerate(tail) if (filled := _filled(row))}
    found: list[int] = []
    remarks: list[int] = []
    for number, row in reversed(rows.items()):
        column, first = next(iter(row.items()))
        if (
            _TOTAL.fullmatch(first)
            and (cells[:, column].cast(pl.String) == tail[number - start][column]).sum() == 1
        ):
            found, remarks = [*found, *remarks, number], []
        elif len(row) == 1 < cells.width and column == 0 and not _FIGURE.fullmatch(first):
            remarks.append(number)
            if first.startswith(("```", "#")) or (number > start and number - 1 not in rows):
                found, remarks = [*found, *remarks], []
        else:
            break
    return sorted(found)


def trim(sheet: Sheet, above: Sequence[Row]) -> Sheet:
    """The sheet without blank rows, nameless blank columns, totals and footnotes, and a note of each."""
    cells = sheet.cells
    nameless = [name for name in cells.columns if name.startswith(UNNAMED)]
    if empty := [name for name in nameless if cells.select(_blank(cells, name).all()).item()]:
        cells = cells.drop(empty)
    if n_title_rows := sum(bool(_filled(row)) for row in above):
        sheet.notes.append(f"{sheet.path}: passed over {counted(n_title_rows, 'row')} above the header.")
    footer = _footer(cells)
    sheet.notes.extend(f"{sheet.locate(row)}: passed over a total or footnote." for row in footer)
    blanks = _blank_rows(cells)
    if len(blanks):
        sheet.notes.append(f"{sheet.path}: passed over {counted(len(blanks), 'blank row')}.")
    unwanted = [*blanks, *footer]
    if not unwanted:
        return replace(sheet, cells=cells)
    kept = pl.int_range(cells.height, eager=True).is_in(unwanted).not_().arg_true()
    return replace(sheet, cells=cells).take(kept)
