"""Items with their labels, ready for an estimator, and an account of how they were read."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from bagwise.data.arrays import Floats, Ints
from bagwise.data.source import is_bags
from bagwise.data.table import Table
from bagwise.io.tables.names import aligned, counted, listing
from bagwise.io.tables.studies.labels import Label

_KINDS = {
    "number": "numbers",
    "category": "categories",
    "date": "dates",
    "duration": "durations",
    "list": "lists of numbers",
}


@dataclass(frozen=True)
class Origin:
    """Where a study came from. `roles` has the columns of the bag, the label, the weight and so on.

    `features` has each one's kind, `skipped` the ids of items without a label, and `locate` a row's place.
    """

    file: str
    n_rows: int
    label: Label
    roles: dict[str, list[str]]
    features: dict[str, str]
    covariates: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    skipped: pl.DataFrame = field(default_factory=pl.DataFrame)
    locate: Callable[[int], str] | None = None


@dataclass(frozen=True, repr=False)
class Study:
    """What `read_study` found, and `evaluate` takes. Printed, it says which column is used as what.

    Attributes
    ----------
    X : Bags, ScannedBags or polars.DataFrame
    y : array, Repeats, Counts or None
    ids : polars.DataFrame
        The columns that name each bag or row.
    weights, groups, replicates, exposures, times : array or None
        What `fit` takes as `sample_weight`, `groups`, `replicates` and `exposure`, and `evaluate` as `time`.
    """

    origin: Origin
    X: Any
    y: Any
    ids: pl.DataFrame
    places: Ints
    weights: Floats | None = None
    groups: Ints | None = None
    replicates: Ints | None = None
    times: Floats | None = None
    exposures: Floats | None = None
    context: Table | None = None
    bystanders: Table | None = None
    neighborhoods: Ints | None = None

    def __len__(self) -> int:
        return len(self.places)

    def __repr__(self) -> str:
        return f"{headline(self)}\n{aligned(uses(self))}"

    @property
    def has_bags(self) -> bool:
        return is_bags(self.X)

    @property
    def noun(self) -> str:
        return "bag" if self.has_bags else "row"

    def take(self, items: Ints) -> Study:
        """The items at these positions."""
        parts = {name: _take(value, items) for name, value in vars(self).items() if name != "origin"}
        return replace(self, **parts)

    def name_of(self, item: int) -> str:
        """An item as the user can find it: a row by its place in the file, and a bag by its id."""
        if self.origin.locate is None:
            return f"{self.noun} {listing([self.ids.row(item)])}"
        return self.origin.locate(int(self.places[item])).removeprefix(f"{self.origin.file}, ")


def _take(values: Any, items: Ints) -> Any:
    """Bags, tables and most frames `take` rows. For arrays that would mean entries."""
    if hasattr(values, "take") and not isinstance(values, np.ndarray):
        return values.take(items)
    return None if values is None else values[items]


def account(study: Study) -> dict[str, Any]:
    """The facts, as `evaluate --json` gives them."""
    origin, n_skipped = study.origin, study.origin.skipped.height
    facts: dict[str, Any] = {"file": origin.file, "n_rows": origin.n_rows}
    if study.has_bags:
        sizes = study.X.sizes
        facts |= {"n_bags": len(study) + n_skipped, "sampled": study.X.sampled}
        facts["bag_sizes"] = {
            "min": int(sizes.min()),
            "median": float(np.median(sizes)),
            "max": int(sizes.max()),
        }
    facts |= {"n_used": len(study), "n_unlabeled": n_skipped, "roles": origin.roles}
    if origin.label.classes and isinstance(study.y, np.ndarray):
        classes, counts = np.unique(study.y, return_counts=True)
        facts["classes"] = dict(zip(classes.tolist(), counts.tolist(), strict=True))
    return facts | {"features": origin.features, "covariates": origin.covariates, "left_out": origin.left_out}


def headline(study: Study) -> str:
    origin, skipped = study.origin, study.origin.skipped
    text = f"Read {counted(origin.n_rows, 'row')} from {origin.file}"
    if study.has_bags:
        low, high = study.X.sizes.min(), study.X.sizes.max()
        sizes = f"{low:,} to " * int(low < high) + counted(high, "point")
        text += f": {counted(len(study) + len(skipped), 'bag')} of {sizes}"
    elif len(study) + len(skipped) < origin.n_rows:
        text += f", and drew {len(study):,} to learn from"
    if len(skipped):
        text += f". Skipped {counted(len(skipped), study.noun)} without a label"
        text += f", such as {listing(skipped[:3].rows())}" * study.has_bags
    return text + "."


def uses(study: Study) -> list[tuple[str, str]]:
    """Each use of columns, with their names."""
    origin, by_kind, by_reason = study.origin, defaultdict(list), defaultdict(list)
    for name, kind in origin.features.items():
        by_kind[kind].append(name)
    for name, reason in origin.left_out.items():
        by_reason[reason].append(name)
    lines = list(origin.roles.items())
    if study.has_bags and ("weight" in origin.roles or not study.X.sampled):
        kinds = ("exact mixtures (if not, give --sampled)", "samples (if they are complete, give --exact)")
        lines.append(("bags are", [kinds[study.X.sampled]]))
    lines.append(("classes", [f"{name} ({n:,})" for name, n in account(study).get("classes", {}).items()]))
    lines += [*((noun, by_kind[kind]) for kind, noun in _KINDS.items()), ("covariates", origin.covariates)]
    left_out = [("left out", f"{abridged(names)} ({reason})") for reason, names in by_reason.items()]
    return [(use, abridged(names)) for use, names in lines if names] + left_out


def abridged(names: list[str], limit: int = 30) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")
