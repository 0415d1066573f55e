"""CSV, TSV and their relatives, from text to cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from io import StringIO
from itertools import islice
from pathlib import Path

import polars as pl

from bagwise.io.tables.formats.layout import HEAD_ROWS, column_names, find_header, trim
from bagwise.io.tables.sheet import Dialect, FileError, Sheet

_SEPARATORS = "\t;|,"
_HEAD_BYTES, _EVEN_ROWS, _LONGEST_CELL = 1 << 21, 24, 2**31 - 1
_LONE_NUMBER = re.compile(r"\s*-?\d+(,\d+)?\s*")


def read_delimited(path: Path, text: bytes, dialect: Dialect) -> Sheet:
    """The table in UTF-8 `text`, whose lines end in a line feed, with every cell as text."""
    lines = [line.decode(errors="ignore") for line in text[:_HEAD_BYTES].split(b"\n", HEAD_ROWS)[:HEAD_ROWS]]
    if _is_even(lines):
        lines = lines[:_EVEN_ROWS]
    separator = _separator(lines)
    head = list(_records(path, "\n".join(lines), separator, 0, strict=False))
    header = find_header([cells for _, cells in head], path)
    line, cells = head[header]
    names = column_names(cells, f"{path}, line {line}")
    n_lines = line + sum(cell.count("\n") for cell in cells)
    start = sum(len(line.encode()) + 1 for line in lines[:n_lines])
    text = text.rstrip(b"\n") if text.endswith(b"\n\n") else text
    if (frame := _read_regular(text, start, separator, names)) is not None:
        regular = frame

        def locate(row: int) -> str:
            breaks = regular[:row].select(pl.all().str.count_matches("\n").sum()).row(0)
            return f"{path}, line {n_lines + 1 + row + sum(breaks)}"
    else:
        frame, starts = _read_irregular(path, text[start:].decode(), separator, names, n_lines)

        def locate(row: int) -> str:
            return f"{path}, line {starts[row]}"

    sheet = Sheet(
        path, frame, locate, dialect, frozenset({"semicolons", "1900"} if separator == ";" else {"1900"})
    )
    return trim(sheet, [cells for _, cells in head[:header]])


def _is_even(lines: list[str]) -> bool:
    """Whether the first line is full and all have its separators, so that a few lines show the layout."""
    separator = max(_SEPARATORS, key=lines[0].count)
    cells = lines[0].split(separator)
    is_full = len(cells) > 1 and all(cells) and len(set(cells)) == len(cells)
    return is_full and all(line.count(separator) == len(cells) - 1 for line in lines[:-1])


def _separator(lines: list[str]) -> str:
    """The separator that cuts the most lines into the same number of cells."""
    if re.fullmatch(r"sep=.", lines[0].strip('"')):
        return lines[0].strip('"')[-1]
    values = [line for line in lines[1:] if line]
    if "," not in lines[0] and all(map(_LONE_NUMBER.fullmatch, values)):
        return "\t"  # One column, in which any comma is a decimal mark.

    def agreement(separator: str) -> tuple[int, int]:
        if not any(separator in line for line in lines):
            return 0, 0
        widths = Counter(len(re.sub(r'"[^"]*"', "", line).split(separator)) for line in lines)
        return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    # Commas also occur in numbers and in names such as "mass, kg", so they lose a tie.
    return max(
        _SEPARATORS, key=lambda separator: (scores[separator][0], separator != ",", scores[separator][1])
    )


def _records(
    path: Path, text: str, separator: str, n_lines_before: int, *, strict: bool
) -> Iterator[tuple[int, list[str]]]:
    """The cells of each record, with the line on which it starts."""
    reader = csv.reader(StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line, limit = n_lines_before + 1, csv.field_size_limit(_LONGEST_CELL)
    try:
        for cells in reader:
            yield line, cells
            line = n_lines_before + reader.line_num + 1
    except csv.Error as error:
        raise FileError(
            f"{path}, line {line}: a quoted cell does not end where it should ({error}). "
            'Close the quotation mark, or write "" for one inside a cell.'
        ) from None
    finally:
        csv.field_size_limit(limit)


def _read_regular(text: bytes, start: int, separator: str, names: list[str]) -> pl.DataFrame | None:
    """The cells from `start` on, quickly; None unless each line has exactly one cell for each name."""
    if start >= len(text):
        return None
    quoted = text.find(b'"', start) >= 0
    if quoted and text.find(f'{separator} "'.encode(), start) >= 0:
        return None
    try:
        frame = pl.read_csv(
            text,
            skip_lines=text.count(b"\n", 0, start),
            has_header=False,
            separator=separator,
            schema=dict.fromkeys(names, pl.String),
        )
    except pl.exceptions.PolarsError:
        return None
    if frame.get_column(names[-1]).has_nulls():  # Polars pads short lines without a word.
        inside = (
            frame.select(pl.all().str.count_matches(separator, literal=True).sum()).row(0) if quoted else ()
        )
        if text.count(separator.encode(), start) - sum(inside) != frame.height * (frame.width - 1):
            return None
    return frame


def _read_irregular(
    path: Path, body: str, separator: str, names: list[str], n_lines_before: int
) -> tuple[pl.DataFrame, pl.Series]:
    """The cells and each row's line, for files with blank lines, remarks or stray separators."""
    width, schema = len(names), dict.fromkeys(names, pl.String)
    records = _records(path, body, separator, n_lines_before, strict=True)
    frames, starts = [pl.DataFrame(schema=schema)], [pl.Series(dtype=pl.Int64)]
    lone: int | None = None
    while batch := list(islice(records, 1 + 500_000 // width)):
        for line, cells in batch:
            if len(cells) == width and lone is None:
                continue
            if any(map(str.strip, cells)):
                lone = _check_width(path, line, cells, width, lone)
            cells[:] = (cells + [""] * width)[:width]
        frame = pl.DataFrame([cells for _, cells in batch], schema=schema, orient="row")
        frames.append(frame.select(pl.all().replace("", None)))
        starts.append(pl.Series([line for line, _ in batch], dtype=pl.Int64))
    return pl.concat(frames), pl.concat(starts)


def _check_width(path: Path, line: int, cells: list[str], width: int, lone: int | None) -> int | None:
    """Refuse a record with too few or too many cells, and return the first line that had one cell alone.

    Such lines may be footnotes, so they are a fault only once more data follows.
    """
    if len(cells) == 1 and not _LONE_NUMBER.fullmatch(cells[0]):
        return lone or line
    if lone is not None:
        line, cells = lone, [""]
    if len(cells) < width:
        remedy = "Complete or remove the line; an empty cell still needs its separator."
    elif any(map(str.strip, cells[width:])):
        remedy = "Put quotation marks around cells that hold the separator, or name every column."
    else:
        return None
    raise FileError(
        f"{path}, line {line}: the header has {width} cells but this line has {len(cells)}. {remedy}"
    )
