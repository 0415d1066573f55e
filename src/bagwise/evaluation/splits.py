"""How `evaluate` holds data out, and how it says so."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.data.copies import find_copies
from bagwise.data.equality import equal_rows
from bagwise.data.fingerprints import equal_bags
from bagwise.data.outliers import at_usual_exposure, find_outliers
from bagwise.data.splits import Folds, forward_folds, merge_groups
from bagwise.data.table import Table, as_table
from bagwise.data.validation import Validation
from bagwise.evaluation.confounds import find_confound
from bagwise.evaluation.context import place_columns, subject_column, time_columns
from bagwise.io.tables.names import counted, listing
from bagwise.io.tables.studies.study import Study

_FEW_BAGS, _N_ROUNDS = 200, 3
_N_FOLDS, _N_REGIONS, _N_PERIODS = 5, 10, 30
_MANY_ITEMS, _ENOUGH_TESTED, _FEWEST_TO_FIT = 50_000, 20_000, 5
# With fewer distinct rows than this, new rows will be more of the same, so equal ones may be split.
_FEWEST_SETTINGS = 30


@dataclass(frozen=True)
class Split:
    """One or more rounds of folds. The errors of items in one of the `clusters` depend on each other.

    A fit leaves out the `copies` and the `outliers`. So must a baseline, and outliers are not scored. Groups
    that nobody asked for are those of the column `subject`.
    """

    name: str
    description: str
    rounds: list[Folds]
    clusters: Ints | None
    copies: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    outliers: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    subject: str = ""


@dataclass(frozen=True)
class _Bonds:
    """Codes that `replicates` or copies share, and that `ties` do: items with equal features."""

    n_items: int
    replicates: Ints | None
    ties: Ints | None
    copies: Ints
    outliers: Ints
    remark: str

    def plan(self, cv: Any, **options: Any) -> Validation:
        return Validation.plan(self.n_items, cv, replicates=self.replicates, ties=self.ties, **options)

    def split(self, name: str, text: str, rounds: list[Folds], clusters: Ints | None) -> Split:
        return Split(name, text + self.remark, rounds, clusters, self.copies, self.outliers)


def choose_splits(
    data: Study, n_folds: int | None, seed: int, *, stratify: bool = False, test_all: bool = False
) -> list[Split]:
    """The split that the options ask for; then, if they ask for none, any that the columns suggest.

    Unless `n_folds` is given, large data gets fewer fits, as each takes long and tests plenty.
    """
    roles = data.origin.roles
    bonds = _bonds(data, roles, data.origin.label.classes)
    is_large = n_folds is None and len(data) > _MANY_ITEMS
    n_hard_folds = n_folds or (2 if is_large else _N_FOLDS)
    if data.times is not None:
        if (forward := _forward(data.times, roles["time"], bonds, n_hard_folds)) is None:
            raise ValueError(
                f"every earlier {data.noun} is a replicate or a copy "
                "of a later one, so no period can be tested on what is new. Leave out --replicate or --time."
            )
        return [forward]
    shuffled = _shuffled(data, bonds, n_folds or _N_FOLDS, seed, stratify)
    first = _first_folds(shuffled) if is_large and not test_all else shuffled
    others = () if data.context is None else _suggested(data.context, bonds, shuffled, n_hard_folds, seed)
    splits, confound = [first, *filter(None, others)], find_confound(data)
    if (
        confound
        and confound.levels is not None
        and confound.column not in [split.subject for split in splits]
    ):
        folds = bonds.plan(None, groups=confound.levels, seed=seed).folds(n_hard_folds)
        text = f"{len(folds)} folds of whole groups by {confound.column!r}"
        # Errors are judged by the bags, as there may be just two such groups.
        splits.append(replace(bonds.split("grouped", text, [folds], first.clusters), subject=confound.column))
    return splits


def _suggested(
    context: Table, bonds: _Bonds, shuffled: Split, n_folds: int, seed: int
) -> Iterator[Split | None]:
    """Harder splits, by the columns that look like a time, a place or a subject."""
    if times := time_columns(context):
        # Items without a date count as old, so that they are only ever trained on.
        moments = np.nan_to_num(np.column_stack(list(times.values())), nan=-np.inf)
        ranks = np.unique(moments, axis=0, return_inverse=True)[1].ravel()
        if ranks.max() >= 2 and (ranks < ranks.max()).sum() >= 2 * _FEWEST_TO_FIT:
            yield _forward(ranks.astype(float), list(times), bonds, n_folds)
    places, in_degrees = place_columns(context)
    if places and (regions := _regions(np.column_stack(list(places.values())), in_degrees, seed)) is not None:
        folds = bonds.plan(None, groups=regions, seed=seed).folds(max(3, n_folds))
        text = f"{len(folds)} folds of whole regions, {_N_REGIONS} in all, drawn from {listing(places)}"
        yield bonds.split("blocked", text, [folds], regions)
    for name, subjects in subject_column(context).items():
        groups = np.unique(subjects, return_inverse=True, equal_nan=False)[1]
        if any(np.isin(groups[test], groups[train]).any() for train, test in shuffled.rounds[0]):
            folds = bonds.plan(None, groups=groups, seed=seed).folds(n_folds)
            text = f"{len(folds)} shuffled folds of whole groups by {name!r}"
            yield replace(bonds.split("grouped", text, [folds], groups), subject=name)


def _first_folds(split: Split) -> Split:
    """Only as many folds as it takes to test thousands of independent units."""
    folds = split.rounds[0]
    sizes = [len(test if split.clusters is None else np.unique(split.clusters[test])) for _, test in folds]
    n_needed = 1 + int(np.searchsorted(np.cumsum(sizes), _ENOUGH_TESTED))
    if n_needed >= len(folds):
        return split
    return replace(split, description=f"{n_needed} of {split.description}", rounds=[folds[:n_needed]])


def _bonds(data: Study, roles: dict[str, list[str]], has_classes: bool) -> _Bonds:
    """What must share a fold, and words that say so."""
    features: Any = equal_bags(data.X) if data.has_bags else as_table(data.X).values
    replicates, everyone = data.replicates, np.arange(len(data))
    originals: Ints = everyone
    far = np.zeros(len(data), bool)
    together = [] if replicates is None else [f"the replicates of one {listing(roles['replicate'])}"]
    if replicates is None and isinstance(data.y, np.ndarray):
        labels = np.unique(data.y, return_inverse=True)[1] if has_classes else data.y
        labels = labels if data.exposures is None else np.column_stack([labels, data.exposures])
        copies = find_copies(features, labels.astype(float))
        ties, originals = copies.ties, copies.originals
        if copies.dropped.any():
            replicates, together = copies.originals, ["copies"]
    else:
        ties = features if data.has_bags else equal_rows(features)
    kept = originals == everyone
    if isinstance(data.y, np.ndarray) and not (has_classes or data.origin.label.censored):
        far[kept] = find_outliers(at_usual_exposure(data.y, data.exposures)[kept], ties[kept])
    set_aside = np.flatnonzero(~kept), np.flatnonzero(far[originals])
    if data.neighborhoods is not None and len(np.unique(data.neighborhoods)) >= _FEWEST_SETTINGS:
        remark = "; neighbours that were sampled together stay together"
        return _Bonds(len(data), replicates, merge_groups(data.neighborhoods, ties), *set_aside, remark)
    n_settings = int(ties.max()) + 1
    adds_ties = n_settings < (len(data) if replicates is None else len(np.unique(replicates)))
    is_design = adds_ties and not data.has_bags and n_settings < _FEWEST_SETTINGS
    if adds_ties and not is_design:
        together.append(f"{data.noun}s with equal features")
    remark = f"; {' and '.join(together)} stay together" * bool(together)
    remark += f"; the scores hold for the {n_settings} settings that were tried, not for new ones" * is_design
    return _Bonds(len(data), replicates, None if is_design else ties, *set_aside, remark)


def _shuffled(data: Study, bonds: _Bonds, n_folds: int, seed: int, classifies: bool) -> Split:
    strata = np.unique(data.y, return_inverse=True)[1] if classifies else None
    n_rounds = _N_ROUNDS if classifies and len(data) <= _FEW_BAGS else 1
    plans = [bonds.plan(None, groups=data.groups, strata=strata, seed=seed + k) for k in range(n_rounds)]
    rounds = [plan.folds(n_folds) for plan in plans]
    name = "grouped" if data.groups is not None else "stratified" if classifies else "shuffled"
    what = (
        f"{data.noun}s" if data.groups is None else f"whole groups by {listing(data.origin.roles['group'])}"
    )
    text = f"{len(rounds[0])} {'shuffled stratified' if classifies else 'shuffled'} folds of {what}"
    text += f", repeated {n_rounds} times" * (n_rounds > 1)
    if plans[0].crossed is None:
        return bonds.split(name, text, rounds, plans[0].units)
    remark = f"; no fold is fitted on other groups' {data.noun}s at the settings that it tests"
    return replace(bonds, remark=remark).split(name, text, rounds, plans[0].units)


def _forward(times: Floats, names: list[str], bonds: _Bonds, n_folds: int) -> Split | None:
    """None if the past holds nothing but replicates of the future."""
    try:
        plan = bonds.plan(forward_folds(times, n_folds))
    except ValueError:
        return None
    folds = plan.folds()
    folds = [fold for fold in folds if len(fold[0]) >= _FEWEST_TO_FIT] or folds
    text = f"{counted(len(folds), 'period')} forward in {listing(names)}, each predicted from the past"
    text += "; replicates and copies of what is tested are left out of that past" * (plan.units is not None)
    # Errors that are close in time depend on each other, so short periods are the units, if there are enough.
    periods = np.searchsorted(np.sort(times), times) * _N_PERIODS // len(times)
    clusters = periods if len(np.unique(periods)) >= _N_PERIODS // 2 else plan.units
    return Split("forward", text, [folds], clusters, bonds.copies, bonds.outliers)


def _regions(places: Floats, in_degrees: bool, seed: int) -> Ints | None:
    """Compact regions, from columns that run north and east; None if there are too few places."""
    from sklearn.cluster import KMeans

    known = ~np.isnan(places.sum(axis=1))
    if len(np.unique(places[known], axis=0)) < 2 * _N_REGIONS:
        return None
    places = np.where(known[:, None], places, np.median(places[known], axis=0))
    if in_degrees:  # Points on a globe, on which the date line is no border.
        north, east = np.radians(places).T
        places = np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
    return KMeans(_N_REGIONS, n_init=1, random_state=seed).fit_predict(places).astype(np.int64)
