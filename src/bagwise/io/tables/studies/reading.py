"""From a request to a study: opening, choosing the columns, typing and joining them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bagwise.data.annotated import COORDINATES
from bagwise.data.arrays import Ints
from bagwise.data.events import at_cutoffs, mark
from bagwise.data.progress import log
from bagwise.data.table import WITHIN, Column, Table, as_table
from bagwise.io.tables.columns.kinds import kind_of, read_column
from bagwise.io.tables.columns.text import as_written, read_categories, read_groups, tightest
from bagwise.io.tables.names import listing
from bagwise.io.tables.sheet import FileError, Sheet, select_columns
from bagwise.io.tables.studies.context import context_fields
from bagwise.io.tables.studies.cutoffs import cutoff_column, for_each_cutoff
from bagwise.io.tables.studies.features import Choice, choose_features
from bagwise.io.tables.studies.fields import Field, Reader, numbered, read_exposure, read_time, read_weights
from bagwise.io.tables.studies.labels import Label, describe_label
from bagwise.io.tables.studies.large import NEIGHBORHOOD
from bagwise.io.tables.studies.new_data import Saved, open_for_model
from bagwise.io.tables.studies.opening import Tables, open_tables
from bagwise.io.tables.studies.per_bag import gather, index_rows, varies_in_bags
from bagwise.io.tables.studies.request import Request
from bagwise.io.tables.studies.study import Origin, Study

_MOST_BYSTANDERS = 100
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
    ) -> Reading:
        """The features are those of the `saved` model, if there is one. For the rest, see `open_tables`."""
        named, whole = request.label(), whole or bool(request.within or request.as_of)
        others = [*named, *request.keep, *(name for role in _ROLES for name in getattr(request, role))]
        others += [*request.within, *filter(None, [request.as_of])]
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
        cutoff, n_keys = cutoff_column(tables, request.as_of), len(tables.keys)
        tables = for_each_cutoff(tables, cutoff)
        label = describe_label(tables, request)
        roles = {
            role: _role(tables, request, role, label)
            for role in (*_ROLES, "within")
            if getattr(request, role)
        }
        if request.as_of:  # The time is then that of the events, and the cutoffs are the periods.
            roles |= {"event time": roles.pop("time")} if "time" in roles else {}
            roles |= {} if cutoff is None else {"as of": [cutoff]}
            roles |= {"time": roles["as of"]} if len(tables.keys) > n_keys and not request.group else {}
        if saved is None:
            # A channel is no copy of a label in another file, such as a count of CD4 cells.
            channels = tables.points.channels
            copies = [n for n in label.columns if n not in channels or tables.home(n) is tables.points]
            barred = [
                *tables.keys,
                *copies,
                *roles.get("weight", ()),
                *roles.get("exposure", ()),
                *roles.get("as of", ()),
            ]
            # Dates carry the season and the trend, so the time stays a feature.
            tied = [*roles.get("group", ()), *roles.get("replicate", ())]
            choice = choose_features(tables, request, barred, [*tied, *roles.get("within", ())])
            for role, read in (("within", read_categories), ("event time", read_column)):
                for name in roles.get(role, ()):
                    choice.add(tables.points, name, read)
                    choice.left_out.pop(name, None)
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
            "bag": [key for key in self.tables.keys if key not in self.roles.get("as of", ())],
            "by_file": self.tables.by_file,
            "weight": self.point_weight,
            "exposure": self.roles.get("exposure", []),
            "as_of": next(iter(self.roles.get("as of", ())), None),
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
            cutoffs = [Field(name, _read_cutoff) for name in self.roles.get("as of", ())]
            X, ids, values = gather(
                self.tables, choice.typed, self.point_weight, sampled, [*covariates, *cutoffs, *wanted]
            )
            X.attach(covariates=pl.DataFrame(values[field] for field in covariates) if covariates else None)
            for name in self.roles.get("within", ()):
                mark(X, choice.typed[name].name, WITHIN)
            if {*COORDINATES} <= sheet.bookkeeping & {*sheet.cells.columns}:
                X.coordinates = sheet.cells[COORDINATES].to_numpy()[X.rows]
            if request.as_of:
                X, kept = self._at_cutoffs(X, [values[field] for field in cutoffs])
                ids, values = ids[kept], {field: column[kept] for field, column in values.items()}
        else:
            X, values = pl.DataFrame(list(choice.typed.values())), {f: f.read(sheet, f.name) for f in wanted}
            numbers = {"row" if self.tables.scan is None else "row_of_sample": np.arange(1, len(X) + 1)}
            ids = pl.DataFrame([tightest(as_written(sheet, name)) for name in self.id_columns] or numbers)
        self.tables.show_notes()
        return X, ids, values

    def _at_cutoffs(self, bags: Any, columns: list[pl.Series]) -> tuple[Any, Ints]:
        """And the positions of the bags that have a cutoff, and an event before it."""
        sheet, given = self.tables.points, str(self.request.as_of)
        if not columns:
            literal = Sheet(
                Path("--as-of"), pl.DataFrame({"as-of": [given]}), lambda _: "--as-of", self.request
            )
            columns = [_read_cutoff(literal, "as-of").gather([0] * len(bags))]
        if not len(dated := columns[0].is_not_null().arg_true().to_numpy()):
            raise FileError(f"{sheet.path}: no bag has a cutoff in {given!r}.")
        time = next((self.choice.typed[name].name for name in self.roles.get("event time", ())), None)
        bags, kept, told = at_cutoffs(bags.take(dated), as_table(columns[0][dated].to_frame()), time)
        sheet.notes.extend([f"{sheet.path}: {told}"] * bool(told))
        if columns[0].has_nulls():
            sheet.notes.append(f"{sheet.path}: passed over the bags that have no {given!r}.")
        return bags, dated[kept]

    def study(self, *, with_context: bool = False) -> Study:
        """The items that have any label that was asked for, in the order of the rows or of the ids."""
        bystanders = list(self._bystanders()) if with_context else []
        with_context &= not self.request.as_of and not {"group", "time"} & set(
            self.roles
        )  # Those say how to split.
        context = dict(context_fields(self.tables, self.label.columns)) if with_context else {}
        targets = self._targets()
        roles = {
            role: [Field(name, _ROLES[role], "max" if role == "time" else None) for name in names]
            for role, names in self.roles.items()
            if role in _ROLES and not (role == "weight" and self.tables.keys)
        }
        wanted = [*targets, *context, *bystanders, *(field for fields in roles.values() for field in fields)]
        reading = self if self.tables.keys or self.tables.scan is None else self._of_sample(wanted)
        X, ids, values = reading.items(wanted)
        study = Study(reading._origin(), X, None, ids, np.arange(len(ids)))
        if NEIGHBORHOOD in (cells := reading.tables.points.cells).columns and self.tables.scan is not None:
            study = replace(study, neighborhoods=cells[NEIGHBORHOOD].to_numpy())
        if context:
            columns = tuple(Column(field.name, kind) for field, kind in context.items())
            numbers = np.column_stack([values[field] for field in context])
            study = replace(study, context=Table(numbers, columns))
        if bystanders:
            study = replace(study, bystanders=as_table(pl.DataFrame(values[field] for field in bystanders)))
        if targets:
            study = self._labelled(study, pl.DataFrame(values[field] for field in targets))
        for role, fields in roles.items():
            study = self._with_role(study, role, [values[field][study.places] for field in fields])
        return study

    def _bystanders(self) -> Iterator[Field]:
        """The columns of the labels file that have no role, and one value for each bag."""
        if (labels := self.tables.labels) is None:
            return
        used = {
            *self.tables.keys,
            *self.label.columns,
            *self.choice.readers,
            *(n for names in self.roles.values() for n in names),
        }
        keys = [labels.cells[key] for key in self.tables.keys]
        for name in [name for name in labels.cells.columns if name not in used][:_MOST_BYSTANDERS]:
            with suppress(FileError):  # Nobody asked for it to be read.
                if (
                    kind_of(column := read_column(labels, name)) != "list"
                    and numbered([*keys, column]).n_unique() == numbered(keys).n_unique()
                ):
                    yield Field(name, read_column)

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

    def _of_sample(self, wanted: list[Field]) -> Reading:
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
            {"bag": list(tables.keys), **label.roles, **self.roles},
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


def _read_cutoff(sheet: Sheet, name: str) -> pl.Series:
    if kind_of(column := read_column(sheet, name)) not in ("date", "number"):
        sheet.refuse(
            name, column.is_not_null(), "is neither a date, such as 2024-03-31, nor a column of dates."
        )
    return column


def _role(tables: Tables, request: Request, role: str, label: Label) -> list[str]:
    sheets = [tables.points] if role in ("weight", "within") else tables.sheets
    columns = select_columns(sheets, getattr(request, role), f"--{role}")
    if role in ("weight", "exposure", "time", "within") and len(columns) > 1:
        raise FileError(f"{request.data}: --{role} takes one column, not {listing(columns)}.")
    if both := set(columns) & set(label.columns):
        raise FileError(f"{request.data}: {listing(both)} cannot be both the label and the --{role}.")
    return columns
