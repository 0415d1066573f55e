"""The bags that a fit learns from, and how it holds them out."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from bagwise.data.arrays import Array, Floats, Ints
from bagwise.data.bags import Bags
from bagwise.data.copies import find_copies
from bagwise.data.fingerprints import equal_bags
from bagwise.data.labels import check_classes, check_exposure, check_labels
from bagwise.data.outcomes import check_outcomes, refuse_outcomes
from bagwise.data.outliers import at_usual_exposure, find_outliers, warn_of_outliers
from bagwise.data.source import BagSource, as_source, check_bag_metadata, check_bag_order
from bagwise.data.splits import make_seed
from bagwise.data.validation import Validation
from bagwise.kernels.runs import PointSets

# Fewer distinct bags than this cannot calibrate a 90% interval for a new one.
_FEWEST_DISTINCT = 9


class Settings(Protocol):
    """The parameters of an estimator that bear on its validation."""

    cv: Any
    random_state: Any
    n_jobs: int | None


@dataclass(frozen=True)
class Training:
    """The bags with a weight above zero, less accidental copies and those with an outlying label.

    `rows` has, for each bag that was given, its position here or its original's; -1 for none.
    Where there are `classes`, `y` holds their codes.
    """

    source: BagSource
    y: Array
    classes: Array | None
    weights: Floats
    validation: Validation
    rows: Ints
    exposure: Floats | None = None

    @classmethod
    def check(
        cls,
        settings: Settings,
        bags: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        *,
        fewest: int,
        classify: bool = False,
        censored: bool = False,
        exposure: Any = None,
    ) -> Training:
        source = as_source(bags)
        n, ids = len(source), source.ids
        labels: Any
        if not censored:
            refuse_outcomes(y)
        check = check_outcomes if censored else check_labels
        labels, classes = check_classes(y, n, ids) if classify else (check(y, n, ids), None)
        weights, codes = check_bag_metadata(source, y, sample_weight, groups)
        check_bag_order(source, exposure=exposure)
        weighted, exposure = np.flatnonzero(weights), check_exposure(exposure, n, ids)
        _require_bags(len(weighted), fewest)
        equal, originals = equal_bags(source, settings.n_jobs), np.arange(n)
        signatures = labels.astype(float) if exposure is None else np.column_stack([labels, exposure])
        copies = find_copies(equal[weighted], signatures[weighted])
        copies.warn(ids[weighted])
        originals[weighted], kept = weighted[copies.originals], weighted[~copies.dropped]
        if not (classify or censored):
            far = find_outliers(
                at_usual_exposure(labels, exposure)[kept], equal[kept], lambda: _sizes_and_means(source)[kept]
            )
            warn_of_outliers(labels[kept[far]], kept[far], ids)
            kept = kept[~far]
        _require_bags(len(kept), fewest)
        if codes is not None and np.ptp(codes[kept]) == 0:
            raise ValueError(
                "All bags are in a single group, so none can be held out. Pass finer groups, or none."
            )
        validation = Validation.plan(
            n,
            settings.cv,
            groups=codes,
            ties=_ties(equal, kept),
            strata=labels if classify else labels[:, 1].astype(int) if censored else None,
            y=labels,
            seed=make_seed(settings.random_state),
        )
        rows = np.full(n, -1)
        rows[kept] = np.arange(len(kept))
        source = source if len(kept) == n else source.take(kept)
        exposure = None if exposure is None else exposure[kept]
        return cls(
            source, labels[kept], classes, weights[kept], validation.take(kept), rows[originals], exposure
        )

    def in_rates(self) -> Training:
        """With labels per unit of exposure, which count as much as they were exposed."""
        if self.exposure is None:
            return self
        weights = self.weights * self.exposure / self.exposure.mean()
        return replace(self, y=(self.y.T / self.exposure).T, weights=weights)

    @property
    def seed(self) -> int:
        return self.validation.seed

    def for_all_bags(self, values: Floats) -> Floats:
        """From a row for each bag here, one for each bag given; NaN for those that were left out."""
        return np.vstack([values, np.full(values.shape[1], np.nan)])[self.rows]


def _sizes_and_means(source: BagSource) -> Floats:
    """Enough to tell whether a bag is as unusual as its label."""

    def means(bags: Bags) -> Floats:
        return PointSets.like(bags, np.nan_to_num(bags.table().values.astype(float))).means()

    return np.column_stack([source.sizes, source.summarise(means)])


def _require_bags(n_bags: int, fewest: int) -> None:
    if n_bags < fewest:
        raise ValueError(
            f"Too few bags to fit and validate on (n_samples={n_bags}): pass at least {fewest} "
            "with a weight above zero."
        )


def _ties(equal: Ints, kept: Ints) -> Ints:
    """Codes that keep equal bags in one fold.

    Where the distinct bags are very few, or fewer than one's repeats, they are design points that new data
    will visit too. Holding out all visits to one at once would measure a task that nobody has.
    """
    counts, ties = np.bincount(equal[kept]), len(equal) + np.arange(len(equal))
    tied = kept[np.maximum(counts[equal[kept]], _FEWEST_DISTINCT) <= np.count_nonzero(counts)]
    ties[tied] = equal[tied]
    return ties
