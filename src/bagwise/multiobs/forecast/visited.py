"""The design points of the training data: recognising them in new rows, and what is predicted there."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from bagwise.data.arrays import Floats, Ints
from bagwise.data.equality import Sketch, row_hashes, search_tree
from bagwise.predictors.base import is_array, require
from bagwise.uncertainty.calibration import Calibration
from bagwise.uncertainty.scaled import Errors
from bagwise.uncertainty.strata import laws_of

# A row is at a point, up to rounding, within this distance in the columns' spreads, and this share of the
# way to the next point.
_ROUNDING, _ALONE = 1e-3, 0.01


@dataclass(frozen=True, eq=False)
class Revisits:
    """For each point, the mean and the scale of its next label; and its `stratum`, if there are `strata`."""

    means: Floats
    scales: Floats
    calibration: Calibration
    stratum: Ints | None = None
    strata: tuple[Calibration, ...] = ()

    def __post_init__(self) -> None:
        require(is_array(self.means, np.floating, None), self, "means")
        require(is_array(self.scales, np.floating, len(self.means)), self, "scales")
        require(isinstance(self.calibration, Calibration), self, "calibration")
        if self.stratum is not None:
            valid = is_array(self.stratum, np.integer, len(self.means))
            require(valid and np.isin(self.stratum, range(len(self.strata) + 1)).all(), self, "stratum")

    def errors(self, points: Ints) -> Errors:
        law = np.zeros(len(points), int) if self.stratum is None else self.stratum[points]
        return Errors(self.scales[points], law, laws_of(self.strata, self.calibration))

    def take(self, points: Ints) -> Revisits:
        stratum = None if self.stratum is None else self.stratum[points]
        return replace(self, means=self.means[points], scales=self.scales[points], stratum=stratum)


@dataclass(frozen=True, eq=False)
class Visited:
    """The training points, in the order of the `hashes` of their features, with their `sketches`.

    Trees that have seen a point agree about it however noisy it is, so its `disagreement` is the held-out
    one.
    """

    hashes: Ints
    disagreement: Floats
    revisits: Revisits | None
    sketch: Sketch | None = None
    sketches: Floats | None = None

    def __post_init__(self) -> None:
        require(is_array(self.hashes, np.uint64, None) and len(self.hashes), self, "hashes")
        require(is_array(self.disagreement, np.floating, len(self.hashes), 2), self, "disagreement")
        require(
            self.sketch is None or is_array(self.sketches, np.floating, len(self.hashes), None),
            self,
            "sketches",
        )
        if self.revisits is not None:
            require(len(self.revisits.means) == len(self.hashes), self, "revisits")

    @classmethod
    def record(cls, values: Floats, disagreement: Floats, revisits: Revisits | None) -> Visited:
        """From each point's aligned values."""
        (hashes, order), sketch = np.unique(row_hashes(values), return_index=True), Sketch.fit(values)
        return cls(
            hashes, disagreement[order], revisits and revisits.take(order), sketch, sketch(values)[order]
        )

    @cached_property
    def _tree(self) -> KDTree:
        assert self.sketches is not None
        return search_tree(self.sketches)

    def find(self, values: Floats) -> Ints:
        """Each row's point, up to rounding, or -1."""
        hashes = row_hashes(values)
        positions = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        found = np.where(self.hashes[positions] == hashes, positions, -1)
        if self.sketch is not None and len(others := np.flatnonzero(found < 0)):
            sketches = self.sketch(values[others])
            near = np.isfinite(self._tree.query(sketches, distance_upper_bound=_ROUNDING)[0])
            distances, nearest = self._tree.query(sketches[near], 2)
            found[others[near]] = np.where(distances[:, 0] <= _ALONE * distances[:, 1], nearest[:, 0], -1)
        return found
