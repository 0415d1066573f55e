"""A saved model, and a file read in the model's terms."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from bagwise.cli.reading.cells import PerBag
from bagwise.cli.reading.ids import is_id
from bagwise.cli.reading.inputs import Hints, Tables, open_tables
from bagwise.cli.reading.per_bag import Gathered, gather
from bagwise.cli.request import Source
from bagwise.cli.terminal import progress
from bagwise.data.table import Column
from bagwise.io.columns import read_categories, read_column
from bagwise.io.folder import is_table_file
from bagwise.io.models.file import read_model
from bagwise.io.models.fitted import input_encoder, takes_bags
from bagwise.io.sheet import FileError, Sheet, listing, offer

_ENTRY = re.compile(r"\[\d+\]$")


@dataclass(frozen=True)
class Saved:
    """An estimator, and the roles of columns that `fit` recorded; there are none if Python saved it."""

    path: Path
    model: Any
    roles: dict[str, Any]


def open_model(path: Path) -> Saved:
    progress(f"Reading {path}")
    try:
        model, roles = read_model(path)
    except FileError as error:
        if is_table_file(path):
            raise FileError(f"{error} Name the model first and the data second.") from None
        raise
    if not hasattr(model, "predict"):
        raise FileError(f"{path} holds a {type(model).__name__}, which predicts nothing. Use it from Python.")
    return Saved(path, model, roles)


@dataclass(frozen=True)
class Features:
    """The model's columns under the file's names. None stands for a column of lists."""

    columns: dict[str, tuple[str, Column | None]]

    def read(self, sheet: Sheet, name: str) -> pl.Series:
        """A column of the file under the model's name for it, and of the type that the model learned."""
        own, column = self.columns[name]
        if column is not None and column.kind == "category":
            return read_categories(sheet, name, column.categories).alias(own)
        return read_column(sheet, name, "list" if column is None else column.kind).alias(own)  # type: ignore[arg-type]

    def frame(self, sheet: Sheet) -> pl.DataFrame:
        return pl.DataFrame(self.read(sheet, name) for name in self.columns)


@dataclass(frozen=True)
class NewData:
    saved: Saved
    tables: Tables
    features: Features
    weight: str | None

    def gather(self, extra: Sequence[PerBag] = ()) -> Gathered:
        """The bags, and a value for each from the `extra` columns."""
        tables, read = self.tables, self.features.read
        own = {name for name in self.features.columns if name in tables.points.cells.columns}
        points = {name: read(tables.points, name) for name in self.features.columns if name in own}
        covariates = [PerBag(name, read) for name in self.features.columns if name not in own]
        sampled = self.saved.roles.get("sampled", "auto")
        return gather(tables, points, self.weight, sampled, covariates, extra)

    def id_columns(self) -> list[str]:
        """The columns that name rows: those that did in training, and any others that are plainly ids."""
        sheet = self.tables.points
        recorded = [sheet.find(name) for name in self.saved.roles.get("ids", ())]
        taken = {*self.features.columns, *map(sheet.find, self.saved.roles.get("labels", ()))}
        others = (name for name in sheet.cells.columns if name not in taken)
        return list(dict.fromkeys([*filter(None, recorded), *(name for name in others if is_id(name))]))


@contextmanager
def open_new_data(
    saved: Saved, source: Source, keep: Sequence[str], *, whole: bool = False, fair: bool = False
) -> Iterator[NewData]:
    """Read a file as the training file was read. `whole` and `fair` are as in `Hints`."""
    encoder, roles = input_encoder(saved.model), saved.roles
    source = replace(
        source, bag=source.bag or roles.get("bag", ()), weight=source.weight or roles.get("weight")
    )
    _check_options(saved, source)
    names = [*encoder.names, *(_ENTRY.sub("", name) for name in encoder.names), *roles.get("ids", ())]
    hints = Hints(
        telltales=[*roles.get("covariates", ()), *roles.get("labels", ())] if takes_bags(saved.model) else (),
        wanted=[*dict.fromkeys(names), *keep, source.weight or ""] if encoder.named else None,
        by_file=bool(roles.get("by_file")),
        whole=whole,
        fair=fair,
    )
    with open_tables(source, hints) as tables:
        progress("Checking the columns")
        weight = (
            None if source.weight is None else tables.points.require(source.weight, "the points' weights")
        )
        find = _by_name if encoder.named else _by_position
        features = find(saved, tables, [weight, *tables.select(keep, "--keep")])
        tables.show_notes()
        yield NewData(saved, tables, features, weight)
        tables.show_notes()


def _check_options(saved: Saved, source: Source) -> None:
    if not takes_bags(saved.model):
        if source.bag or source.labels or source.weight:
            raise FileError(f"{saved.path} is a model of rows, so --bag, --labels and --weight do not apply.")
    elif not source.bag:
        raise FileError(
            f"{saved.path} is a model of bags. Name the column of the bag's id with --bag; for a folder "
            "with a file per bag, any new name will do."
        )
    elif getattr(saved.model, "weighted_", False) and source.weight is None:
        raise FileError(f"{saved.path} was fitted on weighted points. Name their column with --weight.")


def _by_name(saved: Saved, tables: Tables, _: object) -> Features:
    columns = input_encoder(saved.model).columns
    exact, found, missing = {column.name for column in columns}, {}, []

    def find(name: str) -> str | None:
        matches = (sheet.find(name) for sheet in reversed(tables.sheets))
        return next((match for match in matches if match == name or (match and match not in exact)), None)

    for column in columns:
        whole = _ENTRY.sub("", column.name)
        if (name := find(column.name)) is not None and name not in found:
            found[name] = (column.name, column)
        elif whole != column.name and (name := find(whole)) is not None:
            found[name] = (whole, None)  # type: ignore[assignment]
        else:
            missing.append(whole)
    if missing := list(dict.fromkeys(missing)):
        in_labels = set(missing) <= set(saved.roles.get("covariates", ())) and tables.labels is None
        remedy = (
            "Give the table that has them with --labels or --labels-sheet."
            if in_labels
            else offer(missing[0], tables.points.cells.columns)
        )
        raise FileError(f"{tables.points.path} lacks {listing(missing)}, which {saved.path} needs. {remedy}")
    return Features(dict(found))


def _by_position(saved: Saved, tables: Tables, taken: Sequence[str | None]) -> Features:
    """A model that was fitted on arrays knows only how many columns there are."""
    columns = input_encoder(saved.model).columns
    names = [name for name in tables.points.cells.columns if name not in (*tables.keys, *taken)]
    if len(names) != len(columns):
        raise FileError(
            f"{saved.path} was fitted on {len(columns)} columns without names, and {tables.points.path} has "
            f"{len(names)}: {listing(names)}. Give just those, in order, and name any others with --keep."
        )
    return Features({name: (column.name, column) for name, column in zip(names, columns, strict=True)})
