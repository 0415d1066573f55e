"""Held-out scores with their standard errors.

A score keeps each item's influence on it: to first order, how much of the score's own error the item
contributes. Sums of influences over independent items or clusters then give the standard error of any score,
and of the difference between two scores on the same items.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import stdtrit

from bagwise.data.arrays import Floats, Ints

HIGHER_IS_BETTER = ("auc", "accuracy", "r2", "c_index")


# Scores are level if their difference is known to be less than this share of either.
NEGLIGIBLE = 0.05
# Clusters are pooled into so many blocks, whose signs are flipped so many times: p is known to about 0.003.
_N_BLOCKS, _N_FLIPS = 256, 4000


def _cluster_sums(values: Floats, clusters: Ints | None) -> Floats:
    sums = values if clusters is None else np.bincount(clusters, values)
    return sums[sums != 0]


def sign_flip_p_value(differences: Floats) -> float:
    """Fisher's one-sided randomisation test: how often random signs give as large a sum."""
    blocks = np.bincount(np.arange(len(differences)) % _N_BLOCKS, differences)
    flipped = np.random.default_rng(0).random((_N_FLIPS, len(blocks))) < 0.5
    return float(np.mean(flipped @ blocks <= 0))


@dataclass(frozen=True)
class Score:
    """A mean has `terms`, one an item, that add up to it. A function of a mean is tested by that `basis`."""

    value: float
    influence: Floats
    terms: Floats = field(default_factory=lambda: np.zeros(1))
    basis: Score | None = None

    def __sub__(self, other: Score) -> Score:
        return Score(self.value - other.value, self.influence - other.influence, self.terms - other.terms)

    def standard_error(self, clusters: Ints | None) -> float:
        sums = _cluster_sums(self.influence, clusters)
        return float(np.sqrt((sums**2).sum() * len(sums) / max(1, len(sums) - 1)))

    def margin(self, clusters: Ints | None) -> float:
        """Half the width of Student's 95% interval."""
        n_clusters = len(_cluster_sums(self.influence, clusters))
        return float(stdtrit(max(1, n_clusters - 1), 0.975) * self.standard_error(clusters))

    def exceeds(self, other: Score, clusters: Ints | None) -> bool:
        """Whether this score is the higher beyond doubt, by a paired, two-sided test at the 5% level.

        One huge difference blinds the t-test, however many others agree with it, and flipping signs has no
        power below six clusters. Elsewhere the two tests all but coincide, so either will do.
        """
        gap = (self.basis or self) - (other.basis or other)
        if not self.value - other.value > 1e-9 * abs(other.value):
            return False
        differences = _cluster_sums(gap.terms, clusters)
        return gap.value > gap.margin(clusters) or sign_flip_p_value(differences) < 0.025

    def is_level_with(self, other: Score, clusters: Ints | None) -> bool:
        """A test of equivalence: whether all of the difference's 95% interval is negligible."""
        gap = self - other
        return abs(gap.value) + gap.margin(clusters) <= NEGLIGIBLE * min(abs(self.value), abs(other.value))


def mean_score(values: Floats, weights: Floats) -> Score:
    """The weighted mean of `values`, shape (n_rounds, n_items), with NaN where an item was not tested."""
    tested = ~np.isnan(values)
    shares = tested * weights / (tested * weights).sum()
    terms = (shares * np.nan_to_num(values)).sum(axis=0)
    mean = float(terms.sum())
    return Score(mean, (shares * np.nan_to_num(values - mean)).sum(axis=0), terms)


def root(squared: Score) -> Score:
    value = np.sqrt(squared.value)
    return Score(float(value), squared.influence / (2 * value or 1), basis=squared)


def r2(squared: Score, of_constant: Score) -> Score:
    """The share of the constant baseline's squared error that is gone."""
    total = of_constant.value or np.nan
    ratio = squared.value / total
    return Score(1 - ratio, (ratio * of_constant.influence - squared.influence) / total)


def empirical_crps(sample: Floats, weights: Floats, y: Floats) -> Floats:
    """For each label, the CRPS of the weighted `sample` as a distribution."""
    order, center = np.argsort(sample), np.median(sample)
    sample, y, weights = sample[order] - center, y - center, weights[order] / weights.sum()
    levels, sums = (np.r_[0, np.cumsum(each)] for each in (weights, weights * sample))
    below = np.searchsorted(sample, y)
    distances = y * (2 * levels[below] - 1) + sums[-1] - 2 * sums[below]
    return distances - (weights * sample) @ (levels[:-1] + levels[1:] - 1)


def auc(probabilities: Floats, codes: Ints, folds: Ints) -> Score:
    """The area under the ROC curve, of each class against the rest, averaged; its error is DeLong's.

    `probabilities` has shape (n_rounds, n_items, n_classes). Items are compared within their test fold, since
    the models of other folds rank on other scales; across folds only if some fold lacks one side.
    """
    parts = []
    for j in range(probabilities.shape[2]):
        member, tested = codes == j, (folds >= 0).any(axis=0)
        if np.ptp(member[tested].astype(int)):
            pairs = zip(probabilities[:, :, j], folds, strict=True)
            wins = np.array([_wins(scores, member, fold) for scores, fold in pairs])
            parts += [mean_score(wins, side.astype(float)) for side in (member, ~member)]
    if not parts:
        return Score(np.nan, np.zeros(len(codes)))
    influence = np.mean([part.influence for part in parts], axis=0)
    # A pair counts for both of its items, so each has twice the influence that its own wins show.
    terms = np.mean([part.terms for part in parts], axis=0) + influence
    return Score(float(np.mean([part.value for part in parts])), 2 * influence, terms)


def _wins(scores: Floats, member: Ints, fold: Ints) -> Floats:
    """For each item, the share of the other side with which it is in the right order."""
    blocks = [np.flatnonzero(fold == k) for k in np.unique(fold[fold >= 0])]
    mixed = [block for block in blocks if member[block].any() and not member[block].all()]
    wins = np.full(len(scores), np.nan)
    for block in mixed if 2 * len(mixed) > len(blocks) else [np.concatenate(blocks)]:
        for side, sign in ((member[block], 1), (~member[block], -1)):
            own, others = sign * scores[block[side]], np.sort(sign * scores[block[~side]])
            below = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
            wins[block[side]] = below / (2 * len(others))
    return wins
