"""A folder of tables, read as one: a file for each bag, or the parts of a large table."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote

import polars as pl

from bagwise.data.annotated import COORDINATES
from bagwise.data.progress import log
from bagwise.io.locations import is_local, same_file
from bagwise.io.tables.columns.text import read_ids
from bagwise.io.tables.formats import arrays
from bagwise.io.tables.formats.layout import UNNAMED
from bagwise.io.tables.formats.parquet import is_parquet
from bagwise.io.tables.names import counted, listing, match_name, name_key, tidy_name
from bagwise.io.tables.sheet import FileError, NoRowsError, Sheet

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_ENDINGS = (
    ".csv",
    ".tsv",
    ".txt",
    ".jsonl",
    ".ndjson",
    ".fcs",
    ".lmd",
    *_WORKBOOKS,
    ".parquet",
    ".pq",
    *arrays.ENDINGS,
)
# Lock files, and what Spark and macOS leave behind.
_HIDDEN = (".", "~$", "__MACOSX", "_temporary", "_metadata", "_common_metadata", "_spark")


def ending(path: Path) -> str:
    """What tells a file's format, whether or not .gz follows it."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_table_file(path: Path) -> bool:
    """Whether a file of this name would be read as part of its folder."""
    return ending(path) in _ENDINGS and not path.name.startswith(_HIDDEN)


def stem(path: Path) -> str:
    """A file's name without the endings of its format: 1.10.csv.gz gives 1.10."""
    return tidy_name(
        path.name[: path.name.lower().rindex(ending(path))] if is_table_file(path) else path.name
    )


def _stop(error: OSError) -> None:
    raise error


def files_below(folder: Path) -> list[Path]:
    """The files in a folder and below it, through links too, but for hidden ones."""
    files, seen = [], set()
    local = is_local(folder)
    walk = (
        os.walk(folder, onerror=_stop, followlinks=True) if local else cast(Any, folder).walk(on_error=_stop)
    )
    for parent, folders, names in walk:
        if "_delta_log" in folders:
            raise FileError(
                f"{parent} is a Delta table, whose files include deleted rows. Export it as Parquet."
            )
        is_new = (real := os.path.realpath(parent) if local else parent) not in seen
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_new and not name.startswith(_HIDDEN))
        files += [
            Path(parent, name) if local else cast(Path, parent) / name
            for name in names
            if is_new and not name.startswith(_HIDDEN)
        ]
    return sorted(files)


def table_files(folder: Path, labels: Path | None = None) -> list[Path]:
    """The tables in a folder and below it, but for the `labels`. Among others, .txt files are notes."""
    files = [file for file in files_below(folder) if is_table_file(file) or is_parquet(file)]
    files = [file for file in files if not stem(file).lower().startswith(("readme", "license", "licence"))]
    files = [file for file in files if not (labels and same_file(file, labels))]
    if not files:
        kinds = "CSV, TSV, xlsx, Parquet, JSON Lines, FCS, NumPy or HDF5 files"
        raise FileError(f"{folder} holds no {kinds}{' besides the labels' * bool(labels)}.")
    others = [file for file in files if ending(file) != ".txt"]
    return others if 2 * len(others) >= len(files) else files


def folder_values(file: Path) -> dict[str, str | None]:
    """The columns that the `name=value` folders of a path stand for."""
    pairs = (map(unquote, folder.split("=", 1)) for folder in file.parts[:-1] if "=" in folder[1:])
    return {name: None if text == "__HIVE_DEFAULT_PARTITION__" else text for name, text in pairs}


def with_constants(sheet: Sheet, values: dict[str, str | None]) -> Sheet:
    """The sheet with a column of text for each of the values."""
    added = [pl.lit(text, pl.String).alias(name) for name, text in values.items()]
    return replace(sheet, cells=sheet.cells.with_columns(added)) if added else sheet


def read_parts(folder: Path, files: list[Path], read: Callable[[Path], Sheet]) -> list[Sheet]:
    """A sheet for each file that has rows, with a column for each `name=value` folder above it."""
    sheets, empty = [], []
    for number, file in enumerate(files, 1):
        log.info(f"Reading file {number:,} of {len(files):,}")
        try:
            sheet, values = read(file), folder_values(file.relative_to(folder))
            sheets.append(with_constants(sheet, {k: v for k, v in values.items() if not sheet.find(k)}))
        except NoRowsError:
            empty.append(file.relative_to(folder))
    if not sheets:
        raise NoRowsError(f"{folder} has no rows of data.")
    if empty:
        passed = f"{folder}: passed over {counted(len(empty), 'file')} without rows: {listing(empty, 3)}."
        sheets[0].notes.insert(0, passed)
    return sheets


def stack(folder: Path, sheets: list[Sheet], wanted: Sequence[str] | None = None) -> Sheet:
    """One sheet of all the rows. Each file must have the same columns, or at least those `wanted`."""
    first = sheets[0]
    kept = first.bookkeeping & {*COORDINATES}
    names = [name for name in first.cells.columns if wanted is None or name in wanted or name in kept]
    parts = [replace(sheet, cells=_select(sheet, names, first, exact=wanted is None)) for sheet in sheets]
    for name in names:
        dtypes = {part.cells[name].dtype for part in parts}
        if len(dtypes) > 1 and not all(dtype.is_numeric() or dtype.is_nested() for dtype in dtypes):
            parts = [replace(part, cells=part.cells.with_columns(read_ids(part, name))) for part in parts]
    starts = [0, *accumulate(part.cells.height for part in parts)]
    places = [sheet.locate for sheet in sheets]

    def locate(row: int) -> str:
        part = bisect_right(starts, row) - 1
        return places[part](row - starts[part])

    return replace(
        first,
        path=folder,
        cells=pl.concat((part.cells for part in parts), how="vertical_relaxed", rechunk=True),
        locate=locate,
        traits=frozenset().union(*(sheet.traits for sheet in sheets)),
        notes=_gathered_notes(folder, sheets),
        channels={name: pair for name, pair in first.channels.items() if name in names},
    )


def _gathered_notes(folder: Path, sheets: list[Sheet]) -> list[str]:
    """What is said of several files is said once."""
    said = defaultdict(list)
    for sheet in sheets:
        for note in sheet.notes:
            said[note.removeprefix(str(sheet.path))].append(note)
    notes = [
        same[0] if len(same) == 1 else f"{folder}, {len(same):,} files{text}" for text, same in said.items()
    ]
    return [*notes[:5], f"{folder}: {len(notes) - 5:,} more notes like these."] if notes[6:] else notes


def _select(sheet: Sheet, names: list[str], first: Sheet, *, exact: bool) -> pl.DataFrame:
    """A file's columns under the names that the first has for them."""
    if sheet.cells.columns == names and sheet.channels == first.channels:
        return sheet.cells
    found = {name: match_name(name, sheet.cells.columns) for name in names}
    absent = [name for name in names if found[name] is None and _is_needed(first, name)]
    extra = [name for name in sheet.cells.columns if name not in found.values() and _is_needed(sheet, name)]
    if absent or (exact and extra):
        lacking, having = (sheet, first) if absent else (first, sheet)
        raise FileError(
            f"{lacking.path} lacks {listing(absent or extra)}, which {having.path} has. Move files that are "
            "not data out of the folder, or name the columns that all files share with --features."
            + " If only the markers' spelling differs, give --channels detector."
            * bool(sheet.channels and first.channels)
        )
    if sheet.dialect.channels == "marker" and not sheet.dialect.model_columns:
        _require_same_markers(first, sheet, found)
    blank = pl.repeat(None, sheet.cells.height, dtype=pl.String, eager=True)
    return pl.DataFrame({name: blank if own is None else sheet.cells[own] for name, own in found.items()})


def _is_needed(sheet: Sheet, name: str) -> bool:
    return not name.startswith(UNNAMED) and name not in sheet.bookkeeping


def _require_same_markers(first: Sheet, sheet: Sheet, found: dict[str, str | None]) -> None:
    """A marker that a file repeats leaves its channels named by detector, which must not hide a change."""
    for name, own in found.items():
        if name in first.channels and own in sheet.channels:
            theirs, ours = first.channels[name][1], sheet.channels[own][1]
            if theirs and ours and name == first.channels[name][0] and name_key(theirs) != name_key(ours):
                raise FileError(
                    f"{name!r} measures {ours!r} in {sheet.path} but {theirs!r} in {first.path}. Name the "
                    "other channels with --features or, if the two are the same, give --channels detector."
                )
