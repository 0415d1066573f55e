"""What a fitted property model says about its meta-samples."""

from dataclasses import dataclass, field

import numpy as np

from bagwise.data.arrays import Floats

_KEPT_DISTANCES = 1000


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """How the targets of a `PropertyRegressor` were made, and how far to trust them.

    Attributes
    ----------
    sampler : str
        The source of most of the targets' weight: "replicates", "neighbors", "residuals" or a named sampler.
    centered : bool
        Whether a cross-fitted mean was subtracted from the labels.
    n_meta_samples : int
    replicate_share : float
        The share of the weight that true replicates carry.
    well_matched : float
        The share of anchors whose labels all lie within `radius`.
    radius : float
        In the units of `distances`. Unless a named sampler sets it, a tenth of the distance between two rows
        picked at random.
    distances : array
        From up to 1,000 anchors to their nearest partners, in standard deviations of the columns.
    column_scales : dict
        The columns that the distance uses, with their proportions; the largest is 1.
    n_neighbors, degree : int
        How many neighbours each row was compared with, and the degree of the trends that they cancel.
    bias : float
        The estimated share of the labels' spread in the targets that is a mismatch of means and not noise.
        It sees only what replicates or the nearest neighbours can resolve, so it errs low with many columns.
        NaN where rows are too few or too far apart to show even a large one.
    n_copies : int
        Labels that were dropped as accidental copies.
    first_round_only : bool
        Whether extra labels were set aside because they followed disagreement.
    """

    sampler: str
    centered: bool = False
    n_meta_samples: int = 0
    replicate_share: float = 0.0
    well_matched: float = 1.0
    radius: float = 0.0
    distances: Floats = field(default_factory=lambda: np.zeros(1), repr=False)
    column_scales: dict[str, float] = field(default_factory=dict)
    n_neighbors: int = 0
    degree: int = 0
    bias: float = 0.0
    n_copies: int = 0
    first_round_only: bool = False

    def __str__(self) -> str:
        columns = ", ".join(f"{name} ({scale:.2g})" for name, scale in self.column_scales.items())
        centering = "centred" if self.centered else "not centred"
        bias = (
            "too few or too distant to measure a bias"
            if np.isnan(self.bias)
            else f"estimated remaining bias {self.bias:.1%}"
        )
        lines = [
            f"{self.n_meta_samples:,} meta-samples from {self.sampler}, {centering}",
            self.replicate_share and f"replicates carry {self.replicate_share:.0%} of the weight",
            self.n_neighbors
            and f"{self.n_neighbors} neighbour(s) a row, cancelling trends of degree {self.degree}",
            columns and f"distance over {columns}; median to the nearest row {np.median(self.distances):.2g}",
            "no label is borrowed, so none can be mismatched"
            if self.replicate_share == 1
            else f"{self.well_matched:.0%} of anchors well matched; {bias}",
            self.n_copies and f"{self.n_copies:,} copied labels dropped",
            self.first_round_only and "labels that followed disagreement were set aside",
        ]
        return "\n".join(line for line in lines if isinstance(line, str) and line)


def some_distances(distances: Floats) -> Floats:
    return distances[:: 1 + (len(distances) - 1) // _KEPT_DISTANCES].astype(float)
