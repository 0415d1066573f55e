"""Quasi-likelihoods in a raw score, which is the mean, its logarithm or its logit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from bagwise.data.arrays import Floats


@dataclass(frozen=True)
class Link:
    """A loss in the raw score s, minus its slope, and its mean curvature if that is not 1.

    `shift(s, pull)` is the change of a score that takes up this mean pull.
    """

    loss: Callable[[Floats, Floats], Floats]
    pull: Callable[[Floats, Floats], Floats]
    curvature: Callable[[Floats], Floats] | None = None
    shift: Callable[[Floats, Floats], Floats] = lambda _, pull: pull


LINKS = {
    "identity": Link(lambda y, s: (y - s) ** 2 / 2, lambda y, s: y - s),
    "log": Link(
        lambda y, s: y * np.exp(-s) + s,
        lambda y, s: y * np.exp(-s) - 1,
        shift=lambda _, pull: np.log1p(pull),
    ),
    "logit": Link(
        lambda y, s: np.logaddexp(0, s) - y * s,
        lambda y, s: y - expit(s),
        lambda s: expit(s) * expit(-s) + 1e-3,
        lambda s, pull: logit((expit(s) + pull).clip(expit(s) / 50, 1 - expit(-s) / 50)) - s,
    ),
}
