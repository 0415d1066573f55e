"""The training data as sites: distinct places in X, each with the set of labels drawn there."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bagwise.data.arrays import Bools, Floats, Ints
from bagwise.data.splits import Folds
from bagwise.data.validation import Validation, representatives
from bagwise.multiobs.design import Design
from bagwise.multiobs.features import Features
from bagwise.multiobs.label_sets import LabelSets
from bagwise.multiobs.replicates import first_round

# From this many sites on, fewer folds and faster trees lose nothing that matters.
MANY_SITES = 50_000
_FEW_SITES = 30
# However many labels a site has, it is one place: its weight levels off at this many.
_SATURATION = 50


@dataclass(frozen=True, eq=False)
class Sites:
    """Each site's labels, a row of X that stands for it, its sample weight, and how sites are held out.

    `label_rows` holds the row of X that brought each entry of `sets`.
    """

    sets: LabelSets
    rows: Ints
    weights: Floats
    validation: Validation
    label_rows: Ints
    first_round_only: bool = False

    def __len__(self) -> int:
        return self.sets.n_sets

    @property
    def groups(self) -> Ints | None:
        return self.validation.units

    def take(self, wanted: Bools) -> "Sites":
        validation, label_rows = (
            self.validation.take(np.flatnonzero(wanted)),
            self.label_rows[wanted[self.sets.owners]],
        )
        return Sites(
            self.sets.select(wanted), self.rows[wanted], self.weights[wanted], validation, label_rows
        )

    @cached_property
    def masses(self) -> Floats:
        """The weight of each site's mean label."""
        return self.weights * knowledge(self.sets.sizes)


def knowledge(n_independent: Floats) -> Floats:
    """The weight of an average of that many independent values at one site."""
    return n_independent / (1 + (n_independent - 1) / _SATURATION)


def gather_sites(design: Design, m: int = 2, classes: bool = False) -> Sites:
    """Pool replicates, keep the fair part of their labels, and cut sites too large to validate on.

    The sites serve statistics of m labels.
    """
    given, weights, seed = design.labels, design.rows.weights, design.validation.seed
    # The row of each label rides along as a last target.
    tagged = replace(given, labels=np.column_stack([given.labels, given.owners]))
    sets, rng = (
        tagged.regroup(design.items[given.owners], int(design.items.max()) + 1),
        np.random.default_rng(seed),
    )
    sets = sets.select(sets.sizes > 0)
    fair = first_round(sets, classes, rng)
    parts = _cut(fair, m, rng) if given.sizes.max() == 1 or fair.n_sets < _FEW_SITES else fair
    rows = parts.labels[:, -1].astype(np.int64)
    # Where sites are crossed with groups, each goes with the group of one of its labels.
    validation = design.validation.take(rows).joined(parts.owners).take(representatives(parts.owners, seed))
    labels, masses = replace(parts, labels=parts.labels[:, :-1].copy()), parts.mean(weights[rows])
    return Sites(
        labels, rows[parts.starts], masses / weights[rows].mean(), validation, rows, fair is not sets
    )


def _cut(sets: LabelSets, m: int, rng: np.random.Generator) -> LabelSets:
    """Deal the labels of large sets into parts. These share no label, so they are independent given x."""
    n_parts = np.maximum(
        1, sets.sizes // np.clip(sets.sizes.sum() // 100, 3 * m, max(3 * m, _SATURATION))
    ).astype(int)
    n_parts = np.minimum(n_parts, _FEW_SITES) if sets.counts.max() > 1 else n_parts
    parts = sets.deal(n_parts, rng)
    return parts.select(parts.sizes > 0)


@dataclass(frozen=True, eq=False)
class Training:
    """What the steps of one fit share."""

    sites: Sites
    features: Features
    seed: int
    n_jobs: int | None

    @classmethod
    def of(cls, design: Design, sites: Sites, n_jobs: int | None) -> "Training":
        rows = design.rows
        return cls(sites, rows.row_encoder.features(rows.values[sites.rows]), design.validation.seed, n_jobs)

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def for_later_rows(
        self, features: Features, sites: Ints, y: Floats, weights: Floats
    ) -> tuple[Features, tuple[int, ...]]:
        """Under forward validation, `Features.for_later_rows` for the targets y at these sites."""
        if not self.sites.validation.forward:
            return features, ()
        n_fitted = max(0, features.plain.shape[1] - self.features.plain.shape[1])
        # Roots keep a few large targets from deciding.
        return features.for_later_rows(
            np.sign(y) * np.abs(y) ** 0.5, weights, self.folds(sites), n_fitted=n_fitted
        )

    def folds(self, sites: Ints, blocks: Ints | None = None) -> Folds:
        """Folds of items that lie at these sites, which keep groups together, or else `blocks`."""
        if blocks is None and len(sites) == len(self.sites) and (np.diff(sites) == 1).all():
            return self.site_folds
        return self._split(sites, blocks)

    @cached_property
    def site_folds(self) -> Folds:
        return self._split(np.arange(len(self.sites)), None)

    def _split(self, sites: Ints, blocks: Ints | None) -> Folds:
        return self.sites.validation.take(sites).folds(3 if len(sites) > MANY_SITES else 5, blocks)
