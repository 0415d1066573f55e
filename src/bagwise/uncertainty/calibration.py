"""Conformal calibration: the distribution of held-out errors, each divided by its predicted scale."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np
from scipy.special import expit, logit

from bagwise.data.arrays import Floats, Ints
from bagwise.data.validation import design_effect
from bagwise.predictors.base import is_array, require

# Beyond any level that float64 can tell from 0 or 1.
_FAR_LOGIT = 750.0
# A gap this wide between the largest values is rare under any law that has a variance.
_GAP, _MOST = 10.0, 3


def outlier_limit(sizes: Floats) -> float:
    """Twice the largest ordinary size, if a few (three, and a twentieth, at most) are far beyond it."""
    n_suspects = min(_MOST, len(sizes) // 20)
    largest = np.sort(np.partition(sizes, -n_suspects - 1)[-n_suspects - 1 :])
    below_gap = np.flatnonzero((largest[1:] > _GAP * largest[:-1]) & (largest[:-1] > 0))
    return float(2 * largest[below_gap[0]]) if len(below_gap) else np.inf


def check_coverage(coverage: object) -> None:
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise ValueError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage!r}.")


@dataclass(frozen=True, eq=False)
class Calibration:
    """Sorted scores, with weights that sum to one, worth `n_effective` independent ones."""

    scores: Floats
    weights: Floats
    n_effective: float

    def __post_init__(self) -> None:
        require(is_array(self.scores, np.floating, None) and len(self.scores), self, "scores")
        require(is_array(self.weights, np.floating, len(self.scores)), self, "weights")
        require(self.n_effective > 0, self, "n_effective")

    @cached_property
    def spread(self) -> float:
        """The root mean square of a new score, allowing for how few it is estimated from."""
        n, sizes = self.n_effective, np.abs(self.scores)
        return float(
            np.sqrt(self.weights @ sizes.clip(max=outlier_limit(sizes)) ** 2 * n / max(n - 2, n / 3))
        )

    @cached_property
    def _tails(self) -> tuple[Floats, Floats]:
        """The weight of the lowest scores, and of the highest, for each number of them."""
        return np.cumsum(self.weights), np.cumsum(self.weights[::-1])

    def interval(self, coverage: float, unit: str = "labels") -> Floats:
        """The two scores between which a new one falls with at least this chance, with equal tails.

        For n equal weights they are ⌈coverage · (n + 1)⌉ ranks apart. `unit` names the scores in errors.
        """
        check_coverage(coverage)
        n, step = len(self.scores), 1 / self.n_effective
        if (n + 1) * (1 - coverage) < 1 - 1e-9:
            raise ValueError(
                f"Too little data for {100 * coverage:g}% intervals: they need "
                f"{int(np.ceil(1 / (1 - coverage) - 1 - 1e-6))} held-out {unit}, and there are {n}. "
                f"Fit on more, or ask for a coverage of at most {np.floor(1000 * n / (n + 1)) / 1000:g}."
            )
        if (self.n_effective + 1) * (1 - coverage) < 1 - 1e-6:
            warnings.warn(
                f"{100 * coverage:g}% intervals may cover less: the {n} held-out {unit} are so alike within "
                f"groups or replicates, or so unevenly weighted, that they are worth about "
                f"{self.n_effective:.0f}. Fit on more groups, or ask for a lower coverage.",
                stacklevel=2,
            )
        # The new score itself takes one step of the chance of a miss, at each end.
        spare = (1 - coverage) * (1 + step) - 2 * step + 1e-9
        if spare < 0:
            return np.abs(self.scores).max() * np.array([-1.0, 1.0])
        lowest, highest = self._tails
        n_low = int(np.searchsorted(lowest, spare / 2))
        n_high = int(np.searchsorted(highest, spare - (lowest[n_low - 1] if n_low else 0)))
        return np.sort(self.scores[[n_low, -1 - n_high]])

    @cached_property
    def _curve(self) -> tuple[Floats, Floats]:
        """Scores against the logit of their levels, with exponential tails beyond the extreme ones."""
        n = self.n_effective
        logits = logit((n * (self._tails[0] - self.weights / 2) + 0.5) / (n + 1))
        k = min(len(self.scores) - 1, int(np.sqrt(len(self.scores))) + 1)
        slopes = [
            (self.scores[k] - self.scores[:k]).sum(),
            (self.scores[::-1][:k] - self.scores[-1 - k]).sum(),
        ]
        low, high = _FAR_LOGIT * np.maximum(np.divide(slopes, max(k, 1)), 0.05 * self.spread)
        scores = np.r_[self.scores[0] - low, self.scores, self.scores[-1] + high]
        return np.r_[logits[0] - _FAR_LOGIT, logits, logits[-1] + _FAR_LOGIT], scores

    def quantiles(self, levels: Floats) -> Floats:
        """A new score's quantiles at levels between 0 and 1."""
        return np.interp(logit(levels), *self._curve)

    def exceedance(self, scores: Floats) -> Floats:
        """The chance that a new score is greater than each of these."""
        logits, knots = self._curve
        return expit(-np.interp(scores, knots, logits))


def calibrate(scores: Floats, weights: Floats, *clusterings: Ints | None) -> Calibration:
    """Held-out scores with positive weights. Those that are extreme together in a cluster count less."""
    weights, order = weights / weights.sum(), np.argsort(scores, kind="stable")
    levels = np.empty(len(scores))
    levels[order] = np.cumsum(weights[order])
    extreme = (np.abs(levels - 0.5) > 0.4).astype(float)
    # A few clusters hide how alike their extremes are, while their ranks still show it.
    effects = (
        max(design_effect(extreme, weights, c), design_effect(levels, weights, c) / 2) for c in clusterings
    )
    effect = max(effects, default=1.0)
    n_effective = 1 / (weights @ weights) / effect
    return Calibration(scores[order], weights[order], float(n_effective))
