"""A file read in the terms of a fitted model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

from bagwise.data.encoder import READING
from bagwise.data.progress import log
from bagwise.data.table import AGE, EVENT, WITHIN, Column
from bagwise.io.models.file import read_model
from bagwise.io.models.fitted import input_encoder, takes_bags
from bagwise.io.tables.formats.folder import is_table_file
from bagwise.io.tables.names import listing, offer
from bagwise.io.tables.sheet import FileError, matching
from bagwise.io.tables.studies.features import Choice
from bagwise.io.tables.studies.fields import Reader, read_as
from bagwise.io.tables.studies.ids import is_id
from bagwise.io.tables.studies.opening import Tables, open_tables
from bagwise.io.tables.studies.request import Request

_ENTRY = re.compile(r"\[\d+\]$")


@dataclass(frozen=True)
class Saved:
    """An estimator, and the roles of columns that `bagwise fit` recorded. Python records none."""

    path: Path | str
    model: Any
    roles: dict[str, Any]


def open_model(path: Path) -> Saved:
    log.info(f"Reading {path}")
    try:
        return Saved(path, *read_model(path))
    except FileError as error:
        raise FileError(
            f"{error}{' Name the model first and the data second.' * is_table_file(path)}"
        ) from None


def open_for_model(
    saved: Saved, request: Request, label: Sequence[str], others: Sequence[str], *, whole: bool, fair: bool
) -> tuple[Request, Tables, Choice]:
    """The request with what the model knows, the tables with the `others`, and the model's features."""
    check_is_fitted(saved.model)
    encoder, roles = input_encoder(saved.model), saved.roles
    request = replace(
        request,
        bag=request.bag or roles.get("bag", ()),
        weight=request.weight or ([roles["weight"]] if roles.get("weight") else ()),
        model_columns=encoder.names,
        legacy=encoder.reading < READING,
    )
    if roles.get("sampled") is not None and not (request.sampled or request.exact):
        request = replace(request, sampled=roles["sampled"], exact=not roles["sampled"])
    for column in encoder.columns:
        if column.unit == WITHIN:
            request = replace(request, within=[column.name])
        elif column.unit == EVENT:
            request = replace(request, time=[column.name], as_of=request.as_of or roles.get("as_of"))
    _check_options(saved, request)
    whole = whole or bool(request.as_of or getattr(saved.model, "stages_", ()))
    others = [*others, *filter(None, [request.as_of])]
    names = dict.fromkeys([*encoder.names, *(_ENTRY.sub("", name) for name in encoder.names)])
    marks = label or [*roles.get("covariates", ()), *roles.get("labels", ())] * takes_bags(saved.model)
    wanted = [*names, *roles.get("ids", ()), *request.weight, *others] if encoder.named else None
    tables = open_tables(request, marks, wanted, whole=whole, by_file=bool(roles.get("by_file")), fair=fair)
    sheet, choice = tables.points, Choice()
    taken = matching([sheet], [*request.weight, *others])
    for name, read in (
        _by_name(saved, tables) if encoder.named else _by_position(saved, tables, taken)
    ).items():
        choice.add(sheet, name, read)
    # The columns that named rows in training, and any others that are plainly ids.
    used = {*choice.readers, *map(sheet.find, roles.get("labels", ()))}
    plain = (name for name in sheet.cells.columns if name not in used and is_id(name))
    choice.ids = [*filter(None, map(sheet.find, roles.get("ids", ()))), *plain]
    return request, tables, choice


def _check_options(saved: Saved, request: Request) -> None:
    if bool(request.as_of) != any(column.unit == EVENT for column in input_encoder(saved.model).columns):
        how = (
            "without a cutoff. Leave out"
            if request.as_of
            else "on events up to a cutoff. Give that of the prediction with"
        )
        raise FileError(f"{saved.path} was fitted {how} --as-of.")
    if not takes_bags(saved.model):
        if request.bag or request.labels or (request.weight and not request.target):
            raise FileError(f"{saved.path} is a model of rows, so --bag, --labels and --weight do not apply.")
    elif not request.bag and not (request.labels and request.data.is_dir()):
        raise FileError(
            f"{saved.path} is a model of bags. Name the column of the bag's id with --bag; for a folder "
            "with a file per bag, any new name will do."
        )
    elif getattr(saved.model, "weighted_", False) and not request.weight:
        raise FileError(f"{saved.path} was fitted on weighted points. Name their column with --weight.")


def _reader(column: Column) -> Reader:
    if column.unit in (AGE, EVENT):  # Dates; an event's time may also count days.
        return partial(read_as, column.name, "date" if column.unit == AGE else None, ())
    kind = "duration" if column.unit == "s" else column.kind
    return partial(read_as, column.name, kind, column.categories)


def _by_name(saved: Saved, tables: Tables) -> dict[str, Reader]:
    columns = input_encoder(saved.model).columns
    exact, found, missing = {column.name for column in columns}, {}, []

    def find(name: str) -> str | None:
        matches = (sheet.find(name) for sheet in reversed(tables.sheets))
        return next((match for match in matches if match == name or (match and match not in exact)), None)

    for column in columns:
        whole = _ENTRY.sub("", column.name)
        if (name := find(column.name)) is not None and name not in found:
            found[name] = _reader(column)
        elif whole != column.name and (name := find(whole)) is not None:
            found[name] = partial(read_as, whole, "list", ())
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
    return found


def _by_position(saved: Saved, tables: Tables, taken: list[str]) -> dict[str, Reader]:
    """A model that was fitted on arrays knows only how many columns there are."""
    columns = input_encoder(saved.model).columns
    names = [
        name
        for name in tables.points.cells.columns
        if name not in (*tables.keys, *taken, *tables.points.bookkeeping)
    ]
    if len(names) != len(columns):
        raise FileError(
            f"{saved.path} was fitted on {len(columns)} columns without names, and {tables.points.path} has "
            f"{len(names)}: {listing(names)}. Give just those, in order, and name any others with --keep."
        )
    return dict(zip(names, map(_reader, columns), strict=True))
