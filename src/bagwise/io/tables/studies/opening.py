"""Opening the data, a file or a folder, and the labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PureWindowsPath

import polars as pl

from bagwise.data.progress import log
from bagwise.io.tables.columns.text import read_ids
from bagwise.io.tables.formats import folder
from bagwise.io.tables.formats.reader import read_sheet
from bagwise.io.tables.names import listing, tidy_name
from bagwise.io.tables.sheet import FileError, Sheet, matching, select_columns, split_names
from bagwise.io.tables.studies import large
from bagwise.io.tables.studies.request import Request

_ID = "the bag's id, --bag"


@dataclass(frozen=True)
class Tables:
    """The main table; the one with a row per bag, if any; and the columns of the bag's id, if any.

    Columns that both have are spelled alike. With `by_file`, the id is the stem of a file's name. Data that
    is too large for memory lies in `scan`, and `points` is then a sample of it.
    """

    points: Sheet
    labels: Sheet | None
    keys: tuple[str, ...]
    by_file: bool
    scan: large.Scan | None

    @property
    def sheets(self) -> list[Sheet]:
        return [self.points] if self.labels is None else [self.labels, self.points]

    @property
    def n_rows(self) -> int:
        return self.points.cells.height if self.scan is None else self.scan.n_rows

    def home(self, name: str) -> Sheet:
        """The table that a column is taken from: the labels, where they have it."""
        return next(sheet for sheet in self.sheets if name in sheet.cells.columns)

    def show_notes(self) -> None:
        """Tell the user, once, what was passed over or repaired."""
        for sheet in self.sheets:
            for text in dict.fromkeys(sheet.notes):
                log.warning(text)
            sheet.notes.clear()


def open_tables(
    request: Request,
    label: Sequence[str],
    wanted: Sequence[str] | None,
    *,
    whole: bool = False,
    by_file: bool = False,
    fair: bool = True,
) -> Tables:
    """Read a file or a folder, whose files need only the `wanted` columns; None stands for all.

    The `label` marks a labels file in the folder. `whole` rules out scanning, and `fair` asks for a sample
    from all of a scan, which takes a pass. With `by_file`, a table that lacks the id's column is one bag.
    """
    data = request.data
    log.info(f"Reading {data}")
    files = folder.table_files(data, request.labels) if data.is_dir() else [data]
    named = [
        *label,
        *request.bag,
        *request.group,
        *request.weight,
        *request.keep,
        *request.covariates,
        *(wanted or ()),
    ]
    is_large = not whole and (staged := large.as_parquet(request, files, named)) is not request
    if is_large:
        request, data, files = staged, staged.data, folder.table_files(staged.data)
    is_large = is_large or (not whole and large.needs_streaming(request, files))
    read = partial(large.header if is_large else read_sheet, dialect=request)
    sheets = folder.read_parts(data, files, read) if data.is_dir() else [read(data)]
    labels = _take_labels(request, sheets, label)
    key = _name_bags(request, sheets, labels) if data.is_dir() or by_file else None
    bag, points = [key] if key else request.bag, sheets[0]
    if scan := large.Scan(request, sheets, labels, key) if is_large else None:
        points = scan.preview(fair=fair)
    elif data.is_dir():
        points = folder.stack(data, sheets, wanted and matching(sheets[:1], [*wanted, *bag]))
    if key and data.is_dir():
        points.notes.append(f"{data}: each file is a bag, and its name is the bag's {key!r}.")
    if not (keys := tuple(select_columns([points], bag, _ID))):
        request.refuse_options_of_bags()
    if key and labels:
        labels = replace(labels, cells=labels.cells.with_columns(_as_stems(labels, key)))
    return Tables(points, labels and _spelled_like(labels, points, keys), keys, bool(key), scan)


def _take_labels(request: Request, sheets: list[Sheet], label: Sequence[str]) -> Sheet | None:
    """The labels file. A folder's one table that alone has the `label` is one, and leaves the `sheets`."""
    marked = [place for place, sheet in enumerate(sheets) if {*matching([sheet], label)} - {*sheet.channels}]
    inside = sheets.pop(marked[0]).path if len(marked) == 1 < len(sheets) else None
    if (path := request.labels or inside) is None:
        return None
    labels = read_sheet(path, replace(request, sheet=request.labels_sheet or request.sheet))
    use = "passed over, as it is a labels file" if request.labels else "read as the labels file"
    labels.notes.extend([f"{inside}: {use}."] if inside else [])
    return labels


def _spelled_like(labels: Sheet, points: Sheet, keys: Sequence[str]) -> Sheet:
    shared = {name: points.find(name) for name in labels.cells.columns}
    spellings = {name: own for name, own in shared.items() if own and labels.find(own) == name}
    spellings |= {labels.require(key, _ID): key for key in keys}
    return replace(labels, cells=labels.cells.rename(spellings))


def _name_bags(request: Request, sheets: list[Sheet], labels: Sheet | None) -> str | None:
    """If the bags are the files, add a column of their stems or, where those are all one, their folders."""
    names = [folder.stem(sheet.path) for sheet in sheets]
    if len(set(names)) == 1 < len({sheet.path.parent for sheet in sheets}):
        names = [tidy_name(sheet.path.parent.name) for sheet in sheets]
    if (key := _file_key(request, sheets[0], labels, names)) is None:
        return None
    owners: dict[str, Path] = {}
    for place, (sheet, bag) in enumerate(zip(sheets, names, strict=True)):
        if (first := owners.setdefault(bag, sheet.path)) != sheet.path:
            raise FileError(f"{first} and {sheet.path} would both be bag {bag!r}. Rename or remove one.")
        sheets[place] = folder.with_constants(sheet, {key: bag})
    return key


def _file_key(request: Request, first: Sheet, labels: Sheet | None, bags: list[str]) -> str | None:
    """The id's column, if the bags are the files; None if the files are parts of one table."""
    if (bag := split_names([first], request.bag)) or labels is None:
        return bag[0] if len(bag) == 1 and not first.find(bag[0]) else None
    stems = {c.name: _as_stems(labels, c.name) for c in labels.cells if not c.dtype.is_nested()}
    matches = {name: ids.unique().is_in(bags).sum() for name, ids in stems.items()}
    # A counter may well match files called 1, 2, 3 as often as their real column does.
    best = [name for name, n in matches.items() if n == max(matches.values())]
    if not matches[best[0]]:
        raise FileError(
            f"No column of {labels.path} holds the names of the files, such as {listing(bags[:3])}. "
            "Add one or, if the files have a column with the bag's id, name it with --bag."
        )
    if not all(stems[name].equals(stems[best[0]]) for name in best):
        raise FileError(f"In {labels.path}, each of {listing(best)} could name the files. Choose with --bag.")
    return min(best)


def _as_stems(labels: Sheet, name: str) -> pl.Series:
    """Ids that are given as file names, or as paths on any system, reduced to stems."""
    ids = read_ids(labels, labels.require(name, _ID))
    paths = {text: Path(PureWindowsPath(text).name) for text in ids.filter(ids.str.contains(r"\.\p{L}"))}
    stems = {text: folder.stem(path) for text, path in paths.items() if folder.is_table_file(path)}
    return ids.replace(stems)
