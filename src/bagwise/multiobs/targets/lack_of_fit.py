"""Whether targets borrowed from a model or from neighbours agree with the pure error that replicates show."""

import numpy as np
from scipy.special import fdtrc, ndtri_exp, stdtr

from bagwise.data.arrays import Floats
from bagwise.multiobs.targets.sources import Targets

# Replicates at a few points say little about the borrowed targets there, so all of those count as this many.
_PRIOR_POINTS = 3
# A difference is clear beyond this many standard errors.
_CLEAR = 3
# A twin or two may be copies, too few to be found out. No replicate counts for more than this chance.
_COPY_CHANCE = 0.05


def _freedom(values: Floats, weights: Floats) -> float:
    """Satterthwaite's degrees of freedom of a mean of spreads, with one more point of normal noise."""
    relative = values / (values.mean() or 1)
    return 2 * len(values) ** 2 / float(len(values) * relative.var() + 2 * np.mean(1 / weights))


def _evidence(own: Targets, paired: Floats, borrowed: Targets, level: float, tie_chance: float) -> float:
    """Against no bias, in standard errors: by a paired t test or, for spreads, an F test if that says more.

    A large bias also scatters the differences, which blinds the first test on few points. Labels that often
    tie can show no spread by chance, so each replicate counts for no more than that chance.
    """
    chance, differences = 0.5, paired - own.values[: len(paired)]
    if len(paired) > 1 and differences.std() > 0:
        chance = stdtr(
            len(paired) - 1, -abs(differences.mean()) * len(paired) ** 0.5 / differences.std(ddof=1)
        )
    if own.values.min() >= 0 and level > own.values.mean():
        freedom = _freedom(borrowed.values, borrowed.weights), _freedom(own.values, own.weights)
        chance = min(chance, fdtrc(*freedom, level / np.maximum(own.values.mean(), 1e-30 * level)))
    least = own.weights.sum() * np.log(max(tie_chance, _COPY_CHANCE))
    return float(max(0, -ndtri_exp(max(np.log(chance + 1e-300), least))))


def relative_bias(own: Targets, borrowed: Targets, tie_chance: float) -> float:
    """By how much borrowed targets clearly differ from the replicates', where points have both.

    The unit is the standard deviation of one target over √2, which for a spread is about its mean. The more
    the replicates know without help, the less clear the difference has to be.
    """
    _, mine, theirs = np.intersect1d(own.at, borrowed.at, assume_unique=True, return_indices=True)
    witnesses, paired = own.take(mine) if len(mine) else own, borrowed.values[theirs]
    level = (paired.sum() + _PRIOR_POINTS * borrowed.values.mean()) / (len(paired) + _PRIOR_POINTS)
    needed = _CLEAR**2 * max(0.0, float(1 - 2 * own.weights.sum() / borrowed.weights.sum()))
    evidence = _evidence(witnesses, paired, borrowed, float(level), tie_chance)
    size = (level - witnesses.values.mean()) * np.sqrt(max(0, 1 - needed / (evidence**2 + 1e-12)))
    spread = np.sqrt(own.weights @ (own.values - own.values.mean()) ** 2 / (2 * len(own.at)))
    unit = own.values.mean() if own.values.min() >= 0 else spread
    return float(size / (unit + 1e-9 * abs(size) + 1e-300))
