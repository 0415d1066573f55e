"""Differences between a point's mean label and a local polynomial of its neighbours', and the choice of one.

For weights w that sum to one, ȳ - Σ w ȳ_j has the variance of the noise times 1/n + Σ w²/n_j, plus whatever
the mean function leaves. Scaled by that factor, its square is the paper's ½(y₁ - y₂)² for one neighbour, and
a less noisy, less biased target for more. A mismatch only adds to its average, which ranks the candidates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.multiobs.sampling import loops
from bagwise.multiobs.sampling.neighbors import NeighborTree

# A property model has about this many parameters, which sets the price of noise against that of bias.
TYPICAL_PARAMETERS = 15


@dataclass(frozen=True)
class Stencil:
    """How many neighbours, and the degree of the polynomials that they cancel."""

    n_neighbors: int
    degree: int = 0

    def weights(self, points: Floats, rows: Ints, neighbors: Ints) -> Floats:
        if not self.degree:
            return np.full(neighbors.shape, 1 / self.n_neighbors)
        columns = range(points.shape[1])
        squares = combinations_with_replacement(columns, 2) if self.degree > 1 else ()
        terms = np.array([*((column, -1) for column in columns), *squares])
        weights = np.empty(neighbors.shape)
        loops.cancel_slopes(
            points, rows, neighbors, terms, weights, np.empty((len(terms) + 2, self.n_neighbors))
        )
        return weights


def stencils(n_columns: int, most: int, *, few: bool = False) -> list[Stencil]:
    """Stencils worth trying in that many columns, of at `most` that many neighbours."""
    lines, bends = n_columns + 1, (n_columns + 1) * (n_columns + 2) // 2
    if few:
        options = [Stencil(min(2, most)), Stencil(2 * lines, 1), Stencil(2 * bends, 2)]
    else:
        options = [Stencil(k) for k in (1, 2, 4, 8, 16)]
        options += [Stencil(k * lines, 1) for k in (2, 4, 8)] + [
            Stencil(k * bends // 2, 2) for k in (3, 5, 8, 16)
        ]
    return [option for option in options if option.n_neighbors <= min(most, 20 if few else 40)]


@dataclass(frozen=True, eq=False)
class Contrast:
    """A stencil laid around some rows."""

    rows: Ints
    neighbors: Ints
    weights: Floats

    @classmethod
    def around(cls, tree: NeighborTree, rows: Ints, nearest: Ints, stencil: Stencil) -> Contrast:
        neighbors = np.ascontiguousarray(nearest[:, : stencil.n_neighbors])
        return cls(rows, neighbors, stencil.weights(tree.points, rows, neighbors))

    def compact(self) -> Contrast:
        return Contrast(self.rows, self.neighbors.astype(np.int32), self.weights)

    def differences(self, values: Floats) -> Floats:
        """Shape (len(rows), n_targets), from `values` of shape (n_points, n_targets)."""
        return values[self.rows] - self.around_rows(values)

    def around_rows(self, values: Floats) -> Floats:
        """What the neighbours' values predict for each row."""
        return np.einsum("ij,ijk->ik", self.weights, values.take(self.neighbors, axis=0))

    def borrowed(self, variances: Floats) -> Floats:
        """The neighbours' part of each difference's variance."""
        return np.einsum("ij,ij,ij->i", self.weights, self.weights, variances.take(self.neighbors))


@dataclass(frozen=True, eq=False)
class Trial:
    """A candidate's squared noise at the probed points, and the neighbours' part in it over their own."""

    squares: Floats
    borrowed: float = 0.0


def try_contrast(contrast: Contrast, values: Floats, sizes: Floats) -> Trial:
    own, borrowed = 1 / sizes[contrast.rows], contrast.borrowed(1 / sizes)
    squares = (contrast.differences(values) ** 2).sum(axis=1) / (own + borrowed)
    return Trial(squares, float(np.minimum(borrowed / own, 2).mean()))


def clear_excess(first: Floats, second: Floats, n_errors: float = 2) -> float:
    """By how much the mean of `first` exceeds that of `second`, beyond that many paired standard errors."""
    difference = first - second
    return float(difference.mean() - n_errors * difference.std() / np.sqrt(len(difference)))


def least_risky(trials: Sequence[Trial], n_points: int, n_columns: int) -> int:
    """The trial with the lowest squared bias plus variance; bias is what it clearly exceeds another by."""
    means = np.array([trial.squares.mean() for trial in trials])
    if not means.min() > 0:
        return int(means.argmin())
    rivals = [trials[i].squares for i in np.argsort(means)[:8]]
    # Residuals are the least noisy of targets, so they stay unless they are worse by more than the search
    # for a distance among that many columns could find in pure noise.
    for plain in sorted((i for i, trial in enumerate(trials) if not trial.borrowed), key=means.__getitem__)[
        :1
    ]:
        n_errors = max(3, 1 + 2 * np.sqrt(np.log(n_columns)))
        excess = max(clear_excess(trials[plain].squares, rival, n_errors) for rival in rivals) / means.min()
        if excess <= 0.005 and means[plain] / means.min() < 1.15 + 3 * n_errors / np.sqrt(len(rivals[0])):
            return plain
    biases = np.array([max(0, *(clear_excess(trial.squares, rival) for rival in rivals)) for trial in trials])
    noises = np.array([1 + trial.borrowed for trial in trials]) * 2 * TYPICAL_PARAMETERS / n_points
    # The last term lets the plain average speak too, for less than a clear difference does.
    excesses = (means - means.min()) / means.min()
    return int(np.argmin(3 * (biases / means.min()) ** 2 + noises + 0.15 * excesses**2))


def at_zero_distance(values: Floats, rows: Ints, distances: Floats, neighbors: Ints, sizes: Floats) -> Floats:
    """The Gamma test: each row's part in the intercept of the pairs' average against squared distance."""
    squares = ((values[rows, None] - values[neighbors]) ** 2).sum(axis=2) / (
        1 / sizes[rows, None] + 1 / sizes[neighbors]
    )
    reach = (distances**2).mean(axis=0)
    slopes = squares @ (reach - reach.mean()) / (len(reach) * reach.var() + 1e-300)
    return squares.mean(axis=1) - (slopes.mean() > 0) * slopes * reach.mean()
