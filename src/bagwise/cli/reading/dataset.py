"""The training data that a request describes, ready for an estimator."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from bagwise.cli.reading.cells import (
    PerBag,
    Reader,
    as_written,
    read_groups,
    read_time,
    read_weights,
    require_filled,
    show_id,
    tightest,
)
from bagwise.cli.reading.clues import Clues, find_clues
from bagwise.cli.reading.features import Choice, choose_features
from bagwise.cli.reading.inputs import Hints, Tables, open_tables
from bagwise.cli.reading.labels import Label, describe_label
from bagwise.cli.reading.large import NEIGHBORHOOD
from bagwise.cli.reading.names import select_columns, split_names
from bagwise.cli.reading.per_bag import gather, index_rows, numbered, sorted_rows
from bagwise.cli.request import Request
from bagwise.cli.terminal import progress
from bagwise.data.arrays import Floats, Ints
from bagwise.io.sheet import FileError, counted, listing

_FEWEST_ITEMS, _SORT_COLUMNS, _MOST_CODES = 5, 100, 10
_ROLE_READERS: dict[str, Reader] = {
    "weight": read_weights,
    "time": read_time,
    "group": read_groups,
    "replicate": read_groups,
}


@dataclass(frozen=True)
class Dataset:
    """The items, rows or bags, that have a label. `ids` names them, and `places` has their file order."""

    X: Any
    y: Any
    ids: pl.DataFrame
    places: Ints
    weights: Floats | None = None
    groups: Ints | None = None
    replicates: Ints | None = None
    times: Floats | None = None
    clues: Floats | None = None
    neighborhoods: Ints | None = None

    def __len__(self) -> int:
        return len(self.places)

    @property
    def has_bags(self) -> bool:
        return not isinstance(self.X, pl.DataFrame)

    @property
    def noun(self) -> str:
        return "bag" if self.has_bags else "row"

    def take(self, items: Ints) -> "Dataset":
        others = {
            name: values[items] for name, values in vars(self).items() if values is not None and name != "X"
        }
        return replace(self, X=self.X.take(items) if self.has_bags else self.X[items], **others)


@dataclass(frozen=True)
class Reading:
    """How the files were read. `roles` has the columns of each of weight, group, time and replicate.

    `sampled` says whether bags are samples or exact mixtures.
    """

    tables: Tables
    label: Label
    roles: dict[str, list[str]]
    choice: Choice
    clues: Clues
    sampled: bool | None = None

    @property
    def id_columns(self) -> list[str]:
        named = [name for role in ("replicate", "group", "time") for name in self.roles.get(role, ())]
        return list(self.tables.keys or dict.fromkeys([*self.choice.ids, *named]))

    @property
    def point_weight(self) -> str | None:
        return self.roles["weight"][0] if self.tables.keys and "weight" in self.roles else None

    def for_model_file(self) -> dict[str, Any]:
        """What `predict` and `explain` need to read new files in the same way."""
        return {
            "bag": list(self.tables.keys),
            "by_file": self.tables.by_file,
            "weight": self.point_weight,
            "sampled": self.sampled,
            "ids": self.id_columns,
            "labels": list(self.label.columns),
            "covariates": self.choice.covariates,
        }


@dataclass(frozen=True)
class Loaded:
    """The data, how it was read, and the ids of the items that were skipped for want of a label."""

    data: Dataset
    reading: Reading
    skipped: pl.DataFrame

    def name_of(self, item: int) -> str:
        """An item as the user can find it: a bag by its id, and a row by its place in the file."""
        data, tables = self.data, self.reading.tables
        if data.has_bags or tables.scan is not None:
            return f"{data.noun} {show_id(data.ids.row(item))!r}"
        return tables.points.locate(int(data.places[item])).removeprefix(f"{tables.points.path}, ")


@contextmanager
def load_dataset(request: Request, *, with_clues: bool = False) -> Iterator[Loaded]:
    """Read, type and join everything that the request names."""
    label = split_names([*request.target, *request.repeats, *request.counts], [])
    others = [
        *request.group,
        *request.replicate,
        *request.covariates,
        request.weight or "",
        request.time or "",
    ]
    # The property of a bag's own labels needs every one of them.
    whole = bool(request.property and request.bag) and not (
        request.labels or request.aggregate or request.scheduler
    )
    hints = Hints(label, [*request.features, *label, *others] if request.features else None, whole=whole)
    with open_tables(request, hints) as tables:
        progress("Checking the columns")
        reading = _describe(tables, request, with_clues and not (request.group or request.time))
        loaded = _bags(reading, request) if tables.keys else _rows(reading, request)
        _require_variety(loaded)
        _note_codes(loaded, request)
        loaded.reading.tables.show_notes()
        yield loaded


def _describe(tables: Tables, request: Request, with_clues: bool) -> Reading:
    if not tables.keys and (request.classify or request.aggregate or request.sampled or request.exact):
        raise FileError(f"{request.data}: name the bag's id with --bag, or give --labels for a file per bag.")
    label, roles = describe_label(tables, request), {}
    for role in _ROLE_READERS:
        sheets = [tables.points] if role == "weight" else tables.sheets
        if columns := select_columns(sheets, getattr(request, role), f"--{role}"):
            roles[role] = columns
        if role in ("weight", "time") and len(columns) > 1:
            raise FileError(f"{request.data}: --{role} takes one column, not {listing(columns)}.")
        if both := set(columns) & set(label.columns):
            raise FileError(f"{request.data}: {listing(both)} cannot be both the label and the --{role}.")
    # Dates carry the season and the trend, so the time stays a feature.
    barred = [*tables.keys, *label.columns, *roles.get("weight", ())]
    choice = choose_features(tables, request, barred, [*roles.get("group", ()), *roles.get("replicate", ())])
    return Reading(tables, label, roles, choice, find_clues(tables, label.columns) if with_clues else Clues())


def _require_variety(loaded: Loaded) -> None:
    data, reading = loaded.data, loaded.reading
    labels = data.y if isinstance(data.y, np.ndarray) else data.y.labels
    checks = [(labels, reading.label.columns, "there is nothing to learn")]
    for role in ("group", "time", "replicate"):
        checks.append(
            (getattr(data, f"{role}s"), tuple(reading.roles.get(role, ())), f"--{role} can hold nothing out")
        )
    for values, names, outcome in checks:
        if values is not None and (fixed := np.atleast_1d((values == values[0]).all(axis=0))).any():
            culprits = [names[fixed.argmax()]] if len(fixed) > 1 else names
            path = reading.tables.home(culprits[0]).path
            raise FileError(
                f"{path}: {listing(culprits, 3)} is the same for every {data.noun}, so {outcome}."
            )


def _note_codes(loaded: Loaded, request: Request) -> None:
    """Diets 1 to 4 are taken for amounts, which only the user can tell to be wrong."""
    y, label = loaded.data.y, loaded.reading.label
    if not loaded.data.has_bags or label.classes or len(label.columns) > 1:
        return
    if request.property or request.replicate or request.aggregate:
        return
    values = np.unique(y)
    if len(values) == 2 or (len(values) <= min(_MOST_CODES, len(y) // 4) and (np.diff(values) == 1).all()):
        sheet = loaded.reading.tables.home(label.columns[0])
        sheet.notes.append(
            f"{sheet.path}: {label.columns[0]!r} has just {len(values)} values, which are taken as amounts. "
            "If they are classes, give --classify."
        )


def _fields(roles: dict[str, list[pl.Series]], clues: list[pl.Series]) -> dict[str, Any]:
    """The fields of a `Dataset` that come from the columns of the roles and the clues."""
    return {"clues": numbered(clues).to_numpy() if clues else None} | {
        f"{role}s": index_rows(columns)[1].cast(pl.Int64).to_numpy()
        if role in ("group", "replicate")
        else columns[0].to_numpy()
        for role, columns in roles.items()
    }


def _labelled(reading: Reading, labels: pl.DataFrame, noun: str) -> pl.Series:
    present = reading.label.present(labels)
    if (n := int(present.sum())) < _FEWEST_ITEMS:
        raise FileError(
            f"{reading.tables.home(reading.label.columns[0]).path} has {counted(n, noun)} with a label in "
            f"{listing(reading.label.columns, 3)}. At least {_FEWEST_ITEMS} are needed to learn from."
        )
    return present


def _of_training_sample(reading: Reading, request: Request) -> Reading:
    choice, roles = reading.choice, reading.roles
    features = [column.name for column in choice.used]
    others = [
        *reading.id_columns,
        *reading.clues.names,
        *(name for names in roles.values() for name in names),
    ]
    assert reading.tables.scan is not None
    replicate = roles.get("replicate", ())
    sheet = reading.tables.scan.training_sample(request, features, reading.label.columns, replicate, others)
    choice = replace(choice, used=[choice.read(sheet, name) for name in features])
    return replace(reading, tables=replace(reading.tables, points=sheet), choice=choice)


def _rows(reading: Reading, request: Request) -> Loaded:
    if reading.tables.scan is not None:
        reading = _of_training_sample(reading, request)
    sheet, label = reading.tables.points, reading.label
    labels = pl.DataFrame(label.read(sheet, name) for name in label.columns)
    present = _labelled(reading, labels, "row")
    kept = present.arg_true()
    sheet, X, labels = sheet.take(kept), pl.DataFrame(reading.choice.used)[kept], labels[kept]
    roles = {
        role: [require_filled(sheet, _ROLE_READERS[role](sheet, name), f"the {role}") for name in names]
        for role, names in reading.roles.items()
    }
    numbers = {"row" if reading.tables.scan is None else "row_of_sample": kept + 1}
    ids = pl.DataFrame([tightest(as_written(sheet, name)) for name in reading.id_columns] or numbers)
    fields = _fields(roles, [clue.read(sheet, clue.name) for clue in reading.clues.columns])
    if reading.tables.scan is not None and NEIGHBORHOOD in sheet.cells.columns:
        fields["neighborhoods"] = sheet.cells[NEIGHBORHOOD].to_numpy()
    data = Dataset(X, label.values(labels), ids, kept.cast(pl.Int64).to_numpy(), **fields)
    # Sorting makes the fit independent of the file's order. Classes stay in the order in which they
    # were collected, which matters when further labels were asked for only on a disagreement.
    by = roles.get("replicate", [])
    if not (label.classes and label.form == "target"):
        by = [
            *by,
            *list(X)[:_SORT_COLUMNS],
            *(column for columns in roles.values() for column in columns),
            *labels,
        ]
    order = sorted_rows(by or [*X, pl.zeros(len(X), eager=True)])
    return Loaded(data.take(order), reading, pl.DataFrame({"row": (~present).arg_true() + 1}))


def _bags(reading: Reading, request: Request) -> Loaded:
    tables, label, choice = reading.tables, reading.label, reading.choice
    # Without --aggregate, a property is of the labels of a bag's points.
    pooled = request.property and _varies_in_bags(tables, label)
    how = request.aggregate or ("all" if pooled else None)
    remedy = "Give each bag one label" + (
        "." if label.classes else ", or reduce them, as in --aggregate mean."
    )
    targets = [PerBag(name, label.read, how, remedy) for name in label.columns]
    covariates = [PerBag(name, choice.read) for name in choice.covariates]
    roles = {
        role: [PerBag(name, _ROLE_READERS[role], "max" if role == "time" else None) for name in names]
        for role, names in reading.roles.items()
        if role != "weight"
    }
    clues = reading.clues.columns
    wanted = [*targets, *clues, *(column for columns in roles.values() for column in columns)]
    features = {column.name: column for column in choice.used}
    sampled = request.sampled or (False if request.exact else "auto")
    found = gather(tables, features, reading.point_weight, sampled, covariates, wanted)
    reading = replace(reading, sampled=found.bags.sampled)
    if how == "all" and reading.point_weight:
        tables.points.notes.append(
            f"{tables.points.path}: --weight applies to the features. In the {request.property} of a bag's "
            "labels, each counts once."
        )
    labels = pl.DataFrame(found.values[column] for column in targets)
    present = _labelled(reading, labels, "bag")
    kept = present.arg_true().cast(pl.Int64).to_numpy()

    def filled(column: PerBag) -> pl.Series:
        if (gaps := found.values[column].is_null() & present).any():
            bag, path = show_id(found.ids.filter(gaps).row(0)), tables.home(column.name).path
            raise FileError(f"{path} has no {column.name!r} for bag {bag!r}. Fill it in.")
        return found.values[column][kept]

    by_role = {role: list(map(filled, columns)) for role, columns in roles.items()}
    fields = _fields(by_role, [found.values[column][kept] for column in clues])
    X = found.bags if present.all() else found.bags.take(kept)
    data = Dataset(X, label.values(labels[kept]), found.ids[kept], kept, **fields)
    return Loaded(data, reading, found.ids.filter(~present))


def _varies_in_bags(tables: Tables, label: Label) -> bool:
    """Whether the points have labels of their own, and not just copies of their bag's."""
    if len(label.columns) > 1 or tables.home(label.columns[0]) is not tables.points:
        return False
    keys = [tables.points.cells[key] for key in tables.keys]
    rows = numbered([*keys, label.read(tables.points, label.columns[0])]).drop_nulls()
    return rows.n_unique() > rows.n_unique(rows.columns[:-1])
