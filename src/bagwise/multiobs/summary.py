"""More features for a property, from the model of the mean or of the class probabilities."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from bagwise.data.arrays import Floats
from bagwise.learners.predictors import TreeEnsemble, is_array, require
from bagwise.multiobs.centers import Centers
from bagwise.multiobs.features import Features
from bagwise.multiobs.models import Mixture
from bagwise.multiobs.trees import WIDE


def _summaries(centers: Floats, power: int) -> Floats:
    return logit((centers**power).sum(axis=1, keepdims=True).clip(1e-4, 1 - 1e-4)) if power else centers


@dataclass(frozen=True, eq=False)
class Summary:
    """More features, from the centre: the mean, or with a `power` the logit of Σp^power, standardised.

    Noise often follows the mean, and Σp² needs only recalibrating to be an agreement, however many columns
    the mean or the probabilities depend on. With many, the summary stands `alone`.
    """

    centers: tuple[Mixture, ...]
    power: int
    offsets: Floats
    scales: Floats
    alone: bool

    def __post_init__(self) -> None:
        require(is_array(self.offsets, np.floating, len(self.centers)), self, "offsets")
        require(is_array(self.scales, np.floating, len(self.offsets)), self, "scales")

    def extend(self, features: Features, n_jobs: int | None, centers: Floats | None = None) -> Features:
        if centers is None:
            centers = np.hstack([center.predict(features, n_jobs) for center in self.centers])
        return features.joined((_summaries(centers, self.power) - self.offsets) / self.scales, self.alone)


def _is_stepped(model: Mixture) -> bool:
    """Values between the steps of such a mean mark its own errors, which must not be learned as noise."""
    return (
        sum(member.weight for member in model.members if isinstance(member.predictors[0], TreeEnsemble))
        > 0.75
    )


def summarize(centers: Centers, power: int) -> Summary | None:
    """The summary of the fitted centre, unless that explains next to nothing."""
    center = centers.enough()
    errors = (centers.means - center.values).var(axis=0)
    spread = (centers.means - centers.means[0]).var(axis=0)
    explained = 1 - (errors.sum() / (spread.sum() + 1e-300) if power else (errors / (spread + 1e-300)).min())
    values = _summaries(center.values, power)
    if explained < 0.02 or (not power and any(map(_is_stepped, center.models))):
        return None
    if not (scales := (values - values[0]).std(axis=0)).all():
        return None
    alone = bool(power) and centers.training.features.dense.shape[1] > WIDE
    return Summary(center.models, power, values.mean(axis=0), scales, alone)
