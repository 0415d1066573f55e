"""The fitted state of a property model: sums of splines, trees and linear functions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from bagwise.data.arrays import Floats
from bagwise.learners.crossfit import CrossFit
from bagwise.learners.links import LINKS
from bagwise.learners.predictors import Linear, TreeEnsemble, is_array, require
from bagwise.learners.spline_terms import Spline
from bagwise.multiobs.features import Features


def respond(scores: Floats, link: str) -> Floats:
    """Raw scores on the scale of the targets."""
    if link == "softmax":
        return softmax(scores, axis=1)
    return scores if link == "identity" else LINKS[link].inverse(scores.clip(-700, 700))


@dataclass(frozen=True, eq=False)
class Projected:
    """A predictor that reads some combinations of the columns: X @ directions."""

    directions: Floats
    predictor: Any

    def __post_init__(self) -> None:
        require(is_array(self.directions, np.floating, None, None), self, "directions")

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        return self.predictor.predict(X @ self.directions, n_jobs)


def bumps(X: Floats, centers: Floats, width: float) -> Floats:
    return np.exp(-cdist(X, centers, "sqeuclidean") / width)


@dataclass(frozen=True, eq=False)
class BumpyLinear:
    """A linear function of the columns and, after them, of Gaussian bumps around some `centers`."""

    linear: Linear
    centers: Floats
    width: float

    def __post_init__(self) -> None:
        require(is_array(self.centers, np.floating, None, None), self, "centers")
        require(len(self.linear.coefficients) == sum(self.centers.shape), self, "linear")

    def predict(self, X: Floats, n_jobs: int | None = 1) -> Floats:
        return self.linear.predict(
            np.hstack([X, bumps(X, self.centers, self.width)]) if len(self.centers) else X
        )


def _input(predictor: Any, features: Features) -> Floats:
    if isinstance(predictor, Spline):
        return features.for_splines[0]
    return features.plain if isinstance(predictor, TreeEnsemble) else features.dense


@dataclass(frozen=True, eq=False)
class Member:
    """`weight` times (`offset` plus the inverse `link` of the sum of some predictors' raw scores)."""

    predictors: tuple[Any, ...]
    link: str = "identity"
    weight: float = 1.0
    offset: float = 0.0

    def __post_init__(self) -> None:
        require(self.link in (*LINKS, "softmax"), self, "link")
        require(self.predictors and all(hasattr(p, "predict") for p in self.predictors), self, "predictors")

    def predict(self, features: Features, n_jobs: int | None) -> Floats:
        scores = np.add.reduce([each.predict(_input(each, features), n_jobs) for each in self.predictors])
        return self.weight * (self.offset + respond(scores, self.link))


@dataclass(frozen=True, eq=False)
class Mixture:
    """The sum of its members, kept within [low, high]. They never see the columns that are `muted`."""

    members: tuple[Member, ...]
    low: float = -np.inf
    high: float = np.inf
    muted: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        require(self.members and all(isinstance(member, Member) for member in self.members), self, "members")

    def predict(self, features: Features, n_jobs: int | None) -> Floats:
        features = features.muted(self.muted)
        return np.add.reduce([member.predict(features, n_jobs) for member in self.members]).clip(
            self.low, self.high
        )


def stacked(link: str, *fits: CrossFit[Any]) -> CrossFit[Member]:
    """A member that adds the raw scores of some fits, with held-out values on the scale of the targets."""
    scores = np.add.reduce([fit.held_out for fit in fits])
    return CrossFit(Member(tuple(fit.predictor for fit in fits), link), respond(scores, link))


def mixed(
    fits: list[CrossFit[Member]], shares: Floats, low: float = -np.inf, high: float = np.inf
) -> CrossFit[Mixture]:
    """The members in these shares, without those that hardly count."""
    shares = np.where(shares > 0.02, shares, 0) / shares[shares > 0.02].sum()
    used = [(fit, float(share)) for fit, share in zip(fits, shares, strict=True) if share]
    members = tuple(replace(fit.predictor, weight=share) for fit, share in used)
    held_out = np.add.reduce([share * fit.held_out for fit, share in used])
    return CrossFit(Mixture(members, low, high), held_out.clip(low, high))
