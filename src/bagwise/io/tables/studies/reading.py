"""From a request to a study: opening, choosing the columns, typing and joining them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from bagwise.data.progress import log
from bagwise.data.table import Column, Table
from bagwise.io.tables.columns.kinds import kind_of
from bagwise.io.tables.columns.text import as_written, read_groups, tightest
from bagwise.io.tables.names import listing
from bagwise.io.tables.sheet import FileError, select_columns
from bagwise.io.tables.studies.context import context_fields
from bagwise.io.tables.studies.features import Choice, choose_features
from bagwise.io.tables.studies.fields import Field, Reader, read_exposure, read_time, read_weights
from bagwise.io.tables.studies.labels import Label, describe_label
from bagwise.io.tables.studies.large import NEIGHBORHOOD
from bagwise.io.tables.studies.new_data import Saved, open_for_model
from bagwise.io.tables.studies.opening import Tables, open_tables
from bagwise.io.tables.studies.per_bag import gather, index_rows, varies_in_bags
from bagwise.io.tables.studies.request import Request
from bagwise.io.tables.studies.study import Origin, Study

_ROLES: dict[str, Reader] = {
    "weight": partial(read_weights, complete=False),
    "exposure": read_exposure,
    "time": read_time,
    "group": read_groups,
    "replicate": read_groups,
}


@dataclass(frozen=True)
class Reading:
    """Open tables, and the use of each column. `roles` has the columns of each of the `_ROLES`."""

    request: Request
    tables: Tables
    label: Label
    roles: dict[str, list[str]]
    choice: Choice

    @classmethod
    def open(
        cls, request: Request, saved: Saved | None = None, *, whole: bool = False, fair: bool = True
    ) -> "Reading":
        """The features are those of the `saved` model, if there is one. For the rest, see `open_tables`."""
        named = request.label()
        others = [*named, *request.keep, *(name for role in _ROLES for name in getattr(request, role))]
        if saved is not None:
            request, tables, choice = open_for_model(saved, request, named, others, whole=whole, fair=fair)
        else:
            # The property of a bag's own labels needs every one of them.
            may_pool = request.property and request.bag and not (request.labels or request.aggregate)
            wanted = [*request.features, *request.covariates, *others] if request.features else None
            tables = open_tables(
                request, named, wanted, whole=whole or bool(may_pool and not request.scheduler)
            )
        log.info("Checking the columns")
        label = describe_label(tables, request)
        roles = {role: _role(tables, request, role, label) for role in _ROLES if getattr(request, role)}
        if saved is None:
            # A channel is no copy of a label in another file, such as a count of CD4 cells.
            channels = tables.points.channels
            copies = [n for n in label.columns if n not in channels or tables.home(n) is tables.points]
            barred = [*tables.keys, *copies, *roles.get("weight", ()), *roles.get("exposure", ())]
            # Dates carry the season and the trend, so the time stays a feature.
            tied = [*roles.get("group", ()), *roles.get("replicate", ())]
            choice = choose_features(tables, request, barred, tied)
        return cls(request, tables, label, roles, choice)

    @property
    def id_columns(self) -> list[str]:
        named = [name for role in ("replicate", "group", "time") for name in self.roles.get(role, ())]
        return list(self.tables.keys or dict.fromkeys([*self.choice.ids, *named]))

    @property
    def point_weight(self) -> str | None:
        return self.roles["weight"][0] if self.tables.keys and "weight" in self.roles else None

    def for_model_file(self, study: Study) -> dict[str, Any]:
        """What `predict` and `explain` need to read new files in the same way."""
        return {
            "bag": list(self.tables.keys),
            "by_file": self.tables.by_file,
            "weight": self.point_weight,
            "exposure": self.roles.get("exposure", []),
            "sampled": study.X.sampled if study.has_bags else None,
            "ids": self.id_columns,
            "labels": list(self.label.columns),
            "covariates": self.choice.covariates,
        }

    def items(self, wanted: Sequence[Field] = ()) -> tuple[Any, pl.DataFrame, dict[Field, pl.Series]]:
        """The bags or the rows, their ids, and a value for each from the `wanted` columns."""
        request, sheet, choice = self.request, self.tables.points, self.choice
        if self.tables.keys:
            covariates = [Field(name, choice.readers[name]) for name in choice.covariates]
            sampled = request.sampled or (False if request.exact else "auto")
            X, ids, values = gather(
                self.tables, choice.typed, self.point_weight, sampled, [*covariates, *wanted]
            )
            X.attach(covariates=pl.DataFrame(values[field] for field in covariates) if covariates else None)
        else:
            X, values = pl.DataFrame(list(choice.typed.values())), {f: f.read(sheet, f.name) for f in wanted}
            numbers = {"row" if self.tables.scan is None else "row_of_sample": np.arange(1, len(X) + 1)}
            ids = pl.DataFrame([tightest(as_written(sheet, name)) for name in self.id_columns] or numbers)
        self.tables.show_notes()
        return X, ids, values

    def study(self, *, with_context: bool = False) -> Study:
        """The items that have any label that was asked for, in the order of the rows or of the ids."""
        with_context &= not {"group", "time"} & set(self.roles)  # Those say how to split.
        context = dict(context_fields(self.tables, self.label.columns)) if with_context else {}
        targets = self._targets()
        roles = {
            role: [Field(name, _ROLES[role], "max" if role == "time" else None) for name in names]
            for role, names in self.roles.items()
            if not (role == "weight" and self.tables.keys)
        }
        wanted = [*targets, *context, *(field for fields in roles.values() for field in fields)]
        reading = self if self.tables.keys or self.tables.scan is None else self._of_sample(wanted)
        X, ids, values = reading.items(wanted)
        study = Study(reading._origin(), X, None, ids, np.arange(len(ids)))
        if NEIGHBORHOOD in (cells := reading.tables.points.cells).columns and self.tables.scan is not None:
            study = replace(study, neighborhoods=cells[NEIGHBORHOOD].to_numpy())
        if context:
            columns = tuple(Column(field.name, kind) for field, kind in context.items())
            numbers = np.column_stack([values[field] for field in context])
            study = replace(study, context=Table(numbers, columns))
        if targets:
            study = self._labelled(study, pl.DataFrame(values[field] for field in targets))
        for role, fields in roles.items():
            study = self._with_role(study, role, [values[field][study.places] for field in fields])
        return study

    def _targets(self) -> list[Field]:
        tables, label, how = self.tables, self.label, self.request.aggregate
        # Without --aggregate, a property is of the labels of a bag's points, if they have their own.
        if self.request.property and tables.keys and not how and len(label.columns) == 1:
            sheet = tables.home(name := label.columns[0])
            how = (
                "all" if sheet is tables.points and varies_in_bags(tables, label.read(sheet, name)) else None
            )
        if how == "all" and self.point_weight:
            use = f"In the {self.request.property} of a bag's labels, each counts once"
            tables.points.notes.append(f"{tables.points.path}: --weight applies to the features. {use}.")
        remedy = f"Give each bag one label{', or reduce them, as in --aggregate mean' * (not label.classes)}."
        return [Field(name, label.read, how, remedy) for name in label.columns]

    def _of_sample(self, wanted: list[Field]) -> "Reading":
        tables, readers = self.tables, self.choice.readers
        assert tables.scan is not None
        others = [*self.id_columns, *(field.name for field in wanted)]
        replicate = next(iter(self.roles.get("replicate", ())), None)
        sheet = tables.scan.training_sample(list(readers), self.label.columns, replicate, others)
        choice = replace(self.choice, typed={name: read(sheet, name) for name, read in readers.items()})
        return replace(self, tables=replace(tables, points=sheet), choice=choice)

    def _origin(self) -> Origin:
        tables, label, choice = self.tables, self.label, self.choice
        return Origin(
            str(tables.points.path),
            tables.n_rows,
            label,
            {"bag": list(tables.keys), label.form: list(label.columns), **self.roles},
            {column.name: kind_of(column) for column in choice.typed.values()},
            choice.covariates,
            choice.left_out,
            locate=None if tables.keys or tables.scan else tables.points.locate,
        )

    def _labelled(self, study: Study, labels: pl.DataFrame) -> Study:
        if not (present := self.label.present(labels)).any():
            path = self.tables.home(self.label.columns[0]).path
            raise FileError(f"{path} has no {study.noun} with a label in {listing(self.label.columns, 3)}.")
        origin = replace(study.origin, skipped=study.ids.filter(~present))
        study = study if present.all() else study.take(np.flatnonzero(present))
        return replace(study, origin=origin, y=self.label.values(labels.filter(present)))

    def _with_role(self, study: Study, role: str, columns: list[pl.Series]) -> Study:
        for column in (column for column in columns if column.has_nulls()):
            path, item = self.tables.home(column.name).path, study.name_of(column.is_null().arg_true()[0])
            raise FileError(f"{path}, {item}, column {column.name!r}: the {role} is missing. Fill it in.")
        if role == "group" and study.has_bags:
            study.X.attach(groups=pl.DataFrame(map(tightest, columns)))
        values: Any = index_rows(columns)[1].cast(pl.Int64) if role in ("group", "replicate") else columns[0]
        return replace(study, **{f"{role}s": values.to_numpy()})


def _role(tables: Tables, request: Request, role: str, label: Label) -> list[str]:
    sheets = [tables.points] if role == "weight" else tables.sheets
    columns = select_columns(sheets, getattr(request, role), f"--{role}")
    if role in ("weight", "exposure", "time") and len(columns) > 1:
        raise FileError(f"{request.data}: --{role} takes one column, not {listing(columns)}.")
    if both := set(columns) & set(label.columns):
        raise FileError(f"{request.data}: {listing(both)} cannot be both the label and the --{role}.")
    return columns
