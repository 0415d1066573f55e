"""Ways to pool the scores of a bag's points, with their derivatives.

Each has a few trained numbers for each column of scores, its `shape`. Each is a mean followed by a link, and
so merges over the pieces of a bag.
"""

from typing import NamedTuple, Protocol

import numpy as np

from bagwise.data.arrays import Floats, Ints
from bagwise.distribution.learned.examples import SetFunction
from bagwise.predictors.algebra import Apply, affine, chain
from bagwise.predictors.base import Predictor

# The least temperature, for scores of unit variance. Far colder, exponentials would leave float64.
_COLDEST = 0.03


class Pooled(NamedTuple):
    """Each bag's `outputs`, their `slopes` in its points' scores and `by_shape`, and the points' `parts`."""

    outputs: Floats
    slopes: Floats
    by_shape: Floats
    parts: Floats


class Pool(Protocol):
    def start(self, scores: Floats, starts: Ints, weights: Floats) -> Floats:
        """The shape to begin with, a row for each number."""

    def __call__(self, shape: Floats, scores: Floats, starts: Ints, weights: Floats) -> Pooled:
        """Bags begin at the rows `starts`, and `weights` is a column."""

    def function(self, shape: Floats, scores: Predictor) -> SetFunction: ...


class Mean:
    def start(self, scores: Floats, starts: Ints, weights: Floats) -> Floats:
        return scores[:0]

    def __call__(self, shape: Floats, scores: Floats, starts: Ints, weights: Floats) -> Pooled:
        outputs = np.add.reduceat(scores * weights, starts)
        return Pooled(outputs, weights, outputs[None][:0], weights)

    def function(self, shape: Floats, scores: Predictor) -> SetFunction:
        return SetFunction(scores)


class Maximum:
    """t · log mean exp(score / t), at a temperature t of at most 1."""

    def start(self, scores: Floats, starts: Ints, weights: Floats) -> Floats:
        return np.full((1, scores.shape[1]), -0.7)

    def _temperature(self, shape: Floats) -> Floats:
        return np.exp(shape[0].clip(np.log(_COLDEST), 0, out=shape[0]))

    def __call__(self, shape: Floats, scores: Floats, starts: Ints, weights: Floats) -> Pooled:
        sizes, t = np.diff(starts, append=len(scores)), self._temperature(shape)
        top = np.maximum.reduceat(scores, starts)
        parts = np.exp(np.maximum((scores - top.repeat(sizes, axis=0)) / t, -30)) * weights
        totals = np.add.reduceat(parts, starts)
        parts /= totals.repeat(sizes, axis=0)
        outputs = top + t * np.log(totals)
        by_warmth = outputs - np.add.reduceat(parts * scores, starts)
        return Pooled(outputs, parts, by_warmth[None], parts)

    def function(self, shape: Floats, scores: Predictor) -> SetFunction:
        t = self._temperature(shape)
        return SetFunction(chain(scores, affine(1 / t), Apply("exp")), chain(Apply("log"), affine(t)), True)


class Share:
    """a · mean sigmoid(c · (score - b)): the share past a threshold. The shape is log a, b and log c."""

    def start(self, scores: Floats, starts: Ints, weights: Floats) -> Floats:
        """A threshold somewhat below the typical bag's highest score, and outputs of variance 1/2."""
        shape = np.zeros((3, scores.shape[1]))
        shape[1], shape[2] = 0.7 * np.median(np.maximum.reduceat(scores, starts), axis=0), 1
        spread = self(shape, scores, starts, weights).outputs.std(axis=0)
        shape[0] = np.log(0.7 / np.where(spread > 1e-6, spread, 0.07))
        return shape

    def __call__(self, shape: Floats, scores: Floats, starts: Ints, weights: Floats) -> Pooled:
        heights = ((scores - shape[1]) * (steepness := np.exp(shape[2]))).clip(-30, 30)
        passed = 1 / (1 + np.exp(-heights))
        parts = np.exp(shape[0]) * passed * weights
        slopes = parts * (1 - passed)
        by_shape = np.add.reduceat(np.array([parts, -steepness * slopes, heights * slopes]), starts, axis=1)
        return Pooled(by_shape[0], steepness * slopes, by_shape, parts)

    def function(self, shape: Floats, scores: Predictor) -> SetFunction:
        heights = affine(np.exp(shape[2]), -shape[1] * np.exp(shape[2]))
        return SetFunction(chain(scores, heights, Apply("expit"), affine(np.exp(shape[0]))))
